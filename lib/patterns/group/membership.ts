// The members of a group, in a KV bucket whose keys expire. Other releases read its keys and values: docs/scaling.md
// describes them, and any change that an earlier release would misread needs a new `VERSION`.
import { createHash, randomUUID } from "node:crypto";
import { JetStreamError, type StreamConfig } from "@nats-io/jetstream";
import { InvalidArgumentError, nanos } from "@nats-io/nats-core";
import type { JetStreamContext } from "../../client/jetstream/api";
import { Bucket } from "../bucket";
import { StreamConfigError } from "../errors";

const VERSION = "v1";
export const HEARTBEAT_MS = 1000;
const TTL_MS = 4 * HEARTBEAT_MS;
/** An outage of the bucket expires every key, so a member is dropped only once this many readings have lacked it. */
const ABSENCES = 3;
/** How long a newcomer waits before it takes a share from others, so that a replica in a crash loop takes none. */
const JOIN_DELAY_MS = 3 * HEARTBEAT_MS;
/** Short, because a request that is sent during an election is never answered. */
export const REQUEST_TIMEOUT_MS = 2000;

interface Definition {
  stream: string;
  consumers: string[];
}

/**
 * One member's view of its group. It polls, since a watch would need a consumer for each member, and would deliver every
 * heartbeat to each.
 */
export class Membership {
  /** Ids sort by age, so that a newcomer is the one to stand by. A wrong clock can also delay a join, and no more. */
  readonly id = `${Date.now()}-${randomUUID()}`;
  private readonly bucket: Bucket;
  private bucketConfig: StreamConfig | undefined;
  private readonly definition: Definition;
  private readonly group: string;
  /** The other members, each with the number of readings in a row that have lacked it. */
  private readonly others = new Map<string, number>();
  /** The groups that need no further comparison with this one. */
  private readonly compared = new Set<string>();
  private state: "waiting" | "member" | "left" = "waiting";
  private firstReadAt: number | undefined;
  private members: string[] = [];

  constructor(
    private readonly context: JetStreamContext,
    stream: string,
    consumers: readonly string[],
  ) {
    this.bucket = new Bucket(context, {
      name: `groups_${stream.replace(/[^\w-]/g, "_")}`,
      purpose: "lists the members of groups",
      stream,
      ttl: TTL_MS,
      bytes: { min: 2 ** 16, max: 2 ** 18 },
    });
    this.definition = { stream, consumers: [...consumers].sort() };
    this.group = createHash("sha256").update(JSON.stringify(this.definition)).digest("hex").slice(0, 16);
    this.compared.add(`${VERSION}.${this.group}`);
  }

  /** False while it is a newcomer that the others do not know of. */
  get joined(): boolean {
    return this.state === "member";
  }

  /** Reads the bucket, which it creates if missing. Resolves with the sorted members, itself among them once `joined`. */
  async read(): Promise<string[]> {
    const keys = await this.keys();
    await this.checkOtherGroups(keys);
    const own = keys.filter(([version, group]) => version === VERSION && group === this.group);
    const ids = (kind: string): string[] => own.filter((key) => key[2] === kind).map((key) => key[3]);
    for (const [id, absences] of this.others) {
      if (absences + 1 < ABSENCES) this.others.set(id, absences + 1);
      else this.others.delete(id);
    }
    for (const id of ids("member")) this.others.set(id, 0);
    for (const id of [...ids("left"), this.id]) this.others.delete(id);

    this.firstReadAt ??= performance.now();
    if (this.state === "waiting" && this.mayJoin(this.firstReadAt)) this.state = "member";
    return (this.members = [...(this.joined ? [this.id] : []), ...this.others.keys()].sort());
  }

  /** Writes this member's key, once it has joined. The oldest member also writes the group's definition. */
  async renew(): Promise<void> {
    if (!this.joined) return;
    await this.put(`member.${this.id}`);
    if (this.members[0] === this.id) await this.put("definition", this.definition);
  }

  /** Never rejects: if the others are not told, the member's key expires. */
  async leave(): Promise<void> {
    const tell = this.joined && this.context.core.connected;
    this.state = "left";
    if (tell) await this.put(`left.${this.id}`, undefined, HEARTBEAT_MS).catch(() => undefined);
  }

  /** Warns, once, if the bucket has fewer replicas than the group's stream. */
  checkReplicas(stream: StreamConfig | undefined): void {
    if (stream && this.bucketConfig) this.bucket.checkReplicas(this.bucketConfig, stream);
  }

  /** Members that started within a heartbeat of this one have no workers yet, so it takes nothing from them. */
  private mayJoin(firstReadAt: number): boolean {
    const startedTogether = (id: string): boolean =>
      Math.abs(parseInt(id) - parseInt(this.id)) < HEARTBEAT_MS;
    return performance.now() - firstReadAt >= JOIN_DELAY_MS || [...this.others.keys()].every(startedTogether);
  }

  /** The tokens of each key. */
  private async keys(): Promise<string[][]> {
    const { keys, config } = await this.bucket.list(REQUEST_TIMEOUT_MS);
    this.bucketConfig = config;
    if (config.max_age < nanos(TTL_MS)) {
      const advice = `must have a 'max_age' of ${TTL_MS / 1000} s or more, after which a silent member is dropped`;
      throw new StreamConfigError(config.name, "max_age", advice);
    }
    return keys.map((key) => key.split("."));
  }

  /** Groups may share a stream, but no consumer. This throws once for each group that does, or that cannot be read. */
  private async checkOtherGroups(keys: string[][]): Promise<void> {
    const { bucket, definition, compared } = this;
    const gone = new Set(keys.filter((key) => key[2] === "left").map((key) => key[3]));
    for (const [version, group, kind, id] of keys) {
      const prefix = `${version}.${group}`;
      if (compared.has(prefix)) continue;
      if (version !== VERSION) {
        compared.add(prefix);
        throw new JetStreamError(
          `the bucket ${bucket.name} has keys of format ${version}, not ${VERSION}: use the release that writes them`,
        );
      }
      if (kind !== "member" || gone.has(id)) continue;
      const value = await bucket.get(`${prefix}.definition`, REQUEST_TIMEOUT_MS);
      if (!value) continue;
      compared.add(prefix);
      const other = JSON.parse(value) as Definition;
      const [ours, theirs] = [new Set(definition.consumers), new Set(other.consumers)];
      const shared = other.stream === definition.stream && other.consumers.find((name) => ours.has(name));
      if (!shared) continue;
      const odd = [...ours, ...theirs].find((name) => ours.has(name) !== theirs.has(name));
      throw InvalidArgumentError.format(
        "consumers",
        `differs from the list of a running member: both have ${shared}, and only one has ${odd}. ` +
          'Every member needs the same partitions: see "Changing the number of partitions" in docs/scaling.md',
      );
    }
  }

  private put(key: string, value?: object, timeout = REQUEST_TIMEOUT_MS): Promise<void> {
    return this.bucket.put(`${VERSION}.${this.group}.${key}`, value, timeout);
  }
}
