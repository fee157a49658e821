import type { ConsumerInfo } from "@nats-io/jetstream";
import { apiRequest, classify } from "../../../client/jetstream/api";
import type { ConsumerHandle } from "../../../client/jetstream/consumer/handle";
import { shortestAckWait } from "../../../client/jetstream/consumer/session-options";

/** Keep-alive renews a message within a third of `ack_wait`, so the rest is left from any moment of contact. */
const SAFE_SHARE = 2 / 3;
/** Under a tiny `ack_wait`, an answer must still be able to arrive in time. */
const MIN_SAFE_MS = 500;
const QUESTIONS_PER_SPAN = 4;

export interface LapseEvents {
  /**
   * The server has answered after keep-alive may have lapsed. `cutOff`: it could not be reached. Otherwise the JS
   * thread was too busy to ask, and the addon has probably kept the messages alive.
   */
  onLateAnswer(info: ConsumerInfo, cutOff: boolean): void;
  /** Keep-alive has lapsed, and nothing is known of what happened since. */
  onLapse(): void;
  /** Messages may start again. */
  onContact(): void;
}

/**
 * Knows until when the server cannot have given the worker's messages to another client. An answer from the consumer's
 * leader shows that the keep-alives sent before the question have arrived. An idle worker asks too, since a message
 * can spend longer than `ack_wait` on its way here.
 */
export class LapseWatch {
  private safeUntil = 0;
  /** Questions since the last answer. A blocked thread asks none, so this counts only the server's silence. */
  private unanswered = 0;
  private askedAt = 0;
  private span = 0;
  private timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly consumer: ConsumerHandle,
    private readonly events: LapseEvents,
  ) {}

  /** While disconnected nothing starts either: its ack might be lost, and it would run again after later messages. */
  get isSafe(): boolean {
    return this.consumer.context.core.connected && performance.now() < this.safeUntil;
  }

  get isCutOff(): boolean {
    return this.unanswered > QUESTIONS_PER_SPAN;
  }

  /** Call when nothing is on its way to the worker: before its first pull, or its first on a new connection. */
  start(): void {
    this.schedule();
    this.unanswered = 0;
    this.safeUntil = performance.now() + this.span;
  }

  onReconnect(): void {
    if (performance.now() < this.safeUntil) return void this.ask();
    this.events.onLapse();
    this.start();
  }

  stop(): void {
    clearTimeout(this.timer);
  }

  private schedule(): void {
    this.stop();
    this.span = Math.max(MIN_SAFE_MS, shortestAckWait(this.consumer.cached.config) * SAFE_SHARE);
    this.timer = setTimeout(() => {
      this.schedule();
      this.unanswered++;
      void this.ask();
    }, this.span / QUESTIONS_PER_SPAN).unref();
  }

  private async ask(): Promise<void> {
    const { span, events } = this;
    const { context, stream, name } = this.consumer;
    if (!context.core.connected) return;
    const askedAt = (this.askedAt = performance.now());
    try {
      // Not `probe()`, whose short timeout an answer behind large messages would miss.
      const info = await apiRequest<ConsumerInfo>(
        context,
        `CONSUMER.INFO.${stream}.${name}`,
        undefined,
        span,
      );
      if (!isFromLeader(info)) return;
      if (performance.now() >= this.safeUntil) events.onLateAnswer(info, this.isCutOff);
    } catch (error) {
      // A consumer that does not exist delivers to no one.
      if (classify(error) !== "missing") return;
    }
    this.unanswered = 0;
    this.safeUntil = Math.max(this.safeUntil, askedAt + span);
    if (this.isSafe) events.onContact();
    else if (askedAt === this.askedAt) void this.ask();
  }
}

/** While there is no leader, a replica that lags may answer. */
export function isFromLeader({ cluster }: ConsumerInfo): boolean {
  return !cluster || Boolean(cluster.leader);
}
