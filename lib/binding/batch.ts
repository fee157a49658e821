import { markAsUntransferable } from "node:worker_threads";
import { type EventFloat, Kind, RecordFloat, RecordWord, Size } from "./layout";
import { internName } from "../util/intern";
import { textOf } from "../util/text";

type View = new (memory: ArrayBuffer, start: number, length: number) => Buffer;

// The species of Buffer makes one without the checks of Buffer.from, which take longer than the rest of it.
const Species = Reflect.get(Buffer, Symbol.species) as View | undefined;
const view =
  Species && Species !== (Buffer as unknown) && Species.prototype === Buffer.prototype
    ? (memory: ArrayBuffer, start: number, length: number): Buffer => new Species(memory, start, length)
    : (memory: ArrayBuffer, start: number, length: number): Buffer => Buffer.from(memory, start, length);

/** Payloads up to this size are copied by a loop, into memory that they share. Buffer.from takes three times as long. */
const SMALL_PAYLOAD = 512;
const POOL_SIZE = 65_536;
const pool = { memory: new ArrayBuffer(0), longs: new BigInt64Array(0), used: 0 };

/** 8 MiB for each connection. */
const MAX_LOANED = 128;

const DOT = 0x2e;
/** `$JS.ACK.<stream>.<consumer>` and five numbers. The longer form has a domain and an account hash before the stream. */
const SHORT_ACK_TOKENS = 9;
const ACK_PREFIX_LENGTH = "$JS.ACK.".length;

/** The bytes that a message takes in memory beside its subjects, headers and payload. */
export const RECORD_OVERHEAD: number = Size.Record;

/** What the batches of one connection share: mainly its decoded subjects, by the keys that the addon gives them. */
export class SubjectCache {
  readonly keys = new Float64Array(Size.Subjects);
  readonly subjects = new Array<string>(Size.Subjects).fill("");
  /** How many of the connection's batches are on loan. */
  loaned = 0;
}

/** Records from the addon, in plain JS memory. A record is named by `at`, the offset of its first byte. */
export class Batch {
  declare readonly bytes: Buffer;
  declare readonly words: Int32Array;
  declare readonly floats: Float64Array;
  /** In bytes, as it was made. */
  declare readonly capacity: number;
  declare private readonly memory: ArrayBuffer;
  declare private readonly cache: SubjectCache;
  declare private longs: BigInt64Array | undefined;
  declare private loans: number;

  /** `bytes` is the whole of its ArrayBuffer. */
  constructor(bytes: Buffer, cache: SubjectCache) {
    const memory = bytes.buffer as ArrayBuffer;
    // Transferring one payload to a worker would otherwise empty its neighbours.
    markAsUntransferable(memory);
    this.bytes = bytes;
    this.words = new Int32Array(memory);
    this.floats = new Float64Array(memory);
    this.capacity = bytes.length;
    this.memory = memory;
    this.cache = cache;
    this.longs = undefined;
    this.loans = 0;
  }

  /** Lets a queue keep the batch alive for a few of its records. False if the connection has too many on loan. */
  borrow(): boolean {
    if (this.loans === 0) {
      if (this.cache.loaned >= MAX_LOANED) return false;
      this.cache.loaned++;
    }
    this.loans++;
    return true;
  }

  giveBack(): void {
    if (--this.loans === 0) this.cache.loaned--;
  }

  /** An empty batch for records of the same connection. */
  allocate(size: number): Batch {
    return new Batch(Buffer.alloc(size), this.cache);
  }

  /** A batch with just this record. */
  copy(at: number): Batch {
    const copy = this.allocate(this.word(at, RecordWord.Size));
    this.bytes.copy(copy.bytes, 0, at);
    return copy;
  }

  word(at: number, field: RecordWord): number {
    return this.words[(at >> 2) + field];
  }

  float(at: number, field: RecordFloat | EventFloat): number {
    return this.floats[(at >> 3) + field];
  }

  kind(at: number): Kind {
    return this.word(at, RecordWord.Kind);
  }

  sid(at: number): number {
    return this.float(at, RecordFloat.Id);
  }

  /** Whether the message came from a consumer. Only then do its sequences, counts, time and names mean anything. */
  hasMetadata(at: number): boolean {
    return this.kind(at) === Kind.Delivery;
  }

  streamSequence(at: number): number {
    return this.float(at, RecordFloat.StreamSequence);
  }

  deliverySequence(at: number): number {
    return this.float(at, RecordFloat.DeliverySequence);
  }

  deliveryCount(at: number): number {
    return this.float(at, RecordFloat.DeliveryCount);
  }

  pending(at: number): number {
    return this.float(at, RecordFloat.Pending);
  }

  /** The number of the message's keep-alive, or zero. */
  lease(at: number): number {
    return this.word(at, RecordWord.Lease);
  }

  hasReply(at: number): boolean {
    return this.word(at, RecordWord.ReplyLength) > 0;
  }

  reply(at: number): string {
    return this.decode(at + Size.Record, this.word(at, RecordWord.ReplyLength));
  }

