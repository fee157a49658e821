import type { ConsumerMessages as OfficialConsumerMessages, ConsumerNotification } from "@nats-io/jetstream";
import { deferred } from "@nats-io/nats-core";
import type { CoreConnection, DrainLimits } from "../../connection/core";
import { Broadcast } from "../../../util/broadcast";
import { PacedQueue, refuseIteration } from "../../../util/paced-queue";
import { whileProgressing, within } from "../../../util/waiting";
import { asError } from "../../../binding/errors/status";
import type { Delivery, JsMsg } from "../acks/message";
import { processChannel, traceCall } from "../diagnostics";
import type { ConsumerHandle } from "./handle";
import type { SessionSettings } from "./session-options";
import { afterHandBacks, type Source, type SourceOwner, STOP_TIMEOUT_MS } from "./source";
import { BASE_WINDOW } from "./window";

/**
 * The messages of a consume or fetch. `stop()` and `close()` still yield what is buffered, but nak what a grown window
 * holds beyond 100. A `break` or a throw naks all of it, so that another worker gets it at once.
 */
export interface ConsumerMessages extends Omit<OfficialConsumerMessages, typeof Symbol.asyncIterator> {
  /** For one `for await` loop. A consume that was given a callback has none. */
  [Symbol.asyncIterator](): AsyncIterator<JsMsg>;
}

/** A user's consume or fetch. It passes a source's messages to the callback or the loop, and leaves none unsettled. */
export class Session<S extends Source = Source> implements ConsumerMessages, SourceOwner {
  readonly source: S;
  readonly onSettled: SourceOwner["onSettled"];
  readonly onWorking: SourceOwner["onWorking"];
  private readonly core: CoreConnection;
  private readonly queue: PacedQueue<Delivery>;
  private readonly ended = deferred<void | Error>();
  private readonly notifications = new Broadcast<ConsumerNotification>();
  private failure: Error | undefined;
  /** Messages that the filter has kept from the user. */
  private screened = 0;
  /** Arrivals still to be handed back in place of the callback. */
  private toShed = 0;
  /** How many more arrivals the loop may have. Limited once a grown window has been told to stop. */
  private allowance = Infinity;
  /** The message on which the user broke or threw. */
  private leftOn: Delivery | undefined;
  /** The ack subject of the last message that was handed back under `AckPolicy.All`. */
  private lastHandedBack: string | undefined;

  constructor(
    private readonly consumer: ConsumerHandle,
    private readonly settings: SessionSettings,
    open: (session: Session) => S,
  ) {
    const { filter, callback } = settings;
    this.core = consumer.context.core;
    this.onSettled = filter?.onSettled.bind(filter);
    this.onWorking = filter?.onWorking?.bind(filter);
    this.queue = new PacedQueue<Delivery>({
      // As in nats.js, an iterator pulls nothing until it is read.
      onStart: () => this.source.start(),
      admits: filter && ((message) => this.admits(message)),
      onFinished: (message) => this.onFinished(message),
      onEnd: (unread, current) => this.onLoopLeft(unread, current),
    });
    this.source = open(this);
    if (callback) this.source.start();
  }

  onMessage(message: Delivery): void {
    if (this.source.state === "stopped") return this.handBack([message]);
    // Both limits are off unless a grown window is shrinking or stopping.
    if (this.toShed === 0 && this.allowance-- > 0) return this.offer(message);
    if (this.toShed > 0) this.toShed--;
    this.handBackAndFree([message]);
  }

  onStray(message: Delivery): void {
    this.onMessage(message);
  }

  private offer(message: Delivery): void {
    const { callback, filter } = this.settings;
    if (!callback) return this.queue.push(message);
    try {
      if (filter && !this.admits(message)) return this.onFinished(message);
      if (processChannel.start.hasSubscribers) traceCall(callback, message, this.core.serverAddress);
      else callback(message);
    } catch (thrown) {
      message.release();
      this.leftOn = message;
      return this.stop(asError(thrown));
    }
    this.onFinished(message);
  }

  private onFinished(message: Delivery): void {
    if (message.settlement === undefined) this.endKeepAlive(message);
    this.source.onFinished(message, true);
  }

  /** The user has had this message. Unless asked to, the client keeps it alive no longer. */
  private endKeepAlive(message: Delivery): void {
    if (!this.settings.keepAlive) message.release();
  }

  private admits(message: Delivery): boolean {
    if (this.settings.filter?.screen(message, this.readmit) !== false) return true;
    this.screened++;
    return false;
  }

  /** Deferred, since the filter calls this from within the user's own nak. */
  private readonly readmit = (message: Delivery): void => {
    if (this.source.state === "stopped") return this.handBack([message]);
    queueMicrotask(() => {
      if (this.source.state === "stopped") return this.handBack([message]);
      this.screened--;
      this.source.onReadmitted(message);
      this.offer(message);
    });
  };

  /** Runs `action` when the user has had every message that came before it. */
  inTurn(action: () => void): void {
    if (this.settings.callback) action();
    else this.queue.pushAction(action);
  }

  onNotification(notification: ConsumerNotification): void {
    this.notifications.post(notification);
  }

  onSurplus(count: number, requested = 0): void {
    const { queue } = this;
    if (this.settings.callback) this.toShed = requested;
    else this.handBackAndFree(queue.clear(Math.max(0, queue.length - count)));
  }

