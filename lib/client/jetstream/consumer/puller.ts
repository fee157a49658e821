import { AckPolicy, type ConsumerInfo, type ConsumerNotification, JetStreamError } from "@nats-io/jetstream";
import { deferred } from "@nats-io/nats-core";
import { Backoff } from "../../../util/retry";
import { JetStreamStatus } from "../../compat/jetstream";
import type {
  Batch,
  ConnectionListener,
  CoreConnection,
  DrainLimits,
  KeepAliveTerms,
  RecordSink,
  RecordSubscription,
} from "../../connection/core";
import { Message } from "../../connection/message";
import { Delivery, type Origin } from "../acks/message";
import { AckRoom } from "./ack-room";
import { BudgetShare, ByteBudget, Traffic } from "./byte-budget";
import { type Amount, Credit } from "./credit";
import type { ConsumerHandle } from "./handle";
import type { ConsumerMonitor, Resource } from "./monitor";
import { OpenPulls, SHORT_PULL_MS } from "./open-pulls";
import { limitNamedBy, limitsOf, type PullLimits, skipsUndelivered } from "./pull-limits";
import type { PullSettings } from "./pull-options";
import {
  isInterruption,
  leftOver,
  parseTag,
  pinOf,
  PullEncoder,
  type RequestTag,
  showsLostPull,
  tagOf,
} from "./pull-request";
import type { Reader, ReaderOptions, ReaderOwner } from "./reader";
import { keepAliveFor, parseKeepAlive } from "./session-options";
import { afterHandBacks, type Source, type SourceOwner, type SourceState } from "./source";
import { type GrowingReader, SurplusWatch } from "./surplus";
import { Watchdog, type Watched } from "./watchdog";
import { BASE_WINDOW, Window } from "./window";
import { Withdrawal } from "./withdrawal";

/** How long past a request's expiry the server's word on it is waited for. */
const EXPIRY_GRACE_MS = 500;
/**
 * Below this `max_waiting`, one request is open at a time. A server drops the requests beyond that limit, newer
 * ones without a word, and their credit would be out until two heartbeats had been missed.
 */
const FEW_WAITING = 64;
/**
 * How often a pull with no responders is repeated before a new ordered consumer counts as lost. From another server,
 * the answer to its creation can overtake its subscription to pulls.
 */
const EARLY_PULLS = 5;

export interface PullerOptions extends Pick<ReaderOptions, "held" | "pinId" | "Message" | "abortOnMissing"> {
  keepAlive: RecordSink["keepAlive"];
  /** Whether the JetStream API must not be asked. */
  bind?: boolean;
  /** What earlier fetches have seen of the consumer. */
  traffic?: Traffic;
  /** Whether a fetch that has all its messages waits for `repeat()` or `end()`. */
  repeats?: boolean;
}

/**
 * Keeps pulls open on a consumer for as much as its credit allows, through whatever ends them, and gives each message
 * to its owner. In order: an arrival, a status, the next pull, recovery, and the end.
 *
 * `pull.refills` is true for a consume or a pattern, and false for a fetch. A guard is a `max_bytes` that the user did
 * not give: see `BudgetShare.guard`. `origin.guard` is the `StaleAckGuard`, which is unrelated.
 */
