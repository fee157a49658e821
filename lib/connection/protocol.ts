import {
  ClosedConnectionError,
  type ConnectionOptions,
  createInbox,
  type MsgCallback,
  type Subscription,
  type Deferred,
  deferred,
  DrainingConnectionError,
  InvalidArgumentError,
  type Msg,
  type MsgHdrs,
  type Payload,
  type Publisher,
  type PublishOptions,
} from "@nats-io/nats-core";
import { checkCount, checkOptions, checkSubject } from "../errors/arguments";
import type { NatsStatus } from "../errors/codes";
import { asError, errorFor, KeepAliveExpiredError, NatsStatusError, UnsentError } from "../errors/status";
import type { Batch } from "../bridge/batch";
import { type Command, command } from "../bridge/command";
import { Op, RecordWord } from "../bridge/layout";
import type { Request, SubscriptionImpl } from "../compat/core";
import { encodeHeaders } from "./headers";
import type { Settings } from "./options";
import type {
  AckKeeper,
  ConnectionListener,
  CoreConnection,
  RecordSink,
  RecordSubscription,
  StoredQuery,
} from "./core";
import { type AckWriter, isFinal, returnedAck, RingAckWriter } from "../bridge/acks";
import { decodeStored, type StoredRecord } from "../bridge/stored";
import { payloadLength } from "./payload";
import { type Inbox, SharedInbox } from "./replies";
import { PendingReply, type Withdraw } from "./request";
import { NativeSubscription } from "./subscription";
import { Transport } from "./transport";
import { within } from "../util/waiting";
import { NativeBridge, type BridgeEvents } from "../bridge/native-bridge";

/** The protocol handler behind a connection, and the `publisher` of its messages. */
export class Protocol extends Transport implements BridgeEvents, CoreConnection {
  readonly wire: NativeBridge;
  readonly sharedInbox: Inbox = new SharedInbox(this);
  readonly acks: AckWriter;
  private storedReads = 0;
  ackKeeper: AckKeeper | undefined;
  /** Whether the addon has been told to close: nothing written from then on is sent. */
  sealed = false;
  /** Whether the last status has been dispatched. */
  finished = false;
  draining = false;
  private lostInDrain = 0;
  private readonly dropped = new Map<NativeSubscription, number>();
  private readonly leftBehind = deferred<[acks: number, publishes: number, unconfirmed: number]>();

  constructor(options: ConnectionOptions, publisher: Publisher, settings: Settings) {
    super(options, publisher, settings);
    const { interval: pingInterval, maxOut: maxPingOut } = this.heartbeats;
    this.wire = new NativeBridge(
      { inboundLimit: settings.limits.inboundBytes, pingInterval, maxPingOut },
      this,
    );
    this.acks = new RingAckWriter(this.wire, this);
  }

  get writable(): boolean {
    return !this.sealed;
  }

  get serverAddress(): string {
    return this.server.listen;
  }

  get limits(): Settings["limits"] {
    return this.settings.limits;
  }

  isDraining(): boolean {
    return this.draining;
  }

  addListener(listener: ConnectionListener): void {
    this.participants.add(listener);
  }

  removeListener(listener: ConnectionListener): void {
    this.participants.delete(listener);
  }

  silence(): number | undefined {
    return this.isClosed() ? undefined : this.wire.link.silence();
  }

  afterArrivals(callback: () => void): void {
    this.wire.afterArrivals(callback);
  }

  newInbox(): string {
    return createInbox(this.options.inboxPrefix);
  }

  checkCanPublish(subject: string): void {
    if (this.isClosed()) throw new ClosedConnectionError();
    if (this.noMorePublishing) throw new DrainingConnectionError();
    checkSubject("subject", subject);
  }

  checkContent(payload: Payload, headers?: MsgHdrs): number {
    return this.complete(command(Op.PublishUnbuffered), payload, "", headers);
  }

  publishUnbuffered(subject: string, payload?: Payload, reply?: string, headers?: MsgHdrs): void {
    this.send(command(Op.PublishUnbuffered, subject), payload, reply, headers);
  }

  publishAtMostOnce(subject: string, payload: Payload, headers?: MsgHdrs): void {
    const { outboundBytes } = this.limits;
    if (this.connected && this.wire.ring.holds(outboundBytes)) {
      throw new NatsStatusError(
        "NATS_INSUFFICIENT_BUFFER",
        `${outboundBytes} bytes already wait to be sent: await flush(), or raise 'limits.outboundBytes'`,
      );
    }
    const message = command(Op.PublishUnbuffered, subject);
    message.extra = 1;
    const length = this.complete(message, payload, "", headers);
    if (this.connected) this.write(message, length);
  }

