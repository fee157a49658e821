import { isUint8Array } from "node:util/types";
import { InvalidArgumentError } from "@nats-io/nats-core";
import { invalid } from "../../util/arguments";

// The length decides how much of the ring is sent, so it comes from V8 and not from a property that can be faked.
const { get: lengthOf } = Object.getOwnPropertyDescriptor(
  Object.getPrototypeOf(Uint8Array.prototype),
  "length",
) as { get: (this: Uint8Array) => number };

/** In bytes. Runs none of the caller's code, and throws for anything that cannot be sent. */
export function payloadLength(payload: unknown): number {
  if (typeof payload === "string") return Buffer.byteLength(payload);
  if (!isUint8Array(payload)) {
    // nats.js throws a TypeError here.
    throw new TypeError(invalid("payload", "must be a string or a Uint8Array", typeof payload).message);
  }
  const length = lengthOf.call(payload);
  if (length === 0) checkAttached(payload);
  return length;
}

/** An array whose memory is gone looks empty, and sending it as such would lose its content in silence. */
function checkAttached(payload: Uint8Array): void {
  try {
    Uint8Array.prototype.at.call(payload, 0);
  } catch (cause) {
    throw InvalidArgumentError.format("payload", "has no memory: its buffer was transferred or shrunk", {
      cause,
    });
  }
}
