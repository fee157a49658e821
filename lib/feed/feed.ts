import type { ConsumerAPI, ConsumerInfo, StreamInfo } from "@nats-io/jetstream";
import {
  ClosedConnectionError,
  deferred,
  InvalidArgumentError,
  InvalidOperationError,
  type Msg,
  type Subscription,
} from "@nats-io/nats-core";
import { DIRECT_MARKER } from "../connection/headers";
import type { Message } from "../connection/message";
import type { Participant } from "../connection/participant";
import type { Protocol } from "../connection/protocol";
import type { NativeSubscription } from "../connection/subscription";
import { retryDelay, within } from "../util/waiting";
import { checkCount, checkFunction } from "../errors/arguments";
import { asError } from "../errors/status";
import { checkFilterSubject, checkFlag, checkKnownOptions } from "../errors/names";
import { StreamConfigError } from "../errors/stream-config";
import { attemptTimeout, classify, type Host } from "../jetstream/api";
import { pullHandle } from "../jetstream/consumer/consumers";
import { Broadcast } from "../util/broadcast";
import { type Health, healthOf } from "../processing/health";
import { Item } from "./message";
import { Outlet } from "./outlet";
import { Source } from "./source";
import { StreamQueries } from "./stream";
import { Timeline } from "./timeline";
import type { Feed, FeedMessage, FeedOptions, FeedStatus } from "./types";

const MARKER_LINE = Buffer.from(`\r\n${DIRECT_MARKER.name}: ${DIRECT_MARKER.value}\r\n`);
/** How long `close()` waits for the consumer's deletion. */
const CLOSE_PATIENCE = 1000;
/** A consumer that lasted this long was no part of a busy loop. */
const CALM = 5000;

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
  host.context.protocol.checkCanSubscribe(subject);
  return new SubjectFeed(host, consumers, subject, { ...options }).open();
}

/** Keeps a source going, and decides after each outage where the next one starts. */
class SubjectFeed implements Feed, Participant {
  private readonly protocol: Protocol;
  private readonly outlet: Outlet;
  private readonly timeline: Timeline<Item>;
  private readonly board = new Broadcast<FeedStatus>();
  private readonly taken = deferred<void>();
  private readonly ended = deferred<void | Error>();
  private state: "opening" | "up" | "down" | "ended" = "opening";
  private isReady = false;
  /** As the last source found it. */
  private stream: StreamInfo | undefined;
  private source: Source | undefined;
  private readonly spent: ConsumerInfo[] = [];
  private direct: Subscription | undefined;
  /** Counts the outages, each of which makes an attempt that is under way worthless. */
  private epoch = 0;
  private failures = 0;
  private upSince = 0;
  private retry: NodeJS.Timeout | undefined;

  constructor(
    private readonly host: Host,
    private readonly api: ConsumerAPI,
    private readonly subject: string,
    private readonly options: FeedOptions,
  ) {
    this.protocol = host.context.protocol;
    this.outlet = new Outlet(options.conflate === true, {
      onReset: () => this.reset(),
      // Later, so that the loop's body has seen the last message by then.
      onReady: () => void setImmediate(() => this.becomeReady()),
      onRoom: () => this.source?.pull(),
      onEnd: () => void this.end(),
    });
    this.timeline = new Timeline(this.outlet);
    this.taken.catch(() => undefined);
  }

  async open(): Promise<this> {
    const { snapshot, history, direct } = this.options;
    if (snapshot || history) this.timeline.beginInitial(history ? "historical" : "snapshot", history ?? 1);
    else this.outlet.initialDone();
    this.protocol.participants.add(this);
    try {
      const callback = (error: Error | null, message: Msg): void =>
        this.onCoreMessage(error, message as Message);
      if (direct) this.direct = this.host.connection.subscribe(this.subject, { callback });
      await this.connect(this.host.context.timeout);
    } catch (error) {
      await this.end(asError(error));
    }
    if (this.state === "ended") throw (await this.ended) ?? new ClosedConnectionError();
    return this;
  }

  ready(): Promise<void> {
    return this.taken;
  }

  status(): AsyncIterable<FeedStatus> {
    return this.board.listen();
  }

  health(): Health {
    const ready = this.isReady && this.state === "up";
    const pending = this.source?.backlog.read() ?? 0;
    return healthOf(this.protocol, { ready, inFlight: this.outlet.length, pending });
  }

  async close(): Promise<void> {
    this.outlet.discard();
    await this.end();
  }

