import { isUint8Array } from "node:util/types";
import { type MsgHdrs, MsgHdrsImpl, type Payload } from "@nats-io/nats-core";
import { decodeHeaders, encodeHeaders } from "../client/connection/headers";
import { checkCount, checkKnownOptions, checkOptions, invalid } from "../util/arguments";
import { checkLiteralSubject } from "../util/names";
import { detachedMessage } from "../client/jetstream/acks/detached";
import type { JsMsg, Settlement } from "../client/jetstream/acks/types";

/** Options of {@link fakeMessage}. */
export interface FakeMessageOptions {
  /** `"test"` by default. */
  subject?: string;
  /** Empty by default. */
  data?: Payload;
  /** From `headers()`, or by name. */
  headers?: MsgHdrs | Record<string, string | string[]>;
  /** The stream sequence, 1 by default. */
  seq?: number;
  /** 1 by default. */
  deliveryCount?: number;
}

/** A message of the stream `TEST` and the consumer `test`, which records its final ack and sends nothing. */
export interface FakeMessage extends JsMsg {
  /** The first final ack. `ackAck`, `ackSync` and `next` count as `"ack"`. */
  readonly settlement: Settlement | undefined;
}

/**
 * A message to call a handler with.
 *
 * @throws InvalidArgumentError or InvalidSubjectError for what no real message could have.
 */
export function fakeMessage(options?: FakeMessageOptions): FakeMessage {
  const known = checkKnownOptions(options, ["subject", "data", "headers", "seq", "deliveryCount"]);
  const { subject = "test", data = "", headers, seq = 1, deliveryCount = 1 } = known;
  checkLiteralSubject(subject);
  if (typeof data !== "string" && !isUint8Array(data)) {
    throw invalid("data", "must be a string, such as JSON.stringify gives, or a Uint8Array", data);
  }
  checkCount("seq", seq, 1);
  checkCount("deliveryCount", deliveryCount, 1);

  const timestampNanos = BigInt(Date.now()) * 1_000_000n;
  const content = { subject, data: Buffer.from(data), headers: asReceived(headers) };
  return detachedMessage({
    ...content,
    stream: "TEST",
    consumer: "test",
    seq,
    deliveryCount,
    timestampNanos,
  });
}

/** By way of their wire form, so that they are checked, trimmed and copied as a real message's are. */
function asReceived(given: FakeMessageOptions["headers"]): MsgHdrs | undefined {
  const record = checkOptions("headers", given);
  const entries = Symbol.iterator in record ? [...(given as MsgHdrs)] : Object.entries(record);
  const headers = new MsgHdrsImpl();
  for (const [name, values] of entries) headers.headers.set(name, [values].flat() as string[]);
  const block = encodeHeaders(headers);
  return block ? decodeHeaders(Buffer.from(block)) : undefined;
}
