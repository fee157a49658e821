import { AckPolicy, type ConsumerConfig } from "@nats-io/jetstream";
import { millis } from "@nats-io/nats-core";
import type { KeepAliveTerms, RecordSink } from "../../connection/core";
import { checkDuration, checkFunction, invalid } from "../../../util/arguments";
import type { Delivery, JsMsg, Origin } from "../acks/message";
import type { MessageFilter } from "./reader";

/** The `keepAlive` option. */
export interface KeepAliveOption {
  /**
   * Has a native thread tell the server that each unsettled message is in progress, prefetched ones included, even
   * while the JS thread is blocked. It stops when the message is settled, or after `max` milliseconds (10 minutes
   * by default), which the connection reports as an `error` status with a `KeepAliveExpiredError`.
   */
  keepAlive?: boolean | { max?: number };
}

/** The `callback` option. A throw ends the loop, and `closed()` resolves with it. */
export interface CallbackOption {
  /** Gets each message, in place of an iterator. */
  callback?: (message: JsMsg) => void;
}

export interface SessionSettings {
  callback: ((message: Delivery) => void) | undefined;
  keepAlive: RecordSink["keepAlive"];
  abortOnMissing: boolean;
  bind: boolean;
  filter: MessageFilter | undefined;
}

export interface SessionOptions extends KeepAliveOption, CallbackOption {
  abort_on_missing_resource?: boolean;
  bind?: boolean;
}

const DEFAULT_KEEP_ALIVE = 10 * 60 * 1000;
const DEFAULT_ACK_WAIT = 30_000;

export function parseSessionOptions(
  options: SessionOptions,
  config: ConsumerConfig,
  filter?: MessageFilter,
): SessionSettings {
  const callback = options.callback ?? undefined;
  if (callback !== undefined) checkFunction("callback", callback);
  return {
    callback,
    keepAlive: parseKeepAlive(options.keepAlive, config),
    abortOnMissing: options.abort_on_missing_resource === true,
    bind: options.bind === true,
    filter,
  };
}

/** The shortest time that the server waits for an ack, in milliseconds. */
export function shortestAckWait({ ack_wait, backoff }: Partial<ConsumerConfig>): number {
  if (backoff?.length) return millis(Math.min(...backoff));
  return ack_wait ? millis(ack_wait) : DEFAULT_ACK_WAIT;
}

/** The `max` of a `keepAlive` option, or nothing if that is off. */
export function keepAliveMax(option: unknown): number | undefined {
  if (option === undefined || option === null || option === false) return undefined;
  if (option !== true && typeof option !== "object")
    throw invalid("keepAlive", "must be true or { max }", option);
  const given = option === true ? undefined : (option as { max?: unknown }).max;
  return Math.ceil(checkDuration("keepAlive.max", given ?? DEFAULT_KEEP_ALIVE, 1));
}

export function parseKeepAlive(option: unknown, config: ConsumerConfig): RecordSink["keepAlive"] {
  const max = keepAliveMax(option);
  if (max === undefined || config.ack_policy === AckPolicy.None) return undefined;
  return keepAliveTerms(max, config);
}

export function keepAliveTerms(max: number, config: ConsumerConfig): KeepAliveTerms {
  return { interval: Math.max(1, Math.min(max, Math.floor(shortestAckWait(config) / 3))), max };
}

/** Has the stale-ack guard of the messages' origin review their keep-alives after a reconnect. */
export function keepAliveFor(terms: KeepAliveTerms, { guard }: Origin): KeepAliveTerms {
  guard.keepsAlive = true;
  return { ...terms, guard: guard.id };
}
