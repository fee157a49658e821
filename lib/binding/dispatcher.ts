import { AsyncResource } from "node:async_hooks";
import { dispatchBudget } from "../util/time-budget";
import type { NativeConnection } from "./addon";
import { Batch, SubjectCache } from "./batch";
import { Kind, RecordWord, Size } from "./layout";

export interface RecordHandler {
  /** Returns false to let promises settle before the next record. Does not throw. */
  onRecord(batch: Batch, at: number): boolean;
}

/** A shared buffer with less room than this is given up for a new one. */
const MIN_ROOM = 8192;
/**
 * Promises settle after this many bytes of records, as they do after each read of a socket. A callback may only queue
 * its message for an iterator, and the scheduler must see that reader's work before more is handed over.
 */
const SLICE_BYTES = 64 * 1024;
/** Each slice of a round is four times the last, up to this, while promises are quick. A slice's end costs a write. */
const MAX_SLICE_BYTES = 16 * SLICE_BYTES;
/** The most that libuv reads from a socket in one pass of the event loop. */
const SOCKET_BYTES_PER_PASS = 32 * SLICE_BYTES;

const { scheduler } = dispatchBudget;

/**
 * Hands the addon's records to a handler, in order, for a share of each pass of the event loop. A record's
 * position is the number of bytes of records before it.
 */
export class Dispatcher {
  /** Positions of records that were handled ahead of their turn. */
  readonly skip = new Set<number>();
  /** The position of the next record. */
  position = 0;
  private readonly subjects = new SubjectCache();
  /** As with a socket, callbacks run in the async context in which the connection was opened. */
  private readonly scope = new AsyncResource("nats-native");
  /** Small batches are appended to this, since a buffer for each would cost more than its messages. */
  private shared = this.allocate();
  private filled = 0;
  /** The records in hand. */
  private batch = this.shared;
  private at = 0;
  private end = 0;
  /** How far the records reached when a pass of the event loop began. */
  private horizon = { pass: -1, position: 0 };
  /** For one round: the position up to which a socket would read, and the size of the next slice. */
  private turn = { round: -1, end: 0, slice: SLICE_BYTES };

  constructor(
    private readonly native: Pick<NativeConnection, "take" | "peek" | "received">,
    private readonly handler: RecordHandler,
  ) {}

  /** The addon calls this again only after a `take()` that found nothing. */
  readonly run = (): void => this.scope.runInAsyncScope(this.dispatch);

  /** A copy of the records from a position to the end of their batch, if they have arrived. */
  peek(position: number): Batch | undefined {
    const bytes = this.native.peek(position);
    return bytes && new Batch(bytes, this.subjects);
  }

  private readonly dispatch = (): void => {
    const outcome = this.slowPromisesHadTurn() ? "next pass" : this.dispatchSlice();
    if (outcome === "more") {
      this.turn.slice = Math.min(4 * this.turn.slice, MAX_SLICE_BYTES);
      return dispatchBudget.yieldToPromises(this.run);
    }
    if (outcome === "done") dispatchBudget.pause();
    else dispatchBudget.defer(this.run);
    scheduler.timePromises();
  };

  private dispatchSlice(): "done" | "more" | "next pass" {
    const sliceEnd = this.position + (scheduler.promisesAreSlow ? SLICE_BYTES : this.turn.slice);
    for (;;) {
      if (this.at === this.end) {
        if (this.isPastHorizon()) return "next pass";
        if (!this.take()) return "done";
      }
      if (this.position >= sliceEnd) return "more";
      if (!dispatchBudget.allows()) return "next pass";
      const { batch, at, position } = this;
      const size: Size = batch.word(at, RecordWord.Size);
      if (!(size >= Size.Record && at + size <= this.end && batch.kind(at) <= Kind.Closed)) {
        this.restore();
        continue;
      }
      this.at += size;
      this.position += size;
      if (this.skip.size > 0 && this.skip.delete(position)) continue;
      if (!this.handler.onRecord(batch, at)) return "next pass";
    }
  }

  /** After a first slice, slow promises get their share of a round, and no more records than a socket would give. */
  private slowPromisesHadTurn(): boolean {
    const { round } = scheduler;
    if (this.turn.round !== round) {
      const end = Math.min(this.native.received(), this.position + SOCKET_BYTES_PER_PASS);
      this.turn = { round, end, slice: SLICE_BYTES };
      return false;
    }
    return scheduler.promisesAreSlow && (scheduler.promisesHadShare || this.position >= this.turn.end);
  }

  private isPastHorizon(): boolean {
    if (!scheduler.watching) return false;
    if (this.horizon.pass !== scheduler.pass) {
      this.horizon = { pass: scheduler.pass, position: this.native.received() };
    }
    return scheduler.hadEqualShare && this.position >= this.horizon.position;
  }

  private take(): boolean {
    if (this.shared.bytes.length - this.filled < MIN_ROOM) {
      this.shared = this.allocate();
      this.filled = 0;
    }
    const taken = this.native.take(this.shared.bytes, this.filled);
    if (typeof taken === "number") {
      this.batch = this.shared;
      this.at = this.filled;
      this.end = this.filled += taken;
    } else {
      this.hold(new Batch(taken, this.subjects));
    }
    return this.at < this.end;
  }

  /** A handler has overwritten or detached `msg.data.buffer`. The addon still has the records that were in it. */
  private restore(): void {
    const batch = this.peek(this.position);
    if (batch) this.hold(batch);
    else this.at = this.end;
  }

  private hold(batch: Batch): void {
    this.batch = batch;
    this.at = 0;
    this.end = batch.bytes.length;
  }

  private allocate(): Batch {
    return new Batch(Buffer.alloc(Size.Batch), this.subjects);
  }
}
