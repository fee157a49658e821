// The helpers that nats.js 3.5 exports for the authors of transports, and that nats-core 3.4 lacks.
import { ConnectionError } from "@nats-io/nats-core";
import * as official from "@nats-io/nats-core/internal";
import { asError } from "../../binding/errors/status";

/** Is given a copy of each read (`">"`) and write (`"<"`) of the socket, credentials included. */
export type DebugFn = (direction: ">" | "<", frame: Uint8Array, err?: Error) => void | undefined;

const MAX_QUOTED_BYTES = 256;

let factory: official.TransportFactory;

/** Sets the transport of `NatsConnectionImpl.connect`. This package's own connections use none. */
export function setTransportFactory(given: official.TransportFactory): void {
  official.setTransportFactory((factory = given));
}

/** What {@link setTransportFactory} was last given. */
export function getTransportFactory(): official.TransportFactory {
  return factory;
}

/** Gives a frame to the `debug` option. A function that throws is turned off. */
export function debugFrame(
  options: { debug?: boolean | DebugFn },
  direction: ">" | "<",
  frame: Uint8Array,
  failure?: unknown,
): void {
  const { debug } = options;
  const error = failure === undefined ? undefined : asError(failure);
  try {
    if (typeof debug === "function") debug(direction, new Uint8Array(frame), error);
    else if (debug && error) console.error(`!!! ${official.render(frame)}: ${String(error)}`);
    else if (debug) console.info(`${direction} ${official.render(frame)}`);
  } catch (cause) {
    options.debug = false;
    console.error(new Error("the debug function threw - debug is now off", { cause }));
  }
}

/** The start of the first line of untrusted bytes, in quotes and with its control characters escaped. */
export function quoteServerLine(bytes: Uint8Array): string {
  const [line] = Buffer.from(bytes).toString("latin1").split(/\r?\n/, 1);
  const named: Partial<Record<string, string>> = { "\r": "r", "\t": "t", '"': '"', "\\": "\\" };
  const escape = (c: string): string =>
    `\\${named[c] ?? `x${c.charCodeAt(0).toString(16).padStart(2, "0")}`}`;
  const text = Buffer.from(line.slice(0, MAX_QUOTED_BYTES), "latin1").toString();
  return `"${text.replace(/[\p{Cc}"\\]/gu, escape)}"${line.length > MAX_QUOTED_BYTES ? "..." : ""}`;
}

/** A host name as TLS wants it: SNI cannot carry the dot that ends a fully qualified name. */
export function stripTrailingDot(name: string): string {
  return name.replace(/\.$/, "");
}

/** The error of a failed upgrade to TLS, with what the server sent in clear behind its INFO. */
export function tlsUpgradeError(cause: Error, dropped: Uint8Array): Error {
  if (dropped.length === 0) return cause;
  const sent = `before the handshake the server sent (untrusted): ${quoteServerLine(dropped)}`;
  return new ConnectionError(`tls handshake failed - ${sent}`, { cause });
}
