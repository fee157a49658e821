// The members of a group, in a KV bucket whose keys expire. Other releases read its keys and values: docs/scaling.md
// describes them, and any change that an earlier release would misread needs a new `VERSION`.
import { createHash, randomUUID } from "node:crypto";
import { JetStreamError, type StreamInfo } from "@nats-io/jetstream";
import { InvalidArgumentError, nanos } from "@nats-io/nats-core";
import {
  apiRequest,
  classify,
  findMessage,
  type JetStreamContext,
  streamInfo,
} from "../../client/jetstream/api";
import { StreamConfigError } from "../errors";

const VERSION = "v1";
export const HEARTBEAT_MS = 1000;
const TTL_MS = 4 * HEARTBEAT_MS;
/** An outage of the bucket expires every key, so a member is dropped only once this many readings have lacked it. */
const ABSENCES = 3;
/** Short, because a request that is sent during an election is never answered. */
const REQUEST_TIMEOUT_MS = 2000;
/** For accounts that require a limit of every stream. */
const MAX_BYTES = 4 * 2 ** 20;

interface Definition {
  stream: string;
  consumers: string[];
}

/**
 * One member's view of its group. It polls: a watch would need a consumer for each member, and would deliver every
 * heartbeat to each. The KV client is not used because it would trace each heartbeat, and buffer it while disconnected.
 */
export class Membership {
  /** Ids sort by age, so that a newcomer is the one to stand by. A wrong clock changes nothing else. */
  readonly id = `${Date.now()}-${randomUUID()}`;
  private readonly bucket: string;
  private readonly definition: Definition;
  private readonly group: string;
  /** The other members, each with the number of readings in a row that have lacked it. */
  private readonly others = new Map<string, number>();
  /** The groups that need no further comparison with this one. */
  private readonly compared = new Set<string>();
  private state: "new" | "registered" | "left" = "new";

  constructor(
    private readonly context: JetStreamContext,
    stream: string,
    consumers: readonly string[],
  ) {
    this.bucket = `groups_${stream.replace(/[^\w-]/g, "_")}`;
    this.definition = { stream, consumers: [...consumers].sort() };
    this.group = createHash("sha256").update(JSON.stringify(this.definition)).digest("hex").slice(0, 16);
    this.compared.add(`${VERSION}.${this.group}`);
  }

  /** Reads the bucket and renews this member's key. Resolves with the sorted members, itself among them. */
  async heartbeat(): Promise<string[]> {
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
    const members = [this.id, ...this.others.keys()].sort();

    if (this.state === "left") return members;
    this.state = "registered";
    await this.put(`member.${this.id}`);
    if (members[0] === this.id) await this.put("definition", this.definition);
    return members;
  }

  /** Never rejects: if the others are not told, the member's key expires. */
  async leave(): Promise<void> {
    const tell = this.state === "registered" && this.context.core.connected;
    this.state = "left";
    if (tell) await this.put(`left.${this.id}`, undefined, HEARTBEAT_MS).catch(() => undefined);
  }

  /** The tokens of each key. Creates the bucket if it is missing. */
  private async keys(): Promise<string[][]> {
    const name = `KV_${this.bucket}`;
    const { config, state } = await streamInfo(this.context, name, REQUEST_TIMEOUT_MS, {
      subjects_filter: ">",
    }).catch((error) => {
      if (classify(error) === "missing") return this.create(name);
      throw error;
    });
    if (config.max_age < nanos(TTL_MS)) {
      const advice = `must have a 'max_age' of ${TTL_MS / 1000} s or more, after which a silent member is dropped`;
      throw new StreamConfigError(name, "max_age", advice);
    }
    return Object.keys(state.subjects ?? {}).map((subject) => subject.split(".").slice(2));
  }

  /** The bucket is stored like the group's stream, which the account is known to allow. */
  private async create(name: string): Promise<StreamInfo> {
    const { config } = await streamInfo(this.context, this.definition.stream, REQUEST_TIMEOUT_MS);
    return this.request(`STREAM.CREATE.${name}`, {
      name,
      subjects: [`$KV.${this.bucket}.>`],
      max_msgs_per_subject: 1,
      max_age: nanos(TTL_MS),
      discard: "new",
      allow_rollup_hdrs: true,
      max_bytes: config.max_bytes > 0 ? MAX_BYTES : -1,
      storage: config.storage,
      num_replicas: config.num_replicas,
      placement: config.placement,
    });
  }

  /** Groups may share a stream, but no consumer. This throws once for each group that does, or that cannot be read. */
  private async checkOtherGroups(keys: string[][]): Promise<void> {
    const { context, bucket, definition, compared } = this;
    const gone = new Set(keys.filter((key) => key[2] === "left").map((key) => key[3]));
    for (const [version, group, kind, id] of keys) {
      const prefix = `${version}.${group}`;
      if (compared.has(prefix)) continue;
      if (version !== VERSION) {
        compared.add(prefix);
        throw new JetStreamError(
          `the bucket ${bucket} has keys of format ${version}, not ${VERSION}: use the release that writes them`,
        );
      }
      if (kind !== "member" || gone.has(id)) continue;
      const query = { last_by_subj: `$KV.${bucket}.${prefix}.definition` };
      const found = await findMessage(context, `KV_${bucket}`, query, REQUEST_TIMEOUT_MS);
      if (!found?.data) continue;
      compared.add(prefix);
      const other = JSON.parse(Buffer.from(found.data, "base64").toString()) as Definition;
      const [ours, theirs] = [new Set(definition.consumers), new Set(other.consumers)];
      const shared = other.stream === definition.stream && other.consumers.find((name) => ours.has(name));
      if (!shared) continue;
      const odd = [...ours, ...theirs].find((name) => ours.has(name) !== theirs.has(name));
      throw InvalidArgumentError.format(
        "consumers",
        `differs from the list of a running member: both have ${shared}, and only one has ${odd}. ` +
          "Give every member the same list, and stop them all before changing it",
      );
    }
  }

  private request(path: string, body?: object): Promise<StreamInfo> {
    return apiRequest(this.context, path, body, REQUEST_TIMEOUT_MS);
  }

  /** A bucket in another domain or account is written through the API's prefix. */
  private put(key: string, value?: object, timeout = REQUEST_TIMEOUT_MS): Promise<unknown> {
    const { context } = this;
    const prefix = context.prefix === "$JS.API" ? "$KV" : `${context.prefix}.$KV`;
    return apiRequest(
      { ...context, prefix },
      `${this.bucket}.${VERSION}.${this.group}.${key}`,
      value,
      timeout,
    );
  }
}
