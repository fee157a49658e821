import type { ConnectionOptions as NodeTlsOptions } from "node:tls";
import { ConnectionError } from "@nats-io/nats-core";
import type { Relay } from "../../../binding/relay";
import { streamError } from "../../../binding/errors/socket";

/** What is used of a WebSocket: the standard interface, and three methods of `ws` where they are present. */
export interface WebSocketLike {
  readonly url: string;
  readonly bufferedAmount: number;
  binaryType: string;
  /** Sends a binary frame. */
  send(bytes: Uint8Array<ArrayBuffer>): void;
  /** Starts the closing handshake. */
  close(code?: number): void;
  /** For what arrives. */
  addEventListener(type: "message", listener: (event: { data: unknown }) => void): void;
  /** For its end. */
  addEventListener(type: "error" | "close", listener: (event: object) => void): void;
  /** Stops reading while the addon has no room. */
  pause?(): void;
  /** Undoes `pause`. */
  resume?(): void;
  /** Closes without waiting for the server. */
  terminate?(): void;
}

const NORMAL_CLOSURE = 1000;

/** By the `ws` package: Node 20 has no WebSocket, and the standard one takes no TLS options. */
export function createWebSocket(url: string, tls: NodeTlsOptions | undefined): WebSocketLike {
  // eslint-disable-next-line @typescript-eslint/no-require-imports -- loaded only by those who use WebSocket
  const { WebSocket } = require("ws") as typeof import("ws");
  // A frame holds all that the server had pending, which only its own configuration bounds.
  return new WebSocket(url, { ...(tls as object), maxPayload: 0 });
}

/** Returns whether the socket is encrypted. */
export function carryWebSocket(
  relay: Relay,
  socket: WebSocketLike,
  wssOnly: boolean | null | undefined,
): boolean {
  if (socket.binaryType !== "nodebuffer") socket.binaryType = "arraybuffer";
  socket.addEventListener("message", ({ data }) =>
    relay.receive(ArrayBuffer.isView(data) ? (data as Uint8Array) : Buffer.from(data as ArrayBuffer)),
  );
  socket.addEventListener("error", ({ error, message }: { error?: Error; message?: string }) =>
    relay.end(streamError(error?.message ? error : new Error(message || "the WebSocket failed"))),
  );
  socket.addEventListener("close", () => relay.end());
  relay.attach({
    write(bytes, maxPayload) {
      // The server closes the connection if a frame inflates past its limit. A message may span frames.
      for (let at = 0; at < bytes.length; at += maxPayload) socket.send(bytes.subarray(at, at + maxPayload));
    },
    buffered: () => socket.bufferedAmount,
    pause: socket.pause?.bind(socket),
    resume: () => socket.resume?.(),
    close() {
      socket.close(NORMAL_CLOSURE);
      socket.terminate?.();
    },
  });

  const encrypted = /^(?:wss|https):/i.test(socket.url);
  if (wssOnly === (encrypted ? null : true)) {
    throw new ConnectionError(
      `'wssOnly' requires ${encrypted ? "ws" : "wss"}, unlike the socket of 'wsFactory'`,
    );
  }
  return encrypted;
}
