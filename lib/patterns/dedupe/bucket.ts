// The ids of a receiver in a KV bucket. The keys and values are read by later releases: docs/deduplication.md
// describes them, and any change that an earlier release would misread needs a new `version`.
import { JetStreamError } from "@nats-io/jetstream";
import type { KV } from "@nats-io/kv";
import type { Host } from "../../client/jetstream/api";
import type { IdWindow } from "./window";

const VERSION = 1;
/** Left of `max_payload` for the rest of the value and for headers. */
const OVERHEAD = 512;

interface Chunk {
  slot: number;
  count: number;
}

/**
 * Each write holds the ids of one batch. It goes to a key whose ids have all left the window, or else to a new one,
 * so nothing need be deleted and no write grows with the window.
 */
export class IdBucket {
  /** The writes that reach into the window, oldest first, and how many ids they have. */
  private readonly chunks: Chunk[] = [];
  private count = 0;
  private readonly free: number[] = [];
  private nextSlot = 0;
  private unsaved: string[] = [];
  private saving: Promise<unknown> = Promise.resolve();

  private constructor(
    private readonly host: Host,
    private readonly kv: KV,
    private readonly name: string,
    private readonly prefix: string,
    private readonly capacity: number,
  ) {}

  /** Makes the bucket if it is missing, and fills `window` from it. */
  static async open(
    host: Host,
    { name, owner, replicas }: { name: string; owner: string; replicas: number },
    window: IdWindow,
  ): Promise<IdBucket> {
    // eslint-disable-next-line @typescript-eslint/no-require-imports -- loaded only by those who use a bucket
    const { Kvm } = require("@nats-io/kv") as typeof import("@nats-io/kv");
    const kv = await new Kvm(host).create(name, { history: 1, replicas });
    const prefix = `dedupe.${Buffer.from(owner).toString("base64url")}`;
    const bucket = new IdBucket(host, kv, name, prefix, window.capacity);
    await bucket.load(window);
    return bucket;
  }

  get dirty(): boolean {
    return this.unsaved.length > 0;
  }

  add(id: string): void {
    // While the bucket is out of reach, only the last window's worth matters.
    if (this.unsaved.push(id) >= this.capacity * 2) this.unsaved = this.unsaved.slice(-this.capacity);
  }

  /** Writes the ids added so far: at once, unless they exceed `max_payload`. What fails is kept for the next call. */
  save(timeout: number): Promise<void> {
    const saved = this.saving.then(() => this.write(timeout));
    this.saving = saved.catch(() => undefined);
    return saved;
  }

  /** Deletes this owner's keys, and leaves the bucket to the others. */
  async purge(): Promise<void> {
    this.unsaved = [];
    await this.saving;
    const { streams } = await this.host.jetstreamManager(false);
    await streams.purge(`KV_${this.name}`, { filter: `$KV.${this.name}.${this.prefix}.*` });
  }

  private async load(window: IdWindow): Promise<void> {
    // By slot, in the order of their last writes. A bucket that someone else made may keep earlier ones too.
    const latest = new Map<number, string[]>();
    for await (const entry of await this.kv.history({ key: `${this.prefix}.*` })) {
      const token = entry.key.slice(this.prefix.length + 1);
      const ids = entry.operation === "PUT" ? parseValue(entry.string()) : [];
      if (!ids || !/^(0|[1-9]\d{0,8})$/.test(token)) {
        throw new JetStreamError(
          `'dedupe.bucket' ${this.name} has the key ${entry.key}, which is not in format version ${VERSION}: ` +
            "use the release that wrote it, or delete the key",
        );
      }
      latest.delete(Number(token));
      latest.set(Number(token), ids);
    }
    // An id that left the window and came again is in two values, and its age is that of the later.
    const newestFirst = [...new Set([...latest.values()].flat().reverse())];
    for (const id of newestFirst.slice(0, this.capacity).reverse()) window.add(id);
    for (const [slot, ids] of latest) {
      this.nextSlot = Math.max(this.nextSlot, slot + 1);
      this.record({ slot, count: ids.length });
    }
  }

  private async write(timeout: number): Promise<void> {
    while (this.dirty) {
      const ids = this.unsaved.splice(0, fitting(this.unsaved, this.host.context.core.maxPayload - OVERHEAD));
      const slot = this.free.pop() ?? this.nextSlot++;
      try {
        await this.kv.put(`${this.prefix}.${slot}`, JSON.stringify({ version: VERSION, ids }), { timeout });
      } catch (error) {
        this.free.push(slot);
        // An id that no value can hold would otherwise block all later ones.
        if (fits(ids[0], this.host.context.core.maxPayload - OVERHEAD))
          this.unsaved = ids.concat(this.unsaved);
        throw error;
      }
      this.record({ slot, count: ids.length });
    }
  }

  private record(chunk: Chunk): void {
    this.chunks.push(chunk);
    this.count += chunk.count;
    while (this.count - this.chunks[0].count >= this.capacity) {
      const [{ slot, count }] = this.chunks.splice(0, 1);
      this.count -= count;
      this.free.push(slot);
    }
  }
}

function parseValue(text: string): string[] | undefined {
  try {
    const { version, ids } = JSON.parse(text) as { version?: unknown; ids?: unknown };
    const known = version === VERSION && Array.isArray(ids) && ids.every((id) => typeof id === "string");
    return known ? ids : undefined;
  } catch {
    return undefined;
  }
}

function sizeOf(id: string): number {
  return Buffer.byteLength(JSON.stringify(id)) + 1;
}

function fits(id: string, bytes: number): boolean {
  return sizeOf(id) <= bytes;
}

/** How many of the first ids fit, and one at least. */
function fitting(ids: string[], bytes: number): number {
  let total = 0;
  const first = ids.findIndex((id) => (total += sizeOf(id)) > bytes);
  return first < 0 ? ids.length : Math.max(1, first);
}