export class Puller implements Reader, Source, RecordSink, ConnectionListener, Watched, GrowingReader {
  state: SourceState = "running";
  pinId: string;
  withdrawal: Withdrawal | undefined;
  readonly keepAlive: RecordSink["keepAlive"];
  readonly findConsumer: ReaderOwner["findConsumer"];
  private readonly core: CoreConnection;
  private readonly origin: Origin;
  private readonly Message: typeof Delivery;
  private readonly subscription: RecordSubscription;
  private readonly watchdog: Watchdog;
  private readonly monitor: ConsumerMonitor;
  private readonly encoder: PullEncoder;
  private readonly credit: Credit;
  private readonly open: OpenPulls;
  /** Cuts the count of pulls to the connection's budget, unless the user's own limit is left as it is. */
  private readonly share: BudgetShare | undefined;
  /** These three are set unless the user gave a size. */
  private readonly window: Window | undefined;
  private readonly room: AckRoom | undefined;
  private readonly surplusWatch: SurplusWatch | undefined;
  /** For requests that end at once and with nothing, so that no status can cause a busy loop. */
  private readonly backoff = new Backoff({ ref: false });
  private readonly ended = deferred<void | Error>();
  private unsubscribed: Promise<unknown> | undefined;
  private started = false;
  /** How long a request may last. */
  private maxExpires: number;
  /** Whether the consumer limits a request's `max_bytes`. */
  private limitsBytes: boolean;
  /** The server that the requests went to, where that is known. */
  private leader: string | undefined;
  /** Whether a server has stepped down or shut down, so that no responders may be a passing state. */
  private wasInterrupted = false;
  /** When a fetch's last request expires. */
  private deadline = Infinity;
  private deadlineTimer: NodeJS.Timeout | undefined;
  /** How the server has ended a fetch. In a cluster, that status can overtake the fetch's messages. */
  private outcome: { error: Error | undefined } | undefined;

  constructor(
    private readonly consumer: ConsumerHandle,
    private readonly pull: PullSettings,
    private readonly options: PullerOptions,
    private readonly owner: SourceOwner,
  ) {
    const { bind = false, held = 0 } = options;
    const core = (this.core = consumer.context.core);
    const inbox = this.newInbox();
    // A handle that was made from an info of the user's own may lack its counts.
    const { delivered }: Partial<ConsumerInfo> = consumer.cached;
    const limits = limitsOf(consumer.cached.config);
    core.checkCanSubscribe(inbox);
    this.origin = consumer.origin(bind, owner);
    this.keepAlive = options.keepAlive && keepAliveFor(options.keepAlive, this.origin);
    this.Message = options.Message ?? Delivery;
    this.pinId = options.pinId ?? "";
    this.findConsumer = owner.findConsumer?.bind(owner);
    this.leader = consumer.cached.cluster?.leader;
    this.maxExpires = pull.expires;
    this.limitsBytes = limits.bytes < Infinity;
    this.encoder = new PullEncoder(pull);

    this.credit = new Credit(pull.limit, pull.threshold);
    this.credit.held.messages = held;
    this.open = new OpenPulls(this.credit, pull.alwaysShort, delivered?.consumer_seq ?? 0);
    // A fetch beyond the consumer's limit is asked for whole, so that the server refuses it.
    const cuts = pull.refills || (pull.limit.messages > 1 && pull.limit.messages <= limits.messages);
    if (cuts && pull.limit.bytes === 0)
      this.share = new BudgetShare(ByteBudget.of(core), options.traffic ?? new Traffic());
    if (pull.window) {
      this.room = new AckRoom(consumer, this.origin, held, !bind);
      this.window = new Window(pull.window, this.credit, consumer, this.room);
      this.surplusWatch = new SurplusWatch(consumer, this, !bind);
    }
    // Where nats.js would be refused, so is a user's consume, and the user hears of it. Growth causes no refusal.
    if (pull.fitsLimits) this.fit(limits);
    else if (this.window && limits.messages >= BASE_WINDOW) this.fit({ messages: limits.messages });

    this.subscription = core.subscribeRecords(inbox, undefined, this);
    const probes = pull.refills && !bind && !owner.onLost;
    this.watchdog = new Watchdog(consumer, this, {
      heartbeat: pull.heartbeat,
      probes,
      required: this.required(),
    });
    this.monitor = this.watchdog.monitor;
    core.addListener(this);
  }

  start(): void {
    const { consumer, share } = this;
    this.started = true;
    if (this.state !== "running") return;
    if (share?.traffic.size === 0) share.traffic.expect(consumer.freshInfo);
    if (consumer.needsRecovery) this.recover();
    else this.refill();
    if (this.pull.refills) return;
    this.deadline = performance.now() + this.maxExpires;
    this.deadlineTimer = setTimeout(() => this.onDeadline(), this.maxExpires);
  }

  get canRepeat(): boolean {
    return this.state === "running" && !this.outcome && performance.now() < this.deadline;
  }

