import type { History, WorkerMessage } from "./message";

/** Capped, because a nak'd message may never return to this worker. Forgetting one only gives it more attempts. */
const MAX_REMEMBERED = 50_000;

/**
 * Decides which failures count as attempts: while nothing succeeds, one failing message at a time spends them. Bad
 * messages therefore always drain, and an outage costs one message for each run through the backoff.
 */
export class OutageDetector {
  private successes = 0;
  /** The message that spends attempts until something succeeds, and whether it is retried in this worker. */
  private spender: History | undefined;
  private spenderStays = false;
  private readonly returning = new Map<number, { time: bigint; history: History }>();

  onSuccess(): void {
    this.successes++;
    this.spender = undefined;
  }

  /** Notes a failure, alone or in a batch. True if nothing has succeeded since the message's first. */
  failsOnlyInOutage(history: History): boolean {
    if (history.firstFailedAt < 0) history.firstFailedAt = this.successes;
    return history.firstFailedAt === this.successes;
  }

  /**
   * A message has failed alone. True if that counts as an attempt.
   *
   * @param stays Whether the retry will be in this worker. A nak'd message may never return, so it yields its turn.
   */
  countsFailure(history: History, stays: boolean): boolean {
    const othersSucceeded = history.lastFailedAt >= 0 && history.lastFailedAt < this.successes;
    history.lastFailedAt = this.successes;
    // The success shows that the earlier failure was the message's own too.
    if (othersSucceeded) history.spent ||= 1;
    if (!this.spender || (stays && !this.spenderStays)) this.spender = history;
    if (this.spender === history) this.spenderStays = stays;
    return othersSucceeded || this.spender === history;
  }

  /** Lets another message spend attempts, because this one is given up, gone, or put off without failing. */
  endTurn({ ownRetry }: WorkerMessage): void {
    if (this.spender === ownRetry?.history) this.spender = undefined;
  }

  /** The size of the largest batch that a message may be in. What an outage has split is whole again after a success. */
  batchLimitOf({ ownRetry }: WorkerMessage): number {
    if (!ownRetry) return Infinity;
    const { history, mark = -1, keyError } = ownRetry;
    if (mark >= 0 || keyError) return 1;
    return history.limitedByOutage && history.firstFailedAt < this.successes ? Infinity : history.batchLimit;
  }

  /** Keeps the history of a message that the server will deliver again. */
  remember(message: WorkerMessage, history: History): void {
    if (this.returning.size >= MAX_REMEMBERED) this.returning.clear();
    this.returning.set(message.seq, { time: message.timestampNanos, history });
    if (this.spender === history) this.spenderStays = false;
  }

  recall(message: WorkerMessage): void {
    const known = this.returning.get(message.seq);
    this.returning.delete(message.seq);
    if (known?.time === message.timestampNanos) message.retry.history = known.history;
  }
}
