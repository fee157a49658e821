// How delivery shares the event loop with the application. docs/architecture.md has the reasons.
import { performance } from "node:perf_hooks";
import { scheduler } from "node:timers/promises";

// All times are milliseconds.

/** What each budget allows in a pass of a loop that has nothing else to do. */
const BASE = 0.5;
/** Slow handlers get up to this long for a few messages, or the cost of a pass would be a large part of theirs. */
const SLOW_BASE = 2.5;
const FEW_MESSAGES = 8;
/** In a busy loop, delivery may take this many times as long as the other work: 98% of the thread. */
const SHARE = 48;
const BURST_SHARE = 32;
/**
 * Bursts of other work that add up to this much earn delivery as long again. Its factor rises with the cube, so
 * that a few garbage collections or lost time slices earn next to nothing, and a loop that is half busy nearly all.
 */
const BURSTS = 14;
/** The time constant with which other work fades, and the time after which none of it counts. */
const DECAY = 50;
const FORGOTTEN = 6 * DECAY;
/** An idle pass can take this long on a slow machine, so it is no other work until a backlog has lasted a while. */
const PASS_OVERHEAD = 0.25;
const LONG_BACKLOG = 1000;
/** Passes are followed only after this much delivery, so that sparse messages cost no pass of their own. */
const WATCH_AFTER = 0.25;
/** While the messages between two readings of the clock take less than this, their number doubles. */
const QUICK = BASE / 8;
const MAX_STRIDE = 32;

/** The event loop, as the scheduler needs it. */
export interface EventLoop {
  now(): number;
  /** Calls back once, after timers and I/O have had their turn. */
  afterPass(callback: () => void): void;
}

/** Measures the other work in each pass of the event loop, and sets from it the limit of every budget. */
export class DeliveryScheduler {
  /** Whether the end of this pass will be noticed. Until then no budget is enforced. */
  watching = false;
  /** Counts the passes that were watched. */
  pass = 0;
  limit = BASE;
  /** Time spent on delivery in this pass, under all budgets. */
  used = 0;
  private readonly budgets: TimeBudget[] = [];
  /** When the last watched pass ended, and whether this one is the next. */
  private passEnded = -Infinity;
  private consecutive = false;
  private watchingSince = 0;
  /** The other work in the last four passes, latest first, and a decaying sum of that before the latest. */
  private readonly other = [0, 0, 0, 0];
  private earlier = 0;

  constructor(readonly loop: EventLoop) {}

  createBudget(): TimeBudget {
    const budget = new TimeBudget(this);
    this.budgets.push(budget);
    return budget;
  }

  /**
   * Whether delivery has had as long as the other work. What arrives from then on waits for the next pass, as it
   * would in a socket, so that a consumer that refills itself does not use up the whole of a large limit.
   */
  get hadEqualShare(): boolean {
    return this.watching && this.used >= Math.max(2 * BASE, this.other[0]);
  }

  /** Whether anything waits for the next pass. */
  get hasWaiters(): boolean {
    return this.budgets.some((budget) => budget.hasWaiters);
  }

  /** Starts to enforce the budgets. What was used so far may lie in earlier passes, and is not counted. */
  watch(): void {
    if (this.watching) return;
    this.watching = true;
    this.watchingSince = this.loop.now();
    const idle = this.watchingSince - this.passEnded;
    this.earlier *= Math.exp(-idle / DECAY);
    this.other.fill(0, idle < FORGOTTEN ? 1 : 0);
    this.beginPass();
    this.loop.afterPass(this.endPass);
  }

  private beginPass(): void {
    // Only work that recurs counts: in every pass, or often of late. One long stall earns delivery nothing.
    const { other } = this;
    const steady = SHARE * Math.min(...other);
    const bursty = Math.min(BURST_SHARE, (this.earlier / BURSTS) ** 3) * other[0];
    this.limit = Math.max(BASE, steady, bursty);
    this.used = 0;
    this.pass++;
    for (const budget of this.budgets) budget.reset();
  }

