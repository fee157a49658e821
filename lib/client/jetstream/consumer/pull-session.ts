import { type ConsumerInfo, JetStreamError, type PullOptions } from "@nats-io/jetstream";
import { nanos } from "@nats-io/nats-core";
import { Backoff } from "../../../util/retry";
import type { JetStreamStatus } from "../../compat/jetstream";
import { type Amount, PullCredit } from "./credit";
import type { ConsumerHandle } from "./handle";
import type { Resource } from "./monitor";
import { ConsumeSession } from "./session";
import type { SessionSettings } from "./session-options";
import { Delivery } from "../acks/message";
import { limitNamedBy, limitsOf, type PullLimits } from "./pull-limits";
import { type PullSettings, thresholdOf } from "./pull-options";
import { isInterruption, leftOver, parseTag, type RequestTag, showsLostPull, tagOf } from "./pull-request";
import { type OpenPulls, SHORT_PULL_MS } from "./withdrawal";

/** A request that lasted this long, or nearly until it expired, did not fail at once, and resets the backoff. */
const LONG_REQUEST_MS = 900;
/** How long past its deadline a fetch waits for the server to end its request. */
const DEADLINE_GRACE_MS = 500;
/** How long the last delivery to an expired request may take to come from another server. */
const TRANSIT_MS = 250;
const IDLE_AFTER_MS = 10_000;
/**
 * Below this `max_waiting`, a session keeps one request open at a time. A server drops the requests beyond that
 * limit, newer ones without a word, and their credit would be out until two heartbeats had been missed.
 */
const FEW_WAITING = 64;

interface EncodedPull {
  options: PullOptions;
  pinId: string;
  body: Uint8Array;
}

/** Consume and fetch on a pull consumer. */
export class PullSession extends ConsumeSession {
  private readonly credit: PullCredit;
  private generation = 0;
  private started = false;
  /** Whether a server has stepped down or shut down under it, so that no responders may be a passing state. */
  private wasInterrupted = false;
  private readonly pin: { id: string };
  private lastPull: EncodedPull | undefined;
  private pulledAt = -Infinity;
  /** Until then the server may serve a request that the credit does not show, as one written off at a reconnect. */
  private forgottenUntil = -Infinity;
  /** How long a request may last, and how long the last one does. */
  private maxExpires: number;
  private expires: number;
  /** When all open requests will have expired. */
  private pullsEndAt = -Infinity;
  /** When a request last found that messages had come, and how many had. */
  private busy = { at: performance.now(), received: 0 };
  /** When a fetch ends, whatever becomes of its requests. */
  private deadline = Infinity;
  private deadlineTimer: NodeJS.Timeout | undefined;
  /** The server that its requests went to, where that is known. */
  private leader: string | undefined;
  /** For requests that end at once and with nothing, so that no status can cause a busy loop. */
  private readonly backoff = new Backoff({ ref: false });

  constructor(
    consumer: ConsumerHandle,
    settings: SessionSettings,
    private readonly pull: PullSettings,
  ) {
    super(consumer, settings, {
      subject: freshInbox(consumer),
      heartbeat: pull.heartbeat,
      probes: pull.refills,
      required: requiredBy(consumer, settings, pull),
    });
    this.leader = consumer.cached.cluster?.leader;
    this.pin = settings.hooks.pin ?? { id: "" };
    this.credit = new PullCredit(pull.limit, pull.threshold);
    this.expires = this.maxExpires = pull.expires;
    // A plain consume learns the limits from a refusal, which its user hears of as in nats.js.
    if (settings.hooks.managed) this.fit(limitsOf(consumer.cached.config));
    // As in nats.js, an iterator pulls nothing until it is read.
    if (settings.callback) this.begin();
  }

  /** Whether it is pulling, or would if it had credit. */
  get healthy(): boolean {
    return this.state === "running" && this.core.connected && this.monitor.state !== "recovering";
  }

  /** Changes how many messages it may request and hold. Zero pauses; what was requested still arrives. */
  setLimit(messages: number, threshold = thresholdOf({ messages, bytes: 0 }).messages): void {
    this.credit.limit = { messages, bytes: 0 };
    this.credit.threshold = { messages: threshold, bytes: 0 };
    this.refill();
  }

