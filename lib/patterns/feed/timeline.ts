import type { FeedMessageType } from "./types";

/** What a timeline needs of a stored message. */
export interface Entry {
  type: FeedMessageType;
  readonly subject: string;
  readonly removed: boolean;
}

/** Where a timeline's messages go. */
export interface TimelineSink<T> {
  /** A snapshot begins that replaces everything before it. */
  reset(): void;
  push(entry: T): void;
  /** The snapshot or history is complete. */
  initialDone(): void;
}

/** How a stream stood once a consumer had been created on it. */
export interface Bounds {
  /** No message of the feed's subject that the consumer has yet to deliver is after this. Zero if there is none. */
  lastMatch: number;
  /** The stream's last sequence, read no later than `lastMatch`. */
  lastSequence: number;
}

/** Sequences that a consumer has passed over. */
export interface Gap {
  /** The sequence before them. */
  after: number;
  /** Whether one of them is known to have had the feed's subject. */
  matched: boolean;
}

/** Where a consumer must start: at the last message of each subject, or at a sequence. */
export type Start = "latest" | number;

interface Initial {
  readonly type: "snapshot" | "historical";
  readonly depth: number;
  /** No message of the initial phase has a higher sequence. */
  end: number;
  /** The subjects that a snapshot has given. */
  readonly given: Set<string>;
  /** The last sequences of each subject, during a scan. */
  scanned: Map<string, number[]> | undefined;
  /** What a scan has picked and is yet to be given, last first. With neither, the server picks. */
  picked: number[] | undefined;
}

/**
 * Gives each stored message its type, once and in order, across any number of consumers.
 *
 * The server cannot pick a history, nor the rest of an interrupted snapshot as it was. For those, one consumer scans
 * the headers, and the next delivers from the first message picked. So no payload is held while the rest is read.
 */
export class Timeline<T extends Entry> {
  /** Every message up to this sequence has been given or skipped. */
  position = 0;
  /** Whether the sink must be reset before it gets the next message. */
  resetPending = false;
  private initial: Initial | undefined;
  private bounds: Bounds = { lastMatch: 0, lastSequence: 0 };
  private recoveredUntil = 0;
  /** The live messages are those after this sequence. */
  private liveAfter = 0;
  /** False from the end of a scan until the next consumer. */
  private attached = false;

  /** `onScanned`: the consumer has done its part, and must be replaced. */
  constructor(
    private readonly sink: TimelineSink<T>,
    private readonly onScanned: () => void,
  ) {}

  /** Whether an initial phase is under way that has given nothing yet, and so can start again with nothing lost. */
  get untouched(): boolean {
    return this.initial?.given.size === 0 && !this.initial.picked;
  }

  /** Whether the next consumer is to deliver only headers. */
  get needsScan(): boolean {
    return this.initial !== undefined && !this.initial.picked && this.start() !== "latest";
  }

  /** How far the consumer must have looked before the feed has caught up. */
  get target(): number {
    return this.initial?.end ?? this.bounds.lastMatch;
  }

  /** Whether the consumer is delivering the server's own choice of the last message of each subject. */
  get serverPicks(): boolean {
    return this.initial !== undefined && !this.initial.scanned && !this.initial.picked;
  }

  get isLive(): boolean {
    return this.initial === undefined;
  }

  beginLive(lastSequence: number): void {
    this.position = lastSequence;
  }

  beginInitial(type: Initial["type"], depth: number): void {
    this.initial = { type, depth, end: 0, given: new Set(), scanned: undefined, picked: undefined };
  }

  resync(): void {
    this.resetPending = true;
    this.beginInitial("snapshot", 1);
  }

  /** The consumer is lost. */
  interrupt(): void {
    if (this.initial?.given.size === 0) this.initial.picked = undefined;
  }

  /** Where the next consumer starts. */
  start(): Start {
    if (!this.initial || !this.untouched) return this.position + 1;
    return this.initial.type === "snapshot" ? "latest" : 1;
  }