  /** Starts a fetch again, as if it were a new one. */
  repeat(): void {
    clearTimeout(this.deadlineTimer);
    this.deadline = Infinity;
    this.pinId = "";
    this.credit.held.messages = 0;
    this.start();
  }

  // An arrival

  onRecord(batch: Batch, at: number): void {
    const { credit, owner } = this;
    const { cursor } = this.consumer;
    const hasMetadata = batch.hasMetadata(at);
    const status = !hasMetadata && JetStreamStatus.maybeParseStatus(new Message(batch, at, this.core));
    if (status) return this.onStatus(status);

    this.monitor.onHeard();
    const message = new this.Message(batch, at, this.origin);
    // Once this has stopped, the cursor may be another fetch's.
    if (this.state !== "stopped") {
      if (cursor && !(hasMetadata && cursor.advance(batch.deliverySequence(at), message)))
        return cursor.broken ? this.onGap() : undefined;
      this.monitor.received++;
    }
    this.countArrival(message);
    // A pull is normally due when the user finishes a message. An arrival prompts one if it ends a run of refusals,
    // if the last pull was cut short, or if it was the last one requested and the window may have grown.
    if (this.backoff.attempts > 0 || credit.wantsMore || (this.window && credit.requested.messages === 0)) {
      this.backoff.reset();
      this.refill();
    }

    if (hasMetadata) owner.onMessage(message);
    else if (owner.onStray) owner.onStray(message);
    else this.release(1);
    if (!this.pull.refills) this.endFetchIfDone();
  }

  private countArrival(message: Delivery): void {
    const { batch, at } = message;
    const pinId = this.pinOf(message)?.id ?? this.pinId;
    if (pinId !== this.pinId) this.notify({ type: "consumer_pinned", id: (this.pinId = pinId) });
    this.credit.arrive(this.bytesOf(message));
    this.open.lastDelivery = batch.deliverySequence(at);
    if (!this.share || this.state !== "running") return;
    const pending = batch.pending(at);
    const redelivered = batch.deliveryCount(at) > 1;
    this.window?.meter.onArrival(this.open.lastDelivery, pending);
    this.room?.onArrival(redelivered);
    this.share.onArrival(batch.size(at), pending, redelivered);
    this.share.setRequested(this.credit.requested.messages);
  }

  private pinOf(message: Delivery): ReturnType<typeof pinOf> {
    return this.pull.request.group !== undefined && this.consumer.pins ? pinOf(message) : undefined;
  }

  /** What a message counts for against the user's `max_bytes`. */
  private bytesOf(message: Delivery): number {
    return this.pull.limit.bytes > 0 ? message.size() - (this.pinOf(message)?.bytes ?? 0) : 0;
  }

  /** Where a pattern's credit returns. */
  release(count: number): void {
    this.window?.meter.onHandled(count);
    this.credit.release(count, 0);
    this.refill();
  }

  /** Where a user's credit returns: when the callback has returned or the loop goes on. An ack has no part in it. */
  onFinished(message: Delivery, handled: boolean): void {
    if (!this.pull.refills) return;
    this.credit.release(1, this.bytesOf(message));
    if (!handled) return;
    this.window?.meter.onHandled(1);
    this.refill();
  }

  onReadmitted(message: Delivery): void {
    this.credit.hold(this.bytesOf(message));
  }

  // A status

  private onStatus(status: JetStreamStatus): void {
    const heartbeat = status.parseHeartbeat();
    const request = heartbeat ? undefined : this.takeBackCredit(status);
    if (this.state !== "running") return;
    if (request) return this.onRequestEnded(status, request);
    if (!heartbeat) return;
    this.monitor.onHeard();
    this.notify(heartbeat);
    if (this.consumer.cursor?.confirm(heartbeat.lastConsumerSequence) === false) this.onGap();
  }

