import {
  ClosedConnectionError,
  createInbox,
  deferred,
  DrainingConnectionError,
  InvalidArgumentError,
  InvalidOperationError,
  type Msg,
  type MsgCallback,
  type MsgHdrs,
  type Payload,
  type PermissionViolationError,
  type PublishOptions,
  type ServerInfo,
  type Stats,
  type Subscription,
} from "@nats-io/nats-core";
import { type AckWriter, isFinal, type PreparedAck, RingAckWriter } from "../../binding/acks";
import type { Batch } from "../../binding/batch";
import type { Command } from "../../binding/command";
import * as commands from "../../binding/commands";
import { type BridgeEvents, NativeBridge, type SocketControl } from "../../binding/native-bridge";
import type { StoredQuery, StoredRecord } from "../../binding/stored";
import { OfficialQueue, type ServerFeatures } from "../compat/core";
import { OfficialPublisher } from "../compat/publisher";
import { checkOptions, checkSubject } from "../../util/arguments";
import { reportCallbackError } from "../../binding/errors/callback";
import type { NatsStatus } from "../../binding/errors/codes";
import {
  asError,
  errorFor,
  KeepAliveExpiredError,
  NatsStatusError,
  UnsentError,
} from "../../binding/errors/status";
import { within } from "../../util/waiting";
import type { AckKeeper, ConnectionListener, CoreConnection, RecordSink, RecordSubscription } from "./core";
import { Drops } from "./drops";
import { Flushes } from "./flushes";
import { encodeHeaders } from "./headers";
import type { Log } from "./log";
import type { FullOptions, Limits, Settings } from "./options";
import { payloadLength } from "./payload";
import { type Inbox, SharedInbox } from "./replies";
import { nextSerial, PendingReply, type Withdraw } from "./request";
import { State } from "./state";
import { StoredReads } from "./stored-reads";
import { NativeSubscription } from "./subscription";
import { Transport } from "./transport";
import type { Status } from "./types";

/** The connection behind the user's `NatsConnection`: its state, what it sends, and where what arrives goes. */
export class ConnectionCore implements CoreConnection, BridgeEvents {
  state = State.Open;
  readonly closed = deferred<void | Error>();
  readonly options: FullOptions;
  readonly limits: Limits;
  readonly log: Log;
  readonly features: ServerFeatures;
  readonly transport: Transport;
  readonly bridge: NativeBridge;
  readonly socket: SocketControl;
  readonly acks: AckWriter;
  readonly flushes: Flushes;
  readonly publisher: OfficialPublisher;
  readonly stats: Stats = { inBytes: 0, outBytes: 0, inMsgs: 0, outMsgs: 0 };
  readonly listeners = new Set<ConnectionListener>();
  readonly subscriptions = new Map<number, NativeSubscription>();
  readonly sharedInbox: SharedInbox = new SharedInbox(this);
  ackKeeper: AckKeeper | undefined;
  lastSid = 0;
  private stateBeforeClose = State.Open;
  private lostInDrain = 0;
  private reservedBytes = 0;
  private readonly statusQueues = new Set<OfficialQueue<Status>>();
  private readonly storedReads = new StoredReads(this);
  private readonly drops = new Drops(this);
  private readonly unsent = deferred<[acks: number, publishes: number, unconfirmed: number]>();

  constructor(private readonly settings: Settings) {
    const { options, limits } = settings;
    this.options = options;
    this.limits = limits;
    this.log = settings.log;
    this.transport = new Transport(settings, this);
    this.features = this.transport.features;
    const pings = { pingInterval: options.pingInterval || 120_000, maxPingOut: options.maxPingOut || 2 };
    this.bridge = new NativeBridge({ inboundLimit: limits.inboundBytes, ...pings }, this, this.transport);
    this.socket = this.bridge.control;
    this.flushes = new Flushes(this, this.bridge);
    this.publisher = new OfficialPublisher(this, this.sharedInbox, options);
    this.acks = new RingAckWriter(this.bridge, this.stats);
  }

  get connected(): boolean {
    return this.transport.connected;
  }

  get relayed(): boolean {
    return this.bridge.relayed;
  }

  get writable(): boolean {
    return this.state < State.Disconnecting;
  }

  get info(): ServerInfo | undefined {
    return this.transport.info;
  }

  get serverError(): Error | undefined {
    return this.transport.serverError;
  }

  get maxPayload(): number {
    return this.transport.maxPayload;
  }

  get serverAddress(): string {
    return this.transport.loop.server.listen;
  }

  isClosed(): boolean {
    return this.state >= State.Closing;
  }

  isDraining(): boolean {
    return (this.isClosed() ? this.stateBeforeClose : this.state) !== State.Open;
  }

  advance(state: State): void {
    if (state > this.state) this.state = state;
  }

  silence(): number | undefined {
    return this.isClosed() ? undefined : this.bridge.native.silence();
  }

  addListener(listener: ConnectionListener): void {
    this.listeners.add(listener);
  }

  removeListener(listener: ConnectionListener): void {
    this.listeners.delete(listener);
  }