  /** Waiting messages now time out as with nats.js, so that a handler that hangs does not keep them. */
  onShrunk(): void {
    const { current, waiting } = this.queue;
    this.toShed = 0;
    if (this.settings.keepAlive) return;
    for (const message of current ? [current, ...waiting] : waiting) {
      if (message.batch.lease(message.at) === 0) continue;
      message.working();
      message.release();
    }
  }

  holdsAny(): boolean {
    return this.queue.length > 0 || this.source.withdrawal?.holdsNaks === true;
  }

  /** Hands back messages that have a place in the window, and that the user has not seen. */
  private handBackAndFree(messages: Delivery[]): void {
    if (messages.length > 0) this.consumer.cursor?.rewind(messages[0].seq);
    this.handBack(messages);
    for (const message of messages) this.source.onFinished(message, false);
  }

  /** Gives messages that the user never saw to whoever pulls next. That counts as a delivery. */
  private handBack(messages: Delivery[]): void {
    const { withdrawal } = this.source;
    if (messages.length === 0) return;
    if (!this.consumer.expectsAcks) return messages.forEach((message) => message.release());
    const nak = (): void => {
      this.requeueLeftOn();
      for (const message of messages) message.nak();
      if (this.consumer.cumulative) this.lastHandedBack = messages.at(-1)?.reply;
    };
    if (withdrawal) withdrawal.hold(nak);
    else nak();
  }

  /**
   * Under `AckPolicy.All`, the next reader's ack of a message that was handed back would settle the one on which the
   * user threw. So that one goes first, by a nak that leaves the user free to ack it after the loop.
   */
  private requeueLeftOn(): void {
    const { leftOn, core } = this;
    this.leftOn = undefined;
    if (this.consumer.cumulative && leftOn?.hasMetadata && !leftOn.settlement && core.writable)
      core.publishUnbuffered(leftOn.reply, "-NAK");
  }

  stop(error?: Error): void {
    if (this.source.state === "stopped") return;
    if (error || this.settings.callback) this.source.end(error);
    else this.beginStop(performance.now() + STOP_TIMEOUT_MS);
    this.shrink();
  }

  close(): Promise<void | Error> {
    this.stop();
    return this.ended;
  }

  closed(): Promise<void | Error> {
    return this.ended;
  }

  private beginStop(deadline: number): void {
    const { source } = this;
    if (source.state !== "running") return;
    const unsubscribed = source.withdraw();
    if (unsubscribed) void within(unsubscribed, deadline).then(() => source.end());
    else source.end();
  }

  /** Leaves the loop no more messages than nats.js could have, counting those that are still on their way. */
  private shrink(): void {
    const { queue } = this;
    if (!this.source.grown || this.allowance < Infinity) return;
    const kept = BASE_WINDOW - (queue.current ? 1 : 0);
    this.allowance = kept - queue.length;
    this.handBackAndFree(queue.clear(kept));
  }

  /** Acks that are issued now are still sent, and later ones are not. */
  onConnectionClose(): void {
    this.shrink();
  }

  /** Unlike `stop()`, a drain lets the user have all that is on its way. */
  async onConnectionDrain(limits: DrainLimits): Promise<void> {
    const { source, queue } = this;
    this.beginStop(limits.deadline);
    await source.withdrawal?.onDrain(limits);
    await source.withdraw();
    if (queue.state === "reading" && (await whileProgressing(this.ended, () => queue.handed, limits))) return;
    // Acks would now come too late, so only messages that need none are still yielded.
    source.end();
    if (this.consumer.expectsAcks) this.handBack(queue.clear());
  }

  /** The user still gets what is buffered. */
  onEnd(error: Error | undefined): void {
    this.failure = error;
    this.queue.end(error);
    if (this.queue.state === "unread") this.finish();
  }

  /** The source ends before the naks, or the server would send those messages here again. */
  private onLoopLeft(unread: Delivery[], current: Delivery | undefined): void {
    this.source.end();
    if (current) this.endKeepAlive(current);
    this.leftOn = current;
    this.handBackAndFree(unread);
    this.finish();
  }

  private finish(): void {
    this.settings.filter?.onEnd?.();
    this.source.dispose();
    const done = (): void => {
      this.notifications.end();
      this.ended.resolve(this.failure);
    };
    afterHandBacks(this.source, this.consumer.expectsAcks, () => {
      const { core, lastHandedBack } = this;
      if (!lastHandedBack || !core.connected || core.isClosed()) return done();
      // The server takes acks in order but apart from pulls, so the next reader could overtake the naks.
      core.requestBuffered(lastHandedBack, "+WPI", STOP_TIMEOUT_MS).then(done, done);
    });
  }

  status(): AsyncIterable<ConsumerNotification> {
    return this.notifications.listen();
  }

  [Symbol.asyncIterator](): AsyncIterator<Delivery> {
    return this.settings.callback ? refuseIteration() : this.iterator();
  }

  iterator(): AsyncIterableIterator<Delivery> {
    const iterator = this.queue[Symbol.asyncIterator]();
    const leave = iterator.return?.bind(iterator);
    iterator.return = async () => {
      await leave?.();
      if (this.queue.state === "over") await this.ended;
      return { value: undefined, done: true };
    };
    return iterator;
  }

  getReceived(): number {
    return this.source.received - this.screened;
  }

  getProcessed(): number {
    return this.settings.callback ? this.getReceived() : this.queue.handed;
  }

  getPending(): number {
    return this.queue.length;
  }
}
