// What a consumer allows of one pull request. The server's `max_request_batch` appears as its `max_batch`.
import { type ConsumerConfig, DeliverPolicy } from "@nats-io/jetstream";

/** Each is `Infinity` where there is no limit. */
export interface PullLimits {
  messages: number;
  bytes: number;
  /** Milliseconds. */
  expires: number;
}

const MILLIS_PER_UNIT: Record<string, number> = { h: 3_600_000, m: 60_000, s: 1000, ms: 1 };

export function limitsOf({ max_batch, max_bytes, max_expires }: Partial<ConsumerConfig>): PullLimits {
  const limit = (value = 0): number => (value > 0 ? value : Infinity);
  return { messages: limit(max_batch), bytes: limit(max_bytes), expires: limit(max_expires) / 1e6 };
}

/** The limit that a refusal names. Unlike the config, this is current, and needs no access to the API. */
export function limitNamedBy(description: string): Partial<PullLimits> | undefined {
  const [, setting, value = ""] =
    /^exceeded maxrequest(batch|maxbytes|expires) of (.+)/.exec(description) ?? [];
  const limit = setting === "expires" ? parseGoDuration(value) : Number(value);
  if (!(limit > 0)) return undefined;
  return { [setting === "batch" ? "messages" : setting === "maxbytes" ? "bytes" : "expires"]: limit };
}

function parseGoDuration(text: string): number {
  const parts = [...text.matchAll(/([\d.]+)(h|ms|m|s)/g)];
  return Math.floor(parts.reduce((sum, [, count, unit]) => sum + Number(count) * MILLIS_PER_UNIT[unit], 0));
}

/**
 * Whether the server skips a message for good when the pull that it is about to go to is too small or has expired.
 * Such a consumer gets no short pulls, and no guard unless the reader's owner can make up for a skip.
 */
export function skipsUndelivered({ deliver_policy }: Partial<ConsumerConfig>): boolean {
  return deliver_policy === DeliverPolicy.LastPerSubject;
}
