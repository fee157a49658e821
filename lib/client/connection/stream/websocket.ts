import { EventEmitter } from "node:events";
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

/**
 * A frame is held whole before any of it can be read, and holds all that the server had pending: up to 64 MiB for a
 * client that is behind. Only to a user agent that begins like a browser's does the server send small ones.
 */
const USER_AGENT = "Mozilla/5.0 (compatible; nats-native)";
const SMALL_FRAME = 4096;
const MAX_JOINED = 128 * 1024;
let joined: Uint8Array | undefined;

/** By the `ws` package: Node 20 has no WebSocket, and the standard one takes no TLS options. */
export function createWebSocket(url: string, tls: NodeTlsOptions | undefined): WebSocketLike {
  // eslint-disable-next-line @typescript-eslint/no-require-imports -- loaded only by those who use WebSocket
  const { WebSocket } = require("ws") as typeof import("ws");
  // A compressed message is not split, and only the server's own configuration bounds it.
  return new WebSocket(url, { ...(tls as object), maxPayload: 0, headers: { "User-Agent": USER_AGENT } });
}

/** The result lasts until the next call: a new buffer for each read would cost more than the copy. */
function join(frames: Uint8Array[]): Uint8Array {
  const length = frames.reduce((sum, frame) => sum + frame.length, 0);
  if (length > MAX_JOINED) return Buffer.concat(frames);
  const target = (joined ??= new Uint8Array(MAX_JOINED));
  let at = 0;
  for (const frame of frames) {
    target.set(frame, at);
    at += frame.length;
  }
  return target.subarray(0, length);
}

/** Returns whether the socket is encrypted. */
export function carryWebSocket(
  relay: Relay,
  socket: WebSocketLike,
  wssOnly: boolean | null | undefined,
): boolean {
  if (socket.binaryType !== "nodebuffer") socket.binaryType = "arraybuffer";
  // The small frames of one read go to the addon together.
  const frames: Uint8Array[] = [];
  const passOn = (): void => {
    if (frames.length > 0) relay.receive(frames.length === 1 ? frames.pop()! : join(frames.splice(0)));
  };
  const end = (failure?: Error): void => {
    passOn();
    relay.end(failure);
  };
  const onFrame = (data: unknown): void => {
    const frame = ArrayBuffer.isView(data) ? (data as Uint8Array) : Buffer.from(data as ArrayBuffer);
    frames.push(frame);
    if (frame.length !== SMALL_FRAME) passOn();
    else if (frames.length === 1) void Promise.resolve().then(passOn);
  };
  // The listeners of `ws` itself are spared an event object for each frame.
  if (socket instanceof EventEmitter && socket.binaryType === "nodebuffer") socket.on("message", onFrame);
  else socket.addEventListener("message", ({ data }) => onFrame(data));
  socket.addEventListener("error", ({ error, message }: { error?: Error; message?: string }) =>
    end(streamError(error?.message ? error : new Error(message || "the WebSocket failed"))),
  );
  socket.addEventListener("close", () => end());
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
