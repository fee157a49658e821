// The ids of a receiver in a KV bucket. The keys and values are read by later releases: docs/deduplication.md
// describes them, and any change that an earlier release would misread needs a new `version`.
import { JetStreamApiCodes, JetStreamError } from "@nats-io/jetstream";
import type { KV, KvEntry } from "@nats-io/kv";
import { nuid, type QueuedIterator } from "@nats-io/nats-core";
import { asError } from "../../binding/errors/status";
import { hasCode, type Host } from "../../client/jetstream/api";
import type { IdWindow } from "./window";

const VERSION = 1;
/** Left of `max_payload` for the rest of the value and for headers. */
const OVERHEAD = 512;

const CONFLICT = [
  JetStreamApiCodes.StreamWrongLastSequence,
  JetStreamApiCodes.StreamWrongLastSequenceUnknown,
];

/** What is known of a key's last write. */
interface Slot {
  revision: number;
  /** The window's `added` once that write's ids were in it. */
  added: number;
}

interface Value {
  ids: string[];
  writer?: unknown;
}

/**
 * Each write holds the ids of one batch. It goes to a key whose ids have all left the window, or else to a new one,
 * so nothing need be deleted and no write grows with the window.
 *
 * The replicas of a receiver share its keys. A write names the revision that it replaces, so none overwrites ids that
 * it has not read. Each watches the keys, and adds the others' ids to its own window.
 */
export class IdBucket {
  /** By number, least recently written first. */
  private readonly slots = new Map<number, Slot>();
  private nextSlot = 0;
  /** Marks its own values, whose ids the watch must not add again. */
  private readonly writer = nuid.next();
  private watch: QueuedIterator<KvEntry> | undefined;
  private unsaved: string[] = [];
  private saving: Promise<unknown> = Promise.resolve();

  private constructor(
    private readonly host: Host,
    private readonly kv: KV,
    private readonly name: string,
    private readonly prefix: string,
    private readonly window: IdWindow,
  ) {}

  /** Makes the bucket if it is missing, and fills `window` from it until `close()`. */
  static async open(
    host: Host,
    { name, owner, replicas }: { name: string; owner: string; replicas: number },
    window: IdWindow,
  ): Promise<IdBucket> {
    // eslint-disable-next-line @typescript-eslint/no-require-imports -- loaded only by those who use a bucket
    const { Kvm } = require("@nats-io/kv") as typeof import("@nats-io/kv");
    const kv = await new Kvm(host).create(name, { history: 1, replicas });
    const prefix = `dedupe.${Buffer.from(owner).toString("base64url")}`;
    const bucket = new IdBucket(host, kv, name, prefix, window);
    const revision = await bucket.load();
    bucket.watch = await kv.watch({ key: `${prefix}.*`, resumeFromRevision: revision + 1 });
    void bucket.follow(bucket.watch);
    return bucket;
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

  /** Stops watching. It can still save. */
  close(): void {
    this.watch?.stop();
  }

  /** Deletes this owner's keys, and leaves the bucket to the others. */
  async purge(): Promise<void> {
    this.close();
    this.unsaved = [];
    await this.saving;
    const { streams } = await this.host.jetstreamManager(false);
    await streams.purge(`KV_${this.name}`, { filter: `$KV.${this.name}.${this.prefix}.*` });
  }

  /** Resolves with the last revision that it has read. */
  private async load(): Promise<number> {
    const { window } = this;
    // By slot, in the order of their last writes. A bucket that someone else made may keep earlier ones too.
    const latest = new Map<number, { revision: number; ids: string[] }>();
    let revision = 0;
    for await (const entry of await this.kv.history({ key: `${this.prefix}.*` })) {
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
        // Its revision stays unknown, so the key is never overwritten.
        this.host.context.core.log.error?.(asError(error).message);
      }
    }
  }

  private parse(entry: KvEntry): [slot: number, value: Value] {
    const token = entry.key.slice(this.prefix.length + 1);
    const value = entry.operation === "PUT" ? parseValue(entry.string()) : { ids: [] };
    if (value && /^(0|[1-9]\d{0,8})$/.test(token)) return [Number(token), value];
    throw new JetStreamError(
      `'dedupe.bucket' ${this.name} has the key ${entry.key}, which is not in format version ${VERSION}: ` +
        "use the release that wrote it, or delete the key",
    );
  }

  private async write(timeout: number): Promise<void> {
    while (this.dirty) {
      const room = this.host.context.core.maxPayload - OVERHEAD;
      const ids = this.unsaved.splice(0, fitting(this.unsaved, room));
      try {
        await this.put(JSON.stringify({ version: VERSION, ids, writer: this.writer }), timeout);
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
        // The watch brings it back, with its new revision.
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