  release(message: Delivery): void {
    if (!this.pull.refills) return;
    this.free(1, this.pull.limit.bytes && message.size());
  }

  free(messages: number, bytes = 0): void {
    this.credit.release(messages, bytes);
    this.refill();
  }

  resubscribe(): void {
    this.subscription.moveTo(freshInbox(this.consumer));
  }

  resume(): void {
    // Between the deletion of a consumer and its return, its stream may have been replaced too.
    this.origin.guard.invalidate();
    this.origin.guard.release();
    this.consumer.markFound();
    this.origin.cumulative = this.consumer.cumulative;
    this.leader = this.consumer.cached.cluster?.leader;
    this.monitor.onClusterChange();
    this.refill();
  }

  override onDisconnect(): void {
    super.onDisconnect();
    this.backoff.reset();
    this.forgetRequests();
    // An import's way back for replies ends with the connection, yet the server would serve the old pulls for as
    // long as their inbox has a subscriber. What it sent them would wait out `ack_wait`.
    if (this.state === "running" && this.consumer.isImported) this.resubscribe();
  }

  onReconnect(): void {
    if (this.state === "running" && this.started) this.recover();
  }

  protected begin(): void {
    this.started = true;
    if (this.state !== "running") return;
    if (this.consumer.needsRecovery) this.recover();
    else this.refill();
    if (this.pull.refills) return;
    this.deadline = performance.now() + this.expires;
    this.deadlineTimer = setTimeout(() => this.onDeadline(), this.expires);
  }

  private onDeadline(): void {
    if (this.credit.requested.messages === 0) return this.end();
    this.deadlineTimer = setTimeout(() => this.afterBacklog(() => this.end()), DEADLINE_GRACE_MS);
  }

  protected override cancelTimers(): void {
    super.cancelTimers();
    clearTimeout(this.deadlineTimer);
  }

  private fit({ messages, bytes, expires }: Partial<PullLimits>): void {
    if (messages) this.credit.maxBatch = messages;
    if (bytes) this.credit.limitBytes(bytes);
    if (expires) this.maxExpires = Math.min(this.pull.expires, expires);
  }

  protected expectsMessages(): boolean {
    return this.credit.requested.messages > 0 || this.monitor.state === "recovering" || this.backoff.waiting;
  }

  protected openPulls(): OpenPulls {
    const remain = (): boolean =>
      this.credit.requested.messages > 0 || performance.now() < this.forgottenUntil + TRANSIT_MS;
    const { bind, hooks } = this.settings;
    const endAt = Math.max(this.pullsEndAt, this.forgottenUntil);
    const short = hooks.shortPulls !== undefined && endAt <= this.pulledAt + SHORT_PULL_MS;
    return { sentAt: this.pulledAt, remain, short, mayAsk: !bind };
  }

  protected override onLate(arrival: Delivery | JetStreamStatus): void {
    if (!(arrival instanceof Delivery)) return void (arrival.parseHeartbeat() || this.endRequest(arrival));
    this.credit.cancel(1, arrival.size());
    if (this.pull.pinned) this.notePin(arrival);
  }

  protected onDelivery(message: Delivery): void {
    this.credit.arrive(this.pull.limit.bytes && message.size());
    if (this.pull.pinned) this.notePin(message);
    if (this.backoff.attempts > 0 || this.credit.behind) {
      this.backoff.reset();
      this.refill();
    }
    this.offer(message);
    if (!this.pull.refills && this.credit.full) this.end();
  }

  protected onGap(): void {
    if (this.consumer.cursor) return this.recover();
    this.forgetRequests();
    this.backoff.schedule(() => this.refill());
  }

  protected onHeartbeatsMissed(): void {
    // Refused requests are being repeated already, and the last may have been accepted.
    const repeating =
      this.backoff.attempts > 0 && performance.now() - this.pulledAt < this.pull.heartbeat * 1.5;
    if (this.backoff.waiting || repeating) return;
    if (this.pull.refills || this.consumer.cursor) this.recover();
    else this.stop(new JetStreamError("heartbeats missed"));
  }

