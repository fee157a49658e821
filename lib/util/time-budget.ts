import { performance } from "node:perf_hooks";

// Taken now, so that a test's fake timers do not stop delivery.
const afterPolling = setImmediate;

const MAX_STRIDE = 32;

/**
 * A share of each pass of the event loop. Whoever delivers messages asks before each one, and once the share is
 * spent waits for the next pass, so that timers and I/O get theirs.
 */
export class TimeBudget {
  private open = false;
  private spent = false;
  private started = 0;
  private checked = 0;
  /** The clock is read every `stride` messages: more often the longer they take. */
  private stride = 1;
  private countdown = 0;
  private waiting: (() => void)[] = [];

  constructor(private readonly milliseconds: number) {}

  allows(): boolean {
    return --this.countdown > 0 || this.check();
  }

  /** Calls back in the next pass. */
  defer(resume: () => void): void {
    if (!this.open) this.begin();
    this.waiting.push(resume);
  }

  private check(): boolean {
    this.countdown = 0;
    if (this.spent) return false;
    if (this.open) {
      const now = performance.now();
      const quick = now - this.checked < this.milliseconds / 8;
      this.stride = quick ? Math.min(this.stride * 2, MAX_STRIDE) : Math.max(this.stride >> 2, 1);
      this.checked = now;
      this.spent = now - this.started >= this.milliseconds;
      if (this.spent) return false;
    } else {
      this.begin();
    }
    this.countdown = this.stride;
    return true;
  }

  private begin(): void {
    this.open = true;
    this.started = this.checked = performance.now();
    afterPolling(this.end);
  }

  private readonly end = (): void => {
    this.open = this.spent = false;
    this.countdown = 0;
    if (this.waiting.length === 0) return;
    // The first in line may spend the whole share, so it goes last the next time.
    const [first, ...others] = this.waiting;
    this.waiting = [];
    first();
    const again = this.waiting.splice(0);
    for (const resume of others) resume();
    this.waiting.push(...again);
  };
}

// Two shares for the whole thread, so that neither a busy callback nor a busy iterator starves the other.
export const dispatchBudget = new TimeBudget(0.5);
export const iteratorBudget = new TimeBudget(0.5);
