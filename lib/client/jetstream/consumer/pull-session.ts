import { type ConsumerInfo, JetStreamError } from "@nats-io/jetstream";
import { Backoff } from "../../../util/retry";
import type { JetStreamStatus } from "../../compat/jetstream";
import type { KeepAliveTerms } from "../../connection/core";
import { Delivery } from "../acks/message";
import { budgetOf } from "./byte-budget";
import { type Amount, PullCredit } from "./credit";
import type { ConsumerHandle } from "./handle";
import type { Resource } from "./monitor";
import { pinOf } from "./pin-id";
import { PullEncoder } from "./pull-encoder";
import { limitNamedBy, limitsOf, type PullLimits } from "./pull-limits";
import type { PullSettings } from "./pull-options";
import { isInterruption, leftOver, parseTag, type RequestTag, showsLostPull, tagOf } from "./pull-request";
import { ConsumeSession } from "./session";
import type { SessionSettings } from "./session-options";
import { type SurplusOwner, SurplusWatch } from "./surplus";
import { BASE_WINDOW, skipsUndelivered, WindowCredit } from "./window-credit";
import { type OpenPulls, SHORT_PULL_MS } from "./withdrawal";

/** How long past its deadline a fetch waits for the server to end its request. */
const DEADLINE_GRACE_MS = 500;
/** How long the last delivery to an expired request may take to come from another server. */
const TRANSIT_MS = 250;
/**
 * Below this `max_waiting`, a session keeps one request open at a time. A server drops the requests beyond that
 * limit, newer ones without a word, and their credit would be out until two heartbeats had been missed.
 */
const FEW_WAITING = 64;
/**
 * How often a pull with no responders is repeated before a new ordered consumer counts as lost. From another server,
 * the answer to its creation can overtake its subscription to pulls.
 */
const EARLY_PULLS = 5;

