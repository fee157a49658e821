import {
  ClosedConnectionError,
  deferred,
  InvalidOperationError,
  type Msg as OfficialMsg,
  type MsgCallback,
  type PermissionViolationError,
  type Publisher,
  TimeoutError,
} from "@nats-io/nats-core";
import type { Batch } from "../../binding/batch";
import type { Command } from "../../binding/command";
import * as commands from "../../binding/commands";
import { HeldRecords } from "../../binding/held-records";
import type { NativeBridge } from "../../binding/native-bridge";
import { passAsSubscription } from "../compat/core";
import { checkCount, checkDuration, checkFunction, checkOptions, checkToken } from "../../util/arguments";
import { PacedQueue, refuseIteration } from "../../util/paced-queue";
import type { CoreConnection, KeepAliveTerms, RecordSink, RecordSubscription } from "./core";
import { isThenable } from "./credentials";
import { Message } from "./message";
import type { Msg, Status, SubscriptionOptions } from "./types";

/** The connection, as its subscriptions see it. */
export interface SubscriptionHost extends CoreConnection {
  readonly publisher: Publisher;
  readonly bridge: NativeBridge;
  /** By sid. Each subscription enters and removes itself. */
  readonly subscriptions: Map<number, NativeSubscription>;
  lastSid: number;
  emit(status: Status): void;
  onThrow(thrown: unknown, where: string): void;
  write(command: Command): void;
  fill(message: commands.Publication, payload: Uint8Array): number;
  send(message: commands.Publication, length: number, reply: string): void;
}

/** The subscription of nats.js, with an iterator that shares the event loop and has a bound. */
export class NativeSubscription implements RecordSubscription {
  readonly closed = deferred<void | Error>();
  readonly backlog = new PacedQueue<Message>({
    onFinished: (message) => this.held.remove(message),
    onEnd: () => {
      this.held.clear();
      this.stop();
    },
  });
  callback: MsgCallback<OfficialMsg>;
  /** Where the requests go whose replies arrive here. If the server refuses that subject, this subscription ends. */
  requestSubject: string | undefined;
  /** Set on a subscription that takes the replies to requests. */
  onInboxClosed: ((refusal?: Error) => void) | undefined;
  readonly queue: string | undefined;
  private sid = 0;
  private received = 0;
  private max: number | undefined;
  private readonly iterable: boolean;
  private readonly slowLimit: number;
  private slow = false;
  private stopped = false;
  private drained: Promise<void> | undefined;
  private timer: NodeJS.Timeout | undefined;
  private readonly held = new HeldRecords();

  /** Checks the options, and subscribes. With a `sink`, the callback is given only errors. */
  constructor(
    private readonly host: SubscriptionHost,
    private subject: string,
    given: SubscriptionOptions | undefined,
    readonly sink?: RecordSink,
  ) {
    const { queue, max, timeout, callback, slow } = checkOptions("options", given);
    if (queue != null && queue !== "") checkToken("queue", queue);
    if (max != null && max !== 0 && max !== Infinity) checkCount("max", max, 1);
    if (timeout != null) checkDuration("timeout", timeout);
    if (callback != null) checkFunction("callback", callback);
    this.slowLimit = slow == null ? Infinity : checkCount("slow", slow);
    this.queue = queue || undefined;
    this.iterable = !callback;
    this.callback =
      (callback as MsgCallback<OfficialMsg> | undefined) ??
      ((error, message) => this.enqueue(error, message));
    // The error is made now, so that its stack shows who subscribed.
    if (timeout) this.timer = setTimeout((error) => this.expire(error), timeout, new TimeoutError());
    this.subscribe();
    if (max && max !== Infinity) this.unsubscribe(max);
  }

  private subscribe(): void {
    const { host, subject } = this;
    this.sid = ++host.lastSid;
    host.subscriptions.set(this.sid, this);
    host.write(commands.subscribe(subject, this.sid, this.queue, this.sink?.keepAlive));
    host.log.debug?.(`subscribing to ${subject}`);
  }

  receive(batch: Batch, at: number): void {
    this.received++;
    if (this.sink) return this.sink.onRecord(batch, at);
    if (this.timer) this.cancelTimeout();
    this.call(null, new Message(batch, at, this.host.publisher));
    if (this.max !== undefined && this.received >= this.max) this.unsubscribe();
  }

  /** A callback that throws or rejects is reported, and the subscription goes on. */
  private call(error: Error | null, message: Msg): void {
    try {
      const result = this.callback(error, message);
      if (result !== undefined && isThenable(result)) result.then(undefined, this.onThrow);
    } catch (thrown) {
      this.onThrow(thrown);
    }
  }

