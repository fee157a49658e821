import { StorageType, type StreamInfo } from "@nats-io/jetstream";
import { millis, type Msg, type Subscription } from "@nats-io/nats-core";
import { asError } from "../../binding/errors/status";
import { type JetStreamContext, streamsOf, streamInfo } from "../../client/jetstream/api";
import { identityOf } from "../../client/jetstream/stream-identity";
import { nanosOf } from "../../client/jetstream/time";
import { tokensMatch } from "../../util/subjects";
import { StreamConfigError } from "../errors";

/** Where a message is to go. */
export interface Address {
  readonly subject: string;
  /** The stream that the caller expects, if any. */
  readonly stream: string | undefined;
}

export interface FirstWrite {
  /** On the clock of `performance.now()`. */
  at: number;
  serverId: string | undefined;
  /** The highest sequence that the stream was known to have given out. */
  after: number;
}

/** How long a resend is allowed to be on its way. */
const TRANSIT_MS = 5000;
const CHANGES = new Set(["CREATED", "UPDATED", "DELETED"]);

/** What a look-up has found out about one stream. */
export class StreamFacts {
  readonly name: string;
  /** The highest sequence that it is known to have given out. A lower one means that it is another stream. */
  lastSequence: number;
  /** Whether a message may remove an earlier one of its subject. */
  readonly replacesValues: boolean;
  /** Whether the server that answered on this connection stores the stream itself. */
  readonly serverId: string | undefined;

  constructor(
    readonly info: StreamInfo,
    readonly asked: { clock: number; at: number },
    { core, prefix }: JetStreamContext,
  ) {
    const { config, state, cluster } = info;
    this.name = config.name;
    this.lastSequence = state.last_seq;
    this.replacesValues = config.max_msgs_per_subject > 0 || config.allow_rollup_hdrs;
    const isHere = cluster?.leader
      ? cluster.leader === core.info?.server_name
      : prefix === "$JS.API" && core.info?.jetstream && !core.info.cluster;
    this.serverId = isHere ? core.info?.server_id : undefined;
  }

  /** Why it cannot take a message of this level, if it cannot. */
  refusal(persistent: boolean): Error | undefined {
    const { storage, no_ack } = this.info.config;
    if (no_ack)
      return new StreamConfigError(
        this.name,
        "no_ack",
        "has 'no_ack', so it confirms nothing: turn that off",
      );
    if (!persistent || storage === StorageType.File) return undefined;
    return new StreamConfigError(
      this.name,
      "storage",
      "has memory storage, and qos 'persistent' needs file storage: use a file stream, or qos 'non-persistent'",
    );
  }

  /** Why the stream might not know the id of a message that it has stored, and so would store a resend again. */
  resendRisk({ at, serverId, after }: FirstWrite): Error | undefined {
    const { config, state, ts } = this.info;
    const age = performance.now() - at;
    const window = millis(config.duplicate_window ?? 0);
    if (age + Math.min(window / 2, TRANSIT_MS) >= window) {
      const text = `has a 'duplicate_window' of ${window} ms, too short for a resend: raise it above the send's 'timeout'`;
      return new StreamConfigError(this.name, "duplicate_window", text);
    }
    const { created = 0n, first } = identityOf(this.info);
    const ageOf = (time: bigint): number => Number(nanosOf(ts ?? state.last_ts) - time) / 1e6;
    const recreated = state.last_seq < after || ageOf(created) < this.asked.at - at;
    // After a restart a server knows only the ids of the messages that it still stores.
    const keptAll =
      state.last_seq === after ||
      (!state.num_deleted && first !== undefined && (first.sequence <= after + 1 || ageOf(first.time) > age));
    if (!recreated && (keptAll || (serverId !== undefined && serverId === this.serverId))) return undefined;
    return new Error(`stream ${this.name} may have stored, removed and forgotten it`);
  }
}

/** A cache of the streams that a connection sends to, for as long as nothing says that they have changed. */
export class Streams {
  /** Orders look-ups, changes and sends. */
  clock = 0;
  private readonly byName = new Map<string, StreamFacts>();
  /** By the tokens of a stream's subject that precede its first wildcard. Entries that are not current are skipped. */
  private readonly byPrefix = new Map<string, { tokens: string[]; facts: StreamFacts }[]>();
  private readonly watched = new Map<string, { advisories: Subscription; changed: number }>();
  /** Look-ups that are under way, and the outcomes of those that have ended since `onAnswered` was last called. */
  private readonly asking = new Set<string>();
  private readonly answers = new Map<string, { clock: number; outcome: StreamFacts | Error }>();
  private readonly infos = new Map<string, Promise<StreamFacts>>();
  /** How many may be under way. It starts at one, since that answer may serve every subject. */
  private width = 1;
  private clearedAt = 0;

  constructor(
    private readonly context: JetStreamContext,
    private readonly events: { onAnswered(): void; onLeader(stream: string): void },
  ) {}

