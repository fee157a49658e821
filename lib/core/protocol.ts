import { isUint8Array } from "node:util/types";
import {
  ClosedConnectionError,
  type ConnectionOptions,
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
import { checkCount, checkSubject, invalid } from "../errors/arguments";
import type { NatsStatus } from "../errors/codes";
import { asError, errorFor, KeepAliveExpiredError, NatsStatusError, UnsentError } from "../errors/status";
import type { Batch } from "../native/batch";
import { type Command, command } from "../native/command";
import { Op } from "../native/layout";
import type { Request, SubscriptionImpl } from "../official/core";
import { encodeHeaders } from "./headers";
import type { Settings } from "./options";
import type { AckKeeper } from "./participant";
import { PendingReply } from "./request";
import { NativeSubscription } from "./subscription";
import { Transport } from "./transport";
import { within } from "./waiting";
import { Wire, type WireEvents } from "./wire";

/** The protocol handler behind a connection, and the `publisher` of its messages. */
export class Protocol extends Transport implements WireEvents {
  readonly wire: Wire;
  ackKeeper: AckKeeper | undefined;
  /** Whether the addon has been told to close: nothing written from then on is sent. */
  sealed = false;
  draining = false;
  private readonly dropped = new Map<NativeSubscription, number>();
  private readonly leftBehind = deferred<[acks: number, publishes: number, unconfirmed: number]>();

  constructor(options: ConnectionOptions, publisher: Publisher, settings: Settings) {
    super(options, publisher, settings);
    const { interval: pingInterval, maxOut: maxPingOut } = this.heartbeats;
    this.wire = new Wire({ inboundLimit: settings.limits.inboundBytes, pingInterval, maxPingOut }, this);
  }

  override publish(subject: string, payload?: Payload, options?: PublishOptions): void {
    if (options?.reply) checkSubject("reply", options.reply);
    this.send(command(Op.Publish, subject), payload, options?.reply || "", options?.headers);
  }

  /** Gives a command whose subjects have been checked its content, or throws. Returns the payload's length. */
  complete(message: Command, payload: unknown = "", reply = "", headers?: MsgHdrs): number {
    const length = payloadLength(payload);
    message.body = payload as Payload;
    message.reply = reply;
    if (headers) message.headers = encodeHeaders(headers);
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
    const length = this.complete(message, payload, reply, headers);
    if (this.sealed) return;
    this.outMsgs++;
    this.outBytes += length + headerLength(message);
    this.log.trace?.(`publishing ${length} bytes to ${message.subject}`);
    this.wire.ring.write(message, length);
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

  /** A request on the shared inbox. */
  ask(subject: string, payload: unknown, timeout: number, headers?: MsgHdrs): Promise<Msg> {
    const pending = this.expectReply(subject, timeout);
    try {
      this.send(command(Op.Publish, subject, 0, timeout), payload, pending.inbox, headers);
    } catch (error) {
      pending.cancel();
      return Promise.reject(asError(error));
    }
    return pending.reply();
  }

  expectReply(subject: string, timeout: number): PendingReply {
    this.openInbox();
    return new PendingReply(this.muxSubscriptions, subject, timeout);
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
    this.log.debug?.(`subscribing to ${subject}`);
    this.wire.ring.write(subscribe);
  }

  override unsub(subscription: SubscriptionImpl, max?: number): void {
    if (max) checkCount("max", max, 1);
    if (this.isClosed()) return;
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
    const released = this.ackKeeper?.released();
    if (!released) return this.roundTrip(flushed);
    void released.then(() => {
      this.roundTrip(flushed).catch(() => undefined);
      if (this.sealed) this.failFlushes();
    });
    return flushed;
  }

  onMessage(sid: number, batch: Batch, at: number): void {
    this.inMsgs++;
    this.inBytes += batch.contentSize(at);
    this.log.trace?.(`received ${batch.contentSize(at)} bytes on ${batch.subject(at)}`);
    this.subscription(sid)?.receive(batch, at);
  }

  onDropped(sid: number, count: number): void {
    const subscription = this.subscription(sid);
    if (!subscription) return;
    this.reportDropped(subscription, count);
    subscription.tap?.onDropped(count);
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
    this.ackKeeper?.keep(ack);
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
    this.dispatchStatus({ type: "error", error: asError(thrown) });
  }

  onClosed(acks: number, publishes: number, unconfirmed: number): void {
    this.leftBehind.resolve([acks + (this.ackKeeper?.count() ?? 0), publishes, unconfirmed]);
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
    for (const listener of [...this.listeners]) listener.stop();
    this.closed.resolve(cause ?? unsent);
  }

  private subscription(sid: number): NativeSubscription | undefined {
    return this.subscriptions.get(sid) as NativeSubscription | undefined;
  }
}

function headerLength({ headers }: Command): number {
  return headers === "" ? 0 : Buffer.byteLength(headers);
}

function payloadLength(payload: unknown): number {
  if (typeof payload === "string") return Buffer.byteLength(payload);
  if (payload instanceof Uint8Array || isUint8Array(payload)) return payload.length;
  // nats.js throws a TypeError here.
  throw new TypeError(invalid("payload", "must be a string or a Uint8Array", typeof payload).message);
}
