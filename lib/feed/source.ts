import type { ConsumerAPI, ConsumerInfo, ConsumerNotification } from "@nats-io/jetstream";
import type { Delivery } from "../jetstream/acks/message";
import type { JetStreamContext } from "../jetstream/api";
import { PullHandle } from "../jetstream/consumer/consumers";
import type { PullSession } from "../jetstream/consumer/pull-session";
import { ConsumerWatch } from "../processing/watch";
import { Item } from "./message";
import { type FeedQueue, QUEUE_LIMIT } from "./queue";
import type { Timeline } from "./timeline";

/** Also how often an idle feed learns how far its consumer has looked. */
const HEARTBEAT_MS = 2000;

/**
 * Reads one consumer as an ordered one, but leaves its replacement to the feed: a session that replaced it would
 * silently skip what had been removed meanwhile.
 */
export class Source {
  readonly consumer: PullHandle;
  readonly watch: ConsumerWatch;
  private session: PullSession | undefined;
  /** Their credit returns when the reader has made room. */
  private readonly withheld: Delivery[] = [];

  constructor(
    context: JetStreamContext,
    { api, info }: { api: ConsumerAPI; info: ConsumerInfo },
    private readonly timeline: Timeline<Item>,
    private readonly queue: FeedQueue,
    private readonly onLost: (error?: Error) => void,
  ) {
    const ordered = { namePrefix: "", deliverPrefix: undefined };
    this.consumer = new PullHandle(context, { api, info, bound: false, ordered });
    this.watch = new ConsumerWatch(this.consumer, { isBusy: () => queue.full });
  }

  /** Starts or goes on, if the queue has room. */
  pull(): void {
    if (this.queue.full) return;
    this.session ??= this.consume();
    for (const message of this.withheld.splice(0)) this.session.release(message);
  }

  stop(): void {
    this.watch.stop();
    this.session?.stop();
  }

  private consume(): PullSession {
    const session = this.consumer.startConsume(
      {
        max_messages: QUEUE_LIMIT,
        idle_heartbeat: HEARTBEAT_MS,
        callback: (message) => this.onMessage(message as Delivery),
      },
      { managed: true, onLost: this.onLost, onNotification: (each) => this.onNotification(each) },
    );
    void session.closed().then((error) => this.onLost(error ?? undefined));
    return session;
  }

  private onMessage(message: Delivery): void {
    this.watch.note(message);
    this.timeline.accept(message.seq, new Item(message));
    if (this.queue.full) this.withheld.push(message);
    else this.session?.release(message);
  }

  private onNotification(notification: ConsumerNotification): void {
    if (notification.type !== "heartbeat") return;
    const { lastConsumerSequence, lastStreamSequence } = notification;
    if (lastConsumerSequence === this.consumer.cursor?.deliverySequence)
      this.timeline.caughtUp(lastStreamSequence);
  }
}
