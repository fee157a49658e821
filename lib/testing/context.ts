import { checkCount, checkDuration, checkKnownOptions, invalid } from "../util/arguments";
import type { JsMsg } from "../client/jetstream/acks/types";
import type { HandlerContext } from "../patterns/worker/types";

/** Options of {@link fakeContext}. */
export interface FakeContextOptions {
  /** 1 by default. */
  attempt?: number;
  /** By default one that never aborts. */
  signal?: AbortSignal;
}

/** A context that records what its handler asks for. It settles no message, and runs nothing again. */
export interface FakeContext extends HandlerContext {
  /** A batch handler names the message first. */
  readonly deadLetter: (first?: JsMsg | string | Error, reason?: string | Error) => Promise<void>;
  /** Set by the first call of `deadLetter`, with `message` if a batch handler named one. */
  readonly deadLettered: { message?: JsMsg; reason: string | Error | undefined } | undefined;
  /** The milliseconds that the first call of `retryLater` asked for. */
  readonly retryDelay: number | undefined;
}

/**
 * A context to call the handler of `process` or `processBatch` with.
 *
 * @throws InvalidArgumentError
 */
export function fakeContext(options?: FakeContextOptions): FakeContext {
  const { attempt = 1, signal = new AbortController().signal } = checkKnownOptions(options, [
    "attempt",
    "signal",
  ]);
  if (!(signal instanceof AbortSignal)) throw invalid("signal", "must be an AbortSignal", signal);
  const context = {
    signal,
    attempt: checkCount("attempt", attempt, 1),
    deadLettered: undefined as FakeContext["deadLettered"],
    retryDelay: undefined as number | undefined,
    deadLetter: (first?: JsMsg | string | Error, reason?: string | Error): Promise<void> => {
      context.deadLettered ??=
        typeof first === "object" && "ack" in first ? { message: first, reason } : { reason: first };
      return Promise.resolve();
    },
    retryLater: (ms: number): Promise<void> => {
      checkDuration("ms", ms);
      context.retryDelay ??= ms;
      return Promise.resolve();
    },
  };
  return context;
}
