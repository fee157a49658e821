import type {
  ConsumerInfo,
  ConsumerMessages as OfficialConsumerMessages,
  ConsumerNotification,
} from "@nats-io/jetstream";
import { deferred } from "@nats-io/nats-core";
import type {
  Batch,
  ConnectionListener,
  CoreConnection,
  DrainLimits,
  RecordSink,
  RecordSubscription,
} from "../../connection/core";
import { Message } from "../../connection/message";
import { PacedQueue, refuseIteration } from "../../../util/paced-queue";
import { whileProgressing, within } from "../../../util/waiting";
import { asError } from "../../../binding/errors/status";
import { JetStreamStatus } from "../../compat/jetstream";
import { processChannel, traceCall } from "../diagnostics";
import type { ConsumerHandle } from "./handle";
import { ConsumerMonitor, type MonitorSettings } from "./monitor";
import { Broadcast } from "../../../util/broadcast";
import type { SessionSettings } from "./session-options";
import { Delivery, type JsMsg, type Origin } from "../acks/message";
import { type RecoveryTarget, Recovery } from "./recovery";
import { type OpenPulls, PULL_GRACE_MS, Withdrawal } from "./withdrawal";

/**
 * The messages of a consume or fetch. `stop()` and `close()` still yield what is buffered; `break` or a throw naks
 * it, so that another worker gets it at once.
 */
export interface ConsumerMessages extends Omit<OfficialConsumerMessages, typeof Symbol.asyncIterator> {
  /** For one `for await` loop. A consume that was given a callback has none. */
  [Symbol.asyncIterator](): AsyncIterator<JsMsg>;
}

/** How long a stopped session waits for the messages that were already on their way. */
const STOP_TIMEOUT_MS = 1000;

