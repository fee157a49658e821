// How delivery shares the event loop with the application.
//
// The rule: while the application's other work keeps delivery below five sixths of the thread, delivery gets five
// times as long as that work took in the last pass, but always at least 0.5 ms and at most 100.
//
// The promises that callbacks set off are timed apart. They may be a reader of the messages, such as a loop over
// `kv.watch()`, or the application going on after a reply. So they count as other work, which protects the iterators'
// share, but the dispatcher also stops once they have had a share of their own.
import { performance } from "node:perf_hooks";
import { scheduler } from "node:timers/promises";

// All times are milliseconds.
const SHARE = 5;
const MIN = 0.5;
const MAX = 100;

/** Passes are followed only after this much delivery, so that sparse messages cost no pass of their own. */
const WATCH_AFTER = MIN / 2;
/**
 * Reading the clock can cost as much as delivering a message. So while the messages between two readings take less
 * than `QUICK` together, their number doubles.
 */
const QUICK = MIN / 8;
const MAX_STRIDE = 32;

const clamp = (value: number, least: number, most: number): number => Math.min(Math.max(value, least), most);

/** The event loop, as the scheduler needs it. */
export interface EventLoop {
  now(): number;
  /** Calls back once, after timers and I/O have had their turn. Promises settle between two such calls. */
  afterPass(callback: () => void): void;
  /** Calls back in this pass, once no promise is left to settle. Under fake timers it may never call back. */
  afterPromises(callback: () => void): void;
}

/** The time that delivery has earned by the application's other work. */
class Share {
  /** The other work in the last pass. */
  other = 0;
  /** How far delivery is behind its share. Starts as far ahead as one pass can earn, so one stall earns nothing. */
  private owed = -MAX;

  onPass(length: number, used: number): void {
    this.other = Math.max(0, length - used);
    this.owed = clamp(this.owed - used, -MAX, MAX) + Math.min(SHARE * this.other, MAX);
  }

  /** Delivery has had all that it wanted in the time since the last watched pass. */
  onUnwatched(time: number): void {
    this.owed = Math.max(-MAX, this.owed - time);
  }

  /** Leaves `MIN` of `most`, which the second budget gets even if the first has used all of the result. */
  earned(most: number): number {
    return Math.max(MIN, Math.min(SHARE * this.other, this.owed, most - MIN));
  }
}

/** Measures the other work in each pass of the event loop, and sets from it how long delivery may take in the next. */
export class DeliveryScheduler {
  // Two budgets, so that neither a busy callback nor a busy iterator starves the other.
  readonly callbacks = new TimeBudget(this);
  readonly iterators = new TimeBudget(this);
  /** Whether the end of this pass will be noticed. Until then no budget is enforced. */
  watching = false;
  /** Counts the passes that were watched. */
  pass = 0;
  /** Counts the times that timers have had their turn. Unlike a pass, a round ends after the deferred readers. */
  round = 0;
  /** The time that both budgets together may use in this pass, and have used. */
  limit = MIN;
  used = 0;
  /** The part of `used` that went to readers deferred from the last pass. */
  private usedAtStart = 0;
  private passStart = -Infinity;
  private chargedUntil = -Infinity;
  private readonly share = new Share();
  /** All time ever charged to the budgets. */
  private charged = 0;
  /** The time that promises after callbacks took in this pass, and in this round. */
  private promisesInPass = 0;
  private promisesInRound = 0;
  private promisesTimedUntil = -Infinity;
  /** The share as it would be if those promises were delivery. */
  private readonly promiseShare = new Share();

  constructor(readonly loop: EventLoop) {}

  /**
   * Whether delivery has had as long as the other work. Later arrivals then wait for the next pass, as they
   * would in a socket, so that a consumer that refills itself does not use up the whole of a large limit.
   */
  get hadEqualShare(): boolean {
    return this.watching && this.used >= Math.max(2 * MIN, this.share.other);
  }

  /** Whether promises after callbacks have taken long enough in this round to delay timers. */
  get promisesAreSlow(): boolean {
    return this.promisesInRound >= MIN;
  }

  /** Whether those promises have had as much of this round as delivery may have. */
  get promisesHadShare(): boolean {
    return this.promisesInRound >= this.promiseShare.earned(MAX);
  }

  /** Whether anything waits for the next pass. */
  get hasWaiters(): boolean {
    return this.callbacks.hasWaiters || this.iterators.hasWaiters;
  }

