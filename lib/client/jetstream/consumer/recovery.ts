import { type ConsumerInfo, type ConsumerNotification, JetStreamApiCodes } from "@nats-io/jetstream";
import { asError } from "../../../binding/errors/status";
import { Backoff, retry } from "../../../util/retry";
import { attemptTimeout, classify, hasCode } from "../api";
import type { OrderedCursor } from "./cursor";
import type { ConsumerHandle } from "./handle";
import type { ConsumerMonitor } from "./monitor";
import type { ReaderOwner } from "./reader";

/** The puller or push receiver that a recovery works for. */
export interface RecoveryTarget {
  notify(notification: ConsumerNotification): void;
  /** Moves to a new subscription, so that nothing more is heard from the consumer being replaced. */
  resubscribe(deliverSubject: string | undefined): void;
  /** The consumer is there, or cannot be asked about. */
  resume(): void;
  end(error: Error): void;
  readonly findConsumer?: ReaderOwner["findConsumer"];
}

/** Looks for a consumer until it is back or, if it is ordered, replaces it. The monitor says how long to go on. */
export class Recovery {
  private search: AbortController | undefined;
  private replacing = false;
  /** Reset by a message, not by a success, so that a gap that recurs causes no busy loop. */
  private readonly replacements = new Backoff();
  private receivedAtReplacement = 0;

  constructor(
    private readonly consumer: ConsumerHandle,
    private readonly monitor: ConsumerMonitor,
    private readonly target: RecoveryTarget,
  ) {}

  start(state: "recovering" | "checking"): void {
    if (!this.monitor.beginSearch(state)) return;
    this.search?.abort();
    const { signal } = (this.search = new AbortController());
    const { cursor } = this.consumer;
    (cursor ? this.restore(cursor, signal) : this.find(signal)).catch((error: unknown) => {
      if (!signal.aborted) this.target.end(asError(error));
    });
  }

  cancel(): void {
    // Whether the replacement will exist is unknown, and the old consumer is no longer listened to.
    if (this.replacing && this.consumer.cursor) this.consumer.cursor.broken = true;
    this.replacing = false;
    this.search?.abort();
    this.monitor.state = "watching";
  }

  private async find(signal: AbortSignal): Promise<void> {
    const { consumer } = this;
    const { findConsumer } = this.target;
    const backoff = new Backoff();
    const attempt = (): Promise<ConsumerInfo> =>
      findConsumer?.(attemptTimeout(consumer.context, backoff.attempts - 1), signal) ?? consumer.probe();
    const retryIf = (error: unknown): boolean => {
      if (this.onFailure(error, false) === "retry") return true;
      // Pulls go on. So does the search, if the owner of `findConsumer` waits for its outcome.
      if (!findConsumer) this.search?.abort();
      this.resume(findConsumer ? "checking" : "watching");
      return true;
    };
    const info = await retry(attempt, { backoff, signal, retryIf });
    if (signal.aborted) return;
    consumer.remember(info);
    this.resume("watching");
  }

  /** An ordered consumer lives on one server: if that does not answer, another must take over. */
  private async restore(cursor: OrderedCursor, signal: AbortSignal): Promise<void> {
    try {
      const info = cursor.broken ? undefined : await this.consumer.probe();
      if (info && !signal.aborted) cursor.confirm(info.delivered.consumer_seq);
    } catch (error) {
      if (signal.aborted) return;
      cursor.broken = true;
      this.onFailure(error, false);
    }
    const retryIf = (error: unknown): boolean => {
      this.replacing = false;
      cursor.broken = true;
      return this.onFailure(error, true) === "retry";
    };
    while (cursor.broken && !signal.aborted) {
      if (this.monitor.received !== this.receivedAtReplacement) this.replacements.reset();
      this.receivedAtReplacement = this.monitor.received;
      await retry(() => this.replace(cursor, signal), { backoff: this.replacements, signal, retryIf });
    }
    if (!signal.aborted) this.resume("watching");
  }

  private async replace(cursor: OrderedCursor, signal: AbortSignal): Promise<void> {
    const { consumer, target } = this;
    if (consumer.isPullConsumer()) target.notify({ type: "reset", name: consumer.name });
    await consumer.checkStream(cursor);
    signal.throwIfAborted();
    this.replacing = true;
    await consumer.replace(cursor, (subject) => target.resubscribe(subject));
    signal.throwIfAborted();
    this.replacing = false;
    this.monitor.createFailures = 0;
    target.notify({ type: "ordered_consumer_recreated", name: consumer.name });
  }

  /** Tells the user what is missing. @throws the error, if it ends the session. */
  private onFailure(error: unknown, replacing: boolean): "retry" | "resume" {
    const { monitor, target } = this;
    const { stream, name } = this.consumer;
    const resource = hasCode(error, JetStreamApiCodes.StreamNotFound) ? "stream" : "consumer";
    const missing = classify(error) === "missing" ? resource : undefined;
    const next = monitor.onFailure(missing, replacing);
    if (missing === "stream") {
      const failures = replacing ? { consumerCreateFails: monitor.createFailures } : {};
      target.notify({ type: "stream_not_found", name: stream, ...failures });
    } else if (missing) {
      target.notify({ type: "consumer_not_found", name, stream, count: monitor.notFound });
    }
    if (next === "stop") throw error;
    return next;
  }

  private resume(state: "watching" | "checking"): void {
    const paused = this.monitor.state === "recovering";
    this.monitor.state = state;
    if (paused) this.target.resume();
  }
}
