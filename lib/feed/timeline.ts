import type { FeedMessageType } from "./types";

/** What a timeline needs of a stored message. */
export interface Entry {
  type: FeedMessageType;
  readonly subject: string;
  detach(): this;
}

/** Where a timeline's messages go. */
export interface TimelineSink<T> {
  /** A snapshot begins that replaces everything before it. */
  reset(): void;
  push(entry: T): void;
  /** The snapshot or history is complete. */
  initialDone(): void;
}

/** How a stream stood once a consumer had been made on it. */
export interface Bounds {
  /** The last sequence of the feed's subject, or zero. */
  lastMatch: number;
  /** The stream's last sequence, read before `lastMatch`. */
  lastSequence: number;
}

/** Where a consumer must start: at the last message of each subject, or at a sequence. */
export type Start = "latest" | number;

interface Initial<T> {
  readonly type: "snapshot" | "historical";
  readonly depth: number;
  /** No message of the initial phase has a higher sequence. */
  end: number;
  /** The subjects that a snapshot has given. */
  readonly given: Set<string>;
  /** The last messages of each subject, while the feed scans the stream. Absent if the server selects them. */
  kept: Map<string, [seq: number, entry: T][]> | undefined;
}

/** Gives each stored message its type, once and in order, across any number of consumers. */
export class Timeline<T extends Entry> {
  /** Every message up to this sequence has been given or skipped. */
  position = 0;
  /** Whether the sink must be reset before it gets the next message. */
  resetPending = false;
  private initial: Initial<T> | undefined;
  private bounds: Bounds = { lastMatch: 0, lastSequence: 0 };
  private recoveredUntil = 0;

  constructor(private readonly sink: TimelineSink<T>) {}

  /** Whether it is in an initial phase that has given nothing, and so can start again with nothing lost. */
  get untouched(): boolean {
    return this.initial?.given.size === 0;
  }

  beginLive(lastSequence: number): void {
    this.position = lastSequence;
  }

  beginInitial(type: Initial<T>["type"], depth: number): void {
    this.initial = { type, depth, end: 0, given: new Set(), kept: undefined };
  }

  resync(): void {
    this.resetPending = true;
    this.beginInitial("snapshot", 1);
  }

  /** Where the next consumer starts. */
  start(): Start {
    if (!this.initial || !this.untouched) return this.position + 1;
    return this.initial.type === "snapshot" ? "latest" : 1;
  }

  /** A consumer has been made at `start()`. */
  attach(bounds: Bounds, afterOutage: boolean): void {
    const { initial } = this;
    this.bounds = bounds;
    this.recoveredUntil = afterOutage && !this.untouched ? bounds.lastMatch : 0;
    if (initial) {
      // The rest of an interrupted snapshot is picked here: the server would pick from what is stored by now.
      initial.kept = this.start() === "latest" ? undefined : new Map();
      if (this.untouched) [this.position, initial.end] = [0, bounds.lastMatch];
    }
    this.advance(this.position);
  }

  accept(seq: number, entry: T): void {
    // A replica that lags starts a consumer early.
    if (seq <= this.position) return;
    const { initial } = this;
    // A subject comes twice if it was published to between the making of the consumer and the reading of `end`.
    if (initial && (seq > initial.end || initial.given.has(entry.subject))) this.endInitial(initial);

    if (!this.initial) {
      entry.type = seq <= this.recoveredUntil ? "recovered" : "update";
      this.sink.push(entry);
    } else if (this.initial.kept) {
      return this.scan(this.initial, this.initial.kept, seq, entry);
    } else {
      this.initial.given.add(entry.subject);
      this.emit(this.initial, entry);
    }
    this.advance(seq);
  }

  /** The consumer has nothing more to deliver, and has looked as far as `seq`. */
  caughtUp(seq: number): void {
    // If the initial phase is still open, its last message has been removed from the stream.
    if (this.initial) this.endInitial(this.initial);
    this.advance(Math.max(seq, this.position));
  }

  /** A message that is kept does not count in `position` until it is given, so that a new consumer reads it again. */
  private scan(initial: Initial<T>, kept: NonNullable<Initial<T>["kept"]>, seq: number, entry: T): void {
    const entries = kept.get(entry.subject) ?? [];
    kept.set(entry.subject, entries);
    // Trimmed in bulk, since taking one from the front of a long array moves all the others.
    if (entries.push([seq, entry.detach()]) >= initial.depth * 2) entries.splice(0, initial.depth);
    if (seq >= initial.end) this.caughtUp(seq);
  }

  private advance(seq: number): void {
    const { lastMatch, lastSequence } = this.bounds;
    if (this.initial && seq >= this.initial.end) this.endInitial(this.initial);
    // Other subjects' messages after the last match are no part of a later gap.
    this.position = seq >= lastMatch ? Math.max(seq, lastSequence) : seq;
  }

  private endInitial(initial: Initial<T>): void {
    const kept = [...(initial.kept?.values() ?? [])].flatMap((entries) => entries.slice(-initial.depth));
    for (const [, entry] of kept.sort(([a], [b]) => a - b)) this.emit(initial, entry);
    this.position = Math.max(this.position, kept.at(-1)?.[0] ?? 0);
    this.flushReset();
    this.initial = undefined;
    this.sink.initialDone();
  }

  private emit({ type }: Initial<T>, entry: T): void {
    this.flushReset();
    entry.type = type;
    this.sink.push(entry);
  }

  private flushReset(): void {
    if (this.resetPending) this.sink.reset();
    this.resetPending = false;
  }
}
