import { type ConsumerInfo, JetStreamError, type PullOptions } from "@nats-io/jetstream";
import { createInbox } from "@nats-io/nats-core";
import { retryDelay } from "../../util/waiting";
import { command } from "../../bridge/command";
import { Op } from "../../bridge/layout";
import type { JetStreamStatus } from "../../compat/jetstream";
import { type Amount, PullCredit } from "./credit";
import type { ConsumerHandle } from "./handle";
import { ConsumeSession } from "./session";
import type { SessionSettings } from "./session-options";
import type { Delivery } from "../acks/message";
import { type PullSettings, thresholdOf } from "./pull-options";
import { leftOver, parseTag, type RequestTag, showsLostPull, tagOf } from "./pull-request";

/** A request that lasted this long, in milliseconds, was no part of a busy loop. */
const CALM = 900;

/** Consume and fetch on a pull consumer. */
export class PullSession extends ConsumeSession {
  private readonly credit: PullCredit;
  private generation = 0;
  private started = false;
  private pinId = "";
  /** The server that its requests went to, where that is known. */
  private leader: string | undefined;
  /** Requests that ended at once and with nothing, in a row. */
  private setbacks = 0;
  private cooling: NodeJS.Timeout | undefined;

  constructor(
    consumer: ConsumerHandle,
    settings: SessionSettings,
    private readonly pull: PullSettings,
  ) {
    super(consumer, settings, {
      subject: freshInbox(consumer),
      heartbeat: pull.heartbeat,
      watched: pull.refills,
    });
    this.leader = consumer.cached.cluster?.leader;
    this.credit = new PullCredit(pull.limit, pull.threshold);
    // As in nats.js, an iterator pulls nothing until it is read.
    if (settings.callback) this.begin();
  }

  /** A fetch waits for nothing to come back, but an ordered consumer, which no restart spares, can be replaced. */
  abortsWithout(resource: "stream" | "consumer"): boolean {
    if (this.settings.abortOnMissing) return true;
    return !this.pull.refills && (resource === "stream" || !this.consumer.cursor);
  }

  /** Whether it is pulling, or would if it had credit. */
  get healthy(): boolean {
    return this.state === "running" && this.protocol.connected && !this.recovery.active;
  }

  /** Changes how many messages it may request and hold. Zero pauses; what was requested still arrives. */
  setLimit(messages: number, threshold = thresholdOf({ messages, bytes: 0 }).messages): void {
    this.credit.limit = { messages, bytes: 0 };
    this.credit.threshold = { messages: threshold, bytes: 0 };
    this.refill();
  }

  release(message: Delivery): void {
    if (!this.pull.refills) return;
    this.credit.release(this.pull.limit.bytes && message.size());
    this.refill();
  }

  listen(): void {
    this.protocol.resub(this.subscription, freshInbox(this.consumer));
  }

  resume(): void {
    // Between the deletion of a consumer and its return, its stream may have been replaced too.
    this.origin.gate.doubt();
    this.consumer.vouch();
    this.origin.cumulative = this.consumer.cumulative;
    this.leader = this.consumer.cached.cluster?.leader;
    this.watchdog?.alert();
    this.refill();
  }

  override onDisconnect(): void {
    super.onDisconnect();
    this.calmDown();
    this.writeOff();
  }

  onReconnect(): void {
    if (this.state === "running" && this.started) this.recover();
  }

  protected begin(): void {
    this.started = true;
    if (this.state === "running" && this.consumer.inDoubt) this.recover();
    else this.refill();
  }

  protected expectsMessages(): boolean {
    return this.credit.requested.messages > 0 || this.recovery.active;
  }

  protected onDelivery(message: Delivery): void {
    this.credit.arrive(this.pull.limit.bytes && message.size());
    if (this.pull.pinned) this.notePin(message);
    if (this.setbacks > 0) {
      this.calmDown();
      this.refill();
    }
    this.offer(message);
    if (!this.pull.refills && this.credit.full) this.end();
  }

  onGap(): void {
    if (this.consumer.cursor) return this.recover();
    this.writeOff();
    this.retry(() => this.refill());
  }

  protected onSilence(): void {
    if (this.pull.refills || this.consumer.cursor) this.recover();
    else this.stop(new JetStreamError("heartbeats missed"));
  }

  diagnose(info: ConsumerInfo | undefined): (() => void) | undefined {
    const lost = !info || showsLostPull(info, this.leader);
    this.leader = info?.cluster?.leader;
    if (!lost) return undefined;
    return () => {
      this.writeOff();
      this.refill();
    };
  }

