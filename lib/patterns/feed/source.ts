import type { ConsumerAPI, ConsumerInfo, ConsumerNotification, StreamInfo } from "@nats-io/jetstream";
import { nanos } from "@nats-io/nats-core";
import type { Delivery } from "../../client/jetstream/acks/message";
import type { JetStreamContext } from "../../client/jetstream/api";
import { PullHandle } from "../../client/jetstream/consumer/consumers";
import type { Reader } from "../../client/jetstream/consumer/reader";
import type { StoredAt } from "../../client/jetstream/stream-identity";
import { nanosOf } from "../../client/jetstream/time";
import { ConsumerWatch } from "../watch";
import { replacesValues, storesOnly } from "./config";
import type { SuspectedGap } from "./gaps";
import { Item } from "./message";
import type { FeedQueue } from "./queue";
import type { Timeline } from "./timeline";

/** Heartbeats also tell an idle feed how far its consumer has looked. */
const HEARTBEAT_MS = 2000;

/** The server's clock is estimated from the consumer's creation time. This allows for the estimate's error. */
const CLOCK_MARGIN_MS = 100;

/** A source starts once fewer than this many messages wait, so that outages cannot pile one window on another. */
const FEW = 100;

/** With fewer messages than this held, the consumer has a pull to serve. */
const ROOMY = 50;

export interface SourceOwner {
  readonly subject: string;
  /** The consumer has passed over a message of the subject. What came next was not accepted. */
  onSkipped(): void;
  /** The consumer may have skipped a message. */
  onSuspectedGap(gap: SuspectedGap): void;
  /** The consumer is slow or may skip messages from here on. Nothing has been lost, and another must read on. */
  onUnfit(): void;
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
  /** The next message that is known to come. `Infinity` while the stream is being asked. */
  private awaited = 0;
  private stopped = false;
  /** How many messages at the front of the queue came from earlier sources, and so have no place in the window. */
  private inherited: number;
  /** Messages that did not go to the queue, and whose places are about to be released. */
  private passed = 0;
  /** The consumer's backlog after its last delivery or heartbeat. */
  private backlog: number;
  /** Whether the consumer then had no backlog, and a pull to serve. */
  private waiting: boolean;
  /** No message that the consumer has yet to deliver is older than this. */
  private since: bigint;
  private readonly replaces: boolean;
  private readonly wholeStream: boolean;

  constructor(
    context: JetStreamContext,
    { api, info, stream }: { api: ConsumerAPI; info: ConsumerInfo; stream: StreamInfo },
    private readonly timeline: Timeline<Item>,
    private readonly queue: FeedQueue,
    private readonly owner: SourceOwner,
  ) {
    const ordered = { namePrefix: "", deliverPrefix: undefined };
    this.consumer = new PullHandle(context, { api, info, bound: false, ordered });
    this.watch = new ConsumerWatch(this.consumer, { isBusy: () => queue.stored >= FEW });
    this.inherited = queue.stored;
    this.backlog = info.num_pending;
    this.waiting = this.backlog === 0 && this.inherited < FEW;
    const readsOlder = (info.config.opt_start_seq ?? Infinity) <= stream.state.last_seq;
    this.since = readsOlder ? 0n : nanosOf(info.created);
    this.replaces = replacesValues(stream.config);
    this.wholeStream = storesOnly(stream.config, owner.subject);
  }

  get seen(): StoredAt | undefined {
    return this.last && { sequence: this.last.seq, time: this.last.timestampNanos };
  }

  /** Starts to pull, unless it already does or many messages of earlier sources still wait. */
  start(): void {
    if (this.reader || this.inherited >= FEW) return;
    this.reader = this.consumer.openReader(
      { minimum: 1, pull: { idle_heartbeat: HEARTBEAT_MS } },
      {
        onMessage: (message) => this.onMessage(message),
        onNotification: (notification) => this.onNotification(notification),
        onPossibleSkip: () => void (this.stopped || this.owner.onUnfit()),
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
    const { queue } = this;
    const { storedEver } = queue;
    const { seq, timestampNanos } = message;
    const backlog = message.batch.pending(message.at);
    if (this.stopped || !this.goesOnAt(seq, backlog, 1)) return;
    this.watch.note(message);
    this.last = message;
    if (timestampNanos > this.since) this.since = timestampNanos;
    this.timeline.accept(seq, new Item(message));
    if (seq < this.timeline.target && backlog === 0) void this.checkCaughtUp(seq);
    if (queue.storedEver === storedEver && this.passed++ === 0) queueMicrotask(() => this.releasePassed());
  }

  private releasePassed(): void {
    this.reader?.release(this.passed);
    this.passed = 0;
  }

  /**
   * Accounts for the sequences before `next`, after a delivery or a heartbeat. False if the feed has lost a message.
   *
   * On a part of a stream, most gaps are other subjects' messages. A consumer that was waiting before one, and has no
   * backlog after it, has had each message as it was stored. For any other gap the stream is asked.
   */
  private goesOnAt(next: number, backlog: number, delivered: 0 | 1): boolean {
    const { timeline, queue } = this;
    const gap = timeline.gapBefore(next);
    const removed = gap !== undefined && (gap.matched || this.wholeStream);
    if (removed && !this.replaces) {
      this.owner.onSkipped();
      return false;
    }
    const shrunk = timeline.isLive && !this.wholeStream && backlog < this.backlog - delivered;
    if (removed || shrunk || (gap && !(this.waiting && backlog === 0)))
      this.owner.onSuspectedGap({ sequence: gap?.after ?? timeline.position, time: this.since, shrunk });
    this.backlog = backlog;
    this.waiting = backlog === 0 && queue.stored - this.inherited + this.passed < ROOMY;
    return true;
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
    // After a message of the snapshot was removed, the server advances by only one message for each heartbeat.
    if (this.timeline.serverPicks && lastStreamSequence < this.timeline.target) return this.owner.onUnfit();
    if (!this.goesOnAt(lastStreamSequence + 1, 0, 0)) return;
    const age = BigInt(Math.ceil(nanos(performance.now() - this.startedAt)));
    this.since = nanosOf(this.consumer.cached.created) + age;
    if (lastStreamSequence > Math.max(this.timeline.position, this.last?.seq ?? 0))
      this.last = { seq: lastStreamSequence, timestampNanos: this.since + BigInt(nanos(CLOCK_MARGIN_MS)) };
    this.timeline.caughtUp(lastStreamSequence);
  }
}
