import type { Msg, SubscriptionOptions } from "@nats-io/nats-core";
import { checkCount, checkDuration, checkFunction, checkOptions, checkToken } from "../errors/arguments";
import type { KeepAliveExpiredError } from "../errors/status";
import type { Batch } from "../bridge/batch";
import { HeldRecords } from "../bridge/held-records";
import { SubscriptionImpl } from "../compat/core";
import { Message } from "./message";
import type { Protocol } from "./protocol";
import { PacedQueue, refuseIteration } from "../util/paced-queue";

/** Takes a subscription's records as they are, in place of a callback. */
export interface RecordSink {
  onRecord(batch: Batch, at: number): void;
  /** Messages arrived, but were past the inbound limit. */
  onDropped(count: number): void;
  onKeepAliveExpired(error: KeepAliveExpiredError): void;
  /** The server refused the subscription. */
  onError(error: Error): void;
  /** How often the addon tells the server that unsettled messages are in progress, and for how long. */
  readonly keepAlive: { interval: number; max: number } | undefined;
}

export function checkSubscriptionOptions(given: SubscriptionOptions | undefined): SubscriptionOptions {
  const { queue, max, timeout, callback, slow } = checkOptions("options", given);
  // The official class copies every key onto itself, so one that is undefined would hide a method.
  const options: SubscriptionOptions = {};
  if (queue !== undefined && queue !== null && queue !== "") {
    checkToken("queue", queue);
    options.queue = queue;
  }
  if (max !== undefined && max !== null && max !== 0 && max !== Infinity)
    options.max = checkCount("max", max, 1);
  if (timeout !== undefined && timeout !== null) options.timeout = checkDuration("timeout", timeout);
  if (callback !== undefined && callback !== null) {
    checkFunction("callback", callback);
    options.callback = callback;
  }
  if (slow !== undefined && slow !== null) checkCount("slow", slow);
  return options;
}

/** The official subscription, with an iterator that shares the event loop and has a bound. */
export class NativeSubscription extends SubscriptionImpl {
  declare protocol: Protocol;
  tap: RecordSink | undefined;
  private readonly backlog = new PacedQueue<Message>({
    onFinished: (message) => this.held.remove(message),
    onEnd: () => this.stop(),
  });
  private readonly held = new HeldRecords();

  static tapped(
    protocol: Protocol,
    subject: string,
    queue: string | undefined,
    tap: RecordSink,
  ): NativeSubscription {
    const callback = (error: Error | null): void => {
      if (error) tap.onError(error);
    };
    const subscription = new NativeSubscription(
      protocol,
      subject,
      checkSubscriptionOptions({ queue, callback }),
    );
    subscription.tap = tap;
    return subscription;
  }

  receive(batch: Batch, at: number): void {
    this.received++;
    if (this.tap) return this.tap.onRecord(batch, at);
    try {
      this.callback(null, new Message(batch, at, this.protocol));
    } finally {
      this.endAtMax();
    }
  }

  /** Messages were dropped at the inbound limit. The server has counted them towards `max`. */
  missed(count: number): void {
    if (this.tap) return this.tap.onDropped(count);
    this.received += count;
    this.endAtMax();
  }

  private endAtMax(): void {
    if (this.max !== undefined && this.received >= this.max) this.unsubscribe();
  }

  /** The state of its `for await` loop, for a drain to wait on. */
  get reader(): PacedQueue<Message> {
    return this.backlog;
  }

  override push(entry: Msg | (() => void)): void {
    if (typeof entry === "function") {
      this.backlog.pushAction(entry);
    } else if (this.held.bytes >= this.protocol.settings.limits.subscriptionBytes) {
      this.protocol.reportDropped(this, 1);
    } else {
      this.held.add(entry as Message);
      this.backlog.push(entry as Message);
    }
  }

  override stop(error?: Error): void {
    super.stop(error);
    this.backlog.end(error);
  }

  override [Symbol.asyncIterator](): AsyncIterableIterator<Msg> {
    return this.noIterator ? refuseIteration() : this.backlog[Symbol.asyncIterator]();
  }

  override getProcessed(): number {
    return this.noIterator ? this.received : this.backlog.handed;
  }

  override getPending(): number {
    return this.backlog.length;
  }
}
