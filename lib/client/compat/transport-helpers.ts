// What the transports of nats.js 3.5 do, and nats-core 3.4 has no helper for.
import * as official from "@nats-io/nats-core/internal";
import { asError } from "../../binding/errors/status";

/** Is given a copy of each read (`">"`) and write (`"<"`) of the socket, credentials included. */
export type DebugFn = (direction: ">" | "<", frame: Uint8Array, err?: Error) => void | undefined;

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

/** A host name as TLS wants it: SNI cannot carry the dot that ends a fully qualified name. */
export function stripTrailingDot(name: string): string {
  return name.replace(/\.$/, "");
}