  protected repeatLostPulls(info: ConsumerInfo | undefined, askedAt: number): boolean {
    // The info does not count a request that was renewed after the question.
    const renewed = this.pulledAt > askedAt ? 1 : 0;
    const lost = !info || showsLostPull({ ...info, num_waiting: info.num_waiting + renewed }, this.leader);
    this.leader = info?.cluster?.leader;
    if (!lost) return false;
    this.forgetRequests();
    this.refill();
    return true;
  }

  protected onStatus(status: JetStreamStatus): void {
    const heartbeat = status.parseHeartbeat();
    if (heartbeat) {
      this.monitor.onHeard();
      this.notify(heartbeat);
      if (this.consumer.cursor?.confirm(heartbeat.lastConsumerSequence) === false) this.onGap();
      return;
    }
    const request = this.endRequest(status);
    if (request) this.onRequestEnded(status, request, isInterruption(status));
  }

  /** Takes back the credit of the request that a status ends. Gives that request, unless it was forgotten before. */
  private endRequest(status: JetStreamStatus): RequestTag | undefined {
    const request = parseTag(status.msg.subject);
    if (request.generation !== this.generation) return undefined;

    const left = leftOver(status, request);
    if (left) this.notify({ type: "discard", messagesLeft: left.messages, bytesLeft: left.bytes });
    const interrupted = isInterruption(status);
    // A lost pin ends every request. Their refusals must be ignored, or a late one would clear the next pin.
    if (interrupted || status.code === 423) this.forgetRequests();
    else if (left) this.credit.cancel(left.messages, left.bytes);
    else if (status.description !== "batch completed") this.credit.cancel(request.messages, request.bytes);

    if (interrupted) {
      this.wasInterrupted = true;
      this.leader = undefined;
      this.monitor.onClusterChange();
    }
    if (status.isMessageSizeExceedsMaxBytes()) this.credit.waitForRoom(left?.bytes ?? request.bytes);
    return request;
  }

  private onRequestEnded(status: JetStreamStatus, request: RequestTag, interrupted: boolean): void {
    const { code, description } = status;
    const { refills } = this.pull;
    if (code === 400) return this.stop(status.toError());
    const lasted = performance.now() - request.sentAt >= Math.min(LONG_REQUEST_MS, this.expires * 0.9);
    if (lasted) this.backoff.reset();
    // A run of refusals is no sign of life: a watchdog must hear of missed heartbeats.
    if (this.backoff.attempts === 0) this.monitor.onHeard();

    if (code === 503 || status.isConsumerDeleted()) {
      this.notify(
        code === 503 ? { type: "no_responders", code } : { type: "consumer_deleted", code, description },
      );
      this.origin.guard.invalidate();
      if (this.consumer.cursor) this.consumer.cursor.broken = true;
      const goesOn = code === 503 ? refills || this.wasInterrupted : refills && !this.settings.abortOnMissing;
      if (!goesOn) return this.stop(status.toError());
      this.forgetRequests();
      return this.backoff.schedule(() => this.recover());
    }

    const limit = limitNamedBy(description);
    if (limit && refills) this.fit(limit);
    if (code === 423) {
      this.pin.id = "";
      this.notify({ type: "consumer_unpinned" });
    } else if (limit || status.isExceededLimit()) {
      this.notify({ type: "exceeded_limits", code, description });
    } else if (code !== 409) {
      this.notify({ type: "debug", code, description });
    }
    if (!refills && !interrupted) return code === 409 ? this.stop(status.toError()) : this.end();
    if (lasted) return this.refill(!interrupted);
    // A message that does not fit in a part of the limit needs no backoff, unless it does not fit in the whole.
    if (status.isMessageSizeExceedsMaxBytes() && this.credit.waitsForRoom) return this.refill();
    this.backoff.schedule(() => this.refill());
  }

  protected override recover(): void {
    if (!this.core.connected) return;
    this.forgetRequests();
    if (this.settings.bind) this.refill();
    else super.recover();
  }

  private forgetRequests(): void {
    if (this.credit.requested.messages > 0) this.distrustCredit();
    this.generation++;
    this.credit.forget();
  }

  private distrustCredit(): void {
    this.forgottenUntil = Math.max(this.forgottenUntil, this.pullsEndAt);
  }