  /** What was found out at `since` or later. If nothing was, it asks, and calls `onAnswered` later. */
  find(address: Address, since: number, timeout: number): StreamFacts | Error | undefined {
    const facts =
      address.stream === undefined ? this.covering(address.subject) : this.byName.get(address.stream);
    if (facts && facts.asked.clock >= since) return facts;
    const name = address.stream ?? facts?.name;
    const key = name === undefined ? address.subject : ` ${name}`;
    const answer = this.answers.get(key);
    if (answer && answer.clock >= since) return answer.outcome;
    if (!this.asking.has(key) && this.asking.size < this.width)
      void this.lookUp(key, address.subject, name, timeout);
    return undefined;
  }

  isCurrent(facts: StreamFacts): boolean {
    return this.byName.get(facts.name) === facts;
  }

  forget(facts: StreamFacts): void {
    if (this.isCurrent(facts)) this.byName.delete(facts.name);
  }

  clear(): void {
    this.clearedAt = ++this.clock;
    for (const each of [this.byName, this.byPrefix, this.asking, this.answers, this.infos]) each.clear();
    this.width = 1;
  }

  private covering(subject: string): StreamFacts | undefined {
    for (let end = 0; end >= 0; end = end === subject.length ? -1 : endOfToken(subject, end + 1)) {
      for (const { tokens, facts } of this.byPrefix.get(subject.slice(0, end)) ?? []) {
        if (this.isCurrent(facts) && tokensMatch(tokens, subject.split("."))) return facts;
      }
    }
    return undefined;
  }

  private async lookUp(
    key: string,
    subject: string,
    name: string | undefined,
    timeout: number,
  ): Promise<void> {
    const clock = ++this.clock;
    this.asking.add(key);
    const ask = async (): Promise<StreamFacts> => {
      const stream = name ?? (await streamsOf(this.context, subject, timeout))[0];
      const info =
        this.infos.get(stream) ?? this.fetch(stream, timeout).finally(() => this.infos.delete(stream));
      this.infos.set(stream, info);
      return info;
    };
    const outcome = await ask().catch(asError);
    if (clock < this.clearedAt) return;
    this.asking.delete(key);
    this.width++;
    if (outcome instanceof Error) this.answers.set(key, { clock, outcome });
    else if (this.isCurrent(outcome)) this.answers.set(key, { clock: outcome.asked.clock, outcome });
    // Once for all the answers that have come together.
    if (!this.notifying) setImmediate(this.notify);
    this.notifying = true;
  }

  private notifying = false;

  private readonly notify = (): void => {
    this.notifying = false;
    this.events.onAnswered();
    this.answers.clear();
    if (this.asking.size === 0) this.width = 1;
  };

  private async fetch(name: string, timeout: number): Promise<StreamFacts> {
    // Before the question, so that no change falls between the two.
    const watch = this.watch(name);
    const asked = { clock: ++this.clock, at: performance.now() };
    this.byName.delete(name);
    try {
      const facts = new StreamFacts(await streamInfo(this.context, name, timeout), asked, this.context);
      if (asked.clock > Math.max(watch.changed, this.clearedAt)) this.add(facts);
      return facts;
    } finally {
      if (!this.byName.has(name)) this.unwatch(name);
    }
  }

  private add(facts: StreamFacts): void {
    this.byName.set(facts.name, facts);
    // A stream with only sources has no `subjects`.
    for (const subject of (facts.info.config.subjects as string[] | undefined) ?? []) {
      const prefix = subject.replace(/(^|\.)[*>](\..*|$)/, "");
      const current = this.byPrefix.get(prefix)?.filter((entry) => this.isCurrent(entry.facts)) ?? [];
      this.byPrefix.set(prefix, [...current, { tokens: subject.split("."), facts }]);
    }
  }

  private watch(name: string): { changed: number } {
    const known = this.watched.get(name);
    if (known) return known;
    const callback = (error: Error | null, message: Msg): void => {
      // Without permission for advisories, a change is still noticed at a reconnect or a mismatched ack.
      const event = error ? "" : message.subject.split(".")[4];
      if (event === "LEADER_ELECTED") this.events.onLeader(name);
      if (!CHANGES.has(event)) return;
      watch.changed = ++this.clock;
      this.byName.delete(name);
      if (event === "DELETED") this.unwatch(name);
    };
    const advisories = this.context.core.subscribeCallback(`$JS.EVENT.ADVISORY.STREAM.*.${name}`, callback);
    const watch = { advisories, changed: 0 };
    this.watched.set(name, watch);
    return watch;
  }

  private unwatch(name: string): void {
    this.watched.get(name)?.advisories.unsubscribe();
    this.watched.delete(name);
  }
}

function endOfToken(subject: string, from: number): number {
  const dot = subject.indexOf(".", from);
  return dot < 0 ? subject.length : dot;
}