  /** Takes back the credit of the request that a status ends. Returns that request, unless it was written off. */
  private takeBackCredit(status: JetStreamStatus): RequestTag | undefined {
    const request = parseTag(status.msg.subject);
    if (request.generation !== this.open.generation) return undefined;

    const left = leftOver(status, request);
    if (left && !this.isFromGuard(status, request)) {
      const bytesLeft = this.pull.limit.bytes > 0 ? left.bytes : 0;
      this.notify({ type: "discard", messagesLeft: left.messages, bytesLeft });
    }
    // A lost pin ends every request. Their refusals must be ignored, or a late one would clear the next pin.
    if (isInterruption(status) || status.code === 423) this.writeOffPulls();
    else if (left) this.credit.cancel(left.messages, left.bytes);
    else if (status.description !== "batch completed") this.credit.cancel(request.messages, request.bytes);
    if (status.description !== "batch completed") this.window?.meter.onPullEnded();
    return request;
  }

  /** Whether a status is only the effect of a `max_bytes` that the user did not give. */
  private isFromGuard(status: JetStreamStatus, request: RequestTag): boolean {
    if (request.bytes === 0 || this.pull.limit.bytes > 0) return false;
    return status.description === "batch completed" || status.isMessageSizeExceedsMaxBytes();
  }

  private onRequestEnded(status: JetStreamStatus, request: RequestTag): void {
    const { code, description } = status;
    const { credit, backoff, share } = this;
    const { refills } = this.pull;
    const tooLarge = status.isMessageSizeExceedsMaxBytes();
    const interrupted = isInterruption(status);
    if (code === 400) return this.end(status.toError());
    if (this.isFromGuard(status, request)) return tooLarge ? this.onGuardTripped() : this.refill();
    if (code === 408) share?.onExpired();
    share?.setRequested(credit.requested.messages);
    if (tooLarge && request.bytes > 0) credit.waitForRoom(leftOver(status, request)?.bytes ?? request.bytes);
    if (interrupted) {
      this.wasInterrupted = true;
      this.leader = undefined;
      this.monitor.onClusterChange();
    }
    // A request that lasted nearly as long as a short one does has not failed at once.
    const lasted = performance.now() - request.sentAt >= Math.min(SHORT_PULL_MS, this.maxExpires) * 0.9;
    if (lasted) backoff.reset();
    // A run of refusals is no sign of life: the user must hear of missed heartbeats.
    if (backoff.attempts === 0) this.monitor.onHeard();
    if (code === 503 || status.isConsumerDeleted()) return this.onConsumerGone(status);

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

    if (!refills && !interrupted) {
      this.outcome = {
        error: code === 409 && description !== "batch completed" ? status.toError() : undefined,
      };
      return this.endFetchIfDone();
    }
    if (lasted) return this.refill(!interrupted);
    // A message that does not fit in a part of the limit needs no backoff, unless it does not fit in the whole.
    if (tooLarge && credit.waitsForRoom) return this.refill();
    backoff.schedule(() => this.refill());
  }

  /** Messages have become larger. The next pull asks for one, without a guard, and so cannot fail in this way. */
  private onGuardTripped(): void {
    if (skipsUndelivered(this.consumer.cached.config)) return this.owner.onPossibleSkip?.();
    this.share?.onTripped();
    this.share?.leave();
    this.refill();
  }

  private onConsumerGone(status: JetStreamStatus): void {
    const { code, description } = status;
    const { cursor, isLocal } = this.consumer;
    const { refills } = this.pull;
    this.notify(
      code === 503 ? { type: "no_responders", code } : { type: "consumer_deleted", code, description },
    );
    this.origin.guard.invalidate();
    const isEarly = code === 503 && refills && !isLocal && cursor?.deliverySequence === 0;
    if (isEarly && this.backoff.attempts < EARLY_PULLS) return this.backoff.schedule(() => this.refill());
    if (cursor) cursor.broken = true;
    const goesOn = code === 503 ? refills || this.wasInterrupted : refills && !this.options.abortOnMissing;
    if (!goesOn) return this.end(status.toError());
    this.writeOffPulls();
    this.backoff.schedule(() => this.recover());
  }

  notify(notification: ConsumerNotification): void {
    this.consumer.log(notification);
    this.owner.onNotification?.(notification);
  }

  // The next pull

