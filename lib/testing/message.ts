import { isUint8Array } from "node:util/types";
import type { DeliveryInfo } from "@nats-io/jetstream";
import { type MsgHdrs, MsgHdrsImpl, type Payload, type ReviverFn } from "@nats-io/nats-core";
import { decodeHeaders, encodeHeaders } from "../client/connection/headers";
import {
  checkCount,
  checkDuration,
  checkKnownOptions,
  checkOptions,
  invalid,
} from "../binding/errors/arguments";
import { checkLiteralSubject } from "../binding/errors/names";
import { type JsMsg, MAX_NAK_DELAY, type Settlement } from "../client/jetstream/acks/types";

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

  const payload = Buffer.from(data);
  const time = new Date();
  const timestampNanos = BigInt(time.getTime()) * 1_000_000n;
  const redelivered = deliveryCount > 1;
  const info: DeliveryInfo = {
    domain: "",
    account_hash: "",
    stream: "TEST",
    consumer: "test",
    deliveryCount,
    redelivered,
    streamSequence: seq,
    deliverySequence: seq,
    timestampNanos: Number(timestampNanos),
    pending: 0,
  };
  const settle = (settlement: Settlement): boolean => {
    if (message.settlement !== undefined) return false;
    message.settlement = settlement;
    return true;
  };
  const message = {
    settlement: undefined as Settlement | undefined,
    subject,
    data: payload,
    headers: asReceived(headers),
    seq,
    deliveryCount,
    redelivered,
    info,
    sid: 1,
    reply: `$JS.ACK.TEST.test.${deliveryCount}.${seq}.${seq}.${timestampNanos}.0`,
    time,
    timestamp: time.toISOString(),
    timestampNanos,
    string: (): string => new TextDecoder().decode(payload),
    json: <T>(reviver?: ReviverFn): T => JSON.parse(message.string(), reviver) as T,
    working: (): void => undefined,
    ack: (): void => void settle("ack"),
    next: (): void => void settle("ack"),
    ackSync: (): boolean => settle("ack"),
    ackAck: (): Promise<boolean> => Promise.resolve(settle("ack")),
    nak(millis?: number): void {
      checkDuration("millis", millis ?? 0, 0, MAX_NAK_DELAY);
      settle("nak");
    },
    term(reason?: string): void {
      if (typeof (reason ?? "") !== "string") throw invalid("reason", "must be a string", reason);
      settle("term");
    },
  };
  return message;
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