  protected onStatus(status: JetStreamStatus): void {
    const heartbeat = status.parseHeartbeat();
    if (heartbeat) {
      this.notify(heartbeat);
      if (this.consumer.cursor?.confirm(heartbeat.lastConsumerSequence) === false) this.onGap();
      return;
    }
    const request = parseTag(status.msg.subject);
    if (request.generation !== this.generation) return;

    const left = leftOver(status, request);
    if (left) this.notify({ type: "discard", messagesLeft: left.messages, bytesLeft: left.bytes });
    // These end a request midway, and do not always say how much was left.
    const interrupted =
      status.isConsumerDeleted() || /leadership change|server shutdown/.test(status.description);
    // A lost pin ends every request, and the later refusals must not cost the next pin.
    if (interrupted || status.code === 423) this.writeOff();
    else if (left) this.credit.cancel(left.messages, left.bytes);
    else if (status.description !== "batch completed") this.credit.cancel(request.messages, request.bytes);

    if (interrupted) {
      this.leader = undefined;
      this.watchdog?.alert();
    }
    if (status.isMessageSizeExceedsMaxBytes()) this.credit.waitForRoom(left?.bytes ?? request.bytes);
    this.onRequestEnded(status, request, interrupted);
  }

  private onRequestEnded(status: JetStreamStatus, request: RequestTag, interrupted: boolean): void {
    const { code, description } = status;
    const { refills } = this.pull;
    if (code === 400) return this.stop(status.toError());
    const lasted = performance.now() - request.sentAt >= CALM;
    if (lasted) this.calmDown();

    if (code === 503 || status.isConsumerDeleted()) {
      this.notify(
        code === 503 ? { type: "no_responders", code } : { type: "consumer_deleted", code, description },
      );
      this.origin.gate.doubt();
      if (this.consumer.cursor) this.consumer.cursor.broken = true;
      if (!refills || (code !== 503 && this.settings.abortOnMissing)) return this.stop(status.toError());
      this.writeOff();
      return this.retry(() => this.recover());
    }

    if (code === 423) {
      this.pinId = "";
      this.notify({ type: "consumer_unpinned" });
    } else if (status.isExceededLimit()) {
      this.notify({ type: "exceeded_limits", code, description });
    } else if (code !== 409) {
      this.notify({ type: "debug", code, description });
    }
    if (!refills && !interrupted) return code === 409 ? this.stop(status.toError()) : this.end();
    if (lasted) return this.refill(!interrupted);
    // A message that does not fit in a part of the limit is no setback, unless it does not fit in the whole.
    if (status.isMessageSizeExceedsMaxBytes() && this.credit.waitsForRoom) return this.refill();
    this.retry(() => this.refill());
  }

  /** Goes on at once the first time, and then ever more slowly, so that no status can cause a busy loop. */
  private retry(action: () => void): void {
    const delay = retryDelay(this.setbacks++);
    clearTimeout(this.cooling);
    this.cooling = undefined;
    if (delay === 0) return action();
    this.cooling = setTimeout(() => {
      this.cooling = undefined;
      if (this.state === "running") action();
    }, delay).unref();
  }

  private calmDown(): void {
    clearTimeout(this.cooling);
    this.cooling = undefined;
    this.setbacks = 0;
  }

  private recover(): void {
    if (!this.protocol.connected) return;
    this.writeOff();
    if (this.settings.bind) this.refill();
    else this.recovery.start();
  }

  private writeOff(): void {
    this.generation++;
    this.credit.forget();
  }

  /** `renewing` a request that has run its time is all that an idle consumer does, and is no activity. */
  private refill(renewing = false): void {
    if (this.cooling || !this.started || !this.healthy) return;
    const idle = this.credit.requested.messages === 0;
    const amount = this.credit.draw();
    if (!amount) return;
    if (idle) this.monitor?.beat();
    if (!renewing) this.watchdog?.arm();
    this.request(amount);
  }

  private request(amount: Amount): void {
    const { stream, name, context } = this.consumer;
    const options = { batch: amount.messages, max_bytes: amount.bytes, ...this.pull.request } as PullOptions;
    if (this.pinId) Object.assign(options, { id: this.pinId });
    const reply = this.subscription.subject.slice(0, -1) + tagOf(this.generation, amount);
    const subject = `${context.prefix}.CONSUMER.MSG.NEXT.${stream}.${name}`;
    // A refusal of this subject then ends the loop, where it would otherwise wait in silence.
    this.subscription.requestSubject = subject;
    // The addon reads a backlog in larger pieces when it knows that this many will come unprompted.
    const { max_ack_pending = 0 } = this.consumer.cached.config;
    const coming = Math.min(this.credit.requested.messages, max_ack_pending > 0 ? max_ack_pending : Infinity);
    const pull = command(Op.PublishUnbuffered, subject, this.subscription.sid, amount.bytes > 0 ? 0 : coming);
    this.protocol.send(pull, JSON.stringify(options), reply);
    this.notify({ type: "next", options });
  }

  private notePin(message: Delivery): void {
    const id = message.headers?.get("Nats-Pin-Id");
    if (!id || id === this.pinId) return;
    this.pinId = id;
    this.notify({ type: "consumer_pinned", id });
  }
}

function freshInbox({ context }: ConsumerHandle): string {
  return `${createInbox(context.protocol.options.inboxPrefix)}.*`;
}
