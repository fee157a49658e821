/** Milliseconds without a message, after activity, before the consumer is asked about. */
const QUIET = 2000;
/** After an answer that all is well, sparse traffic causes no other question for this long. */
const REST = 10_000;
const MAX_QUIET = 30_000;

/** The loop that a watchdog works for. */
export interface Watched {
  /** Whether the server may be sending, and nothing else is being done about it. */
  expecting(): boolean;
  /** How many messages have arrived. */
  progress(): number;
  afterArrivals(callback: () => void): void;
  /** Asks the server. Resolves with the cure if something is wrong, and does not reject. */
  examine(): Promise<(() => void) | undefined>;
}

/**
 * Notices, long before two heartbeats are missed, that a cluster has lost a pull or an ordered consumer without a
 * word, as it does when a leader or a route dies. It asks once when activity gives way to silence, and sleeps from
 * an answer that all is well until the next activity, so an idle consumer asks nothing.
 */
export class Watchdog {
  private timer: NodeJS.Timeout | undefined;
  private stopped = false;
  private seen = 0;
  private quietSince = 0;
  private restsUntil = 0;
  /** Cures in a row that brought no message. Each doubles the silence before the next. */
  private cures = 0;

  constructor(private readonly watched: Watched) {}

  /** There has been activity, whose end may be a fault. */
  arm(): void {
    if (this.timer || this.stopped) return;
    this.seen = this.watched.progress();
    this.quietSince = performance.now();
    this.schedule();
  }

  /** Something is known to have happened to the cluster. */
  alert(): void {
    this.restsUntil = this.cures = 0;
    this.arm();
  }

  stop(): void {
    this.stopped = true;
    clearTimeout(this.timer);
  }

  private schedule(): void {
    if (this.stopped) return;
    this.timer = setTimeout(() => this.watched.afterArrivals(() => void this.check()), QUIET / 4).unref();
  }

  private async check(): Promise<void> {
    const { watched } = this;
    if (!watched.expecting()) return void (this.timer = undefined);
    if (this.progressed()) return this.schedule();
    const due = Math.max(this.restsUntil, this.quietSince + Math.min(QUIET * 2 ** this.cures, MAX_QUIET));
    if (performance.now() < due) return this.schedule();

    const cure = await watched.examine();
    if (this.progressed()) return this.schedule();
    this.timer = undefined;
    if (!watched.expecting()) return;
    if (!cure) {
      this.cures = 0;
      this.restsUntil = performance.now() + REST;
      return;
    }
    this.cures++;
    this.arm();
    cure();
  }

  private progressed(): boolean {
    const progress = this.watched.progress();
    if (progress === this.seen) return false;
    this.seen = progress;
    this.quietSince = performance.now();
    this.cures = 0;
    return true;
  }
}
