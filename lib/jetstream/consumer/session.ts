import type {
  ConsumerInfo,
  ConsumerMessages as OfficialConsumerMessages,
  ConsumerNotification,
} from "@nats-io/jetstream";
import { deferred } from "@nats-io/nats-core";
import { Message } from "../../connection/message";
import type { DrainTerms, Participant } from "../../connection/participant";
import type { Protocol } from "../../connection/protocol";
import { PacedQueue, refuseIteration } from "../../util/paced-queue";
import { NativeSubscription, type RecordSink } from "../../connection/subscription";
import { whileProgressing, within } from "../../util/waiting";
import { asError, type KeepAliveExpiredError } from "../../errors/status";
import type { Batch } from "../../bridge/batch";
import { Kind, RecordFloat } from "../../bridge/layout";
import { JetStreamStatus } from "../../compat/jetstream";
import { processChannel, traceCall } from "../diagnostics";
import type { ConsumerHandle } from "./handle";
import { HeartbeatMonitor } from "./heartbeats";
import { Broadcast } from "../../util/broadcast";
import type { SessionSettings } from "./session-options";
import { Delivery, type JsMsg, type Origin } from "../acks/message";
import { type RecoveryTarget, Recovery } from "./recovery";
import { Watchdog } from "./watchdog";

/**
 * The messages of a consume or fetch. `stop()` and `close()` still yield what is buffered; `break` or a throw naks
 * it, so that another worker gets it at once.
 */
export interface ConsumerMessages extends Omit<OfficialConsumerMessages, typeof Symbol.asyncIterator> {
  /** For one `for await` loop. A consume that was given a callback has none. */
  [Symbol.asyncIterator](): AsyncIterator<JsMsg>;
}

/** How long a stopped loop waits for the messages that were already on their way. */
const STOP_PATIENCE = 1000;

/** What pull and push consumption share: handing messages to the user, and ending without stranding any. */
export abstract class ConsumeSession implements ConsumerMessages, RecordSink, Participant, RecoveryTarget {
  readonly keepAlive: RecordSink["keepAlive"];
  protected readonly protocol: Protocol;
  protected readonly origin: Origin;
  protected readonly recovery: Recovery;
  protected readonly subscription: NativeSubscription;
  protected readonly monitor: HeartbeatMonitor | undefined;
  protected readonly watchdog: Watchdog | undefined;
  protected readonly queue: PacedQueue<Delivery>;
  /** While `stopping`, it asks for no more but still accepts what comes. Once `stopped` it hands that back. */
  protected state: "running" | "stopping" | "stopped" = "running";
  private received = 0;
  private screened = 0;
  private failure: Error | undefined;
  private unsubscribed: Promise<unknown> | undefined;
  private readonly ended = deferred<void | Error>();
  private readonly notifications = new Broadcast<ConsumerNotification>();

  constructor(
    protected readonly consumer: ConsumerHandle,
    protected readonly settings: SessionSettings,
    source: { subject: string; queue?: string; heartbeat: number; watched: boolean },
  ) {
    const protocol = (this.protocol = consumer.context.protocol);
    protocol.checkCanSubscribe(source.subject);
    this.keepAlive = settings.keepAlive;
    this.origin = consumer.origin(settings.bind);
    this.origin.onSettled = settings.hooks.onSettled;
    this.recovery = new Recovery(consumer, this);
    this.queue = new PacedQueue<Delivery>({
      onStart: () => this.begin(),
      admits: settings.hooks.screen && ((message) => this.admits(message)),
      onFinished: (message) => this.release(message),
      onEnd: (unread) => this.abandon(unread),
    });
    this.subscription = NativeSubscription.tapped(protocol, source.subject, source.queue, this);
    protocol.subscribe(this.subscription);
    protocol.participants.add(this);
    const expecting = (): boolean => this.state === "running" && protocol.connected && this.expectsMessages();
    const afterArrivals = (callback: () => void): void => protocol.wire.afterArrivals(callback);
    if (source.watched && consumer.cached.cluster && !settings.bind) {
      this.watchdog = new Watchdog({
        expecting: () => expecting() && !this.recovery.active,
        afterArrivals,
        progress: () => this.received,
        examine: () => this.recovery.examine(),
      });
    }
    if (source.heartbeat === 0) return;
    this.monitor = new HeartbeatMonitor(source.heartbeat, {
      expecting,
      afterArrivals,
      onMissed: (count) => {
        this.notify({ type: "heartbeats_missed", count });
        this.onSilence();
      },
    });
  }

  abstract abortsWithout(resource: "stream" | "consumer"): boolean;
  abstract listen(deliverSubject: string | undefined): void;
  abstract resume(): void;
  abstract diagnose(info: ConsumerInfo | undefined): (() => void) | undefined;
  abstract onReconnect(): void;
  /** The user is done with a message. */
  abstract release(message: Delivery): void;
  /** The user has asked for the first message. */
  protected abstract begin(): void;
  /** Whether the server may be sending. */
  protected abstract expectsMessages(): boolean;
  protected abstract onDelivery(message: Delivery): void;
  protected abstract onStatus(status: JetStreamStatus): void;
  protected abstract onSilence(): void;
  abstract onGap(): void;

