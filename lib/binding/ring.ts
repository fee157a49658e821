import { dispatchBudget } from "../util/time-budget";
import type { NativeConnection } from "./addon";
import type { Batch } from "./batch";
import { aligned, type Command, CommandBuffer, headBound } from "./command";
import { CommandFloat, CommandWord, Control, type Op, RecordWord, Size, Sleep } from "./layout";

/** Larger commands bypass the ring: V8 copies into shared memory far more slowly than memcpy does. */
const MAX_IN_RING = 4096;

/** A command of this size gains nothing by waiting for others, and the I/O thread sends it while JS copies the next. */
const WORTH_A_WRITE = 65_536;

/** After this many rings in one run of handlers, their commands are left to gather. */
const RINGS_BEFORE_CORK = 2;

/** Where every connection encodes the head of a command that bypasses its ring. */
const STAGING = new CommandBuffer(new ArrayBuffer(65_536));

const NOTHING = new Uint8Array(0);

/** Shared by all connections, and held weakly so that one large text does not keep its memory for good. */
let scratch: WeakRef<Buffer> | undefined;

/** The UTF-8 of `text`, valid until the next call. A new buffer for each would cost more than the encoding. */
function encoded(text: string, length: number): Buffer {
  let buffer = scratch?.deref();
  if (!buffer || buffer.length < length) scratch = new WeakRef((buffer = Buffer.allocUnsafeSlow(2 * length)));
  return buffer.subarray(0, buffer.write(text, 0, length));
}

export function ringMemory(): Uint8Array<SharedArrayBuffer> {
  return new Uint8Array(new SharedArrayBuffer(Size.Control + Size.Ring));
}

/**
 * The writing end of the command ring (native/outbound/ring.h). Writing never waits, and a command leaves even if the
 * JS thread blocks right after it.
 */
export class Ring {
  private readonly control: Int32Array;
  private readonly buffer: CommandBuffer;
  private head = 0;
  /** Writing up to here is known to be safe without another look at the tail. */
  private limit = 0;
  /** Bytes written, and bytes last seen retired, both modulo 2^32. */
  private issued = 0;
  private retired = 0;
  /** The rings in this run of handlers, and what has been written in this tick without one. */
  private rings = 0;
  private unannounced: "acks" | "others" | undefined;
  private ticking = false;
  private gathering = false;

  constructor(
    memory: Uint8Array<SharedArrayBuffer>,
    private readonly link: Pick<NativeConnection, "wake" | "spill">,
  ) {
    this.control = new Int32Array(memory.buffer, 0, Size.Control / 4);
    this.buffer = new CommandBuffer(memory.buffer, Size.Control);
  }

  /** Whether at least this many bytes of commands wait to be sent. */
  holds(bytes: number): boolean {
    if ((this.issued - this.retired) >>> 0 < bytes) return false;
    this.retired = Atomics.load(this.control, Control.Retired);
    return (this.issued - this.retired) >>> 0 >= bytes;
  }

  /** `bodyLength` is in bytes. */
  write(source: Command, bodyLength = Buffer.byteLength(source.body)): void {
    const bound = aligned(headBound(source) + bodyLength);
    if (bound > MAX_IN_RING) {
      this.bypass(source, bodyLength);
      const sleep: Sleep = Atomics.load(this.control, Control.Sleep);
      if (bound >= WORTH_A_WRITE && sleep !== Sleep.Awake) return this.ring(false);
    } else {
      const { buffer } = this;
      const at = this.reserve(bound);
      const end = buffer.putHead(at, source, bodyLength);
      if (typeof source.body === "string") buffer.putText(end, source.body);
      else if (bodyLength > 0) buffer.bytes.set(source.body, end);
      this.advance(at, aligned(end + bodyLength - at));
      this.commit();
    }
    this.announce("others");
  }