  /** The subject of a message. */
  subject(at: number): string {
    const key = this.float(at, RecordFloat.SubjectKey);
    const slot = key & (Size.Subjects - 1);
    const { keys, subjects } = this.cache;
    if (keys[slot] !== key) {
      subjects[slot] = this.text(at);
      keys[slot] = key;
    }
    return subjects[slot];
  }

  /** The subject as it arrived, which need not be UTF-8. */
  subjectBytes(at: number): Buffer {
    return view(this.memory, this.subjectStart(at), this.word(at, RecordWord.SubjectLength));
  }

  /** The text of an event, or the subject of a stored message. */
  text(at: number): string {
    return this.decode(this.subjectStart(at), this.word(at, RecordWord.SubjectLength));
  }

  headers(at: number): Buffer | undefined {
    const length = this.word(at, RecordWord.HeaderLength);
    return length === 0 ? undefined : view(this.memory, this.dataStart(at) - length, length);
  }

  /** Decodes the header block in place, if there is one, which saves making a view of it. */
  readHeaders<T>(at: number, decode: (bytes: Buffer, start: number, end: number) => T): T | undefined {
    const length = this.word(at, RecordWord.HeaderLength);
    if (length === 0) return undefined;
    const end = this.dataStart(at);
    return decode(this.bytes, end - length, end);
  }

  data(at: number): Buffer {
    return view(this.memory, this.dataStart(at), this.word(at, RecordWord.DataLength));
  }

  copyOfData(at: number): Buffer {
    const length = this.word(at, RecordWord.DataLength);
    if (length > SMALL_PAYLOAD) return Buffer.from(this.data(at));
    const start = this.dataStart(at);
    // Eight bytes at a time: records are aligned to that, and optimized code makes no BigInt for it.
    const first = start >> 3;
    const count = ((start + length + 7) >> 3) - first;
    if (pool.used + count >= pool.longs.length) {
      markAsUntransferable((pool.memory = new ArrayBuffer(POOL_SIZE)));
      pool.longs = new BigInt64Array(pool.memory);
      pool.used = 0;
    }
    const { longs: target, used } = pool;
    const source = (this.longs ??= new BigInt64Array(this.memory));
    for (let index = 0; index < count; index++) target[used + index] = source[first + index];
    pool.used += count;
    return view(pool.memory, used * 8 + (start & 7), length);
  }

  string(at: number): string {
    const start = this.dataStart(at);
    return textOf(this.bytes, start, start + this.word(at, RecordWord.DataLength));
  }

  /** Bytes of headers and payload. */
  contentSize(at: number): number {
    return this.word(at, RecordWord.HeaderLength) + this.word(at, RecordWord.DataLength);
  }

  /** What the server counts against `max_bytes`. */
  size(at: number): number {
    return (
      this.contentSize(at) + this.word(at, RecordWord.SubjectLength) + this.word(at, RecordWord.ReplyLength)
    );
  }

  /** Nanoseconds since 1970. */
  time(at: number): bigint {
    return (
      (BigInt(this.word(at, RecordWord.TimeHigh)) << 32n) | BigInt(this.word(at, RecordWord.TimeLow) >>> 0)
    );
  }

  /** `Number(time(at))`, without the BigInt. */
  roundedTime(at: number): number {
    return this.word(at, RecordWord.TimeHigh) * 2 ** 32 + (this.word(at, RecordWord.TimeLow) >>> 0);
  }

  names(at: number): { domain: string; stream: string; consumer: string } {
    const { bytes } = this;
    const domain = this.dataStart(at) + this.word(at, RecordWord.DataLength);
    const stream = domain + this.word(at, RecordWord.DomainLength);
    const consumer = stream + this.word(at, RecordWord.StreamLength);
    return {
      domain: internName(bytes, domain, stream),
      stream: internName(bytes, stream, consumer),
      consumer: internName(bytes, consumer, consumer + this.word(at, RecordWord.ConsumerLength)),
    };
  }

  /** Read from the ack subject, since cnats leaves it out of a message's metadata. */
  accountHash(at: number): string {
    const { bytes } = this;
    const reply = at + Size.Record;
    const end = reply + this.word(at, RecordWord.ReplyLength);
    let tokens = 1;
    for (let index = reply; index < end; index++) if (bytes[index] === DOT) tokens++;
    if (tokens <= SHORT_ACK_TOKENS) return "";
    let start = reply + ACK_PREFIX_LENGTH;
    while (bytes[start++] !== DOT);
    let stop = start;
    while (bytes[stop] !== DOT) stop++;
    return internName(bytes, start, stop);
  }

  private subjectStart(at: number): number {
    return at + Size.Record + this.word(at, RecordWord.ReplyLength) + 2;
  }

  private dataStart(at: number): number {
    return (
      this.subjectStart(at) + this.word(at, RecordWord.SubjectLength) + this.word(at, RecordWord.HeaderLength)
    );
  }

  private decode(start: number, length: number): string {
    return length === 0 ? "" : this.bytes.toString(undefined, start, start + length);
  }
}
