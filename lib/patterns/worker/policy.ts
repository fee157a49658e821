// The limits on a message's attempts, from the options and the consumer's settings.
import type { ConsumerConfig } from "@nats-io/jetstream";
import { checkCount, checkSubject, invalid } from "../../util/arguments";

/** What becomes of a message that keeps failing. */
export interface FailureOptions {
  /**
   * A message that has failed this often is given up. By default 5 with `deadLetter` and unlimited
   * without, within the consumer's `max_deliver`, and while nothing succeeds only one message at a time
   * spends attempts. If it is given to a worker, every failure counts.
   */
  maxAttempts?: number;
  /** A subject that a stream covers. A message that is given up is copied there before it is terminated. */
  deadLetter?: string;
}

export interface FailureSettings extends FailureOptions {
  /** Whether a `maxAttempts` that was given counts failures in an outage too, as a worker's does. */
  trustsMaxAttempts?: boolean;
}

/** {@link FailureOptions}, settled for one consumer. Each number may be `Infinity`. */
export interface FailurePolicy {
  deadLetter: string | undefined;
  maxAttempts: number;
  countsEveryFailure: boolean;
  /** Whether the user has asked for messages to be terminated, even without a copy. */
  terminates: boolean;
  /** From this delivery on, a message may be one that kills the process, and runs on trial. */
  suspectAt: number;
  /** The server's limit. */
  maxDeliveries: number;
}

const DEFAULT_ATTEMPTS = 5;
/** Below this count, a deploy or two is the likely cause, and a trial would only cost time. */
const SUSPECT_AT = 4;
/** After a suspect's first trial: two alone, and one on which it is given up. */
export const TRIAL_DELIVERIES = 3;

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

export function failurePolicy(options: FailureSettings, config: Partial<ConsumerConfig>): FailurePolicy {
  const { deadLetter, maxAttempts: given, trustsMaxAttempts = false } = options;
  const deliveries = maxDeliveries(config);
  const terminates = given !== undefined && given < Infinity;
  const suspectAt = Math.max(2, Math.min(SUSPECT_AT, deliveries - TRIAL_DELIVERIES));
  return {
    deadLetter,
    maxAttempts: given ?? (deadLetter ? Math.max(1, Math.min(DEFAULT_ATTEMPTS, deliveries - 1)) : deliveries),
    countsEveryFailure: terminates && trustsMaxAttempts,
    terminates,
    suspectAt: terminates || (deadLetter && given === undefined) ? suspectAt : Infinity,
    maxDeliveries: deliveries,
  };
}

/** What to pass to `nak` for a real delay of `wanted`: the server adds the growth of the consumer's `backoff`. */
export function nakDelay({ backoff }: Partial<ConsumerConfig>, deliveries: number, wanted: number): number {
  if (!backoff?.length || wanted === 0) return wanted;
  const added = (backoff[Math.min(deliveries, backoff.length) - 1] - backoff[0]) / 1e6;
  // A nak without a delay is not subject to `backoff`, and would come back at once.
  return Math.max(1, wanted - added);
}
