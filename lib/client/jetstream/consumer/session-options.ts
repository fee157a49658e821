import {
  AckPolicy,
  type ConsumerConfig,
  type ConsumerInfo,
  type ConsumerNotification,
} from "@nats-io/jetstream";
import { millis } from "@nats-io/nats-core";
import type { KeepAliveTerms, RecordSink } from "../../connection/core";
import { checkDuration, checkFunction, invalid } from "../../../binding/errors/arguments";
import type { Delivery, JsMsg, Settlement } from "../acks/message";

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

/** How the layer above takes part in a session. */
export interface SessionHooks {
  /** Sees each message just before the user would. False keeps it from the user. Does not throw. */
  screen?: (message: Delivery, readmit: (message: Delivery) => void) => boolean;
  Message?: typeof Delivery;
  onSettled?: (message: Delivery, settlement: Settlement) => void;
  /** Takes what arrives after the session has stopped, which would otherwise be nak'd. It holds no credit. */
  onLate?: (message: Delivery) => void;
  /** Keep-alive then lasts for as long as the owner extends it. See `KeepAliveTerms`. */
  keepAliveOwner?: number;
  /** Holds the id with which the server has pinned the owner, from one session to the next. */
  pin?: { id: string };
  /** Keeps pulls so short that a stop can wait for their end. See `Withdrawal`. */
  shortPulls?: "always" | "while-busy" | undefined;
  /** Whether a message's `data` is a copy, so that what was published can be restored. */
  preserves?: boolean;
  /** Gets what `status()` yields, synchronously. */
  onNotification?: (notification: ConsumerNotification) => void;
  /**
   * Takes the place of CONSUMER.INFO when the session looks for its consumer: after a reconnect, missed heartbeats,
   * no responders or a deletion. It is repeated until it resolves, or `signal` aborts at a disconnect or stop.
   */
  findConsumer?: (timeout: number, signal: AbortSignal) => Promise<ConsumerInfo>;
  /** Called where the session would look for its consumer or replace it. The owner then stops the session. */
  onLost?: () => void;
  /** With a callback: a message holds its credit until `release()`, and a drain leaves the session to its owner. */
  managed?: boolean;
}

export interface SessionSettings {
  callback: ((message: Delivery) => void) | undefined;
  keepAlive: RecordSink["keepAlive"];
  abortOnMissing: boolean;
  bind: boolean;
  hooks: SessionHooks;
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
  hooks: SessionHooks,
): SessionSettings {
  const callback = options.callback ?? undefined;
  if (callback !== undefined) checkFunction("callback", callback);
  return {
    callback,
    keepAlive: parseKeepAlive(options.keepAlive, config),
    abortOnMissing: options.abort_on_missing_resource === true,
    bind: options.bind === true,
    hooks,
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

function parseKeepAlive(option: unknown, config: ConsumerConfig): RecordSink["keepAlive"] {
  const max = keepAliveMax(option);
  if (max === undefined || config.ack_policy === AckPolicy.None) return undefined;
  return keepAliveTerms(max, config);
}

export function keepAliveTerms(max: number, config: ConsumerConfig): KeepAliveTerms {
  return { interval: Math.max(1, Math.min(max, Math.floor(shortestAckWait(config) / 3))), max };
}