  requestBuffered(subject: string, payload: Payload, timeout: number, headers?: MsgHdrs): Promise<Msg> {
    return this.ask(subject, payload, timeout, headers);
  }

  requestUnbuffered(subject: string, payload: Payload, timeout: number): Promise<Msg> {
    const message = command(Op.PublishUnbuffered, subject);
    const length = this.complete(message, payload);
    const pending = this.expectReply(subject, timeout);
    message.reply = pending.inbox;
    this.write(message, length);
    return pending.reply();
  }

  requestSync(subject: string, timeout: number): string {
    return this.wire.callSync(command(Op.AskSync, subject, 0, timeout));
  }

  failReply(inbox: string, cause: Error): void {
    this.muxSubscriptions.get(inbox.slice(inbox.lastIndexOf(".") + 1))?.resolver(cause, {} as Msg);
  }

  readStored({ prefix, stream, sequence, subject, timeout }: StoredQuery): Promise<StoredRecord> | undefined {
    // Each read takes a helper thread.
    if (this.storedReads >= 4 || !this.connected || this.isClosed()) return undefined;
    this.storedReads++;
    // The pending reply gets no message: it gives the read the timeout, refusals and close of any request.
    const pending = this.expectReply(`${prefix}.STREAM.MSG.GET.${stream}`, timeout);
    const request = command(Op.GetMessage, stream, 0, sequence);
    request.reply = prefix;
    request.extra = Math.ceil(timeout);
    // cnats puts the subject into JSON as it is.
    request.body = JSON.stringify(subject).slice(1, -1);
    let record: StoredRecord;
    this.wire.call(request, (batch, at) => {
      this.storedReads--;
      record = decodeStored(batch, at);
      pending.resolver(null, {} as Msg);
    });
    return pending.reply().then(() => record);
  }

  subscribeCallback(subject: string, callback: MsgCallback<Msg>): Subscription {
    return this.subscribe(new NativeSubscription(this, subject, { callback }));
  }

  subscribeRecords(subject: string, queue: string | undefined, sink: RecordSink): RecordSubscription {
    const subscription = NativeSubscription.tapped(this, subject, queue, sink);
    this.subscribe(subscription);
    return Object.assign(subscription, {
      pull: (to: string, body: string, reply: string, expected: number) => {
        subscription.requestSubject = to;
        this.send(command(Op.PublishUnbuffered, to, subscription.sid, expected), body, reply);
      },
      moveTo: (to: string) => this.resub(subscription, to),
    });
  }

  override publish(subject: string, payload?: Payload, options?: PublishOptions): void {
    const { reply, headers } = checkOptions("options", options);
    if (reply) checkSubject("reply", reply);
    this.send(command(Op.Publish, subject), payload, reply || "", headers);
  }

  /** Gives a command whose subjects have been checked its content, or throws. Returns the payload's length. */
  complete(message: Command, payload: unknown = "", reply = "", headers?: MsgHdrs): number {
    // The headers go first: reading them may run the caller's code, which could change the payload.
    if (headers) message.headers = encodeHeaders(headers);
    const length = payloadLength(payload);
    message.body = payload as Payload;
    message.reply = reply;
    this.checkSize("payload", length + headerLength(message));

    const { outboundBytes } = this.settings.limits;
    const full = message.op === Op.Publish && this.wire.ring.holds(outboundBytes);
    // The official JetStream client acks by publishing.
    if (full && !this.sealed && !message.subject.startsWith("$JS.ACK.")) {
      throw new NatsStatusError(
        "NATS_INSUFFICIENT_BUFFER",
        `${outboundBytes} bytes already wait to be sent: await flush(), or raise 'limits.outboundBytes'`,
      );
    }
    return length;
  }

  send(message: Command, payload?: unknown, reply?: string, headers?: MsgHdrs): void {
    this.write(message, this.complete(message, payload, reply, headers));
  }

  /** Sends a command straight after `complete`, which gave the length. */
  write(message: Command, length: number): void {
    if (this.sealed) return;
    this.outMsgs++;
    this.outBytes += length + headerLength(message);
    this.wire.ring.write(message, length);
    this.log.trace?.(`publishing ${length} bytes to ${message.subject}`);
  }