  /**
   * Writes an ack for a record, with the reply subject copied as bytes. No one waits for a plain ack, so it
   * does not disturb a dozing I/O thread. False if the subject is too long for this path.
   */
  acknowledge(op: Op, batch: Batch, record: number, id: number, delay: number, consumer: number): boolean {
    const source = batch.words;
    const length = source[(record >> 2) + RecordWord.ReplyLength];
    const size = aligned(Size.Command + length + 2);
    if (size > MAX_IN_RING) return false;

    const { words, floats } = this.buffer;
    const at = this.reserve(size);
    const word = at >> 2;
    words[word + CommandWord.Size] = size;
    words[word + CommandWord.Op] = op;
    words[word + CommandWord.Lease] = source[(record >> 2) + RecordWord.Lease];
    words[word + CommandWord.Consumer] = consumer;
    words[word + CommandWord.SubjectLength] = length;
    words[word + CommandWord.ReplyLength] = 0;
    words[word + CommandWord.HeaderLength] = 0;
    words[word + CommandWord.BodyLength] = 0;
    floats[(at >> 3) + CommandFloat.Id] = id;
    floats[(at >> 3) + CommandFloat.Duration] = delay;
    floats[(at >> 3) + CommandFloat.Sequence] = batch.streamSequence(record);
    // The record has both NULs after its reply subject.
    let from = (record + Size.Record) >> 2;
    let to = (at + Size.Command) >> 2;
    for (const end = to + ((length + 5) >> 2); to < end;) words[to++] = source[from++];
    this.advance(at, size);
    if (this.gathering) return true;
    this.commit();
    this.announce("acks");
    return true;
  }

  /** Commits the acks that `action` writes at its end: the memory fence of a commit costs as much as the rest of one. */
  gather<T>(action: () => T): T {
    this.gathering = true;
    try {
      return action();
    } finally {
      this.gathering = false;
      this.commit();
      this.announce("acks");
    }
  }

  private bypass(source: Command, bodyLength: number): void {
    const body = typeof source.body === "string" ? encoded(source.body, bodyLength) : source.body;
    const bound = aligned(headBound(source));
    const staging = bound <= STAGING.bytes.length ? STAGING : new CommandBuffer(new ArrayBuffer(bound));
    const end = staging.putHead(0, source, bodyLength);
    this.commit();
    this.link.spill(staging.bytes.subarray(0, end), body);
    this.issued = (this.issued + aligned(end + bodyLength)) | 0;
  }

  private reserve(size: number): number {
    return this.head + size <= this.limit ? this.head : this.makeRoom(size);
  }

  // The head stops 8 bytes short of the tail, since equal means empty, and of the end, for the wrap mark.
  private makeRoom(size: number): number {
    this.commit();
    for (;;) {
      const { head } = this;
      const tail = Atomics.load(this.control, Control.Tail);
      this.limit = (tail > head ? tail : Size.Ring) - 8;
      if (head + size <= this.limit) return head;
      if (tail <= head && size <= tail - 8) {
        this.buffer.words[(head >> 2) + CommandWord.Size] = 0;
        this.limit = tail - 8;
        return 0;
      }
      this.link.spill(NOTHING, NOTHING);
      if (Atomics.load(this.control, Control.Tail) !== head) {
        // The link is gone, and no one reads: go on over what is there.
        Atomics.store(this.control, Control.Tail, head);
      }
    }
  }

  private advance(at: number, size: number): void {
    this.head = at + size;
    this.issued = (this.issued + size) | 0;
  }

  private commit(): void {
    Atomics.store(this.control, Control.Head, this.head);
  }

  private announce(written: "acks" | "others"): void {
    const sleep: Sleep = Atomics.load(this.control, Control.Sleep);
    if (sleep === Sleep.Awake || (sleep === Sleep.Dozing && written === "acks")) return;
    if (sleep === Sleep.Asleep) this.ring(++this.rings > RINGS_BEFORE_CORK);
    else if (this.unannounced !== "others") this.unannounced = written;
    // After a ring also in case fake timers have swallowed the last tick.
    if (!this.ticking || sleep === Sleep.Asleep) process.nextTick(this.endTick);
    this.ticking = true;
  }

  private ring(cork: boolean): void {
    this.unannounced = undefined;
    Atomics.store(this.control, Control.Sleep, Sleep.Awake);
    this.link.wake(cork);
  }

  private readonly endTick = (): void => {
    const sleep: Sleep = Atomics.load(this.control, Control.Sleep);
    // A run of handlers goes on in the next pass if it only stopped for the event loop's sake.
    const over = !dispatchBudget.scheduler.hasWaiters;
    const due = this.unannounced === "others" || (over && this.unannounced === "acks");
    if (due && (sleep === Sleep.Dozing || sleep === Sleep.Corked)) this.ring(false);
    if (over) this.rings = 0;
    this.unannounced = undefined;
    this.ticking = false;
  };
}
