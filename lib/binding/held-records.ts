import type { Batch } from "./batch";
import { aligned } from "./command";
import { RecordWord, Size } from "./layout";

/** A message, as a view of a record. */
interface RecordView {
  batch: Batch;
  at: number;
}

/** The least that a message counts for: its record's header and its JS object are most of a small one. */
const MIN_WEIGHT = 256;
/** How much the batches that are kept alive may exceed the messages: by a factor, and by this much on loan. */
const MAX_OVERHEAD = 1.25;
const ALLOWANCE = 2 * Size.Batch;
/** A larger record is copied into a buffer of its own. */
const MAX_PACKED = 8192;
/** Buffers for copies grow with the queue, from about the size of a buffer's own objects. */
const MIN_PACKED = 512;

/**
 * Accounts for the messages that wait in a queue, first in, first out. Each keeps its whole batch alive, so those
 * that are sparse among others' are copied together: the memory held stays below twice `bytes`, plus 256 KiB.
 * That extra spares a reader that keeps up any copying. It is borrowed from the connection, so that it does not grow
 * with the number of queues.
 */
export class HeldRecords {
  bytes = 0;
  private count = 0;
  /** The capacity of the batches, each counted once for every run of messages in it. */
  private pinned = 0;
  private newest: Batch | undefined;
  private oldest: Batch | undefined;
  private packed: Batch | undefined;
  private filled = 0;
  /** The batches that are on loan, oldest first. */
  private readonly borrowed: Batch[] = [];

  /** May move the message to another batch. */
  add(message: RecordView): void {
    this.count++;
    this.bytes += weight(message);
    if (message.batch === this.newest) return;
    const excess = this.pinned + message.batch.capacity - MAX_OVERHEAD * this.bytes;
    if (excess > 0) {
      if (excess <= ALLOWANCE && message.batch.borrow()) this.borrowed.push(message.batch);
      else this.copy(message);
    }
    if (message.batch !== this.newest) this.pinned += (this.newest = message.batch).capacity;
  }

  remove(message: RecordView): void {
    if (--this.count <= 0) return this.clear();
    this.bytes -= weight(message);
    if (message.batch === this.oldest) return;
    this.pinned -= this.oldest?.capacity ?? 0;
    if (this.borrowed.length > 0 && this.borrowed[0] === this.oldest) this.borrowed.shift()?.giveBack();
    this.oldest = message.batch;
  }

  /** None of the messages waits any longer. */
  clear(): void {
    this.count = this.bytes = this.pinned = 0;
    this.newest = this.oldest = this.packed = undefined;
    while (this.borrowed.length > 0) this.borrowed.pop()?.giveBack();
  }

  private copy(message: RecordView): void {
    const { batch, at } = message;
    const size = batch.word(at, RecordWord.Size);
    if (size > MAX_PACKED) {
      if (size < batch.capacity) Object.assign(message, { batch: batch.copy(at), at: 0 });
      return;
    }
    if (!this.packed || this.filled + size > this.packed.bytes.length) {
      this.packed = batch.allocate(
        Math.min(aligned(Math.max(size, this.bytes / 2 + MIN_PACKED)), Size.Batch),
      );
      this.filled = 0;
    }
    batch.bytes.copy(this.packed.bytes, this.filled, at, at + size);
    message.batch = this.packed;
    message.at = this.filled;
    this.filled += size;
  }
}

function weight({ batch, at }: RecordView): number {
  // A buffer that the user has detached has no sizes.
  return Math.max(MIN_WEIGHT, Size.Record + batch.size(at) || 0);
}
