import type { Subscription } from "@nats-io/nats-core";
import type { Log } from "./log";
import type { SlowConsumerStatus, Status } from "./types";

const WARNING_INTERVAL_MS = 60_000;

/** Reports the messages that a connection drops at `limits.subscriptionBytes`. */
export class Drops {
  private readonly unreported = new Map<Subscription, number>();
  private total = 0;
  private nextWarning = 0;

  constructor(private readonly connection: { readonly log: Log; emit(status: Status): void }) {}

  /** One status per subscription tells of all that it lost in a pass of the event loop. */
  add(subscription: Subscription, count: number): void {
    if (this.unreported.size === 0) setImmediate(() => this.report());
    this.unreported.set(subscription, (this.unreported.get(subscription) ?? 0) + count);
  }

  report(): void {
    const { connection } = this;
    for (const [sub, dropped] of this.unreported) {
      this.total += dropped;
      const text = `dropped ${dropped} messages for ${sub.getSubject()}: more than 'limits.subscriptionBytes' wait to be read`;
      if (connection.log.error) connection.log.error(text);
      else this.warn(text);
      connection.emit({
        type: "slowConsumer",
        sub,
        pending: sub.getPending(),
        dropped,
      } as SlowConsumerStatus);
    }
    this.unreported.clear();
  }

  /** A program need not read `status()`, and a loss must not go unnoticed. */
  private warn(text: string): void {
    const now = performance.now();
    if (now < this.nextWarning) return;
    this.nextWarning = now + WARNING_INTERVAL_MS;
    process.emitWarning(`nats-native ${text}`, {
      code: "NATS_MESSAGES_DROPPED",
      detail: `The connection has dropped ${this.total} so far. It warns once a minute at most; status() reports every loss.`,
    });
  }
}