  onRecord(batch: Batch, at: number): void {
    this.monitor?.beat();
    const hasMetadata = batch.kind(at) === Kind.Delivery;
    if (!hasMetadata) {
      const status = JetStreamStatus.maybeParseStatus(new Message(batch, at, this.protocol));
      if (status) return this.state === "running" ? this.onStatus(status) : undefined;
    }
    const message = new Delivery(batch, at, this.origin);
    if (this.state === "stopped") {
      const { onLate } = this.settings.hooks;
      return onLate ? onLate(message) : this.handBack([message]);
    }

    const { cursor } = this.consumer;
    if (cursor) {
      if (!(hasMetadata && cursor.advance(batch.float(at, RecordFloat.DeliverySequence), message.seq))) {
        return cursor.broken && this.state === "running" ? this.onGap() : undefined;
      }
      this.watchdog?.arm();
    }
    this.received++;
    this.onDelivery(message);
  }

  protected offer(message: Delivery): void {
    const { callback, hooks } = this.settings;
    if (!callback) return this.queue.push(message);
    try {
      if (hooks.screen && !this.admits(message)) return this.release(message);
      if (hooks.managed) return callback(message);
      if (processChannel.start.hasSubscribers) traceCall(callback, message, this.protocol.server.listen);
      else callback(message);
    } catch (thrown) {
      message.release();
      return this.stop(asError(thrown));
    }
    this.release(message);
  }

  private admits(message: Delivery): boolean {
    if (this.settings.hooks.screen?.(message) !== false) return true;
    this.screened++;
    return false;
  }

  onServerLeft(): void {
    this.watchdog?.alert();
  }

  onDropped(): void {
    this.monitor?.beat();
    if (this.consumer.cursor) this.consumer.cursor.broken = true;
    if (this.state === "running") this.onGap();
  }

  onKeepAliveExpired(error: KeepAliveExpiredError): void {
    this.settings.hooks.onKeepAliveExpired?.(error);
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

  onDrain(terms: DrainTerms): Promise<unknown> | undefined {
    if (this.settings.hooks.managed) return undefined;
    // A callback, too, gets what is on its way.
    this.windDown(terms.deadline);
    return this.finishDraining(terms);
  }

  private async finishDraining(terms: DrainTerms): Promise<void> {
    await this.unsubscribed;
    const { queue } = this;
    if (queue.state === "reading" && (await whileProgressing(this.ended, () => queue.handed, terms))) return;
    // Its acks would come too late. What needs none is still yielded.
    this.end();
    if (this.consumer.expectsAcks) this.handBack(queue.clear());
  }

  stop(error?: Error): void {
    if (this.state === "stopped") return;
    this.failure ??= error;
    if (error || this.settings.callback) this.end();
    else this.windDown(performance.now() + STOP_PATIENCE);
  }

  close(): Promise<void | Error> {
    this.stop();
    return this.ended;
  }

  closed(): Promise<void | Error> {
    return this.ended;
  }

  /** Resolves once the server has stopped sending, and late arrivals have been handed back. */
  async settled(): Promise<void> {
    await this.unsubscribed;
  }

  status(): AsyncIterable<ConsumerNotification> {
    return this.notifications.listen();
  }

  notify(notification: ConsumerNotification): void {
    this.protocol.log[notification.type === "next" ? "trace" : "debug"]?.(
      `consumer ${this.consumer.name}: ${JSON.stringify(notification)}`,
    );
    this.settings.hooks.onNotification?.(notification);
    this.notifications.post(notification);
  }

  [Symbol.asyncIterator](): AsyncIterator<Delivery> {
    if (this.settings.callback) return refuseIteration();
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
    return this.received - this.screened;
  }

  getProcessed(): number {
    return this.settings.callback ? this.getReceived() : this.queue.handed;
  }

  getPending(): number {
    return this.queue.length;
  }

  /** Gives messages that the user never saw to whoever pulls next. It counts as a delivery. */
  handBack(messages: Delivery[]): void {
    const { expectsAcks } = this.consumer;
    for (const message of messages) {
      if (expectsAcks) message.nak();
      else message.release();
    }
  }

  private windDown(deadline: number): void {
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
    // The server may yet deliver to no one, and the next loop would wait for what has gone.
    if (this.consumer.cursor && this.expectsMessages()) this.consumer.cursor.broken = true;
    this.queue.end(this.failure);
    if (this.queue.state === "unread") this.finish();
  }

  /** The reader has left. The unsubscribe precedes the naks, or the server would send them here again. */
  private abandon(unread: Delivery[]): void {
    this.end();
    if (unread.length > 0) this.consumer.cursor?.rewind(unread[0].seq);
    this.handBack(unread);
    this.finish();
  }

  /** Resolves when nothing more can arrive. Nothing, if that is so already. */
  private unsubscribe(): Promise<unknown> | undefined {
    const { subscription, protocol } = this;
    this.monitor?.stop();
    this.watchdog?.stop();
    this.recovery.cancel();
    if (protocol.connected && !protocol.isClosed() && !subscription.isClosed() && this.expectsMessages()) {
      return (this.unsubscribed = subscription.drain());
    }
    subscription.unsubscribe();
    return undefined;
  }

  /** Late arrivals are waited for, or closing the connection next would strand them. */
  private finish(): void {
    const done = (): void => {
      this.protocol.participants.delete(this);
      this.notifications.end();
      this.ended.resolve(this.failure);
    };
    if (!this.unsubscribed || !this.consumer.expectsAcks || this.settings.hooks.managed) return done();
    void within(this.unsubscribed, performance.now() + STOP_PATIENCE).then(done);
  }
}
