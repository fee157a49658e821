import { AckPolicy, type ConsumerAPI, DeliverPolicy, type StreamInfo } from "@nats-io/jetstream";
import {
  ClosedConnectionError,
  type Deferred,
  deferred,
  InvalidArgumentError,
  InvalidOperationError,
  type Msg,
  RequestError,
  type Subscription,
} from "@nats-io/nats-core";
import type { ConnectionListener, CoreConnection } from "../../client/connection/core";
import type { Message } from "../../client/connection/message";
import { Backoff, retry } from "../../util/retry";
import { within } from "../../util/waiting";
import { checkCount, checkFunction, checkKnownOptions } from "../../util/arguments";
import { asError } from "../../binding/errors/status";
import { checkFilterSubject, checkFlag } from "../../util/names";
import { StreamConfigError } from "../errors";
import { attemptTimeout, classify, type Host, type JetStreamContext } from "../../client/jetstream/api";
import type { StoredAt } from "../../client/jetstream/stream-identity";
import { nanosOf } from "../../client/jetstream/time";
import { Broadcast } from "../../util/broadcast";
import { type Health, healthOf } from "../health";
import { persist } from "../persist";
import { DELETE_TIMEOUT_MS, TemporaryConsumers } from "../temporary-consumers";
import { storesOnly } from "./config";
import { GapCheck } from "./gaps";
import { Item } from "./message";
import { FeedQueue } from "./queue";
import { Source } from "./source";
import { StreamQueries } from "./stream";
import { DIRECT_MARKER } from "../direct-marker";
import { Timeline } from "./timeline";
import type { Feed, FeedMessage, FeedOptions, FeedStatus } from "./types";

const MARKER_LINE = Buffer.from(`\r\n${DIRECT_MARKER.name}: ${DIRECT_MARKER.value}\r\n`);
/** After this long without a pull the server removes the feed's consumer, and the feed creates another. */
const IDLE_TIMEOUT_MS = 60_000;
/** A consumer that lasted this long resets the backoff. */
const STABLE_MS = 5000;

export async function openFeed(host: Host, subject: string, given?: FeedOptions): Promise<Feed> {
  checkFilterSubject(subject);
  const options = checkKnownOptions(given, ["snapshot", "history", "direct", "conflate", "onReset"]);
  for (const flag of ["snapshot", "direct", "conflate"] as const) checkFlag(flag, options[flag]);
  if (options.history !== undefined) checkCount("history", options.history, 1);
  if (options.onReset !== undefined) checkFunction("onReset", options.onReset);
  if (options.snapshot && options.history) {
    throw InvalidArgumentError.format(["snapshot", "history"], "are mutually exclusive");
  }
  const { consumers } = await host.jetstreamManager(false);
  host.context.core.checkCanSubscribe(subject);
  return new SubjectFeed(host.context, consumers, subject, { ...options }).open();
}

/** Reads from one consumer at a time, and decides after each outage where the next one starts. */
class SubjectFeed implements Feed, ConnectionListener {
  /** A worker's handler may be reading this feed during a drain. */
  readonly drainsLast = true;
  private readonly core: CoreConnection;
  private readonly queue: FeedQueue;
  private readonly timeline: Timeline<Item>;
  private readonly statuses = new Broadcast<FeedStatus>();
  private readonly consumers: TemporaryConsumers;
  /** Replaced at each reset that finds it resolved. */
  private readiness = unobserved();
  private readonly ended = deferred<void | Error>();
  private state: "opening" | "up" | "down" | "ended" = "opening";
  private isReady = false;
  private failure: Error | undefined;
  /** The stream, as the last source found it. */
  private stream: StreamInfo | undefined;
  private source: Source | undefined;
  /** The last source's check. What it has left unverified is checked before the next source starts. */
  private gaps: GapCheck | undefined;
  /** The latest message that the stream is known to have had. */
  private seen: StoredAt | undefined;
  private direct: Subscription | undefined;
  /** Aborts at the next outage, and with it any attempt that is under way. */
  private attempt = new AbortController();
  private readonly backoff = new Backoff({ ref: false });
  private upSince = 0;

  constructor(
    private readonly context: JetStreamContext,
    private readonly api: ConsumerAPI,
    private readonly subject: string,
    private readonly options: FeedOptions,
  ) {
    this.core = context.core;
    this.consumers = new TemporaryConsumers(context, "feed_", IDLE_TIMEOUT_MS);
    this.queue = new FeedQueue(options.conflate === true, {
      onReset: () => this.reset(),
      // Deferred, so that the loop's body has seen the last message by then.
      onReady: () => void setImmediate(() => this.becomeReady()),
      onTaken: () => this.source?.onTaken(),
      onEnd: () => void this.end(),
    });
    this.timeline = new Timeline(this.queue, () => this.replaceSource());
  }

