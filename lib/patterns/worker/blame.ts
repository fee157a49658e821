import type { Held, History } from "./held";

/** Those that went to other workers never return. Forgetting one only gives it more attempts. */
const MAX_REMEMBERED = 50_000;

/** Tells a bad message from an outage: while several messages fail and none succeeds, none of them is to blame. */
export class Blame {
  private successes = 0;
  /** The sequence of the first message that has failed alone since the last success. */
  private firstFailing: number | undefined;
  private several = false;
  private readonly returning = new Map<number, { time: bigint; history: History }>();

  onSuccess(): void {
    this.successes++;
    this.firstFailing = undefined;
    this.several = false;
  }

  /** Notes a failure, and gives whether nothing has succeeded since the message's first. */
  onlyInOutage(history: History): boolean {
    if (history.failedSince < 0) history.failedSince = this.successes;
    return history.failedSince === this.successes;
  }

  /** A batch has failed whose other messages can yet succeed, whichever of them is bad. */
  onBatchFailure(): void {
    this.several = true;
  }

  /**
   * A message has failed alone. `own`: it is the only one to fail, or others have succeeded since it last did.
   * `outage`: it has failed again, and so has another, with no success between.
   */
  onFailure({ seq, detour: { history } }: Held): "own" | "outage" | "unknown" {
    const { failedAt } = history;
    const other = (this.firstFailing ??= seq) !== seq;
    this.several ||= other;
    history.failures++;
    history.failedAt = this.successes;
    if (!this.several || (failedAt >= 0 && failedAt < this.successes)) return "own";
    return other && failedAt >= 0 ? "outage" : "unknown";
  }

  /** The size of the largest batch that a message may be in. What an outage has split is whole again after a success. */
  limitOf({ ownDetour }: Held): number {
    if (!ownDetour) return Infinity;
    const { history, mark = -1, keyError } = ownDetour;
    if (mark >= 0 || keyError) return 1;
    return history.excused && history.failedSince < this.successes ? Infinity : history.limit;
  }

  /** Keeps the history of a message that was nak'd, for when it returns. */
  remember(message: Held, history: History): void {
    if (this.returning.size >= MAX_REMEMBERED) this.returning.clear();
    this.returning.set(message.seq, { time: message.timestampNanos, history });
  }

  recall(message: Held): void {
    const known = this.returning.get(message.seq);
    this.returning.delete(message.seq);
    if (known?.time === message.timestampNanos) message.detour.history = known.history;
  }
}