  private readonly onThrow = (thrown: unknown): void => {
    const queue = this.queue ? ` (queue "${this.queue}")` : "";
    this.host.onThrow(thrown, `subscription callback for "${this.subject}"${queue}`);
  };

  private enqueue(error: Error | null, message: OfficialMsg): void {
    const { host, backlog, held } = this;
    if (error) return this.stop(error);
    if (held.bytes >= host.limits.subscriptionBytes) {
      host.reportDropped(this, 1);
    } else {
      held.add(message as Message);
      backlog.push(message as Message);
    }
    const wasSlow = this.slow;
    this.slow = backlog.length > this.slowLimit;
    if (this.slow && !wasSlow) host.emit({ type: "slowConsumer", sub: this, pending: backlog.length });
  }

  pull(subject: string, body: Uint8Array, reply: string, expected: number, keepAlive?: KeepAliveTerms): void {
    const message = commands.pull(subject, this.sid, expected, keepAlive);
    this.requestSubject = subject;
    this.host.send(message, this.host.fill(message, body), reply);
  }

  moveTo(subject: string): void {
    if (this.host.isClosed()) return;
    this.sendUnsubscribe();
    this.host.subscriptions.delete(this.sid);
    this.subject = subject;
    this.subscribe();
  }

  unsubscribe(max?: number): void {
    this.sendUnsubscribe(max);
    if (this.max === undefined || this.received >= this.max) this.close();
  }

  private sendUnsubscribe(max?: number): void {
    if (max) checkCount("max", max, 1);
    // Also while closing, or the naks that a consumer sends then would come back to its own open pull.
    if (!this.host.writable) return;
    const later = max !== undefined && max > this.received ? max : undefined;
    this.host.log.debug?.(`unsubscribing from ${this.subject}${later ? ` after ${later}` : ""}`);
    this.host.write(commands.unsubscribe(this.sid, later));
    this.max = max || undefined;
  }

  drain(): Promise<void> {
    if (this.host.isClosed()) return Promise.reject(new ClosedConnectionError());
    if (this.stopped) return Promise.reject(new InvalidOperationError("subscription is already closed"));
    if (this.drained) return this.drained;
    const close = (): void => this.close();
    this.cancelTimeout();
    this.sendUnsubscribe();
    return (this.drained = this.host.flush().then(close, close));
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (!this.host.isClosed() && !this.stopped) await this.drain();
  }

  isRefusedBy({ operation, subject, queue }: PermissionViolationError): boolean {
    return operation === "publish"
      ? subject === this.requestSubject
      : subject === this.subject && queue === this.queue;
  }

  refuse(error: Error): void {
    this.cancelTimeout();
    this.call(error, {} as Msg);
    this.close(error);
    // The server has already dropped the subscription, but the addon has not.
    this.sendUnsubscribe();
  }

  /** Takes no more messages. `closed` resolves once the reader has had the buffered ones. */
  close(error?: Error): void {
    this.host.subscriptions.delete(this.sid);
    if (this.stopped) return;
    this.cancelTimeout();
    const finish = (): void => {
      this.closed.resolve(error);
      this.stop();
      this.onInboxClosed?.(error);
    };
    if (this.iterable) this.backlog.pushAction(finish);
    else finish();
  }

  /** Ends the iterator, after the messages that wait. */
  stop(error?: Error): void {
    if (this.stopped) return;
    this.stopped = true;
    this.backlog.end(error);
    if (!this.iterable) return;
    this.closed.resolve(error);
    if (this.host.subscriptions.has(this.sid)) this.unsubscribe();
  }

  private expire(error: Error): void {
    this.stop(error);
    if (this.iterable) return;
    this.call(error, {} as Msg);
    this.closed.resolve(error);
    this.unsubscribe();
  }

  private cancelTimeout(): void {
    if (this.timer) clearTimeout(this.timer);
    this.timer = undefined;
  }

  [Symbol.asyncIterator](): AsyncIterableIterator<Msg> {
    return this.iterable ? this.backlog[Symbol.asyncIterator]() : refuseIteration();
  }

  isDraining(): boolean {
    return this.drained !== undefined;
  }

  isClosed(): boolean {
    return this.stopped;
  }

  getSubject(): string {
    return this.subject;
  }

  getID(): number {
    return this.sid;
  }

  getMax(): number | undefined {
    return this.max;
  }

  getReceived(): number {
    return this.received;
  }

  getProcessed(): number {
    return this.iterable ? this.backlog.handed : this.received;
  }

  getPending(): number {
    return this.backlog.length;
  }
}

passAsSubscription(NativeSubscription);
