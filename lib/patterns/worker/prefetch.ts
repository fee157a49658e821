const WINDOW_MS = 100;
const MAX_PREFETCH = 128;

/**
 * The default `prefetch`: about as many messages as the handlers get through in 200 ms. Quick handlers then do not
 * wait for the server, even on a busy event loop, and slow ones leave the backlog to other workers.
 */
export class AdaptivePrefetch {
  value: number;
  private windowEnd = 0;
  private handled = 0;

  constructor(
    private readonly min: number,
    private readonly concurrency: number,
  ) {
    this.value = min;
  }

  /** A handler has ended. Returns whether `value` has changed. */
  onHandled(now: number): boolean {
    const before = this.value;
    if (now >= this.windowEnd) {
      this.value = this.wanted;
      this.windowEnd = now + WINDOW_MS;
      this.handled = 0;
    }
    this.handled++;
    this.value = Math.max(this.value, this.wanted);
    return this.value !== before;
  }

  /** Slow handlers can all end in one window, so the first of each says nothing. */
  private get wanted(): number {
    return Math.max(this.min, Math.min(MAX_PREFETCH, 2 * (this.handled - this.concurrency)));
  }
}