  checkSize(name: string, size: number): void {
    if (size <= this.maxPayload) return;
    throw InvalidArgumentError.format(
      name,
      `max_payload size exceeded: ${size} bytes, of ${this.maxPayload}`,
    );
  }

  checkCanSubscribe(subject: string): void {
    if (this.isClosed()) throw new ClosedConnectionError();
    if (this.draining) throw new DrainingConnectionError();
    checkSubject("subject", subject);
  }

  /** A request, which is not sent if its timeout passes while the connection is down. Throws for bad input. */
  ask(
    subject: string,
    payload: unknown,
    timeout: number,
    headers?: MsgHdrs,
    inbox = this.sharedInbox,
  ): Promise<Msg> {
    const message = command(Op.Publish, subject, 0, timeout);
    const length = this.complete(message, payload, "", headers);
    const pending = new PendingReply(inbox, subject, timeout, this.withdraw);
    message.id = pending.serial;
    message.reply = pending.inbox;
    this.write(message, length);
    return pending.reply();
  }

  readonly withdraw: Withdraw = (serial) => {
    if (!this.sealed) this.wire.ring.write(command(Op.Release, "", serial));
  };

  expectReply(subject: string, timeout: number): PendingReply {
    return new PendingReply(this.sharedInbox, subject, timeout);
  }

  /** Whether any request still waits. */
  awaitsReplies(): boolean {
    return this.muxSubscriptions.size() > 0 || this.subscriptions.all().some((each) => each.requestSubject);
  }

  override request(request: Request): Request {
    this.openInbox();
    this.muxSubscriptions.add(request);
    return request;
  }

  private openInbox(): void {
    if (this.subscriptions.getMux()) return;
    const subject = `${this.muxSubscriptions.init(this.options.inboxPrefix)}*`;
    const callback = this.muxSubscriptions.dispatcher();
    const inbox = new NativeSubscription(this, subject, { callback });
    this.subscriptions.setMux(inbox);
    this.subscribe(inbox);
  }

  override _sub(subscription: NativeSubscription): void {
    const { subject, sid, queue = "", tap } = subscription;
    const subscribe = command(Op.Subscribe, subject, sid, tap?.keepAlive?.interval);
    subscribe.reply = queue;
    subscribe.extra = tap?.keepAlive?.max ?? 0;
    this.wire.ring.write(subscribe);
    this.log.debug?.(`subscribing to ${subject}`);
  }

  override unsub(subscription: SubscriptionImpl, max?: number): void {
    if (max) checkCount("max", max, 1);
    // Also while closing, or the naks that a consumer sends then would come back to its own open pull.
    if (this.sealed) return;
    const later = max !== undefined && max > subscription.received ? max : undefined;
    this.log.debug?.(`unsubscribing from ${subscription.subject}${later ? ` after ${later}` : ""}`);
    this.wire.ring.write(command(Op.Unsubscribe, "", subscription.sid, later));
    subscription.max = max || undefined;
  }

  override onServerError(text: string): void {
    // A subscription that the server refused is dropped without an unsubscribe, but the addon must forget it too.
    const before = this.subscriptions.all();
    super.onServerError(text);
    for (const subscription of before)
      if (!this.subscriptions.get(subscription.sid)) this.unsub(subscription);
  }

  override flush(flushed: Deferred<void> = deferred()): Promise<void> {
    // Kept acks go out some time after the reconnect, and the flush must follow them.
    const earlier = this.connected || !this.ackKeeper ? this.ackKeeper?.released() : this.roundTrip();
    if (!earlier) return this.roundTrip(flushed);
    earlier.then(
      () => {
        void this.flush(flushed);
        if (this.sealed) this.failFlushes();
      },
      (error: Error) => {
        if (this.isClosed()) flushed.catch(() => undefined);
        flushed.reject(error);
      },
    );
    return flushed;
  }

  onMessage(sid: number, batch: Batch, at: number): void {
    this.inMsgs++;
    this.inBytes += batch.contentSize(at);
    this.log.trace?.(`received ${batch.contentSize(at)} bytes on ${batch.subject(at)}`);
    const subscription = this.subscription(sid);
    if (subscription) return subscription.receive(batch, at);
    // No one will settle it, and a keep-alive would withhold it from every other worker.
    const lease = batch.word(at, RecordWord.Lease);
    if (lease !== 0) this.wire.ring.write({ ...command(Op.Release), lease });
  }

