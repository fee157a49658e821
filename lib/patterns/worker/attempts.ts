// What a delivery count means. It is all that the server remembers of failures, crashes and hand-backs alike.
import type { ConsumerConfig } from "@nats-io/jetstream";
import { checkCount, checkSubject, invalid } from "../../binding/errors/arguments";
import type { Delivery } from "../../client/jetstream/acks/message";

/** What becomes of a message that keeps failing. */
export interface FailureOptions {
  /**
   * A message that has failed this often is given up. By default 5 with `deadLetter` and unlimited
   * without, but less than the consumer's `max_deliver`.
   */
  maxAttempts?: number;
  /** A subject that a stream covers. A message that is given up is copied there before it is terminated. */
  deadLetter?: string;
}

/** {@link FailureOptions}, settled for one consumer. Each number may be `Infinity`. */
export interface FailurePolicy {
  deadLetter: string | undefined;
  maxAttempts: number;
  /** From this delivery on, a message may be one that kills the process, and should be handled alone. */
  suspectAt: number;
  /** On this delivery, a message is given up without being handed to the application. */
  giveUpAt: number;
  /** The server's limit. */
  maxDeliveries: number;
}

const DEFAULT_ATTEMPTS = 5;
/** One delivery to part a suspect from its neighbours, and one to try it alone. */
const TRIALS = 2;

/** Checks the options by themselves, before anything is asked of the server. */
export function parseFailureOptions(options: FailureOptions): FailureOptions {
  const maxAttempts = options.maxAttempts ?? undefined;
  const deadLetter = options.deadLetter ?? undefined;
  if (maxAttempts !== undefined && maxAttempts !== Infinity) checkCount("maxAttempts", maxAttempts, 1);
  if (deadLetter !== undefined) {
    checkSubject("deadLetter", deadLetter);
    if (deadLetter.split(".").some((token) => ["", "*", ">"].includes(token))) {
      throw invalid("deadLetter", "must be a subject without wildcards or empty tokens", deadLetter);
    }
  }
  return { maxAttempts, deadLetter };
}

export function maxDeliveries({ max_deliver = -1 }: Partial<ConsumerConfig>): number {
  return max_deliver > 0 ? max_deliver : Infinity;
}

export function failurePolicy(options: FailureOptions, config: Partial<ConsumerConfig>): FailurePolicy {
  const { deadLetter } = options;
  const deliveries = maxDeliveries(config);
  const maxAttempts =
    options.maxAttempts ?? Math.max(1, Math.min(deadLetter ? DEFAULT_ATTEMPTS : Infinity, deliveries - 1));
  // Ordinary retries end at maxAttempts, and one hand-back is ordinary too, so neither makes a suspect.
  const giveUpAt = Math.min(Math.max(maxAttempts, 2) + 1 + TRIALS, deliveries);
  return {
    deadLetter,
    maxAttempts,
    suspectAt: Math.max(2, giveUpAt - TRIALS),
    giveUpAt,
    maxDeliveries: deliveries,
  };
}

/** What to pass to `nak` for a real delay of `wanted`: the server adds the growth of the consumer's `backoff`. */
export function nakDelay({ backoff }: Partial<ConsumerConfig>, message: Delivery, wanted: number): number {
  if (!backoff?.length || wanted === 0) return wanted;
  const added = (backoff[Math.min(message.deliveryCount, backoff.length) - 1] - backoff[0]) / 1e6;
  // A nak without a delay is not subject to `backoff`, and would come back at once.
  return Math.max(1, wanted - added);
}
