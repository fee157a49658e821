import type { ConsumerAPI, ConsumerInfo, ConsumerNotification } from "@nats-io/jetstream";
import { nanos } from "@nats-io/nats-core";
import type { Delivery } from "../../client/jetstream/acks/message";
import type { JetStreamContext } from "../../client/jetstream/api";
import { PullHandle } from "../../client/jetstream/consumer/consumers";
import type { PullSession } from "../../client/jetstream/consumer/pull-session";
import type { StoredAt } from "../../client/jetstream/stream-identity";
import { nanosOf } from "../../client/jetstream/time";
import { ConsumerWatch } from "../watch";
import { Item } from "./message";
import { type FeedQueue, QUEUE_LIMIT } from "./queue";
import type { Timeline } from "./timeline";

/** Also how often an idle feed learns how far its consumer has looked. */
const HEARTBEAT_MS = 2000;

/** More than a heartbeat can be behind the clock that is reckoned from the consumer's creation. */
const CLOCK_MARGIN_MS = 100;

export interface SourceOwner {
  /** The sequence of the subject's first message after this one, by the stream's leader. */
  nextMatch(sequence: number): Promise<number>;
  readonly onLost: (error?: Error) => void;
}

/**
 * Reads one consumer as an ordered one, but leaves its replacement to the feed: a session that replaced it would
 * silently skip what had been removed meanwhile.
 */
export class Source {
  readonly consumer: PullHandle;
  readonly watch: ConsumerWatch;
  private session: PullSession | undefined;
  private readonly startedAt = performance.now();
  /** The last message, or a sequence of another subject and a time by which it had been stored. */
  private last: { seq: number; timestampNanos: bigint } | undefined;
  /** The next message that is known to come. `Infinity` while that is being asked. */
  private awaited = 0;
  private stopped = false;
  /** Their credit returns when the reader has made room. */
  private readonly withheld: Delivery[] = [];

  constructor(
    context: JetStreamContext,
    { api, info }: { api: ConsumerAPI; info: ConsumerInfo },
    private readonly timeline: Timeline<Item>,
    private readonly queue: FeedQueue,
    private readonly owner: SourceOwner,
  ) {
    const ordered = { namePrefix: "", deliverPrefix: undefined };
    this.consumer = new PullHandle(context, { api, info, bound: false, ordered });
    this.watch = new ConsumerWatch(this.consumer, { isBusy: () => queue.full });
  }

  get seen(): StoredAt | undefined {
    return this.last && { sequence: this.last.seq, time: this.last.timestampNanos };
  }

  /** Starts or goes on, if the queue has room. */
  pull(): void {
    if (this.queue.full) return;
    this.session ??= this.consume();
    for (const message of this.withheld.splice(0)) this.session.release(message);
  }

  stop(): void {
    this.stopped = true;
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
      { managed: true, onLost: this.owner.onLost, onNotification: (each) => this.onNotification(each) },
    );
    void session.closed().then((error) => this.owner.onLost(error ?? undefined));
    return session;
  }

  private onMessage(message: Delivery): void {
    this.watch.note(message);
    this.last = message;
    this.timeline.accept(message.seq, new Item(message));
    if (message.seq < this.timeline.target && message.batch.pending(message.at) === 0)
      void this.checkCaughtUp(message.seq);
    if (this.queue.full) this.withheld.push(message);
    else this.session?.release(message);
  }

  /** The server's count of what is pending is only a hint that the subject has no more up to the target. */
  private async checkCaughtUp(seq: number): Promise<void> {
    if (this.stopped || seq < this.awaited) return;
    this.awaited = Infinity;
    // If this fails, the next heartbeat tells.
    const next = await this.owner.nextMatch(seq).catch(() => 0);
    const { target } = this.timeline;
    this.awaited = next;
    if (!this.stopped && next > target) this.timeline.caughtUp(target);
  }

  private onNotification(notification: ConsumerNotification): void {
    if (notification.type !== "heartbeat") return;
    const { lastConsumerSequence, lastStreamSequence } = notification;
    if (lastConsumerSequence !== this.consumer.cursor?.deliverySequence) return;
    if (lastStreamSequence > Math.max(this.timeline.position, this.last?.seq ?? 0)) {
      const age = BigInt(Math.ceil(nanos(performance.now() - this.startedAt + CLOCK_MARGIN_MS)));
      this.last = { seq: lastStreamSequence, timestampNanos: nanosOf(this.consumer.cached.created) + age };
    }
    this.timeline.caughtUp(lastStreamSequence);
  }
}