  isInbox(sid: number): boolean {
    const subscription = this.subscription(sid);
    if (!subscription || subscription.tap) return false;
    return subscription === this.subscriptions.getMux() || subscription.requestSubject !== undefined;
  }

  onDropped(sid: number, count: number): void {
    const subscription = this.subscription(sid);
    if (!subscription) return;
    this.reportDropped(subscription, count);
    subscription.missed(count);
  }

  /** One status per subscription tells of all that it lost in a pass of the event loop. */
  reportDropped(subscription: NativeSubscription, count: number): void {
    if (this.dropped.size === 0) setImmediate(() => this.announceDropped());
    this.dropped.set(subscription, (this.dropped.get(subscription) ?? 0) + count);
  }

  private announceDropped(): void {
    for (const [sub, dropped] of this.dropped) {
      this.log.error?.(`dropped ${dropped} messages for ${sub.subject}: the application is too slow`);
      const status = { type: "slowConsumer", sub, pending: sub.getPending(), dropped } as const;
      this.dispatchStatus(status);
    }
    this.dropped.clear();
  }

  onReturned(ack: Command): void {
    this.ackKeeper?.keep(...returnedAck(ack));
  }

  onRefused(status: NatsStatus, text: string): void {
    this.report(errorFor(status, text));
  }

  onLeaseExpired(sid: number, sequence: number, ackSubject: string): void {
    const error = new KeepAliveExpiredError(sequence, ackSubject);
    this.report(error);
    this.subscription(sid)?.tap?.onKeepAliveExpired(error);
  }

  onThrow(thrown: unknown): void {
    // nats.js prints it too, and then reads no more from that socket.
    console.error("nats-native: a subscription's callback threw", thrown);
    // Its message may quote a payload, as that of JSON.parse does.
    this.log.error?.(`a subscription's callback threw ${asError(thrown).name}`);
    this.dispatchStatus({ type: "error", error: asError(thrown) });
  }

  override onDown(status: NatsStatus, errno: number, text: string, unconfirmed = 0): void {
    // A flush on the next connection says nothing of these. At a close the addon reports them itself.
    if (this.draining && !this.sealed) this.lostInDrain += unconfirmed;
    super.onDown(status, errno, text);
  }

  onClosed(acks: number, publishes: number, unconfirmed: number): void {
    const kept = this.ackKeeper?.held().filter(isFinal).length ?? 0;
    this.leftBehind.resolve([acks + kept, publishes, unconfirmed + this.lostInDrain]);
  }

  override async close(cause?: Error, patience = this.settings.closeTimeout): Promise<void> {
    if (!this._closed) void this.shut(cause, patience);
    await this.closed;
  }

  private async shut(cause: Error | undefined, patience: number): Promise<void> {
    const deadline = performance.now() + patience;
    this._closed = true;
    this.abandonDialling(cause ?? errorFor("NATS_CONNECTION_CLOSED", ""));
    for (const participant of [...this.participants]) participant.onClose?.();
    // The inbox goes last: acks that were kept over a reconnect may still wait for a look at their stream.
    const { subscriptions } = this;
    for (const each of subscriptions.all()) if (each !== subscriptions.getMux()) subscriptions.cancel(each);
    const released = this.ackKeeper?.released();
    if (released) await within(released, deadline);
    this.muxSubscriptions.close();
    for (const each of subscriptions.all()) subscriptions.cancel(each);

    this.sealed = true;
    this.wire.link.close(deadline - performance.now());
    const counts = await this.leftBehind;
    const unsent = counts.some((count) => count > 0) ? new UnsentError(...counts) : undefined;
    this.failFlushes();
    this.announceDropped();
    if (unsent) this.report(unsent);
    if (cause) this.log.error?.(`closed: ${cause.message}`);
    else this.log.info?.("closed");
    this.dispatchStatus({ type: "close" });
    // In line behind the events: stopping at once would drop those that came while the reader was busy.
    for (const listener of this.listeners) listener.push(() => listener.stop());
    this.finished = true;
    this.closed.resolve(cause ?? unsent);
  }

  private subscription(sid: number): NativeSubscription | undefined {
    return this.subscriptions.get(sid) as NativeSubscription | undefined;
  }
}

function headerLength({ headers }: Command): number {
  return headers === "" ? 0 : Buffer.byteLength(headers);
}