  /** `renewing`: the last request expired. An idle consumer does that for ever, so the monitor need not probe. */
  private refill(renewing = false): void {
    if (this.backoff.waiting || !this.started || !this.healthy) return;
    const idle = this.credit.requested.messages === 0;
    const amount = this.credit.draw();
    if (!amount) return;
    if (idle && this.backoff.attempts === 0) this.monitor.onHeard();
    if (idle) this.pullsEndAt = -Infinity;
    if (!renewing) this.monitor.onActivity();
    this.request(amount);
  }

  private request(amount: Amount): void {
    const { stream, name, context } = this.consumer;
    this.pulledAt = performance.now();
    this.expires = this.pullsShort(this.pulledAt)
      ? Math.min(SHORT_PULL_MS, this.maxExpires)
      : this.maxExpires;
    this.pullsEndAt = Math.max(this.pullsEndAt, this.pulledAt + this.expires);
    // What a forgotten request gets is counted against later ones, and that error passes on from each to the next.
    if (this.settings.hooks.shortPulls && this.forgottenUntil > -Infinity) this.distrustCredit();
    const { options, body } = this.encode(amount);
    const reply = this.subscription.getSubject().slice(0, -1) + tagOf(this.generation, amount, this.pulledAt);
    const subject = `${context.prefix}.CONSUMER.MSG.NEXT.${stream}.${name}`;
    const { max_ack_pending = 0, max_waiting = FEW_WAITING } = this.consumer.cached.config;
    // Once one request has won the pin, the server passes over the others that were made without its id.
    this.credit.oneAtATime = max_waiting < FEW_WAITING || (this.consumer.pins && !this.pin.id);
    const expected = Math.min(
      this.credit.requested.messages,
      max_ack_pending > 0 ? max_ack_pending : Infinity,
    );
    this.subscription.pull(subject, body, reply, amount.bytes > 0 ? 0 : expected);
    this.notify({ type: "next", options });
  }

  private pullsShort(now: number): boolean {
    const { shortPulls } = this.settings.hooks;
    if (shortPulls !== "while-busy") return shortPulls === "always";
    const { received } = this.monitor;
    if (received !== this.busy.received) this.busy = { at: now, received };
    return now < this.busy.at + IDLE_AFTER_MS;
  }

  /** Under load one request is like the next, and making its JSON takes as long as ten messages do. */
  private encode({ messages, bytes }: Amount): EncodedPull {
    const { lastPull } = this;
    const pinId = this.pin.id;
    // A fetch that pulls again asks only for the time that it has left.
    const duration = Math.max(1, Math.min(this.expires, this.deadline - performance.now()));
    const expires = Math.ceil(nanos(duration));
    if (
      lastPull?.options.batch === messages &&
      lastPull.options.max_bytes === bytes &&
      lastPull.options.expires === expires &&
      lastPull.pinId === pinId
    )
      return lastPull;
    const { heartbeat } = this.pull;
    const shortened = duration < Math.max(this.pull.expires, 1000);
    const options = {
      batch: messages,
      max_bytes: bytes,
      // The server refuses a heartbeat above half of `expires`.
      idle_heartbeat: Math.floor(nanos(shortened ? Math.min(heartbeat, duration / 2) : heartbeat)),
      expires,
      ...this.pull.request,
      ...(pinId && { id: pinId }),
    } as PullOptions;
    return (this.lastPull = { options, pinId, body: Buffer.from(JSON.stringify(options)) });
  }

  private notePin(message: Delivery): void {
    const id = message.headers?.get("Nats-Pin-Id");
    if (!id || id === this.pin.id) return;
    this.pin.id = id;
    this.notify({ type: "consumer_pinned", id });
  }
}

/** A fetch waits for nothing to come back, unless it is an ordered consumer, which it can replace. */
function requiredBy({ cursor }: ConsumerHandle, settings: SessionSettings, pull: PullSettings): Resource[] {
  if (settings.abortOnMissing || (!pull.refills && !cursor)) return ["stream", "consumer"];
  return pull.refills ? [] : ["stream"];
}

function freshInbox({ context }: ConsumerHandle): string {
  return `${context.core.newInbox()}.*`;
}
