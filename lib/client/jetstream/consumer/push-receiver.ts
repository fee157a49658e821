import { type ConsumerNotification, JsHeaders } from "@nats-io/jetstream";
import { millis } from "@nats-io/nats-core";
import { isToken } from "../../../util/arguments";
import {
  type Batch,
  type ConnectionListener,
  type CoreConnection,
  type DrainLimits,
  HeldRecords,
  type RecordSink,
  type RecordSubscription,
} from "../../connection/core";
import { Message } from "../../connection/message";
import { JetStreamStatus } from "../../compat/jetstream";
import { Delivery, type Origin } from "../acks/message";
import type { ConsumerHandle } from "./handle";
import type { Session } from "./session";
import { keepAliveFor, type SessionSettings } from "./session-options";
import type { Source, SourceState } from "./source";
import { Watchdog, type Watched } from "./watchdog";

/** By connection, the deliver subjects that are being consumed. */
const running = new WeakMap<CoreConnection, Set<string>>();

/** Whether a consume on this connection is subscribed to a deliver subject. */
export function isReceiving(core: CoreConnection, subject: string): boolean {
  return running.get(core)?.has(subject) ?? false;
}

/** Receives from a push consumer. Flow control is answered when the user gets there, which holds the server back. */
export class PushReceiver implements Source, RecordSink, ConnectionListener, Watched {
  state: SourceState = "running";
  readonly grown = false;
  readonly keepAlive: RecordSink["keepAlive"];
  private readonly core: CoreConnection;
  private readonly origin: Origin;
  private readonly subscription: RecordSubscription;
  private readonly watchdog: Watchdog;
  private readonly held = new HeldRecords();
  private unsubscribed: Promise<unknown> | undefined;
  private unansweredFlowControl = 0;
  private lastAnswered: string | undefined;

  constructor(
    private readonly consumer: ConsumerHandle,
    private readonly settings: SessionSettings,
    private readonly owner: Session,
  ) {
    const { deliver_subject = "", deliver_group, idle_heartbeat = 0 } = consumer.cached.config;
    const core = (this.core = consumer.context.core);
    core.checkCanSubscribe(deliver_subject);
    this.origin = consumer.origin(settings.bind, owner);
    this.keepAlive = settings.keepAlive && keepAliveFor(settings.keepAlive, this.origin);
    this.subscription = core.subscribeRecords(deliver_subject, deliver_group, this);
    this.watchdog = new Watchdog(consumer, this, {
      heartbeat: millis(idle_heartbeat),
      probes: consumer.cursor !== undefined && !settings.bind,
      required: settings.abortOnMissing ? ["stream", "consumer"] : [],
    });
    core.addListener(this);
    if (!consumer.cursor) running.set(core, (running.get(core) ?? new Set<string>()).add(deliver_subject));
    if (consumer.needsRecovery) this.onGap();
  }

  get received(): number {
    return this.watchdog.monitor.received;
  }

  get listening(): boolean {
    return this.state === "running" && this.core.connected;
  }

  start(): void {
    // The server has been sending since the subscription.
  }

  onRecord(batch: Batch, at: number): void {
    const { core, held } = this;
    const { cursor } = this.consumer;
    const { monitor } = this.watchdog;
    const hasMetadata = batch.hasMetadata(at);
    monitor.onHeard();
    const status = !hasMetadata && JetStreamStatus.maybeParseStatus(new Message(batch, at, core));
    if (status) return this.state === "running" ? this.onStatus(status) : undefined;

    const message = new Delivery(batch, at, this.origin);
    if (this.state === "stopped") return this.owner.onMessage(message);
    if (cursor && !(hasMetadata && cursor.advance(batch.deliverySequence(at), message)))
      return cursor.broken ? this.onGap() : undefined;
    monitor.received++;
    // Only flow control bounds what the server sends, and a consumer need not have it.
    if (held.bytes >= core.limits.subscriptionBytes && !cursor) {
      message.release();
      return core.reportDropped(this.subscription, 1);
    }
    held.add(message);
    this.owner.onMessage(message);
  }