  notify(event: Exclude<keyof ConnectionListener, "onDrain" | "drainsLast">): void {
    for (const listener of [...this.listeners]) listener[event]?.();
  }

  statuses(): AsyncIterable<Status> {
    const queue: OfficialQueue<Status> = new OfficialQueue(() => this.statusQueues.delete(queue));
    if (this.state === State.Closed) queue.end();
    else this.statusQueues.add(queue);
    return queue;
  }

  emit(status: Status): void {
    for (const queue of this.statusQueues) queue.push(status);
  }

  report(error: Error): void {
    this.log.error?.(error.message);
    this.emit({ type: "error", error });
  }

  /** Throws if the connection is in this state or a later one. */
  refuseFrom(state: State): void {
    if (this.state >= state)
      throw this.isClosed() ? new ClosedConnectionError() : new DrainingConnectionError();
  }

  checkCanPublish(subject: string): void {
    this.refuseFrom(State.Flushing);
    checkSubject("subject", subject);
  }

  checkCanSubscribe(subject: string): void {
    this.refuseFrom(State.FinishingReads);
    checkSubject("subject", subject);
  }

  checkSize(name: string, size: number): void {
    if (size <= this.maxPayload) return;
    throw InvalidArgumentError.format(
      name,
      `max_payload size exceeded: ${size} bytes, of ${this.maxPayload}`,
    );
  }

  checkContent(payload: Payload, headers?: MsgHdrs): number {
    return this.fill(commands.unbuffered(""), payload, headers);
  }

  reserveOutbound(bytes: number): void {
    if (bytes > 0) this.checkOutboundLimit("");
    this.reservedBytes += bytes;
  }

  private checkOutboundLimit(subject: string): void {
    const { outboundBytes } = this.limits;
    // The official JetStream client acks by publishing.
    if (
      !this.bridge.ring.holds(outboundBytes - this.reservedBytes) ||
      !this.writable ||
      subject.startsWith("$JS.ACK.")
    )
      return;
    throw new NatsStatusError(
      "NATS_INSUFFICIENT_BUFFER",
      `${outboundBytes} bytes already wait to be sent: await flush() or your sends, or raise 'limits.outboundBytes'`,
    );
  }

  /** Gives a message its content, or throws. Returns the payload's length, for `send`. */
  fill(message: commands.Publication, payload: Payload = "", headers?: MsgHdrs): number {
    // The headers go first: reading them may run the caller's code, which could change the payload.
    if (headers) message.headers = encodeHeaders(headers);
    const length = payloadLength(payload);
    message.body = payload;
    this.checkSize("payload", length + headerLength(message));
    if (commands.isBuffered(message)) this.checkOutboundLimit(message.subject);
    return length;
  }

  /** Sends a message straight after `fill`. */
  send(message: commands.Publication, length: number, reply = ""): void {
    if (!this.writable) return;
    message.reply = reply;
    this.stats.outMsgs++;
    this.stats.outBytes += length + headerLength(message);
    this.bridge.ring.write(message, length);
    this.log.trace?.(`publishing ${length} bytes to ${message.subject}`);
  }

  write(command: Command): void {
    if (this.writable) this.bridge.ring.write(command);
  }

  /** The way to write raw bytes in nats.js, which programs reach by a cast. */
  sendCommand(): never {
    throw new InvalidOperationError("raw protocol commands cannot be sent: use the connection's methods");
  }

  publish(subject: string, payload?: Payload, options?: PublishOptions): void {
    const { reply, headers } = checkOptions("options", options);
    if (reply) checkSubject("reply", reply);
    this.publishBuffered(subject, payload, reply || "", headers);
  }

  publishBuffered(subject: string, payload?: Payload, reply?: string, headers?: MsgHdrs): void {
    const message = commands.buffered(subject);
    this.send(message, this.fill(message, payload, headers), reply);
  }

  publishUnbuffered(subject: string, payload?: Payload, reply?: string, headers?: MsgHdrs): void {
    const message = commands.unbuffered(subject);
    this.send(message, this.fill(message, payload, headers), reply);
  }

  publishAtMostOnce(subject: string, payload: Payload, headers?: MsgHdrs): void {
    if (this.connected) this.checkOutboundLimit(subject);
    const message = commands.atMostOnce(subject);
    const length = this.fill(message, payload, headers);
    if (this.connected) this.send(message, length);
  }

  requestBuffered(
    subject: string,
    payload: Payload | undefined,
    timeout: number,
    headers?: MsgHdrs,
    inbox: Inbox = this.sharedInbox,
  ): Promise<Msg> {
    const serial = nextSerial();
    const message = commands.buffered(subject, serial, timeout);
    const length = this.fill(message, payload, headers);
    const pending = new PendingReply(serial, inbox, subject, timeout, this.withdraw);
    this.send(message, length, pending.inbox);
    return pending.reply();
  }

  readonly withdraw: Withdraw = (serial) => this.write(commands.withdraw(serial));

