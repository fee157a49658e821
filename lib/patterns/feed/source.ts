import type { ConsumerAPI, ConsumerInfo, ConsumerNotification } from "@nats-io/jetstream";
import { nanos } from "@nats-io/nats-core";
import type { Delivery } from "../../client/jetstream/acks/message";
import type { JetStreamContext } from "../../client/jetstream/api";
import { PullHandle } from "../../client/jetstream/consumer/consumers";
import type { Reader } from "../../client/jetstream/consumer/reader";
import type { StoredAt } from "../../client/jetstream/stream-identity";
import { nanosOf } from "../../client/jetstream/time";
import { ConsumerWatch } from "../watch";
import { Item } from "./message";
import type { FeedQueue } from "./queue";
import type { Timeline } from "./timeline";

/** Also how often an idle feed learns how far its consumer has looked. */
const HEARTBEAT_MS = 2000;

/** More than a heartbeat can be behind the clock that is reckoned from the consumer's creation. */
const CLOCK_MARGIN_MS = 100;

/** A source starts once fewer than this many messages wait, so that outages cannot pile one window on another. */
const FEW = 100;

export interface SourceOwner {
  /** The sequence of the subject's first message after this one, by the stream's leader. */
  nextMatch(sequence: number): Promise<number>;
  readonly onLost: (error?: Error) => void;
}

/**
 * Reads one consumer as an ordered one, but leaves its replacement to the feed: a reader that replaced it would
 * silently skip what had been removed meanwhile.
 */
export class Source {
  readonly consumer: PullHandle;
  readonly watch: ConsumerWatch;
  private reader: Reader | undefined;
  private readonly startedAt = performance.now();
  /** The last message, or a sequence of another subject and a time by which it had been stored. */
  private last: { seq: number; timestampNanos: bigint } | undefined;
  /** The next message that is known to come. `Infinity` while that is being asked. */
  private awaited = 0;
  private stopped = false;
  /** How many messages at the front of the queue came from earlier sources, and so have no place in the window. */
  private inherited: number;

  constructor(
    context: JetStreamContext,
    { api, info }: { api: ConsumerAPI; info: ConsumerInfo },
    private readonly timeline: Timeline<Item>,
    private readonly queue: FeedQueue,
    private readonly owner: SourceOwner,
  ) {
    const ordered = { namePrefix: "", deliverPrefix: undefined };
    this.consumer = new PullHandle(context, { api, info, bound: false, ordered });
    this.watch = new ConsumerWatch(this.consumer, { isBusy: () => queue.stored >= FEW });
    this.inherited = queue.stored;
  }

  get seen(): StoredAt | undefined {
    return this.last && { sequence: this.last.seq, time: this.last.timestampNanos };
  }

  /** Starts, unless it has or many messages still wait. */
  start(): void {
    if (this.reader || this.inherited >= FEW) return;
    this.reader = this.consumer.openReader(
      { minimum: 1, pull: { idle_heartbeat: HEARTBEAT_MS } },
      {
        onMessage: (message) => this.onMessage(message),
        onNotification: (notification) => this.onNotification(notification),
        onLost: this.owner.onLost,
      },
    );
    void this.reader.closed().then((error) => this.owner.onLost(error ?? undefined));
  }

  /** The loop has taken one of the queue's `stored` messages. */
  onTaken(): void {
    if (this.inherited === 0) return this.reader?.release(1);
    this.inherited--;
    this.start();
  }

  stop(): void {
    this.stopped = true;
    this.watch.stop();
    void this.reader?.stop();
  }

  private onMessage(message: Delivery): void {
    if (this.stopped) return;
    const { queue } = this;
    const { storedEver } = queue;
    this.watch.note(message);
    this.last = message;
    this.timeline.accept(message.seq, new Item(message));
    if (message.seq < this.timeline.target && message.batch.pending(message.at) === 0)
      void this.checkCaughtUp(message.seq);
    if (queue.storedEver === storedEver) this.reader?.release(1);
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
    if (this.stopped || notification.type !== "heartbeat") return;
    const { lastConsumerSequence, lastStreamSequence } = notification;
    if (lastConsumerSequence !== this.consumer.cursor?.deliverySequence) return;
    if (lastStreamSequence > Math.max(this.timeline.position, this.last?.seq ?? 0)) {
      const age = BigInt(Math.ceil(nanos(performance.now() - this.startedAt + CLOCK_MARGIN_MS)));
      this.last = { seq: lastStreamSequence, timestampNanos: nanosOf(this.consumer.cached.created) + age };
    }
    this.timeline.caughtUp(lastStreamSequence);
  }
}