/** What pull and push consumption share: handing messages to the user, and ending without leaving any unsettled. */
export abstract class ConsumeSession
  implements ConsumerMessages, RecordSink, ConnectionListener, RecoveryTarget
{
  readonly keepAlive: RecordSink["keepAlive"];
  protected readonly core: CoreConnection;
  protected readonly origin: Origin;
  protected readonly recovery: Recovery;
  protected readonly subscription: RecordSubscription;
  protected readonly monitor: ConsumerMonitor;
  protected readonly queue: PacedQueue<Delivery>;
  /** While `stopping`, it asks for no more but still accepts what comes. Once `stopped` it hands that back. */
  protected state: "running" | "stopping" | "stopped" = "running";
  private readonly timer: NodeJS.Timeout | undefined;
  private screened = 0;
  private failure: Error | undefined;
  protected unsubscribed: Promise<unknown> | undefined;
  protected withdrawal: Withdrawal | undefined;
  private readonly ended = deferred<void | Error>();
  private readonly notifications = new Broadcast<ConsumerNotification>();

  constructor(
    protected readonly consumer: ConsumerHandle,
    protected readonly settings: SessionSettings,
    source: { subject: string; queue?: string } & Omit<MonitorSettings, "ordered">,
  ) {
    const core = (this.core = consumer.context.core);
    core.checkCanSubscribe(source.subject);
    const { guard } = (this.origin = consumer.origin(settings.bind));
    const { filter } = settings;
    this.origin.onSettled = filter?.onSettled.bind(filter);
    this.origin.onWorking = filter?.onWorking?.bind(filter);
    this.keepAlive = settings.keepAlive && { ...settings.keepAlive, guard: guard.id };
    if (this.keepAlive) guard.keepsAlive = true;
    this.monitor = new ConsumerMonitor({
      heartbeat: Math.ceil(source.heartbeat),
      probes: source.probes && Boolean(consumer.cached.cluster) && !settings.bind,
      ordered: consumer.cursor !== undefined,
      required: source.required,
    });
    this.recovery = new Recovery(consumer, this.monitor, this);
    this.queue = new PacedQueue<Delivery>({
      onStart: () => this.begin(),
      admits: filter && ((message) => this.admits(message)),
      onFinished: (message) => this.onFinished(message),
      onEnd: (unread, current) => this.onReaderLeft(unread, current),
    });
    this.subscription = core.subscribeRecords(source.subject, source.queue, this);
    core.addListener(this);
    if (this.monitor.period > 0) this.timer = setInterval(() => this.tick(), this.monitor.period);
  }

  abstract resubscribe(deliverSubject: string | undefined): void;
  abstract resume(): void;
  abstract onReconnect(): void;
  /** The user is done with a message. */
  protected abstract onFinished(message: Delivery): void;
  /** A message that was finished is to be offered again. */
  protected abstract onReadmitted(message: Delivery): void;
  /** The user has asked for the first message. */
  protected abstract begin(): void;
  /** Whether the server may be sending. */
  protected abstract expectsMessages(): boolean;
  protected abstract openPulls(): OpenPulls | undefined;
  protected abstract onDelivery(message: Delivery): void;
  /** Tells the monitor too, if the status is a sign of life. */
  protected abstract onStatus(status: JetStreamStatus): void;
  /** A message or a status that has come after a stop. */
  protected onLate?(arrival: Delivery | JetStreamStatus): void;
  protected abstract onHeartbeatsMissed(): void;
  /** Messages are known to have been lost on the way. */
  protected abstract onGap(): void;
  /** Repeats its pulls if the info of an idle consumer, or the lack of any, shows them lost. True if it did. */
  protected abstract repeatLostPulls(info: ConsumerInfo | undefined, askedAt: number): boolean;

  onRecord(batch: Batch, at: number): void {
    const hasMetadata = batch.hasMetadata(at);
    if (!hasMetadata) {
      const status = JetStreamStatus.maybeParseStatus(new Message(batch, at, this.core));
      if (status) return this.state === "running" ? this.onStatus(status) : this.onLate?.(status);
    }
    this.monitor.onHeard();
    const message = this.createMessage(batch, at);
    if (this.state === "stopped") {
      this.onLate?.(message);
      return this.refuse(message);
    }

    const { cursor } = this.consumer;
    if (cursor && !(hasMetadata && cursor.advance(batch.deliverySequence(at), message))) {
      return cursor.broken && this.state === "running" ? this.onGap() : undefined;
    }
    this.monitor.received++;
    this.onDelivery(message);
  }

  protected createMessage(batch: Batch, at: number): Delivery {
    return new Delivery(batch, at, this.origin);
  }

  /** Takes a message that has come too late for the user. */
  protected refuse(message: Delivery): void {
    this.handBack([message]);
  }

  /** The user has left without settling this message, which is not handed back. */
  protected abandon?(message: Delivery): void;

  protected offer(message: Delivery): void {
    const { callback, filter } = this.settings;
    if (!callback) return this.queue.push(message);
    try {
      if (filter && !this.admits(message)) return this.onFinished(message);
      if (processChannel.start.hasSubscribers) traceCall(callback, message, this.core.serverAddress);
      else callback(message);
    } catch (thrown) {
      message.release();
      return this.stop(asError(thrown));
    }
    this.onFinished(message);
  }

  private admits(message: Delivery): boolean {
    if (this.settings.filter?.screen(message, this.readmit) !== false) return true;
    this.screened++;
    return false;
  }

  /** Not at once, since the filter calls this from within the user's own nak. */
  private readonly readmit = (message: Delivery): void => {
    if (this.state === "stopped") return this.handBack([message]);
    queueMicrotask(() => {
      if (this.state === "stopped") return this.handBack([message]);
      this.screened--;
      this.onReadmitted(message);
      this.offer(message);
    });
  };

  private get listening(): boolean {
    return this.state === "running" && this.core.connected && this.expectsMessages();
  }

  private tick(): void {
    if (!this.monitor.tick(this.listening)) return;
    this.afterBacklog(() => {
      const decision = this.listening && this.monitor.decide();
      if (decision === "probe") void this.probe();
      if (decision !== "heartbeats-missed") return;
      this.notify({ type: "heartbeats_missed", count: this.monitor.missed });
      this.onHeartbeatsMissed();
    });
  }

  /**
   * Calls back once what has arrived is delivered, so that a blocked event loop is not taken for a silent server.
   * While data keeps coming it also waits for what is on its way, so that a saturated link is not either.
   */
  protected afterBacklog(callback: () => void): void {
    const { core } = this;
    const flowing = core.connected && (core.silence() ?? Infinity) < this.monitor.period;
    if (!flowing) return core.afterArrivals(callback);
    const done = (): void => core.afterArrivals(callback);
    core.flush().then(done, done);
  }

  private async probe(): Promise<void> {
    const { cursor } = this.consumer;
    const askedAt = performance.now();
    const info = await this.consumer.probe().catch(() => undefined);
    this.monitor.onProbed(() => {
      if (!this.listening) return false;
      if (!cursor || (info && cursor.covers(info.delivered.consumer_seq)))
        return this.repeatLostPulls(info, askedAt);
      cursor.broken = true;
      this.onGap();
      return true;
    });
  }

  /** Finds or replaces the consumer, and then calls `resume()`. */
  protected recover(): void {
    if (this.state === "running" && this.core.connected) this.recovery.start("recovering");
  }

  onServerLeft(): void {
    this.monitor.onClusterChange();
  }

  onError(error: Error): void {
    this.stop(error);
  }

  onDisconnect(): void {
    this.recovery.cancel();
  }

  onClose(): void {
    this.end();
  }

  onDrain(limits: DrainLimits): Promise<unknown> | undefined {
    // Unlike `stop()`, this lets a callback have the messages that are on their way.
    this.beginStop(limits.deadline);
    return this.finishDraining(limits);
  }

  private async finishDraining(limits: DrainLimits): Promise<void> {
    await this.withdrawal?.onDrain(limits);
    await this.unsubscribed;
    const { queue } = this;
    if (queue.state === "reading" && (await whileProgressing(this.ended, () => queue.handed, limits))) return;
    // Acks would now come too late, so only messages that need none are still yielded.
    this.end();
    if (this.consumer.expectsAcks) this.handBack(queue.clear());
  }

  stop(error?: Error): void {
    if (this.state === "stopped") return;
    this.failure ??= error;
    if (error || this.settings.callback) this.end();
    else this.beginStop(performance.now() + STOP_TIMEOUT_MS);
  }

  close(): Promise<void | Error> {
    this.stop();
    return this.ended;
  }

  closed(): Promise<void | Error> {
    return this.ended;
  }

  status(): AsyncIterable<ConsumerNotification> {
    return this.notifications.listen();
  }

  notify(notification: ConsumerNotification): void {
    this.core.log[notification.type === "next" ? "trace" : "debug"]?.(
      `consumer ${this.consumer.name}: ${JSON.stringify(notification)}`,
    );
    this.notifications.post(notification);
  }

  [Symbol.asyncIterator](): AsyncIterator<Delivery> {
    return this.settings.callback ? refuseIteration() : this.iterator();
  }

  iterator(): AsyncIterableIterator<Delivery> {
    const iterator = this.queue[Symbol.asyncIterator]();
    const leave = iterator.return?.bind(iterator);
    iterator.return = async () => {
      await leave?.();
      if (this.queue.state === "over") await this.ended;
      return { value: undefined, done: true };
    };
    return iterator;
  }

  getReceived(): number {
    return this.monitor.received - this.screened;
  }

  getProcessed(): number {
    return this.settings.callback ? this.getReceived() : this.queue.handed;
  }

  getPending(): number {
    return this.queue.length;
  }

  /** Gives messages that the user never saw to whoever pulls next. It counts as a delivery. */
  protected handBack(messages: Delivery[]): void {
    const { withdrawal } = this;
    if (messages.length === 0) return;
    if (!this.consumer.expectsAcks) return messages.forEach((message) => message.release());
    const nak = (): void => messages.forEach((message) => message.nak());
    if (withdrawal) withdrawal.hold(nak);
    else nak();
  }

  private beginStop(deadline: number): void {
    if (this.state !== "running") return;
    const unsubscribed = this.unsubscribe();
    this.state = "stopping";
    if (unsubscribed) void within(unsubscribed, deadline).then(() => this.end());
    else this.end();
  }

  /** Accepts no more. The user still gets what is buffered. */
  protected end(): void {
    if (this.state === "stopped") return;
    if (this.state === "running") void this.unsubscribe();
    this.state = "stopped";
    // The server may still send messages that no one receives, which leaves a gap for the next session.
    if (this.consumer.cursor && this.expectsMessages()) this.consumer.cursor.broken = true;
    this.queue.end(this.failure);
    if (this.queue.state === "unread") this.finish();
  }

  /** The reader has left. The end precedes the naks, or the server would send them here again. */
  private onReaderLeft(unread: Delivery[], current: Delivery | undefined): void {
    this.end();
    if (current) this.abandon?.(current);
    if (unread.length > 0) this.consumer.cursor?.rewind(unread[0].seq);
    this.handBack(unread);
    this.finish();
  }

  protected cancelTimers(): void {
    clearInterval(this.timer);
  }

  /** Resolves when nothing more can arrive. Nothing, if that is so already. */
  private unsubscribe(): Promise<unknown> | undefined {
    const { subscription, core } = this;
    this.cancelTimers();
    this.recovery.cancel();
    const open = this.openPulls();
    if (
      core.connected &&
      !core.isClosed() &&
      !subscription.isClosed() &&
      (this.expectsMessages() || open?.remain())
    ) {
      const pulls = this.consumer.expectsAcks && open;
      if (pulls) this.withdrawal = new Withdrawal(this.consumer, subscription, pulls);
      return (this.unsubscribed = this.withdrawal?.unsubscribed ?? subscription.drain());
    }
    subscription.unsubscribe();
    return undefined;
  }

  /** Late arrivals are waited for, or closing the connection next would leave them unsettled. */
  protected finish(): void {
    this.settings.filter?.onEnd?.();
    const done = (): void => {
      this.core.removeListener(this);
      this.notifications.end();
      this.ended.resolve(this.failure);
    };
    if (!this.unsubscribed || !this.consumer.expectsAcks) return done();
    const { withdrawal } = this;
    const handedBack = this.unsubscribed.then(() => (withdrawal?.holdsNaks ? withdrawal.done : undefined));
    void within(handedBack, performance.now() + STOP_TIMEOUT_MS + (withdrawal ? PULL_GRACE_MS : 0)).then(
      done,
    );
  }
}
