// The ids of a receiver in a KV bucket. The keys and values are read by later releases: docs/deduplication.md
// describes them, and any change that an earlier release would misread needs a new `version`.
import { JetStreamApiCodes, JetStreamError } from "@nats-io/jetstream";
import type { KV, KvEntry } from "@nats-io/kv";
import { nuid, type QueuedIterator } from "@nats-io/nats-core";
import { JsErrCode } from "../../binding/errors/codes";
import { asError } from "../../binding/errors/status";
import { hasCode, type Host } from "../../client/jetstream/api";
import { Bucket } from "../bucket";
import { isTransient, persist, withTimeout } from "../persist";
import type { IdWindow } from "./window";

const VERSION = 1;
/** Left of `max_payload` for the rest of the value and for headers. */
const OVERHEAD = 512;
/** What an id takes in the bucket: a short one in a large batch, and a long one in a batch of its own. */
const ID_BYTES = { min: 32, max: 512 };
const MIN_BUCKET_BYTES = 64 * 1024;

const CONFLICT = [
  JetStreamApiCodes.StreamWrongLastSequence,
  JetStreamApiCodes.StreamWrongLastSequenceUnknown,
];

/** What is known of a key's last write. */
interface Slot {
  revision: number;
  /** The window's `added` count after the ids of that write entered it. */
  added: number;
}

type Entries = QueuedIterator<KvEntry>;

interface Value {
  ids: string[];
  writer?: unknown;
}

/**
 * Each write holds the ids of one batch. It goes to a key whose ids have all left the window, or else to a new one,
 * so nothing need be deleted and no write grows with the window.
 *
 * The replicas of a receiver share its keys. A write names the revision that it replaces, so no replica overwrites
 * ids that it has not read. Each watches the keys, and adds the others' ids to its own window.
 */
export class IdBucket {
  /** By number, least recently written first. */
  private readonly slots = new Map<number, Slot>();
  private nextSlot = 0;
  /** Marks this receiver's values, whose ids the watch must not add again. */
  private readonly writer = nuid.next();
  private watch: Entries | undefined;
  private unsaved: string[] = [];
  private saving: Promise<unknown> = Promise.resolve();

  private constructor(
    private readonly host: Host,
    private readonly bucket: Bucket,
    private readonly kv: KV,
    private readonly prefix: string,
    private readonly window: IdWindow,
  ) {}

  /** Creates the bucket if it is missing, like `stream`, and fills `window` from it until `close()`. */
  static async open(
    host: Host,
    { name, owner, stream }: { name: string; owner: string; stream: string },
    window: IdWindow,
  ): Promise<IdBucket> {
    const sized = (perId: number): number => MIN_BUCKET_BYTES + window.capacity * perId;
    const bucket = new Bucket(host.context, {
      name,
      purpose: "keeps the ids of a receiver's duplicate filter",
      stream,
      bytes: { min: sized(ID_BYTES.min), max: sized(ID_BYTES.max) },
    });
    await bucket.open();
    // eslint-disable-next-line @typescript-eslint/no-require-imports -- loaded only by those who use a bucket
    const { Kvm } = require("@nats-io/kv") as typeof import("@nats-io/kv");
    // The bucket exists, so this only reads its config, which says where a mirror's writes go.
    const kv = await read(host, bucket, () => new Kvm(host).create(name));
    const prefix = `dedupe.${Buffer.from(owner).toString("base64url")}`;
    const ids = new IdBucket(host, bucket, kv, prefix, window);
    const key = `${prefix}.*`;
    const revision = await ids.load(await read(host, bucket, () => kv.history({ key }), stop));
    const watch = (): Promise<Entries> => kv.watch({ key, resumeFromRevision: revision + 1 });
    ids.watch = await read(host, bucket, watch, stop);
    void ids.follow(ids.watch);
    return ids;
  }

  get dirty(): boolean {
    return this.unsaved.length > 0;
  }

  add(id: string): void {
    // While the bucket is out of reach, only the last window's worth matters.
    const { capacity } = this.window;
    if (this.unsaved.push(id) >= capacity * 2) this.unsaved = this.unsaved.slice(-capacity);
  }

  /** Writes the ids added so far: at once, unless they exceed `max_payload`. What fails is kept for the next call. */
  save(timeout: number): Promise<void> {
    const saved = this.saving.then(() => this.write(timeout));
    this.saving = saved.catch(() => undefined);
    return saved;
  }

  /** Stops watching. Saving still works afterwards. */
  close(): void {
    this.watch?.stop();
  }

  /** Deletes this owner's keys, and leaves the bucket to the others. */
  async purge(): Promise<void> {
    this.close();
    this.unsaved = [];
    await this.saving;
    const { streams } = await this.host.jetstreamManager(false);
    const filter = `$KV.${this.bucket.name}.${this.prefix}.*`;
    await this.bucket.attempt("purge", () => streams.purge(this.bucket.stream, { filter }));
  }

