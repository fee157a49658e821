// The public face of a worker.
import type { JsMsg } from "../../client/jetstream/acks/message";
import type { DedupeOption } from "../dedupe/options";
import type { FailureOptions } from "./policy";
import type { WorkerStats } from "./diagnostics";
import type { WorkerHealth } from "../health";
import type { StopResult } from "./shutdown";

export type { StopResult, WorkerStats };

/** What every handler is given. */
export interface CommonContext {
  /** Aborts on `timeout`, at `keepAlive.max`, at the deadline of a stop, and when the connection closes. */
  readonly signal: AbortSignal;
  /**
   * Says that the fault is not the message's, as when a database is down. Once the handler has returned or thrown,
   * it is run again after `ms` milliseconds. That costs no attempt, however often. With `key` the message keeps its
   * place in its key's order, and other keys go on. Without, it keeps its place among `concurrency`.
   *
   * @throws InvalidArgumentError
   */
  readonly retryLater: (ms: number) => Promise<void>;
}

/** What a batch handler is given beside its batch. */
export interface BatchContext extends CommonContext {
  /**
   * Gives up one message of the batch, as {@link HandlerContext.deadLetter} does. The rest are acked on return.
   *
   * @throws InvalidArgumentError unless `message` is one of the batch.
   */
  readonly deadLetter: (message: JsMsg, reason?: string | Error) => Promise<void>;
}

/** What a handler is given beside its message. */
export interface HandlerContext extends CommonContext {
  /** From 1: the message's delivery count, plus its retries in place. */
  readonly attempt: number;
  /**
   * Gives the message up at once, whatever the handler does next. It need not be awaited: it resolves when the
   * message has been terminated or handed back, and never rejects. It does nothing once the attempt is over.
   */
  readonly deadLetter: (reason?: string | Error) => Promise<void>;
}

/** Returning acks the message, unless the handler has settled it. Throwing retries it. */
export type Handler = (message: JsMsg, context: HandlerContext) => unknown;

/** Returning acks the batch. One that throws is split, until the message that fails is alone. */
export type BatchHandler = (batch: JsMsg[], context: BatchContext) => unknown;

/** Options of `Consumer.processBatch`. A `concurrency` above 1 needs `key` or `ordered: false`. */
export interface BatchOptions extends ProcessOptions {
  /** The most messages in a batch. By default a quarter of `max_ack_pending`, and 1,000 at most. */
  size?: number;
  /** Milliseconds from a batch's first message until it runs unfilled. 100 by default. */
  wait?: number;
}

/** Options of `Consumer.process`. Durations are milliseconds. */
export interface ProcessOptions extends FailureOptions, DedupeOption {
  /** How many handlers may run at once. 1 by default. */
  concurrency?: number;
  /** How many more messages to hold that could start. By default it follows the handlers' pace, from `concurrency` (with `key` 64) up. */
  prefetch?: number;
  /**
   * Messages of one key run one at a time and in order, whatever fails. Their retries happen in place. A
   * message without a key is unordered, and one for which this throws has failed.
   */
  key?: (message: JsMsg) => string | number | bigint | null | undefined;
  /**
   * True by default with `key` and for batches: order holds across crashes and replicas, which then wait for each
   * other. If false, order holds only among the messages that this worker gets.
   */
  ordered?: boolean;
  /** An attempt that takes longer has failed: its `signal` aborts, and it no longer counts towards `concurrency`. */
  timeout?: number;
  /** The delay after each failed attempt. The last step of a list repeats. `[1000, 5000, 30_000]` by default. */
  backoff?: readonly number[] | ((attempt: number, error: Error) => number);
  /** On by default. `max` limits one attempt, as `timeout` does. It is 10 minutes by default, or `timeout` if longer. */
  keepAlive?: boolean | { max?: number };
  /** Gets each failure, with the message at fault or else a batch's first, in place of the log or standard error. What it throws or rejects with is logged. */
  onError?: (error: Error, message: JsMsg) => unknown;
  /** True by default: the worker closes with an error if its consumer is deleted. If false it waits for it. */
  abort_on_missing_resource?: boolean;
  /** The priority group to pull for, on a consumer that has them. */
  group?: string;
}

/** Runs a handler for each message of a consumer. `await using` stops it. */
export interface Worker extends AsyncDisposable {
  /**
   * Stops pulling, hands back what has not started, and waits for the rest for `timeout` milliseconds (30 seconds
   * by default). Then it aborts and hands back that too, and flushes, for a second more at most. A
   * later call gives the same result, and can bring the deadline forward. A handler must not await it, since it
   * waits for that handler.
   */
  stop(options?: { timeout?: number }): Promise<StopResult>;
  /** Stops pulling and starting handlers. What it has prefetched stays here, under keep-alive. */
  pause(): void;
  /** Undoes `pause`. Neither does anything once the worker is stopping. */
  resume(): void;
  /** Resolves when the worker has ended, with the error that ended it, if one did. Never rejects. */
  closed(): Promise<void | Error>;
  /** Not `ready` while paused or stopping. `inFlight` counts running handlers. */
  health(): WorkerHealth;
  /** What it has done so far, and what it holds. */
  stats(): WorkerStats;
}