  /** `renewing`: the last request expired. An idle consumer does that for ever, so the monitor need not probe. */
  private refill(renewing = false): void {
    const { credit, share, window } = this;
    if (!credit.due || this.backoff.waiting || !this.started || !this.healthy || this.outcome) return;
    const ahead = credit.requested.messages;
    this.resize();
    const amount = credit.draw(share?.maxRequested());
    if (!amount) return;
    if (ahead === 0 && this.backoff.attempts === 0) this.monitor.onHeard();
    if (!renewing) this.monitor.onActivity();
    window?.meter.onPull(ahead);
    share?.onPull();
    share?.setRequested(credit.requested.messages);
    this.request(
      amount.bytes > 0 ? amount : { messages: amount.messages, bytes: this.guardFor(amount.messages) },
    );
  }

  private resize(): void {
    this.window?.resize(this.share?.traffic.size ?? 0, this.bearsGuard);
  }

  /**
   * Whether a pull may end by `max_bytes`. A redelivery that does not fit goes to the back of the queue, where a
   * cumulative ack settles it unseen. A consumer's own `max_bytes` may be below the size of a message.
   */
  private get bearsGuard(): boolean {
    const { config } = this.consumer.cached;
    if (!this.pull.refills || this.limitsBytes || config.ack_policy === AckPolicy.All) return false;
    return !skipsUndelivered(config) || this.owner.onPossibleSkip !== undefined;
  }

  /** An idle consumer pulls as nats.js does, with no `max_bytes`. */
  private guardFor(batch: number): number {
    const { credit, share } = this;
    if (!share || !(share.traffic.backlog || this.grown) || !this.bearsGuard) return 0;
    const window = Math.min(credit.limit.messages, share.maxRequested());
    return share.guard(batch, credit.requested.messages, window, this.core.maxPayload);
  }

  private request(amount: Amount): void {
    const { credit, open, pull, share, grown } = this;
    const { stream, name, context, cached, pins } = this.consumer;
    const { max_ack_pending = 0, max_waiting = FEW_WAITING } = cached.config;
    // If the backlog has gone to others, a pull that counts towards the budget, or is large, should not stay open.
    const busy = (grown || (share?.behind && share.traffic.size > 0)) && this.bearsGuard;
    const short = (pull.alwaysShort || busy) && !skipsUndelivered(cached.config);
    const expires = short ? Math.min(SHORT_PULL_MS, this.maxExpires) : this.maxExpires;
    open.add(amount.messages, expires, share !== undefined && amount.bytes > 0);
    // Once one request has won the pin, the server passes over the others that were made without its id.
    credit.oneAtATime = !pull.refills || max_waiting < FEW_WAITING || (pins && !this.pinId);
    if (grown) this.surplusWatch?.onPull();

    // A fetch that pulls again asks only for the time that it has left.
    const duration = Math.max(1, Math.min(expires, this.deadline - open.sentAt));
    const { options, body } = this.encoder.encode(amount, duration, this.pinId);
    const reply = this.subscription.getSubject().slice(0, -1) + tagOf(open.generation, amount, open.sentAt);
    const subject = `${context.prefix}.CONSUMER.MSG.NEXT.${stream}.${name}`;
    const expected = Math.min(credit.requested.messages, max_ack_pending > 0 ? max_ack_pending : Infinity);
    const keepAlive = grown ? this.termsWhileGrown() : undefined;
    this.subscription.pull(subject, body, reply, pull.limit.bytes > 0 ? 0 : expected, keepAlive);
    this.notify({ type: "next", options });
  }

  /** However slow the user becomes, no message times out that a window of 100 would have left on the server. */
  private termsWhileGrown(): KeepAliveTerms | undefined {
    const { consumer } = this;
    const terms = !this.keepAlive && consumer.expectsAcks && parseKeepAlive(true, consumer.cached.config);
    return terms ? keepAliveFor(terms, this.origin) : undefined;
  }

  private fit({ messages, bytes, expires }: Partial<PullLimits>): void {
    if (messages) this.credit.maxBatch = messages;
    if (expires) this.maxExpires = Math.min(this.pull.expires, expires);
    if (!bytes || bytes === Infinity) return;
    this.limitsBytes = true;
    this.credit.limitBytes(bytes);
  }