/** Keeps pulls open on a consumer for as much as its credit allows, through whatever ends them. */
export abstract class PullSession extends ConsumeSession implements SurplusOwner {
  /** The id with which the server has pinned it, or empty. */
  pinId = "";
  protected readonly credit: PullCredit;
  /** The same credit, if it sizes itself or its bytes. */
  protected readonly window: WindowCredit | undefined;
  private readonly surplus: SurplusWatch | undefined;
  private readonly encoder: PullEncoder;
  private generation = 0;
  private started = false;
  /** Whether a server has stepped down or shut down under it, so that no responders may be a passing state. */
  private wasInterrupted = false;
  private pulledAt = -Infinity;
  /** Until then the server may serve a request that the credit does not show, as one written off at a reconnect. */
  private forgottenUntil = -Infinity;
  /** How long a request may last. */
  private maxExpires: number;
  /** When all open requests will have expired. */
  private pullsEndAt = -Infinity;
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
    protected readonly pull: PullSettings,
  ) {
    super(consumer, settings, {
      subject: freshInbox(consumer),
      heartbeat: pull.heartbeat,
      probes: pull.probes,
      required: requiredBy(consumer, settings, pull),
    });
    this.leader = consumer.cached.cluster?.leader;
    this.encoder = new PullEncoder(pull);
    this.maxExpires = pull.expires;
    this.window =
      pull.window &&
      new WindowCredit(pull.window, {
        stream: consumer.stream,
        ordered: consumer.cursor !== undefined,
        budget: budgetOf(this.core),
        config: () => consumer.cached.config,
        maxPayload: () => this.core.maxPayload,
        unsettled: () => this.unsettled(),
        now: () => performance.now(),
        wake: () => this.refill(),
      });
    this.credit = this.window ?? new PullCredit(pull.limit, pull.threshold);
    this.surplus = this.window && new SurplusWatch(consumer, this.window, this, !settings.bind);
    // Where nats.js would be refused, so is this, and the user hears of it. Growth alone must cause no refusal.
    const { messages } = limitsOf(consumer.cached.config);
    if (this.window && messages >= BASE_WINDOW) this.fit({ messages });
  }

  abstract shed(count: number): void;
  /** How many messages the user has had and not settled. */
  protected abstract unsettled(): number;
  /** Whether anything may yet be handed back. */
  protected abstract holdsAny(): boolean;
  /** The keep-alive of what arrives while the window is grown. */
  protected waitingTerms?(): KeepAliveTerms | undefined;
  onShrunk?(): void;

  /** As in nats.js, an iterator pulls nothing until it is read. */
  start(): this {
    if (this.settings.callback) this.begin();
    return this;
  }

  isStopped(): boolean {
    return this.state === "stopped";
  }

  /** Whether it is pulling, or would if it had credit. */
  get healthy(): boolean {
    return this.state === "running" && this.core.connected && this.monitor.state !== "recovering";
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
    this.window?.onResumed();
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
    this.deadline = performance.now() + this.maxExpires;
    this.deadlineTimer = setTimeout(() => this.onDeadline(), this.maxExpires);
  }

  private onDeadline(): void {
    if (this.credit.requested.messages === 0) return this.end();
    this.deadlineTimer = setTimeout(() => this.afterBacklog(() => this.end()), DEADLINE_GRACE_MS);
  }

  protected override cancelTimers(): void {
    super.cancelTimers();
    clearTimeout(this.deadlineTimer);
    this.window?.close();
  }

  protected override finish(): void {
    this.surplus?.stop();
    super.finish();
  }

  protected fit({ messages, bytes, expires }: Partial<PullLimits>): void {
    if (messages) this.credit.maxBatch = messages;
    if (bytes && bytes < Infinity) this.credit.limitBytes(bytes);
    if (expires) this.maxExpires = Math.min(this.pull.expires, expires);
  }

  protected expectsMessages(): boolean {
    return this.credit.requested.messages > 0 || this.monitor.state === "recovering" || this.backoff.waiting;
  }

  protected openPulls(): OpenPulls {
    const remain = (): boolean =>
      this.credit.requested.messages > 0 || performance.now() < this.forgottenUntil + TRANSIT_MS;
    const endAt = Math.max(this.pullsEndAt, this.forgottenUntil);
    return {
      sentAt: this.pulledAt,
      remain,
      short: this.pull.alwaysShort && endAt <= this.pulledAt + SHORT_PULL_MS,
      worthAsking: () => !this.settings.bind && this.holdsAny(),
    };
  }

  protected override onLate(arrival: Delivery | JetStreamStatus): void {
    if (arrival instanceof Delivery) this.count(arrival);
    else if (!arrival.parseHeartbeat()) this.endRequest(arrival);
  }

  protected onDelivery(message: Delivery): void {
    const { credit } = this;
    this.count(message);
    if (this.backoff.attempts > 0 || credit.behind || (this.window && credit.requested.messages === 0)) {
      this.backoff.reset();
      this.refill();
    }
    this.offer(message);
    if (!this.pull.refills && credit.full) this.end();
  }

  protected onReadmitted(message: Delivery): void {
    this.credit.hold(this.sizeOf(message));
  }

  private count(message: Delivery): void {
    const { batch, at } = message;
    const pin = this.pull.request.group !== undefined && this.consumer.pins ? pinOf(message) : undefined;
    const bytes = this.sizeOf(message) - (pin && this.window ? pin.bytes : 0);
    if (pin && pin.id !== this.pinId) this.notify({ type: "consumer_pinned", id: (this.pinId = pin.id) });
    this.credit.arrive(bytes, batch.deliverySequence(at), batch.pending(at));
  }

  private sizeOf(message: Delivery): number {
    return this.window || this.pull.limit.bytes > 0 ? message.size() : 0;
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
    if (left && !this.isOwnByteLimit(status))
      this.notify({ type: "discard", messagesLeft: left.messages, bytesLeft: left.bytes });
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

  /** Whether a status is only the effect of a `max_bytes` that the user did not give. */
  private isOwnByteLimit(status: JetStreamStatus): boolean {
    return (
      this.window !== undefined &&
      (status.description === "batch completed" || status.isMessageSizeExceedsMaxBytes())
    );
  }

  private onRequestEnded(status: JetStreamStatus, request: RequestTag, interrupted: boolean): void {
    const { code, description } = status;
    const { refills } = this.pull;
    if (code === 400) return this.stop(status.toError());
    // A request that could have held any message, and got none, is a refusal like any other.
    const refused =
      request.bytes > this.core.maxPayload && status.parseDiscard().msgsLeft === request.messages;
    if (this.isOwnByteLimit(status) && !refused) return this.refill();
    // A request that lasted nearly as long as a short one does has not failed at once.
    const lasted = performance.now() - request.sentAt >= Math.min(SHORT_PULL_MS, this.maxExpires) * 0.9;
    if (lasted) this.backoff.reset();
    // A run of refusals is no sign of life: a watchdog must hear of missed heartbeats.
    if (this.backoff.attempts === 0) this.monitor.onHeard();

    if (code === 503 || status.isConsumerDeleted()) {
      this.notify(
        code === 503 ? { type: "no_responders", code } : { type: "consumer_deleted", code, description },
      );
      this.origin.guard.invalidate();
      const { cursor, isLocal } = this.consumer;
      const isEarly = code === 503 && refills && !isLocal && cursor?.deliverySequence === 0;
      if (isEarly && this.backoff.attempts < EARLY_PULLS) return this.backoff.schedule(() => this.refill());
      if (cursor) cursor.broken = true;
      const goesOn = code === 503 ? refills || this.wasInterrupted : refills && !this.settings.abortOnMissing;
      if (!goesOn) return this.stop(status.toError());
      this.forgetRequests();
      return this.backoff.schedule(() => this.recover());
    }

    const limit = limitNamedBy(description);
    if (limit && refills) this.fit(limit);
    if (code === 423) {
      this.pinId = "";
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
    else this.search();
  }

  protected search(): void {
    super.recover();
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
  protected refill(renewing = false): void {
    if (!this.credit.due || this.backoff.waiting || !this.started || !this.healthy) return;
    const idle = this.credit.requested.messages === 0;
    const amount = this.credit.draw();
    if (!amount) return;
    if (idle && this.backoff.attempts === 0) this.monitor.onHeard();
    if (idle) this.pullsEndAt = -Infinity;
    // The credit has written off the bytes that earlier requests have left, so their statuses must not count.
    if (idle && this.window) this.generation++;
    if (!renewing) this.monitor.onActivity();
    this.request(amount);
  }

  private request(amount: Amount): void {
    const { stream, name, context, cached } = this.consumer;
    const { alwaysShort } = this.pull;
    const now = (this.pulledAt = performance.now());
    const short = (alwaysShort || this.credit.short) && !skipsUndelivered(cached.config);
    const expires = short ? Math.min(SHORT_PULL_MS, this.maxExpires) : this.maxExpires;
    this.pullsEndAt = Math.max(this.pullsEndAt, now + expires);
    // Once a request has been forgotten its messages are counted against later ones, so the counts stay unreliable.
    if (alwaysShort && this.forgottenUntil > -Infinity) this.distrustCredit();
    // A fetch that pulls again asks only for the time that it has left.
    const duration = Math.max(1, Math.min(expires, this.deadline - now));
    const { options, body } = this.encoder.encode(amount, duration, this.pinId);
    const reply = this.subscription.getSubject().slice(0, -1) + tagOf(this.generation, amount, this.pulledAt);
    const subject = `${context.prefix}.CONSUMER.MSG.NEXT.${stream}.${name}`;
    const { max_ack_pending = 0, max_waiting = FEW_WAITING } = cached.config;
    // Once one request has won the pin, the server passes over the others that were made without its id.
    this.credit.oneAtATime = max_waiting < FEW_WAITING || (this.consumer.pins && !this.pinId);
    const expected = Math.min(
      this.credit.requested.messages,
      max_ack_pending > 0 ? max_ack_pending : Infinity,
    );
    const grown = this.window?.grown;
    if (grown) this.surplus?.onPull();
    const keepAlive = grown ? this.waitingTerms?.() : undefined;
    this.subscription.pull(subject, body, reply, this.pull.limit.bytes > 0 ? 0 : expected, keepAlive);
    this.notify({ type: "next", options });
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