  private readonly endPass = (): void => {
    const { other, used, budgets } = this;
    const now = this.loop.now();
    if (this.consecutive) {
      // The sum decays over the time that delivery would get without real other work. That includes the budget that a
      // pass's own overhead earns, or the garbage collections of those longer passes would add up to bursts.
      const unearned = Math.max(2 * BASE, SHARE * Math.min(...other, PASS_OVERHEAD));
      this.earlier = (this.earlier + other[0]) * Math.exp(-Math.min(used, unearned) / DECAY);
      const overhead = PASS_OVERHEAD * Math.max(0, 1 - (now - this.watchingSince) / LONG_BACKLOG);
      other.unshift(Math.max(0, now - this.passEnded - used - overhead));
      other.pop();
    }
    this.passEnded = now;
    this.watching = this.consecutive = used >= WATCH_AFTER || this.hasWaiters;
    this.beginPass();
    if (!this.watching) return;
    this.loop.afterPass(this.endPass);
    for (const budget of budgets) budget.resumeWaiters();
  };
}

/** A share of each pass. Whoever delivers messages asks before each one, and if refused waits for the next pass. */
export class TimeBudget {
  private used = 0;
  /** When the clock was last read, while messages are being delivered. */
  private checked: number | undefined;
  /** The clock is read every `stride` messages: more often the longer they take. */
  private stride = 1;
  private countdown = 0;
  /** Readings in this pass that came after a single message. */
  private checks = 0;
  private waiters: (() => void)[] = [];

  constructor(readonly scheduler: DeliveryScheduler) {}

  get hasWaiters(): boolean {
    return this.waiters.length > 0;
  }

  allows(): boolean {
    return --this.countdown > 0 || this.check();
  }

  /** There is nothing more to deliver for now, so the time until the next message is not delivery's. */
  pause(): void {
    if (this.checked !== undefined) this.charge(this.checked);
    this.checked = undefined;
    this.countdown = 0;
  }

  /** Calls back in the next pass. */
  defer(resume: () => void): void {
    this.pause();
    this.scheduler.watch();
    this.waiters.push(resume);
  }

  /** For the scheduler. */
  reset(): void {
    this.used = this.countdown = this.checks = 0;
    this.checked = undefined;
  }

  /** For the scheduler. The first in line may spend the whole budget, so it goes last the next time. */
  resumeWaiters(): void {
    if (!this.hasWaiters) return;
    const [first, ...others] = this.waiters;
    this.waiters = [];
    first();
    const again = this.waiters.splice(0);
    for (const resume of others) resume();
    for (const resume of again) this.waiters.push(resume);
  }

  private check(): boolean {
    const { checked, scheduler } = this;
    const now = checked === undefined ? scheduler.loop.now() : this.charge(checked);
    if (checked !== undefined && now - checked < QUICK) this.stride = Math.min(this.stride * 2, MAX_STRIDE);
    const slow = this.stride === 1 && ++this.checks <= FEW_MESSAGES;
    const limit = slow ? Math.max(scheduler.limit, SLOW_BASE) : scheduler.limit;
    const allowed = !scheduler.watching || this.used < limit;
    this.checked = allowed ? now : undefined;
    this.countdown = allowed ? this.stride : 0;
    return allowed;
  }

  private charge(since: number): number {
    const { scheduler } = this;
    const now = scheduler.loop.now();
    this.used += now - since;
    scheduler.used += now - since;
    if (now - since >= QUICK) this.stride = 1;
    if (scheduler.used >= WATCH_AFTER) scheduler.watch();
    return now;
  }
}

// Fake timers replace setImmediate and the global clock, before or after this module loads, but neither of these.
const thisThread = new DeliveryScheduler({
  now: () => performance.now(),
  afterPass: (callback) => void scheduler.yield().then(callback),
});

// Two budgets, so that neither a busy callback nor a busy iterator starves the other.
export const dispatchBudget = thisThread.createBudget();
export const iteratorBudget = thisThread.createBudget();
