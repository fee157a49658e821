import { InvalidOperationError } from "@nats-io/nats-core";
import { iteratorBudget } from "./time-budget";

/** How the owner of a queue follows its reader. */
export interface QueueOwner<T> {
  /** The reader has asked for its first item. */
  onStart?(): void;
  /** Asked just before an item is handed over. False skips it, and it counts as finished. Does not throw. */
  admits?: ((item: T) => boolean) | undefined;
  /** The reader has come back from this item, for the next. */
  onFinished?(item: T): void;
  /** The reader is gone: at the end, or by `break` or a throw, which leaves `current` and `unread`. Called once. */
  onEnd(unread: T[], current: T | undefined): void;
}

interface Waiter<T> {
  resolve(result: IteratorResult<T, undefined>): void;
  reject(error: Error): void;
}

type Action = () => void;

const DONE: IteratorResult<never, undefined> = { value: undefined, done: true };

/**
 * Items for one `for await` loop, handed over for a share of each pass of the event loop. An action in the queue
 * runs when the reader reaches it.
 */
export class PacedQueue<T extends object> implements AsyncIterable<T> {
  /** Items handed over so far. */
  handed = 0;
  /** Items that wait. */
  length = 0;
  state: "unread" | "reading" | "over" = "unread";
  /** The item that the reader has. */
  current: T | undefined;
  private entries: (T | Action | undefined)[] = [];
  private front = 0;
  private readonly waiters: Waiter<T>[] = [];
  private deferred = false;
  private ended = false;
  private failure: Error | undefined;

  constructor(private readonly owner: QueueOwner<T>) {}

  push(item: T): void {
    if (this.ended) return;
    this.entries.push(item);
    this.length++;
    if (this.waiters.length > 0 && !this.deferred) this.serve();
  }

  pushAction(action: Action): void {
    if (this.ended) return;
    this.entries.push(action);
    if (!this.deferred) this.serve();
  }

  /** The reader gets what waits, then the end or the error. */
  end(failure?: Error): void {
    if (this.ended) return;
    this.ended = true;
    this.failure = failure;
    if (!this.deferred) this.serve();
  }

  get waiting(): T[] {
    return this.entries.filter((entry): entry is T => typeof entry === "object");
  }

  /** Removes the items that wait, but for the first `kept`, and returns them. Actions are dropped. */
  clear(kept = 0): T[] {
    const items = this.waiting;
    this.entries = items.splice(0, kept);
    this.front = 0;
    this.length = this.entries.length;
    return items;
  }

  [Symbol.asyncIterator](): AsyncIterableIterator<T, undefined> {
    let mine = false;
    const iterator: AsyncIterableIterator<T, undefined> = {
      next: () => {
        if (mine) return this.next();
        if (this.state !== "unread") {
          return Promise.reject(new InvalidOperationError("iterator is already yielding"));
        }
        mine = true;
        this.state = "reading";
        this.owner.onStart?.();
        return this.next();
      },
      return: () => {
        if (mine || this.state === "unread") this.leave();
        return Promise.resolve(DONE);
      },
      [Symbol.asyncIterator]: () => iterator,
    };
    return iterator;
  }

  private next(): Promise<IteratorResult<T, undefined>> {
    this.finishCurrent();
    const entry = this.entries[this.front];
    if (
      typeof entry === "object" &&
      this.waiters.length === 0 &&
      iteratorBudget.allows() &&
      this.admits(entry)
    ) {
      return Promise.resolve({ value: this.hand(entry), done: false });
    }
    return new Promise((resolve, reject) => {
      this.waiters.push({ resolve, reject });
      if (!this.deferred) this.serve();
    });
  }

  private serve(): void {
    while (this.waiters.length > 0) {
      const entry = this.entries[this.front];
      if (entry === undefined) {
        if (!this.ended) return iteratorBudget.pause();
        if (this.failure) this.waiters.shift()?.reject(this.failure);
        this.leave();
      } else if (typeof entry === "function") {
        this.advance();
        entry();
      } else if (iteratorBudget.allows()) {
        this.finishCurrent();
        if (this.admits(entry)) this.waiters.shift()?.resolve({ value: this.hand(entry), done: false });
      } else {
        this.deferred = true;
        return iteratorBudget.defer(this.resume);
      }
    }
  }

  private readonly resume = (): void => {
    this.deferred = false;
    this.serve();
  };

  /** Removes the first item unless the owner admits it. */
  private admits(item: T): boolean {
    const { admits } = this.owner;
    if (!admits || admits(item)) return true;
    this.advance();
    this.length--;
    this.owner.onFinished?.(item);
    return false;
  }

  private hand(item: T): T {
    this.advance();
    this.length--;
    this.handed++;
    return (this.current = item);
  }

  private advance(): void {
    this.entries[this.front++] = undefined;
    if (this.front === this.entries.length) {
      this.entries = [];
      this.front = 0;
    } else if (this.front >= 4096 && this.front * 2 >= this.entries.length) {
      this.entries = this.entries.slice(this.front);
      this.front = 0;
    }
  }

  private finishCurrent(): void {
    const { current } = this;
    if (current === undefined) return;
    this.current = undefined;
    this.owner.onFinished?.(current);
  }

  private leave(): void {
    const { current } = this;
    const first = this.state !== "over";
    this.state = "over";
    this.ended = true;
    this.failure = this.current = undefined;
    const unread = this.clear();
    if (first) this.owner.onEnd(unread, current);
    for (const waiter of this.waiters.splice(0)) waiter.resolve(DONE);
  }
}

/** The iterator of something that was given a callback instead. */
export function refuseIteration(): AsyncIterableIterator<never> {
  const iterator: AsyncIterableIterator<never> = {
    next: () =>
      Promise.reject(new InvalidOperationError("iterator cannot be used when a callback is registered")),
    [Symbol.asyncIterator]: () => iterator,
  };
  return iterator;
}