  onFinished(message: Delivery, handled: boolean): void {
    // Messages are left unhandled only at the end.
    if (handled) this.held.remove(message);
  }

  onReadmitted(message: Delivery): void {
    this.held.add(message);
  }

  private onStatus(status: JetStreamStatus): void {
    const { code, description, msg } = status;
    const heartbeat = status.parseHeartbeat();
    if (status.isFlowControlRequest()) {
      this.answerInTurn(msg.reply);
    } else if (heartbeat) {
      this.notify(heartbeat);
      // The server repeats a request that it has no answer to, which may have been lost.
      if (this.unansweredFlowControl === 0) this.answer(msg.headers?.get(JsHeaders.ConsumerStalledHdr));
      if (this.consumer.cursor?.confirm(heartbeat.lastConsumerSequence) === false) this.onGap();
    } else if (status.isConsumerDeleted()) {
      this.notify({ type: "consumer_deleted", code, description });
      this.origin.guard.invalidate();
      if (this.settings.abortOnMissing) this.end(status.toError());
      else this.onGap();
    }
  }

  private answerInTurn(subject: string | undefined): void {
    this.unansweredFlowControl++;
    this.owner.inTurn(() => {
      this.unansweredFlowControl--;
      this.answer((this.lastAnswered = subject));
      this.notify({ type: "flow_control" });
    });
  }

  private answer(subject: string | undefined): void {
    if (isToken(subject)) this.core.publishUnbuffered(subject);
  }

  notify(notification: ConsumerNotification): void {
    this.consumer.log(notification);
    this.owner.onNotification(notification);
  }

  onHeartbeatsMissed(): void {
    this.onGap();
  }

  /** Only an ordered consumer is replaced. Any other gets what was lost by redelivery. */
  onGap(): void {
    if (this.consumer.cursor && this.listening) this.watchdog.recovery.start("recovering");
  }

  resubscribe(deliverSubject = ""): void {
    this.subscription.moveTo(deliverSubject);
  }

  resume(): void {
    this.consumer.markFound();
    this.watchdog.monitor.onHeard();
    this.watchdog.monitor.onClusterChange();
  }

  onDisconnect(): void {
    this.watchdog.recovery.cancel();
  }

  onReconnect(): void {
    this.watchdog.monitor.onHeard();
    if (this.state !== "running") return;
    // The answer may have been lost, and the server would wait for it until its next heartbeat.
    if (this.unansweredFlowControl === 0) this.answer(this.lastAnswered);
    this.onGap();
  }

  onServerLeft(): void {
    this.watchdog.monitor.onClusterChange();
  }

  onError(error: Error): void {
    this.end(error);
  }

  /** A handler may be reading from this consumer during a drain. */
  get drainsLast(): boolean {
    return !this.consumer.expectsAcks;
  }

  onDrain(limits: DrainLimits): Promise<void> {
    return this.owner.onConnectionDrain(limits);
  }

  onClose(): void {
    this.end();
  }

  withdraw(): Promise<unknown> | undefined {
    const { core, subscription } = this;
    if (this.state !== "running") return this.unsubscribed;
    this.state = "stopping";
    this.watchdog.stop();
    running.get(core)?.delete(subscription.getSubject());
    if (core.connected && !core.isClosed() && !subscription.isClosed())
      this.unsubscribed = subscription.drain();
    else subscription.unsubscribe();
    return this.unsubscribed;
  }

  end(error?: Error): void {
    if (this.state === "stopped") return;
    void this.withdraw();
    this.state = "stopped";
    // The server may still send messages that no one receives, which leaves a gap for the next session.
    if (this.consumer.cursor) this.consumer.cursor.broken = true;
    this.owner.onEnd(error);
  }

  dispose(): void {
    this.held.clear();
    this.core.removeListener(this);
  }
}