  async open(): Promise<this> {
    const { snapshot, history, direct } = this.options;
    if (snapshot || history) this.timeline.beginInitial(history ? "historical" : "snapshot", history ?? 1);
    else this.queue.initialDone();
    this.core.addListener(this);
    try {
      const callback = (error: Error | null, message: Msg): void =>
        this.onCoreMessage(error, message as Message);
      if (direct) this.direct = this.core.subscribeCallback(this.subject, callback);
      await this.connectFirst();
    } catch (error) {
      await this.end(asError(error));
    }
    if (this.state === "ended") throw (await this.ended) ?? new ClosedConnectionError();
    return this;
  }

  ready(): Promise<void> {
    return this.readiness;
  }

  status(): AsyncIterable<FeedStatus> {
    return this.statuses.listen();
  }

  health(): Health {
    const ready = this.isReady && this.state === "up";
    const pending = this.source?.watch.pending ?? 0;
    const state = this.state === "ended" ? "closed" : this.state === "up" ? "running" : "stalled";
    return healthOf(this.core, { ready, state, inFlight: this.queue.length, pending });
  }

  async close(): Promise<void> {
    this.queue.discard();
    await this.end();
  }

  closed(): Promise<void | Error> {
    return this.ended;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  [Symbol.asyncIterator](): AsyncIterator<FeedMessage> {
    return this.queue[Symbol.asyncIterator]();
  }

  onDisconnect(): void {
    // While the feed opens, `connectFirst` retries.
    if (this.state !== "opening") this.onDown();
  }

  onReconnect(): void {
    this.backoff.reset();
    // After the subscriptions have been restored, or the answers would have nowhere to go.
    queueMicrotask(() => this.state === "down" && this.reconnect());
  }

  onDrain(): Promise<unknown> {
    return this.end();
  }

  onClose(): void {
    // The reader is ended only once `closed` has the reason, so that a failure does not look like a normal close.
    void this.stopSource();
    void this.core.closed.then((error) => this.end(error ?? undefined));
  }

  /** Connects through elections and reconnects, but fails at once if the account has no JetStream. */
  private async connectFirst(): Promise<void> {
    const { signal } = this.attempt;
    const retryIf = (error: unknown): boolean =>
      !signal.aborted &&
      classify(error) === "transient" &&
      !(error instanceof RequestError && error.isNoResponders());
    await persist(this.context, (timeout) => this.connect(timeout, signal), retryIf);
    if (!this.core.connected) this.onDown();
  }

  /** `skipped`: the last consumer has passed over a message, going by the stream's config as it was then. */
  private async connect(timeout: number, signal: AbortSignal, skipped = false): Promise<void> {
    const { timeline, stream: before } = this;
    const queries = new StreamQueries(this.context, this.subject, timeout);
    let stream = await queries.find(before);
    void this.consumers.delete();
    const { name } = stream.config;
    const afterOutage = before !== undefined && this.state !== "up";
    const verified = Math.min(timeline.position, this.gaps?.unverified ?? Infinity);
    const intact =
      !before ||
      timeline.untouched ||
      !(afterOutage || skipped) ||
      (!(skipped && storesOnly(stream.config, this.subject)) &&
        (await queries.isIntact(before, stream, verified, this.seen)));
    if (signal.aborted) return;
    if (!intact) this.resync();
    else if (!before && !timeline.untouched) timeline.beginLive(stream.state.last_seq);

    const start = timeline.start();
    const from =
      start === "latest"
        ? { deliver_policy: DeliverPolicy.LastPerSubject }
        : { deliver_policy: DeliverPolicy.StartSequence, opt_start_seq: start };
    const settings = { ack_policy: AckPolicy.None, headers_only: timeline.needsScan, ...from };
    const info = await this.consumers.create(stream, this.subject, settings, signal);
    let attached = false;
    try {
      // The server has picked from what it had when it created the consumer.
      if (start === "latest") stream = await queries.info(name);
      const { last_seq: lastSequence, last_ts } = stream.state;
      // A consumer on a replica that lags may count too few, so the stream's leader must agree.
      const after = start === "latest" ? 0 : start - 1;
      const empty = info.num_pending === 0 && (await queries.nextMatch(name, after)) > lastSequence;
      if (signal.aborted) return;
      // What the stream removed before the first consumer was created is no loss.
      if (!before && timeline.isLive)
        timeline.beginLive(Math.max(timeline.position, info.delivered.stream_seq));
      const patient = new StreamQueries(this.context, this.subject, this.context.timeout);
      const gaps = new GapCheck(patient, name, this.core.maxPayload, () => {
        this.resync();
        this.replaceSource();
      });
      const source: Source = new Source(this.context, { api: this.api, info, stream }, timeline, this.queue, {
        subject: this.subject,
        onSkipped: () => this.replaceSource(true),
        onUnfit: () => this.replaceSource(),
        onSuspectedGap: (gap) => gaps.add(gap),
        nextMatch: (sequence) => patient.nextMatch(name, sequence),
        onLost: (error) => {
          if (this.source !== source) return;
          if (classify(error) === "forbidden") void this.end(error);
          else this.onDown();
        },
      });
      [this.source, this.gaps] = [source, gaps];
      attached = true;
      if (this.state === "down") {
        this.announce("server-up");
        this.announce(timeline.resetPending ? "data-resync" : "data-sync");
      }
      [this.state, this.stream, this.upSince] = ["up", stream, performance.now()];
      this.seen = stream.state.messages > 0 ? { sequence: lastSequence, time: nanosOf(last_ts) } : undefined;
      timeline.attach({ lastMatch: empty ? 0 : lastSequence, lastSequence }, afterOutage);
    } finally {
      if (!attached) void this.consumers.delete(info);
    }
    this.source?.start();
  }

  /** After an outage the status waits for `server-up`. */
  private resync(): void {
    this.timeline.resync();
    if (this.state === "up") this.announce("data-resync");
  }

  /** Goes on from the timeline's position with a new consumer, which is no outage unless it fails. */
  private replaceSource(skipped = false): void {
    const stopped = this.stopSource();
    const { signal } = this.attempt;
    // The stream may have room for only one more consumer.
    stopped
      .then(() => this.connect(this.context.timeout, signal, skipped))
      .catch(() => signal.aborted || this.onDown());
  }

  private onDown(): void {
    if (this.state === "ended") return;
    void this.stopSource();
    this.timeline.interrupt();
    if (this.state === "up" && performance.now() - this.upSince >= STABLE_MS) this.backoff.reset();
    if (this.state !== "down") this.announce("server-down");
    this.state = "down";
    this.reconnect();
  }

  private reconnect(): void {
    if (!this.core.connected) return;
    const { backoff } = this;
    const { signal } = this.attempt;
    const connect = (): Promise<void> =>
      this.connect(attemptTimeout(this.context, backoff.attempts - 1), signal);
    const retryIf = (error: unknown): boolean => {
      this.core.log.info?.(`feed ${this.subject} cannot go on yet: ${asError(error).message}`);
      const unusable = error instanceof StreamConfigError || error instanceof InvalidArgumentError;
      return !unusable && classify(error) !== "forbidden";
    };
    retry(connect, { backoff, signal, retryIf }).catch(
      (error: unknown) => signal.aborted || this.end(asError(error)),
    );
  }

  /** Resolves when the source's consumer has been deleted, or cannot be. */
  private async stopSource(): Promise<void> {
    const { source } = this;
    this.attempt.abort();
    this.attempt = new AbortController();
    this.source = undefined;
    this.seen = source?.seen ?? this.seen;
    source?.stop();
    this.gaps?.stop();
    await this.consumers.delete(source?.consumer.cached);
  }

  private onCoreMessage(error: Error | null, message: Message): void {
    if (error) return void this.end(error);
    // Any other message here is being stored, and comes through the consumer.
    if (!message.batch.headers(message.at)?.includes(MARKER_LINE)) return;
    if (this.queue.directBytes < this.core.limits.subscriptionBytes) {
      this.queue.pushDirect(new Item(message));
    } else {
      this.core.reportDropped(this.direct as Subscription, 1);
    }
  }

  private reset(): void {
    if (this.isReady) [this.isReady, this.readiness] = [false, unobserved()];
    // The loop of a feed that has ended still gets what waits for it.
    if (this.state === "ended") this.rejectReadiness();
    const fail = (thrown: unknown): void => {
      this.queue.discard();
      void this.end(asError(thrown));
    };
    try {
      const onReset: (() => unknown) | undefined = this.options.onReset;
      const result = onReset?.();
      if (result instanceof Promise) result.catch(fail);
    } catch (thrown) {
      fail(thrown);
    }
  }

  private becomeReady(): void {
    // Another snapshot may have begun since this call was scheduled.
    if (!this.queue.initialTaken) return;
    this.isReady = true;
    this.readiness.resolve();
  }

  /** Deferred as `becomeReady` is, so that a call of that which is already scheduled wins. */
  private rejectReadiness(): void {
    setImmediate(() =>
      this.readiness.reject(this.failure ?? new InvalidOperationError("the feed was closed")),
    );
  }

  private announce(type: FeedStatus["type"]): void {
    this.core.log.info?.(`feed ${this.subject}: ${type}`);
    this.statuses.post({ type });
  }

  private async end(failure?: Error): Promise<unknown> {
    if (this.state === "ended") return this.ended;
    [this.state, this.failure] = ["ended", failure];
    this.core.removeListener(this);
    this.direct?.unsubscribe();
    const stopped = this.stopSource();
    this.queue.end(failure);
    this.statuses.end();
    this.rejectReadiness();
    await within(stopped, performance.now() + DELETE_TIMEOUT_MS);
    this.ended.resolve(failure);
    return failure;
  }
}

/** A promise whose rejection no one has to handle. */
function unobserved(): Deferred<void> {
  const promise = deferred<void>();
  promise.catch(() => undefined);
  return promise;
}