  /** Fills the window, and resolves with the last revision read. */
  private async load(history: Entries): Promise<number> {
    const { window } = this;
    // By slot, in the order of their last writes. A bucket that the user created may keep earlier writes too.
    const latest = new Map<number, { revision: number; ids: string[] }>();
    let revision = 0;
    for await (const entry of history) {
      const [slot, { ids }] = this.parse(entry);
      ({ revision } = entry);
      latest.delete(slot);
      latest.set(slot, { revision, ids });
    }
    // An id that left the window and came again is in two values, and its age is that of the later.
    const newestFirst = new Set<string>();
    const writes = [...latest].reverse().map(([slot, write]) => {
      const newer = newestFirst.size;
      for (const id of write.ids.reverse()) if (newestFirst.size < window.capacity) newestFirst.add(id);
      return { slot, revision: write.revision, newer };
    });
    for (const id of [...newestFirst].reverse()) window.add(id);
    for (const write of writes.reverse()) this.record(write.slot, write.revision, window.added - write.newer);
    return revision;
  }

  private async follow(entries: AsyncIterable<KvEntry>): Promise<void> {
    for await (const entry of entries) {
      try {
        const [slot, { ids, writer }] = this.parse(entry);
        if (writer !== this.writer) for (const id of ids) this.window.add(id);
        if (this.slots.get(slot)?.revision !== entry.revision) this.record(slot, entry.revision);
      } catch (error) {
        // The key's revision stays unknown, so the key is never overwritten.
        this.host.context.core.log.error?.(asError(error).message);
      }
    }
  }

  private parse(entry: KvEntry): [slot: number, value: Value] {
    const token = entry.key.slice(this.prefix.length + 1);
    const value = entry.operation === "PUT" ? parseValue(entry.string()) : { ids: [] };
    if (value && /^(0|[1-9]\d{0,8})$/.test(token)) return [Number(token), value];
    throw new JetStreamError(
      `'dedupe.bucket' ${this.bucket.name} has the key ${entry.key}, which is not in format version ${VERSION}: ` +
        "use the release that wrote it, or delete the key",
    );
  }

  private async write(timeout: number): Promise<void> {
    while (this.dirty) {
      const room = this.host.context.core.maxPayload - OVERHEAD;
      const ids = this.unsaved.splice(0, fitting(this.unsaved, room));
      const value = JSON.stringify({ version: VERSION, ids, writer: this.writer });
      try {
        await this.bucket.attempt("write to", () => this.put(value, timeout));
      } catch (error) {
        // An id that no value can hold would otherwise block all later ones.
        if (sizeOf(ids[0]) <= room) this.unsaved = ids.concat(this.unsaved);
        throw error;
      }
    }
  }

  /** Tries one key after another, until no one else has written to it first. */
  private async put(value: string, timeout: number): Promise<void> {
    for (;;) {
      const [slot, previousSeq] = this.chooseSlot();
      try {
        return this.record(
          slot,
          await this.kv.put(`${this.prefix}.${slot}`, value, { previousSeq, timeout }),
        );
      } catch (error) {
        if (!hasCode(error, ...CONFLICT)) throw error;
        // The watch adds the slot again, with its new revision.
        if (this.slots.get(slot)?.revision === previousSeq) this.slots.delete(slot);
        this.nextSlot = Math.max(this.nextSlot, slot + 1);
      }
    }
  }

  private chooseSlot(): [slot: number, revision: number] {
    const oldest = this.slots.entries().next().value;
    const expired = oldest && this.window.added - oldest[1].added >= this.window.capacity;
    return expired ? [oldest[0], oldest[1].revision] : [this.nextSlot, 0];
  }

  private record(slot: number, revision: number, added = this.window.added): void {
    this.slots.delete(slot);
    this.slots.set(slot, { revision, added });
    this.nextSlot = Math.max(this.nextSlot, slot + 1);
  }
}

/** A cluster may place a reader's consumer on a node that is down. Each attempt has a new name, and so a new place. */
function read<T>(
  { context }: Host,
  bucket: Bucket,
  start: () => Promise<T>,
  discard?: (late: T) => void,
): Promise<T> {
  // A node that has yet to learn of a new bucket says that it is missing, and the KV client then tries to create it.
  const retryIf = (error: unknown): boolean =>
    isTransient(error) || hasCode(error, JetStreamApiCodes.StreamNotFound, JsErrCode.JSStreamNameExistErr);
  return bucket.attempt("read", () =>
    persist(context, (timeout) => withTimeout(start(), timeout, discard), retryIf),
  );
}

function stop(entries: Entries): void {
  entries.stop();
}

function parseValue(text: string): Value | undefined {
  try {
    const { version, ids, writer } = JSON.parse(text) as Record<string, unknown>;
    const known = version === VERSION && Array.isArray(ids) && ids.every((id) => typeof id === "string");
    return known ? { ids, writer } : undefined;
  } catch {
    return undefined;
  }
}

function sizeOf(id: string): number {
  return Buffer.byteLength(JSON.stringify(id)) + 1;
}

/** How many of the first ids fit, and one at least. */
function fitting(ids: string[], bytes: number): number {
  let total = 0;
  const first = ids.findIndex((id) => (total += sizeOf(id)) > bytes);
  return first < 0 ? ids.length : Math.max(1, first);
}
