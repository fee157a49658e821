import { RECORD_OVERHEAD } from "../../client/connection/core";
import { PacedQueue } from "../../util/paced-queue";
import type { Item } from "./message";
import type { TimelineSink } from "./timeline";
import type { FeedMessage } from "./types";

/** How the feed follows its reader. */
export interface QueueEvents {
  onReset(): void;
  /** `initialTaken` has become true. */
  onReady(): void;
  /** The reader has taken one of the `stored` messages. */
  onTaken(): void;
  /** The reader is gone. */
  onEnd(): void;
}

/** The messages of a feed that wait for its reader. */
export class FeedQueue implements TimelineSink<Item>, AsyncIterable<FeedMessage> {
  /** The bytes of the direct messages that wait. No pull limit bounds those. */
  directBytes = 0;
  /** How many messages wait that take a place in a pull's window: those that are neither direct nor conflated. */
  stored = 0;
  /** How many such messages have ever been added. */
  storedEver = 0;
  private readonly queue = new PacedQueue<Item>({
    admits: (item) => this.take(item),
    onEnd: () => this.events.onEnd(),
  });
  /** Under conflation, the message of each subject that still waits. */
  private readonly latest = new Map<string, Item>();
  /** Direct messages that came during a snapshot or history, held back so that its older values do not follow them. */
  private early: Item[] | undefined = [];
  /** How many resets, and messages of a snapshot or history, the reader has yet to reach. */
  private initial = 0;

  constructor(
    private readonly conflate: boolean,
    private readonly events: QueueEvents,
  ) {}

  get length(): number {
    return this.queue.length;
  }

  /** Whether the latest snapshot or history is complete, and the reader has taken all of it. */
  get initialTaken(): boolean {
    return this.initial === 0 && !this.early;
  }

  reset(): void {
    this.early ??= [];
    // A message from after the reset must not be conflated into one from before it.
    this.latest.clear();
    this.initial++;
    this.queue.pushAction(() => {
      this.events.onReset();
      this.passInitial();
    });
  }

  push(item: Item): void {
    const live = isLive(item);
    if (live && this.conflate) return this.replace(item.detach());
    if (!live) this.initial++;
    if (item.seq !== undefined) {
      this.stored++;
      this.storedEver++;
    }
    // Copied, since users tend to keep a history, and its batch also holds the messages that were not picked.
    this.queue.push(item.type === "historical" ? item.detach() : item);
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
    if (this.initialTaken) this.events.onReady();
  }

  /** The reader gets what waits, and then the end or the error. */
  end(failure?: Error): void {
    this.queue.end(failure);
  }

  discard(): void {
    this.queue.clear();
    this.latest.clear();
  }

  [Symbol.asyncIterator](): AsyncIterator<FeedMessage> {
    return this.queue[Symbol.asyncIterator]();
  }

  private replace(item: Item): void {
    const waiting = this.latest.get(item.subject);
    if (waiting) return waiting.replaceWith(item);
    this.latest.set(item.subject, item);
    this.queue.push(item);
  }

  /** Accounts for a message that is about to be handed over, and never refuses one. */
  private take(item: Item): true {
    if (isLive(item) && this.conflate) {
      if (this.latest.get(item.subject) === item) this.latest.delete(item.subject);
    } else if (item.seq === undefined) {
      this.directBytes -= weight(item);
    } else {
      this.stored--;
      this.events.onTaken();
    }
    if (!isLive(item)) this.passInitial();
    return true;
  }

  private passInitial(): void {
    this.initial--;
    if (this.initialTaken) this.events.onReady();
  }
}

function isLive({ type }: Item): boolean {
  return type === "update" || type === "recovered";
}

function weight({ subject, data }: Item): number {
  return RECORD_OVERHEAD + subject.length + data.length;
}