  requestSync(subject: string, timeout: number): string {
    return this.bridge.callSync(commands.requestSync(subject, timeout));
  }

  expectReply(subject: string, timeout: number): PendingReply {
    return new PendingReply(nextSerial(), this.sharedInbox, subject, timeout);
  }

  failReply(inbox: string, cause: Error): void {
    this.sharedInbox.find(inbox)?.onReply(cause);
  }

  readStored(query: StoredQuery): Promise<StoredRecord> | undefined {
    return this.storedReads.start(query);
  }

  flush(): Promise<void> {
    return this.flushes.start();
  }

  afterArrivals(callback: () => void): void {
    this.bridge.afterArrivals(callback);
  }

  newInbox(): string {
    return createInbox(this.options.inboxPrefix);
  }

  subscribeCallback(subject: string, callback: MsgCallback<Msg>): Subscription {
    return new NativeSubscription(this, subject, { callback });
  }

  subscribeRecords(subject: string, queue: string | undefined, sink: RecordSink): RecordSubscription {
    const callback = (error: Error | null): void => void (error && sink.onError(error));
    return new NativeSubscription(this, subject, { queue, callback }, sink);
  }

  onMessage(sid: number, batch: Batch, at: number): void {
    this.stats.inMsgs++;
    this.stats.inBytes += batch.contentSize(at);
    this.log.trace?.(`received ${batch.contentSize(at)} bytes on ${batch.subject(at)}`);
    const subscription = this.subscriptions.get(sid);
    if (subscription) subscription.receive(batch, at);
    // No one will settle it, and a keep-alive would withhold it from every other worker.
    else this.acks.releaseKeepAlive(batch, at);
  }

  isInbox(sid: number): boolean {
    return this.subscriptions.get(sid)?.onInboxClosed !== undefined;
  }

  onPermissionViolation(error: PermissionViolationError): void {
    [...this.subscriptions.values()].find((each) => each.isRefusedBy(error))?.refuse(error);
    this.sharedInbox.onPermissionViolation(error);
  }

  onTooLong(sid: number, length: number): void {
    const problem = `makes a protocol line of ${length} bytes, above the server's 'max_control_line'`;
    this.subscriptions.get(sid)?.refuse(InvalidArgumentError.format("subject", problem));
  }

  reportDropped(subscription: Subscription, count: number): void {
    this.drops.add(subscription, count);
  }

  onReturned(ack: PreparedAck, guard: number): void {
    this.ackKeeper?.keep(ack, guard);
  }

  onRefused(status: NatsStatus, text: string): void {
    this.report(errorFor(status, text));
  }

  onLeaseExpired(sequence: number, ackSubject: string): void {
    this.report(new KeepAliveExpiredError(sequence, ackSubject));
  }

  onThrow(thrown: unknown, where = "a subscription's callback"): void {
    reportCallbackError(where, thrown);
    // The error's message may quote a payload, as that of JSON.parse does.
    this.log.error?.(`a subscription's callback threw ${asError(thrown).name}`);
    this.emit({ type: "error", error: asError(thrown) });
  }

  onUnconfirmed(count: number): void {
    // A flush on the next connection does not confirm these writes. At a close the addon reports them itself.
    if (this.isDraining() && this.writable) this.lostInDrain += count;
  }

  onClosed(acks: number, publishes: number, unconfirmed: number): void {
    const held = this.ackKeeper?.held().filter(isFinal).length ?? 0;
    this.unsent.resolve([acks + held, publishes, unconfirmed + this.lostInDrain]);
  }

  async close(cause?: Error, timeout = this.settings.closeTimeout): Promise<void> {
    if (!this.isClosed()) void this.shutDown(cause, performance.now() + timeout);
    await this.closed;
  }

  private async shutDown(cause: Error | undefined, deadline: number): Promise<void> {
    this.stateBeforeClose = this.state;
    this.advance(State.Closing);
    this.transport.stopDialling(cause ?? errorFor("NATS_CONNECTION_CLOSED", ""));
    this.notify("onClose");
    // The shared inbox goes last: acks that were held over a reconnect may still wait for their stream's info.
    for (const each of this.subscriptions.values()) if (each !== this.sharedInbox.subscription) each.close();
    const released = this.ackKeeper?.released();
    if (released) await within(released, deadline);
    for (const each of this.subscriptions.values()) each.close();

    this.advance(State.Disconnecting);
    this.bridge.native.close(deadline - performance.now());
    const counts = await this.unsent;
    const unsent = counts.some((count) => count > 0) ? new UnsentError(...counts) : undefined;
    this.flushes.failAll();
    this.drops.report();
    if (unsent) this.report(unsent);
    if (cause) this.log.error?.(`closed: ${cause.message}`);
    else this.log.info?.("closed");
    this.emit({ type: "close" });
    for (const queue of this.statusQueues) queue.end();
    this.advance(State.Closed);
    this.closed.resolve(cause ?? unsent);
  }
}

function headerLength({ headers }: commands.Publication): number {
  return headers === "" ? 0 : Buffer.byteLength(headers);
}
