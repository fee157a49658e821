import { JsHeaders } from "@nats-io/jetstream";
import { millis } from "@nats-io/nats-core";
import { isToken } from "../../../util/arguments";
import { HeldRecords } from "../../connection/core";
import type { JetStreamStatus } from "../../compat/jetstream";
import type { ConsumerHandle } from "./handle";
import { ConsumeSession } from "./session";
import type { SessionSettings } from "./session-options";
import type { Delivery } from "../acks/message";

/** Consume on a push consumer. Flow control is answered when the user gets there, which holds the server back. */
export class PushSession extends ConsumeSession {
  private unansweredFlowControl = 0;
  private lastAnswered: string | undefined;
  private readonly held = new HeldRecords();

  constructor(consumer: ConsumerHandle, settings: SessionSettings) {
    const { deliver_subject = "", deliver_group, idle_heartbeat = 0 } = consumer.cached.config;
    super(consumer, settings, {
      subject: deliver_subject,
      queue: deliver_group,
      heartbeat: millis(idle_heartbeat),
      probes: consumer.cursor !== undefined,
      required: settings.abortOnMissing ? ["stream", "consumer"] : [],
    });
    if (consumer.needsRecovery) this.onGap();
  }

  protected onFinished(message: Delivery): void {
    this.held.remove(message);
  }

  protected onReadmitted(message: Delivery): void {
    this.held.add(message);
  }

  resubscribe(deliverSubject = ""): void {
    this.subscription.moveTo(deliverSubject);
  }

  resume(): void {
    this.consumer.markFound();
    this.monitor.onHeard();
    this.monitor.onClusterChange();
  }

  onReconnect(): void {
    this.monitor.onHeard();
    if (this.state !== "running") return;
    // The answer may have been lost, and the server would wait for it until its next heartbeat.
    if (this.unansweredFlowControl === 0) this.answer(this.lastAnswered);
    this.onGap();
  }

  protected begin(): void {
    // The server has been sending since the subscription.
  }

  protected expectsMessages(): boolean {
    return true;
  }

  protected openPulls(): undefined {
    return undefined;
  }

  protected onDelivery(message: Delivery): void {
    // Only flow control bounds what the server sends, and a consumer need not have it.
    if (this.held.bytes >= this.core.limits.subscriptionBytes && !this.consumer.cursor) {
      message.release();
      return this.core.reportDropped(this.subscription, 1);
    }
    this.held.add(message);
    this.offer(message);
  }

  protected onHeartbeatsMissed(): void {
    this.onGap();
  }

  protected repeatLostPulls(): boolean {
    return false;
  }

  /** Any other kind of consumer gets what was lost by redelivery. */
  protected onGap(): void {
    if (this.consumer.cursor) this.recover();
  }

  protected onStatus(status: JetStreamStatus): void {
    const { code, description, msg } = status;
    const heartbeat = status.parseHeartbeat();
    this.monitor.onHeard();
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
      if (this.settings.abortOnMissing) this.stop(status.toError());
      else this.onGap();
    }
  }

  private answerInTurn(subject: string | undefined): void {
    const answer = (): void => {
      this.unansweredFlowControl--;
      this.answer((this.lastAnswered = subject));
      this.notify({ type: "flow_control" });
    };
    this.unansweredFlowControl++;
    if (this.settings.callback) answer();
    else this.queue.pushAction(answer);
  }

  private answer(subject: string | undefined): void {
    if (isToken(subject)) this.core.publishUnbuffered(subject);
  }
}