  // The window, as its owner and the watch on a surplus see it

  get received(): number {
    return this.monitor.received;
  }

  get limit(): number {
    return this.window?.size ?? this.credit.limit.messages;
  }

  get capacity(): number {
    return this.window?.capacity() ?? this.limit;
  }

  setPaused(paused: boolean): void {
    this.window?.setPaused(paused);
    this.refill();
  }

  holdAtLeast(count: number): void {
    this.window?.holdAtLeast(count);
    this.refill();
  }

  get stopped(): boolean {
    return this.state === "stopped";
  }

  private get outstanding(): number {
    return this.credit.held.messages + (this.stopped ? 0 : this.credit.requested.messages);
  }

  get grown(): boolean {
    return this.window?.isGrown(this.outstanding) ?? false;
  }

  surplus(): number {
    this.resize();
    return this.window?.surplus(this.outstanding) ?? 0;
  }

  shed(count: number): void {
    this.owner.onSurplus?.(count, Math.min(count, this.credit.requested.messages));
  }

  onShrunk(): void {
    this.owner.onShrunk?.();
  }

  // Recovery

  get healthy(): boolean {
    return this.state === "running" && this.core.connected && this.monitor.state !== "recovering";
  }

  get listening(): boolean {
    return this.state === "running" && this.core.connected && this.expectsMessages();
  }

  private expectsMessages(): boolean {
    return this.credit.requested.messages > 0 || this.monitor.state === "recovering" || this.backoff.waiting;
  }

  /** A request whose guard is used up to the very byte ends without a status, so it is written off after its expiry. */
  onTick(): void {
    const { open } = this;
    const { endAt } = open;
    if (!open.guarded || !this.listening || performance.now() < endAt + EXPIRY_GRACE_MS) return;
    const writeOff = (): void => {
      if (!open.guarded || open.endAt !== endAt || !this.listening) return;
      this.writeOffPulls();
      if (skipsUndelivered(this.consumer.cached.config)) this.refill();
      else this.onGuardTripped();
    };
    this.core.flush().then(writeOff, () => undefined);
  }

  onHeartbeatsMissed(): void {
    if (performance.now() >= this.deadline + EXPIRY_GRACE_MS) return this.end(this.outcome?.error);
    // Refused requests are being repeated already, and the last may have been accepted.
    const repeating =
      this.backoff.attempts > 0 && performance.now() - this.open.sentAt < this.pull.heartbeat * 1.5;
    if (this.backoff.waiting || repeating) return;
    if (this.pull.refills || this.consumer.cursor) this.recover();
    else this.end(new JetStreamError("heartbeats missed"));
  }

  onGap(): void {
    if (this.state === "running") this.recover();
  }

  repeatLostPulls(info: ConsumerInfo | undefined, askedAt: number): boolean {
    // The info does not count a request that was renewed after the question.
    const renewed = this.open.sentAt > askedAt ? 1 : 0;
    const lost = !info || showsLostPull({ ...info, num_waiting: info.num_waiting + renewed }, this.leader);
    this.leader = info?.cluster?.leader;
    if (!lost) return false;
    this.writeOffPulls();
    this.refill();
    return true;
  }

  onServerLeft(): void {
    this.monitor.onClusterChange();
  }

  onDisconnect(): void {
    this.watchdog.recovery.cancel();
    this.backoff.reset();
    this.writeOffPulls();
    if (this.outcome) this.endFetchIfDone();
    // An import's way back for replies ends with the connection, yet the server would serve the old pulls for as
    // long as their inbox has a subscriber. What it sent them would wait out `ack_wait`.
    if (this.state === "running" && this.consumer.isImported) this.resubscribe();
  }

  onReconnect(): void {
    if (this.state === "running" && this.started) this.recover();
  }

  checkConsumer(): void {
    if (this.state === "running" && this.core.connected) this.watchdog.recovery.start("checking");
  }

  /** Writes off the open requests, finds or replaces the consumer, and then calls `resume()`. */
  private recover(): void {
    if (!this.core.connected || this.state !== "running") return;
    this.writeOffPulls();
    if (this.owner.onLost) return this.owner.onLost();
    if (!this.options.bind) return this.watchdog.recovery.start("recovering");
    this.share?.traffic.expect(undefined);
    this.refill();
  }

