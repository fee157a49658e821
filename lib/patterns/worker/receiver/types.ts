import type { KeepAliveOption } from "../../../client/jetstream/consumer/session-options";
import type { JsMsg } from "../../../client/jetstream/acks/message";
import type { StoredDedupeOptions } from "../../dedupe/options";
import type { FailureOptions } from "../policy";
import type { WorkerHealth } from "../../health";

/** Options of `js.receiver`. `keepAlive` is on by default. */
export interface ReceiverOptions extends FailureOptions, KeepAliveOption {
  /**
   * Names the receiver, and its ids in a dedupe bucket. No two open receivers of a connection have the same one.
   * By default `stream:consumer`, with `:2` and so on for further receivers of that consumer.
   */
  id?: string;
  /** If given, also the most that it holds, apart from those that wait for a retry. By default a quarter of `max_ack_pending`, and 1,000 at most. */
  maxBatchSize?: number;
  /** Milliseconds from a batch's first message until it is yielded, if it does not fill sooner; 100 by default. */
  maxBatchWait?: number;
  /** Acks, and leaves out of the batch, a message whose id is among the last `window` that were acked. */
  dedupe?: StoredDedupeOptions;
  /** The priority group to pull for, on a consumer that has them. */
  group?: string;
}

/**
 * `connecting`: the connection is down. `destination-not-found`: the stream or the consumer is gone, and it waits
 * for it. `error`: something failed, and it goes on. `fatal-error` and `removed` are final.
 */
export type ReceiverStatus =
  | { type: "connecting" | "ok" | "removed" }
  | { type: "destination-not-found" | "error" | "fatal-error"; error: Error };

/**
 * Yields a batch and suspends until the application has settled it. Asking for the next batch before that throws an
 * InvalidOperationError, and leaves the batch open. Leaving the loop closes the receiver, and naks an open batch.
 */
export interface Receiver extends AsyncIterable<JsMsg[]>, AsyncDisposable {
  /** The `id` option or its default, which never changes. */
  readonly id: string;
  /**
   * Acks what was not settled by hand, resolves once the server has confirmed each ack, and lets the next batch
   * come. Unconfirmed acks are resent for `timeout` milliseconds, 15,000 by default.
   *
   * @throws InvalidOperationError if it is not suspended. TimeoutError, or what else kept an ack or the dedupe
   * bucket from being confirmed: any part of the batch may then come again, and receiving goes on.
   */
  acknowledgeAndResume(options?: { timeout?: number }): Promise<void>;
  /**
   * Has what was not settled by hand come again after `delay` milliseconds, 1,000 by default, and lets the next
   * batch come. A batch that fails again comes in halves. A message that has failed `maxAttempts` times alone is
   * given up with `cause` in its dead letter. While nothing succeeds, only one message at a time spends attempts.
   *
   * @throws InvalidOperationError if it is not suspended.
   */
  nakAndResume(delay?: number, cause?: unknown): Promise<void>;
  /**
   * Says that the fault is not the batch's, as when a database is down. What was not settled by hand is yielded again
   * after `ms` milliseconds and before anything else. That costs no attempt, however often.
   *
   * @throws InvalidOperationError if it is not suspended.
   */
  retryLater(ms: number): Promise<void>;
  /** The current status, then each change, until the receiver has ended. */
  status(): AsyncIterable<ReceiverStatus>;
  /** For probes. `inFlight` is the size of the open batch. */
  health(): WorkerHealth;
  /**
   * Stops receiving, waits up to `timeout` milliseconds (10,000 by default) for an open batch to be settled, and
   * naks whatever is left. The consumer stays. It meets its deadline with the server down.
   */
  close(options?: { timeout?: number }): Promise<void>;
  /**
   * Hands over what was already received, deletes the durable consumer and the stored dedupe ids, and reports
   * `removed`. Waits for a connection, and for the loop to settle those batches, so do not await it in the loop.
   *
   * @throws InvalidOperationError if it was opened by name, or is removed already. The reason of `signal`, after
   * which receiving goes on and it can be called again.
   */
  remove(options?: { signal?: AbortSignal }): Promise<void>;
}
