import { RECORD_OVERHEAD } from "../connection/core";
import { PacedQueue } from "../util/paced-queue";
import type { Item } from "./message";
import type { TimelineSink } from "./timeline";
import type { FeedMessage } from "./types";

/** How the feed follows its reader. */
export interface QueueEvents {
  onReset(): void;
  /** The initial messages have been taken. Called at least once. */
  onReady(): void;
  /** It is no longer full. */
  onRoom(): void;
  /** The reader is gone. */
  onEnd(): void;
}

/** A place in the queue. Under conflation its message changes until it is taken. */
interface Slot {
  item: Item;
  conflated: boolean;
}

/** How many messages may wait for the reader before the feed stops pulling. */
export const QUEUE_LIMIT = 256;

/** The messages of a feed that wait for its reader. */
export class FeedQueue implements TimelineSink<Item>, AsyncIterable<FeedMessage> {
  /** Of direct messages, which no credit holds back. */
  directBytes = 0;
  private readonly queue = new PacedQueue<Slot>({ onEnd: () => this.events.onEnd() });
  private readonly latest = new Map<string, Slot>();
  /** Direct messages that came during a snapshot or history, which would otherwise overwrite them. */
  private early: Item[] | undefined = [];
  private stored = 0;
  private initial = 0;

  constructor(
    private readonly conflate: boolean,
    private readonly events: QueueEvents,
  ) {}

  get full(): boolean {
    return this.stored >= QUEUE_LIMIT;
  }

  get length(): number {
    return this.queue.length;
  }

  reset(): void {
    this.early ??= [];
    // What comes after the reset must not take a place before it.
    this.latest.clear();
    this.queue.pushAction(() => this.events.onReset());
  }

  push(item: Item): void {
    const live = item.type === "update" || item.type === "recovered";
    if (live && this.conflate) return this.replace(item.detach());
    if (!live) this.initial++;
    if (item.seq !== undefined) this.stored++;
    this.queue.push({ item, conflated: false });
  }

  pushDirect(item: Item): void {
    if (this.early || !this.conflate) this.directBytes += weight(item);
    if (this.early) this.early.push(item);
    else this.push(item);
  }

  initialDone(): void {
    const { early = [] } = this;
    this.early = undefined;
    for (const item of early) {
      this.directBytes -= weight(item);
      this.pushDirect(item);
    }
    if (this.initial === 0) this.events.onReady();
  }

  /** The reader gets what waits, and then the end or the error. */
  end(failure?: Error): void {
    this.queue.end(failure);
  }

  discard(): void {
    this.queue.clear();
    this.latest.clear();
  }

  [Symbol.asyncIterator](): AsyncIterableIterator<FeedMessage, undefined> {
    const slots = this.queue[Symbol.asyncIterator]();
    const iterator: AsyncIterableIterator<FeedMessage, undefined> = {
      next: () =>
        slots
          .next()
          .then((result) => (result.done ? result : { value: this.take(result.value), done: false })),
      return: async () => {
        await slots.return?.();
        return { value: undefined, done: true };
      },
      [Symbol.asyncIterator]: () => iterator,
    };
    return iterator;
  }

  private replace(item: Item): void {
    const waiting = this.latest.get(item.subject);
    if (waiting) return void (waiting.item = item);
    const slot = { item, conflated: true };
    this.latest.set(item.subject, slot);
    this.queue.push(slot);
  }

  private take(slot: Slot): Item {
    const { item } = slot;
    if (slot.conflated) {
      if (this.latest.get(item.subject) === slot) this.latest.delete(item.subject);
    } else if (item.seq === undefined) {
      this.directBytes -= weight(item);
    } else if (--this.stored === QUEUE_LIMIT - 1) {
      this.events.onRoom();
    }
    const initial = item.type === "snapshot" || item.type === "historical";
    if (initial && --this.initial === 0 && !this.early) this.events.onReady();
    return item;
  }
}

function weight({ subject, data }: Item): number {
  return RECORD_OVERHEAD + subject.length + data.length;
}