  /** A consumer has been created at `start()`. */
  attach(bounds: Bounds, afterOutage: boolean): void {
    const { initial } = this;
    this.bounds = bounds;
    this.attached = true;
    if (afterOutage) this.recoveredUntil = this.untouched ? 0 : bounds.lastMatch;
    if (initial) {
      initial.scanned = this.needsScan ? new Map() : undefined;
      if (this.untouched)
        [this.position, initial.end, this.liveAfter] = [0, bounds.lastMatch, bounds.lastSequence];
    }
    if (bounds.lastMatch === 0) this.caughtUp(bounds.lastSequence);
    else this.advance(this.position);
  }

  /** What the consumer has passed over if `seq` comes next. A snapshot, and a history until it begins, miss nothing. */
  gapBefore(seq: number): Gap | undefined {
    const { initial } = this;
    if (!this.attached || initial?.scanned) return undefined;
    const picked = initial?.type === "historical" && initial.given.size > 0 && initial.picked?.at(-1);
    if (picked && picked < seq) return { after: picked - 1, matched: true };
    const after = Math.max(this.position, this.liveAfter);
    return seq > after + 1 ? { after, matched: false } : undefined;
  }

  accept(seq: number, entry: T): void {
    // A replica that lags starts a consumer early.
    if (seq <= this.position) return;
    const { initial } = this;
    // A subject comes twice if it was published to between the creation of the consumer and the reading of `end`.
    if (initial && (seq > initial.end || (!initial.picked && initial.given.has(entry.subject))))
      this.endPass();
    if (!this.attached) return;

    if (!this.initial) {
      entry.type = seq <= this.recoveredUntil ? "recovered" : "update";
      this.sink.push(entry);
    } else if (this.initial.scanned) {
      const { scanned, depth } = this.initial;
      const sequences = scanned.get(entry.subject) ?? [];
      scanned.set(entry.subject, sequences);
      // Trimmed in bulk, since taking one from the front of a long array moves all the others.
      if (sequences.push(seq) >= depth * 2) sequences.splice(0, depth);
    } else if (!this.initial.picked || takePicked(this.initial.picked, seq)) {
      this.initial.given.add(entry.subject);
      this.flushReset();
      entry.type = this.initial.type;
      if (entry.type !== "snapshot" || !entry.removed) this.sink.push(entry);
    }
    this.advance(seq);
  }

  /** The consumer has delivered all that it has up to `seq`, and all of the initial phase. */
  caughtUp(seq: number): void {
    this.endPass();
    this.advance(Math.max(seq, this.position));
  }

  private advance(seq: number): void {
    const { lastMatch, lastSequence } = this.bounds;
    if (this.initial && seq >= this.initial.end) this.endPass();
    // What a scan has seen is read again.
    if (!this.attached || this.initial?.scanned) return;
    // Other subjects' messages after the last match are no part of a later gap.
    this.position = seq >= lastMatch ? Math.max(seq, lastSequence) : seq;
  }

  private endPass(): void {
    const { initial } = this;
    if (!initial || !this.attached) return;
    if (!initial.scanned) {
      this.flushReset();
      this.initial = undefined;
      return this.sink.initialDone();
    }
    const picked = [...initial.scanned.values()]
      .flatMap((each) => each.slice(-initial.depth))
      .sort((a, b) => b - a);
    Object.assign(initial, { scanned: undefined, picked, end: picked.at(0) ?? 0 });
    if (picked.length > 0) this.position = picked[picked.length - 1] - 1;
    this.attached = false;
    this.onScanned();
  }

  private flushReset(): void {
    if (this.resetPending) this.sink.reset();
    this.resetPending = false;
  }
}

/** Drops the sequences up to `seq`, and says whether that one was among them. */
function takePicked(picked: number[], seq: number): boolean {
  let last;
  while ((picked.at(-1) ?? Infinity) <= seq) last = picked.pop();
  return last === seq;
}