  /** Starts to enforce the budgets. Time used so far may lie in earlier passes, and is not counted. */
  watch(): void {
    if (this.watching) return;
    this.watching = true;
    const now = this.loop.now();
    this.share.onUnwatched(now - this.passStart);
    this.promiseShare.onUnwatched(now - this.passStart);
    this.promisesInRound = 0;
    this.beginPass(now, MAX);
  }

  /** Counts a stretch of delivery, and gives its length without what was counted already for the other budget. */
  charge(since: number, now: number): number {
    const time = now - clamp(this.chargedUntil, since, now);
    this.chargedUntil = now;
    this.used += time;
    this.charged += time;
    return time;
  }

  /** Times the promises that are about to settle, leaving out what a budget is charged for. Then calls back. */
  timePromises(callback?: () => void): void {
    const { loop, charged } = this;
    const since = loop.now();
    loop.afterPromises(() => {
      const now = loop.now();
      const time = Math.max(0, now - Math.max(since, this.promisesTimedUntil) - (this.charged - charged));
      this.promisesTimedUntil = now;
      if (this.promisesInRound + time >= MIN) this.watch();
      this.promisesInPass += time;
      this.promisesInRound += time;
      callback?.();
    });
  }

  private beginPass(now: number, most: number): void {
    this.passStart = now;
    this.pass++;
    this.used = this.usedAtStart = this.promisesInPass = 0;
    this.limit = this.share.earned(most);
    // Callbacks go first, so they leave half to iterators that wait.
    this.callbacks.reset(this.iterators.hasWaiters ? this.limit / 2 : MAX);
    this.iterators.reset(MAX);
    if (!this.watching) return;
    this.loop.afterPass(this.endPass);
    this.loop.afterPass(this.resumeIterators);
    this.loop.afterPass(this.afterWaiters);
  }

  private readonly endPass = (): void => {
    const { used } = this;
    const now = this.loop.now();
    this.share.onPass(now - this.passStart, used);
    this.promiseShare.onPass(now - this.passStart, used + this.promisesInPass);
    this.watching = used >= WATCH_AFTER || this.promisesInPass >= MIN || this.hasWaiters;
    // No timer runs between what was delivered late in this pass and the waiters, so the two share one maximum.
    this.beginPass(now, MAX - (used - this.usedAtStart));
    this.callbacks.resumeWaiters();
  };

  /** Apart from the callbacks, so that the iterators are not charged for the promises that those set off. */
  private readonly resumeIterators = (): void => this.iterators.resumeWaiters();

  private readonly afterWaiters = (): void => {
    this.round++;
    this.promisesInRound = 0;
    this.usedAtStart = this.used;
    this.limit = this.share.earned(MAX);
  };
}

/** A share of each pass. Whoever delivers messages asks before each one, and if refused waits for the next pass. */
export class TimeBudget {
  private used = 0;
  private limit = MAX;
  /** When the clock was last read, while messages are being delivered. */
  private checked: number | undefined;
  /** The clock is read every `stride` messages: more often the longer they take. */
  private stride = 1;
  private countdown = 0;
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

  /** Calls back once promises have settled, or else in the next pass. */
  yieldToPromises(resume: () => void): void {
    this.defer(resume);
    this.scheduler.timePromises(() => {
      const at = this.waiters.indexOf(resume);
      if (at < 0) return;
      this.waiters.splice(at, 1);
      resume();
    });
  }

  /** For the scheduler: begins a pass, of which this budget may use `limit` at most. */
  reset(limit: number): void {
    this.limit = limit;
    this.used = this.countdown = 0;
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
    const { used } = this;
    const allowed =
      !scheduler.watching || used < MIN || (used < this.limit && scheduler.used < scheduler.limit);
    this.checked = allowed ? now : undefined;
    this.countdown = allowed ? this.stride : 0;
    return allowed;
  }

  private charge(since: number): number {
    const { scheduler } = this;
    const now = scheduler.loop.now();
    this.used += scheduler.charge(since, now);
    if (now - since >= QUICK) this.stride = 1;
    if (scheduler.used >= WATCH_AFTER) scheduler.watch();
    return now;
  }
}

// Fake timers replace setImmediate and the global clock, but neither `scheduler` nor the imported `performance`.
export const { callbacks: dispatchBudget, iterators: iteratorBudget } = new DeliveryScheduler({
  now: () => performance.now(),
  afterPass: (callback) => void scheduler.yield().then(callback),
  // A tick that a promise asks for runs after all other promises.
  afterPromises: (callback) => void Promise.resolve().then(() => process.nextTick(callback)),
});
