import type { StreamConfig } from "@nats-io/jetstream";
import type { Msg, Subscription } from "@nats-io/nats-core";
import { asError } from "../../binding/errors/status";
import { classify, type JetStreamContext, streamInfo, streamsOf } from "../../client/jetstream/api";
import { StreamFacts } from "./stream-facts";
import { SubjectIndex } from "./subject-index";

/** Where a message is to go. */
export interface Address {
  readonly subject: string;
  /** The stream that the caller expects, if any. */
  readonly stream: string | undefined;
}

const CHANGES = new Set(["CREATED", "UPDATED", "DELETED"]);
/** The most requests for the stream of a subject that are under way at once. */
const MAX_NAMING = 256;
/** The most subjects whose stream is remembered while that stream does not answer. */
const MAX_NAMED = 10_000;

/**
 * A cache of the streams that a connection sends to, for as long as nothing says that they have changed. A look-up
 * asks for the name of a subject's stream, unless the index has it, and then for that stream's info. No look-up waits
 * for the info of another stream.
 */
export class Streams {
  /** Orders look-ups, changes and sends. */
  clock = 0;
  /** Outlasts the facts, so that the sends to a stream that is down are still known to belong to it. */
  readonly index = new SubjectIndex();
  /** Whether the user lacks a permission for look-ups. */
  forbidden = false;
  private readonly byName = new Map<string, StreamFacts>();
  /** The stream that the server has named for a subject, until that stream's info has come. */
  private readonly named = new Map<string, string>();
  private readonly watched = new Map<string, { advisories: Subscription; changed: number }>();
  /** The subjects and the streams that are being asked about. */
  private readonly naming = new Set<string>();
  private readonly fetching = new Set<string>();
  /** By subject or `streamKey`. A transient failure stays until `clearFailures`, and any other for one `onAnswered`. */
  private readonly failures = new Map<string, { clock: number; error: Error }>();
  /** How many subjects may be asked about at once. It starts at one, since that stream may cover every subject. */
  private width = 1;
  private clearedAt = 0;
  private notifying = false;

  constructor(
    private readonly context: JetStreamContext,
    private readonly events: { onAnswered(): void; onLeader(stream: string): void },
  ) {}

  /** Whether a question about another subject would have to wait. */
  get saturated(): boolean {
    return this.naming.size >= this.width;
  }

  nameOf(subject: string): string | undefined {
    return this.index.streamOf(subject) ?? this.named.get(subject);
  }

  /** What was found out at `since` or later. If nothing was, it asks, and calls `onAnswered` later. */
  find({ subject, stream }: Address, since: number, timeout: number): StreamFacts | Error | undefined {
    const name = stream ?? this.nameOf(subject);
    const facts = name === undefined ? undefined : this.byName.get(name);
    if (facts && facts.asked.clock >= since) return facts;
    const failure = this.failures.get(name === undefined ? subject : streamKey(name));
    if (failure && failure.clock >= since) return failure.error;
    if (name === undefined) {
      if (!this.naming.has(subject) && !this.saturated) void this.askName(subject, timeout);
    } else if (!this.fetching.has(name)) {
      void this.askInfo(name, timeout);
    }
    return undefined;
  }

  isCurrent(facts: StreamFacts): boolean {
    return this.byName.get(facts.name) === facts;
  }

  forget(facts: StreamFacts): void {
    if (this.isCurrent(facts)) this.byName.delete(facts.name);
  }

  clearFailures(): void {
    this.failures.clear();
  }

  clear(): void {
    this.clearedAt = ++this.clock;
    for (const each of [this.byName, this.named, this.naming, this.fetching, this.failures]) each.clear();
    this.width = 1;
    this.forbidden = false;
  }

  private async askName(subject: string, timeout: number): Promise<void> {
    const clock = ++this.clock;
    this.naming.add(subject);
    const names = await streamsOf(this.context, subject, timeout).catch(asError);
    if (clock < this.clearedAt) return;
    this.naming.delete(subject);
    this.width = Math.min(this.width + 1, MAX_NAMING);
    if (names instanceof Error) return this.fail(subject, clock, names);
    const [name] = names;
    if (this.index.streamOf(subject) !== name) {
      if (this.named.size >= MAX_NAMED) this.named.clear();
      this.named.set(subject, name);
      // Facts that lack the subject are out of date.
      this.byName.delete(name);
    }
    this.notifySoon();
  }

  private async askInfo(name: string, timeout: number): Promise<void> {
    // Before the question, so that no change falls between the two.
    const watch = this.watch(name);
    const asked = { clock: ++this.clock, at: performance.now() };
    this.fetching.add(name);
    this.byName.delete(name);
    const info = await streamInfo(this.context, name, timeout).catch(asError);
    if (asked.clock < this.clearedAt) return;
    this.fetching.delete(name);
    if (info instanceof Error) {
      this.unwatch(name);
      // Another stream may have its subjects now.
      if (classify(info) === "missing") this.setSubjects(name, []);
      return this.fail(streamKey(name), asked.clock, info);
    }
    if (asked.clock > watch.changed) {
      this.byName.set(name, new StreamFacts(info, asked, this.context));
      // A stream with only sources has no `subjects`.
      const { subjects = [] }: Partial<StreamConfig> = info.config;
      this.setSubjects(name, subjects);
    }
    this.failures.delete(streamKey(name));
    this.notifySoon();
  }

  private setSubjects(name: string, subjects: string[]): void {
    this.index.set(name, subjects);
    for (const [subject, stream] of this.named) if (stream === name) this.named.delete(subject);
  }

  private fail(key: string, clock: number, error: Error): void {
    this.failures.set(key, { clock, error });
    this.forbidden ||= classify(error) === "forbidden";
    this.notifySoon();
  }

  /** Calls `onAnswered` once for all the answers that have come together. */
  private notifySoon(): void {
    if (!this.notifying) setImmediate(this.notify);
    this.notifying = true;
  }

  private readonly notify = (): void => {
    const { failures } = this;
    this.notifying = false;
    this.events.onAnswered();
    for (const [key, { error }] of failures) if (classify(error) !== "transient") failures.delete(key);
    if (this.naming.size === 0) this.width = 1;
  };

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
      this.setSubjects(name, []);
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

/** Unlike any subject. */
function streamKey(name: string): string {
  return ` ${name}`;
}
