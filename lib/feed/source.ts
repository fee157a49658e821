import type { ConsumerNotification } from "@nats-io/jetstream";
import type { PullHandle } from "../jetstream/consumer/consumers";
import type { Delivery } from "../jetstream/acks/message";
import type { PullSession } from "../jetstream/consumer/pull-session";
import { RecordFloat } from "../bridge/layout";
import { Backlog } from "../processing/health";
import { Item } from "./message";
import { type Outlet, OUTLET_ROOM } from "./outlet";
import type { Timeline } from "./timeline";

/** Also how often an idle feed learns how far its consumer has looked. */
const HEARTBEAT = 2000;

/**
 * Reads one consumer for as long as it delivers without a gap. An ordered consumer would replace itself, and skip
 * in silence what had been removed meanwhile.
 */
export class Source {
  readonly backlog: Backlog;
  private loop: PullSession | undefined;
  private delivered = 0;
  private stopped = false;
  /** Their credit returns when the reader has made room. */
  private readonly withheld: Delivery[] = [];

  /** `onLost` is called once at most, and not after `stop()`. */
  constructor(
    readonly consumer: PullHandle,
    private readonly timeline: Timeline<Item>,
    private readonly outlet: Outlet,
    private readonly onLost: (error?: Error) => void,
  ) {
    this.backlog = new Backlog(consumer);
  }

  /** Starts or goes on, if the outlet has room. */
  pull(): void {
    if (this.stopped || this.outlet.full) return;
    this.loop ??= this.consume();
    for (const message of this.withheld.splice(0)) this.loop.release(message);
  }

  stop(): void {
    this.stopped = true;
    this.loop?.stop();
  }

  private consume(): PullSession {
    const loop = this.consumer.startConsume(
      {
        max_messages: OUTLET_ROOM,
        idle_heartbeat: HEARTBEAT,
        bind: true,
        callback: (message) => this.onMessage(message as Delivery),
      },
      { managed: true },
    );
    void loop.closed().then((error) => this.lose(error ?? undefined));
    void (async (): Promise<void> => {
      for await (const notification of loop.status()) this.onNotification(notification);
    })();
    return loop;
  }

  private onMessage(message: Delivery): void {
    if (this.stopped) return;
    if (message.hasMetadata) {
      if (message.batch.float(message.at, RecordFloat.DeliverySequence) !== ++this.delivered)
        return this.lose();
      this.backlog.note(message);
      this.timeline.accept(message.seq, new Item(message));
    }
    if (this.outlet.full) this.withheld.push(message);
    else this.loop?.release(message);
  }

  private onNotification(notification: ConsumerNotification): void {
    if (this.stopped) return;
    if (notification.type === "heartbeat") {
      const { lastConsumerSequence, lastStreamSequence } = notification;
      if (lastConsumerSequence > this.delivered) this.lose();
      else if (lastConsumerSequence === this.delivered) this.timeline.caughtUp(lastStreamSequence);
    } else if (["heartbeats_missed", "no_responders", "consumer_deleted"].includes(notification.type)) {
      this.lose();
    }
  }

  private lose(error?: Error): void {
    if (this.stopped) return;
    this.stop();
    this.onLost(error);
  }
}
