import { type ConsumerNotification, JetStreamError } from "@nats-io/jetstream";
import { retryDelay } from "../util/waiting";
import { asError } from "../errors/status";
import type { ConsumerHandle } from "../jetstream/consumer/handle";
import { attemptTimeout, classify, type Host } from "../jetstream/api";
import { Broadcast } from "../util/broadcast";
import type { FailurePolicy } from "../processing/attempts";
import { checkConfig } from "../processing/checks";
import { ConsumerConfigError } from "../processing/errors";
import type { Destination } from "./destination";
import type { ReceiverStatus } from "./types";

export interface Supervised {
  host: Host;
  destination: Destination;
  consumer: ConsumerHandle;
  policy: FailurePolicy;
}

const ALARMS: readonly ConsumerNotification["type"][] = [
  "consumer_deleted",
  "consumer_not_found",
  "stream_not_found",
  "no_responders",
  "heartbeats_missed",
];

/** Keeps a receiver's status. After any sign of trouble it asks about the consumer until that answers again. */
export class Supervisor {
  current: ReceiverStatus = { type: "ok" };
  private readonly board = new Broadcast<ReceiverStatus>();
  private run = 0;
  private checking = false;
  private muted = false;
  private timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly id: string,
    private readonly parts: Supervised,
    private readonly events: { onMissing(): void; onFatal(error: Error): void },
  ) {}

  listen(): AsyncIterable<ReceiverStatus> {
    return this.board.listen(this.current);
  }

  onNotification(notification: ConsumerNotification): void {
    if (notification.type === "exceeded_limits") this.report(new JetStreamError(notification.description));
    else if (ALARMS.includes(notification.type)) this.check();
  }

  onDisconnect(): void {
    this.cancel();
    this.set({ type: "connecting" });
  }

  check(): void {
    if (this.checking || this.muted || !this.parts.host.context.protocol.connected) return;
    this.checking = true;
    void this.attempt(this.run, 0);
  }

  /** While muted, a missing consumer is no news: the receiver is deleting it. */
  mute(muted: boolean): void {
    this.muted = muted;
    if (muted) this.cancel();
    else this.check();
  }

  /** A failure that leaves the receiver as it was. */
  report(error: Error): void {
    this.parts.host.context.protocol.log.error?.(`receiver ${this.id}: ${error.message}`);
    this.board.post({ type: "error", error });
    this.board.post(this.current);
  }

  end(last?: ReceiverStatus): void {
    this.mute(true);
    if (last) this.set(last);
    this.board.end();
  }

  private async attempt(run: number, failures: number): Promise<void> {
    const { host, destination, consumer, policy } = this.parts;
    try {
      const info = await destination.refresh(consumer.cached, attemptTimeout(host.context, failures));
      if (run !== this.run) return;
      // It may have been made again, as one that would lose messages.
      checkConfig(info.config, policy);
      consumer.cached = info;
      this.checking = false;
      return this.set({ type: "ok" });
    } catch (thrown) {
      if (run !== this.run) return;
      const error = asError(thrown);
      if (error instanceof ConsumerConfigError || classify(error) === "forbidden")
        return this.events.onFatal(error);
      if (classify(error) === "missing") this.events.onMissing();
      this.set({ type: classify(error) === "missing" ? "destination-not-found" : "error", error });
    }
    this.timer = setTimeout(() => void this.attempt(run, failures + 1), retryDelay(failures + 1)).unref();
  }

  private cancel(): void {
    this.run++;
    this.checking = false;
    clearTimeout(this.timer);
  }

  private set(status: ReceiverStatus): void {
    if (status.type === this.current.type) return;
    const detail = "error" in status ? `: ${status.error.message}` : "";
    const level = status.type === "fatal-error" ? "error" : "info";
    this.parts.host.context.protocol.log[level]?.(`receiver ${this.id}: ${status.type}${detail}`);
    this.board.post((this.current = status));
  }
}