  resume(): void {
    const { consumer, origin } = this;
    // Between the deletion of a consumer and its return, its stream may have been replaced too.
    origin.guard.invalidate();
    origin.guard.release();
    origin.cumulative = consumer.cumulative;
    consumer.markFound();
    this.leader = consumer.cached.cluster?.leader;
    this.monitor.onClusterChange();
    this.window?.meter.forgetRoundTrip();
    this.share?.traffic.expect(consumer.freshInfo);
    this.refill();
  }

  resubscribe(): void {
    this.subscription.moveTo(this.newInbox());
  }

  private newInbox(): string {
    return `${this.core.newInbox()}.*`;
  }

  /** A fetch waits for nothing to come back, unless it is an ordered consumer, which it can replace. */
  private required(): Resource[] {
    const { refills } = this.pull;
    if (this.options.abortOnMissing || (!refills && !this.consumer.cursor)) return ["stream", "consumer"];
    return refills ? [] : ["stream"];
  }

  private writeOffPulls(): void {
    this.open.writeOff();
    this.window?.meter.onPullEnded();
    this.share?.leave();
  }

  // The end. `Source` explains its steps: withdraw, end and dispose

  private endFetchIfDone(): void {
    const { credit, outcome } = this;
    if (credit.full) return this.options.repeats ? undefined : this.end();
    if (outcome && credit.requested.messages === 0) this.end(outcome.error);
  }

  /** While a request is open its messages may be on their way, so only its status or missed heartbeats end the fetch. */
  private onDeadline(): void {
    if (this.credit.requested.messages === 0) return this.end(this.outcome?.error);
    this.deadlineTimer = setTimeout(() => this.onDeadline(), EXPIRY_GRACE_MS);
  }

  onError(error: Error): void {
    this.end(error);
  }

  /** A handler may be reading from this consumer during a drain. */
  get drainsLast(): boolean {
    return !this.consumer.expectsAcks;
  }

  onDrain(limits: DrainLimits): Promise<void> | undefined {
    return this.owner.onConnectionDrain?.(limits);
  }

  onClose(): void {
    this.end();
    this.owner.onConnectionClose?.();
  }

  async stop(): Promise<void> {
    this.end();
    await this.unsubscribed?.catch(() => undefined);
    await this.withdrawal?.done;
  }

  closed(): Promise<void | Error> {
    return this.ended;
  }

  withdraw(): Promise<unknown> | undefined {
    const { consumer, core, open, subscription } = this;
    if (this.state !== "running") return this.unsubscribed;
    this.state = "stopping";
    this.watchdog.stop();
    this.share?.leave();
    clearTimeout(this.deadlineTimer);
    const reachable = core.connected && !core.isClosed() && !subscription.isClosed();
    if (!reachable || !(this.expectsMessages() || open.remain())) return void subscription.unsubscribe();
    if (!consumer.expectsAcks) return (this.unsubscribed = subscription.drain());
    this.withdrawal = new Withdrawal(consumer, subscription, open, !this.options.bind, () => this.holdsAny());
    return (this.unsubscribed = this.withdrawal.unsubscribed);
  }

  /** A pattern may have freed the places of messages whose naks wait for the stop. */
  private holdsAny(): boolean {
    return this.owner.holdsAny?.() ?? (this.received > 0 || this.credit.held.messages > 0);
  }

  end(error?: Error): void {
    const { consumer, owner } = this;
    if (this.state === "stopped") return;
    void this.withdraw();
    this.state = "stopped";
    // The server may still send messages that no one receives, which leaves a gap for the next fetch.
    if (consumer.cursor && this.expectsMessages()) consumer.cursor.broken = true;
    if (owner.onEnd) return owner.onEnd(error);
    this.dispose();
    afterHandBacks(this, consumer.expectsAcks, () => this.ended.resolve(error));
  }

  dispose(): void {
    this.surplusWatch?.stop();
    this.core.removeListener(this);
  }
}