  closed(): Promise<void | Error> {
    return this.ended;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  [Symbol.asyncIterator](): AsyncIterator<FeedMessage> {
    return this.outlet[Symbol.asyncIterator]();
  }

  onDisconnect(): void {
    this.lose();
  }

  onReconnect(): void {
    this.failures = 0;
    if (this.state === "down") this.reconnectLater();
  }

  onDrain(): Promise<unknown> {
    return this.end();
  }

  onClose(): void {
    // `closed` has the reason only later, and a loop that just ended would pass for a feed that was closed.
    void this.stopSource();
    void this.protocol.closed.then((error) => this.end(error ?? undefined));
  }

  private async connect(timeout: number): Promise<void> {
    const { epoch, timeline, stream: before } = this;
    const queries = new StreamQueries(this.host, this.subject, timeout);
    const stream = await queries.find();
    void this.discard();
    const { name } = stream.config;
    const intact =
      !before || timeline.untouched || (await queries.isIntact(before, stream, timeline.position));
    if (epoch !== this.epoch) return;
    if (!intact) timeline.resync();
    else if (!before && !timeline.untouched) timeline.beginLive(stream.state.last_seq);

    const info = await queries.createConsumer(name, timeline.start());
    let attached = false;
    try {
      const lastMatch = await queries.lastMatch(name);
      if (epoch !== this.epoch) return;
      const onLost = (error?: Error): void =>
        classify(error) === "forbidden" ? void this.end(error) : this.lose();
      this.source = new Source(pullHandle(this.host.context, this.api, info), timeline, this.outlet, onLost);
      attached = true;
      if (this.state === "down") {
        this.announce("server-up");
        this.announce(timeline.owesReset ? "data-resync" : "data-sync");
      }
      [this.state, this.stream, this.upSince] = ["up", stream, performance.now()];
      timeline.attach({ lastMatch, lastSequence: stream.state.last_seq }, before !== undefined);
    } finally {
      if (!attached) void this.discard(info);
    }
    this.source.pull();
  }

  private lose(): void {
    if (this.state === "ended") return;
    void this.stopSource();
    if (this.state === "up" && performance.now() - this.upSince >= CALM) this.failures = 0;
    if (this.state !== "down") this.announce("server-down");
    this.state = "down";
    this.reconnectLater();
  }

  private reconnectLater(): void {
    clearTimeout(this.retry);
    if (!this.protocol.connected) return;
    const { epoch, failures } = this;
    const attempt = (): void => {
      this.connect(attemptTimeout(this.host.context, failures)).catch((thrown: unknown) => {
        if (epoch !== this.epoch) return;
        const error = asError(thrown);
        this.protocol.log.info?.(`feed ${this.subject} cannot go on yet: ${error.message}`);
        const hopeless = error instanceof StreamConfigError || error instanceof InvalidArgumentError;
        if (hopeless || classify(error) === "forbidden") void this.end(error);
        else this.reconnectLater();
      });
    };
    this.retry = setTimeout(attempt, retryDelay(this.failures++)).unref();
  }

  /** Resolves when its consumer has been deleted, or cannot be. */
  private async stopSource(): Promise<void> {
    const { source } = this;
    this.epoch++;
    clearTimeout(this.retry);
    this.source = undefined;
    source?.stop();
    await this.discard(source?.consumer.cached);
  }

  /** Deletes a consumer, and with it those that had to wait for a connection. */
  private async discard(consumer?: ConsumerInfo): Promise<void> {
    if (consumer) this.spent.push(consumer);
    if (!this.protocol.connected || this.protocol.isClosed()) return;
    const queries = new StreamQueries(this.host, this.subject, CLOSE_PATIENCE);
    await Promise.all(this.spent.splice(0).map((each) => queries.deleteConsumer(each)));
  }

  private onCoreMessage(error: Error | null, message: Message): void {
    if (error) return void this.end(error);
    // Any other message here is being stored, and comes through the consumer.
    if (!message.batch.headers(message.at)?.includes(MARKER_LINE)) return;
    if (this.outlet.directBytes < this.protocol.settings.limits.subscriptionBytes) {
      this.outlet.pushDirect(new Item(message));
    } else {
      this.protocol.reportDropped(this.direct as NativeSubscription, 1);
    }
  }

  private reset(): void {
    const fail = (thrown: unknown): void => {
      this.outlet.discard();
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
    this.isReady = true;
    this.taken.resolve();
  }

  private announce(type: FeedStatus["type"]): void {
    this.protocol.log.info?.(`feed ${this.subject}: ${type}`);
    this.board.post({ type });
  }

  private async end(failure?: Error): Promise<unknown> {
    if (this.state === "ended") return this.ended;
    this.state = "ended";
    this.protocol.participants.delete(this);
    this.direct?.unsubscribe();
    const stopped = this.stopSource();
    this.outlet.end(failure);
    this.board.end();
    // Behind a `ready` that is on its way.
    setImmediate(() => this.taken.reject(failure ?? new InvalidOperationError("the feed was closed")));
    await within(stopped, performance.now() + CLOSE_PATIENCE);
    this.ended.resolve(failure);
    return failure;
  }
}
