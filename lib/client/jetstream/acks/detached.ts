import type { DeliveryInfo } from "@nats-io/jetstream";
import type { ReviverFn } from "@nats-io/nats-core";
import { checkDuration, invalid } from "../../../util/arguments";
import { dateOf } from "../time";
import { type JsMsg, MAX_NAK_DELAY, type Settlement } from "./types";
import { textOf } from "../../../util/text";

type Parts = Pick<JsMsg, "subject" | "data" | "headers" | "seq" | "timestampNanos"> &
  Pick<DeliveryInfo, "stream" | "consumer" | "deliveryCount">;

/** A message that no consumer has delivered. It records its final ack, and sends nothing. */
export function detachedMessage(parts: Parts): JsMsg & { readonly settlement: Settlement | undefined } {
  const { subject, data: payload, headers, stream, consumer, seq, deliveryCount, timestampNanos } = parts;
  const time = dateOf(timestampNanos);
  const redelivered = deliveryCount > 1;
  const info: DeliveryInfo = {
    domain: "",
    account_hash: "",
    stream,
    consumer,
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
    headers,
    seq,
    deliveryCount,
    redelivered,
    info,
    sid: 1,
    reply: `$JS.ACK.${stream}.${consumer}.${deliveryCount}.${seq}.${seq}.${timestampNanos}.0`,
    time,
    timestamp: time.toISOString(),
    timestampNanos,
    string: (): string => textOf(payload),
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
