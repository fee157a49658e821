// TLS by node:tls: on a host that has no OpenSSL for the addon, and for the options that only node:tls has.
import { once } from "node:events";
import { connect as connectTcp, type Socket } from "node:net";
import { connect as connectTls, type ConnectionOptions, type TLSSocket } from "node:tls";
import type { Relay } from "../../../binding/relay";
import { streamError } from "../../../binding/errors/socket";

interface Endpoint {
  host: string;
  port: number;
}

/** TLS from the first byte. */
export function openTls(relay: Relay, endpoint: Endpoint, options: ConnectionOptions): void {
  carry(relay, connectTls({ ...options, ...endpoint }));
}

/** Reads the server's INFO in clear. Returns the function that then goes on, with TLS or without. */
export function openForUpgrade(
  relay: Relay,
  endpoint: Endpoint,
  options: ConnectionOptions,
): (upgrade: boolean) => Promise<void> {
  const socket = connectTcp(endpoint);
  // Anyone on the path could have added what follows that line, and it would pass for encrypted.
  const readInfo = (bytes: Buffer): void => {
    const end = bytes.indexOf("\n") + 1;
    if (end > 0) socket.off("data", readInfo).on("data", keep);
    if (end > 0) keep(bytes.subarray(end));
    relay.receive(end > 0 ? bytes.subarray(0, end) : bytes);
  };
  const behindInfo: Buffer[] = [];
  const keep = (bytes: Buffer): unknown => behindInfo.push(bytes);
  const onClose = (): void => relay.end();
  attach(relay, socket.on("data", readInfo).on("close", onClose));

  return async (upgrade) => {
    socket.off("data", keep);
    if (!upgrade) {
      socket.on("data", (bytes: Buffer) => relay.receive(bytes));
      return relay.receive(Buffer.concat(behindInfo));
    }
    if (socket.destroyed) return;
    const secure = connectTls({ ...options, host: endpoint.host, socket: socket.off("close", onClose) });
    carry(relay, secure);
    // A socket that the server had already ended closes without an error.
    await Promise.race([once(secure, "secureConnect"), once(secure, "close")]).catch((error: Error) =>
      Promise.reject(streamError(error)),
    );
  };
}

function carry(relay: Relay, socket: TLSSocket): void {
  socket.on("data", (bytes: Buffer) => relay.receive(bytes)).on("close", () => relay.end());
  attach(relay, socket);
}

function attach(relay: Relay, socket: Socket): void {
  socket.setNoDelay(true).on("error", (error) => relay.end(streamError(error)));
  relay.attach({
    write: (bytes) => socket.write(bytes),
    buffered: () => socket.writableLength,
    pause: () => socket.pause(),
    resume: () => socket.resume(),
    close: () => socket.destroy(),
  });
}
