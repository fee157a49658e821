import type { ConsumerNotification } from "@nats-io/jetstream";
import { millis } from "@nats-io/nats-core";
import type { PullHandle } from "../jetstream/consumer/consumers";
import type { KeepAliveOption } from "../jetstream/consumer/session-options";
import type { Delivery } from "../jetstream/acks/message";
import type { PullSession } from "../jetstream/consumer/pull-session";
import type { DuplicateFilter } from "../dedupe/filter";
import type { FailurePolicy } from "../processing/attempts";
import { Backlog } from "../processing/health";

export interface IntakeSettings extends KeepAliveOption {
  consumer: PullHandle;
  policy: FailurePolicy;
  batchSize: number;
  batchWait: number;
  filter: DuplicateFilter | undefined;
}

export interface IntakeEvents {
  /** `take()` may have a batch. */
  onBatch(): void;
  /** A message has been delivered so often that it is not handed over. */
  onHopeless(message: Delivery): void;
  onNotification(notification: ConsumerNotification): void;
  onError(error: Error): void;
  onFatal(error: Error): void;
}

/** A batch comes again whole once, since most failures are not a message's fault. */
const WHOLE_DELIVERIES = 2;
const EXPIRES = 10_000;
/** A pull that crosses the deletion of its consumer gets no answer, and only missed heartbeats tell. */
const HEARTBEAT = 2000;
const UNTIL_CLOSED = 1000;

/** Pulls, and cuts what arrives into batches. With the open batch, it holds one batch's worth at most. */
export class Intake {
  readonly backlog: Backlog;
  loop: PullSession;
  /** Whether the loop was stopped for a suspect. Another starts once all that it brought is released. */
  private retired = false;
  private waiting: Delivery[] = [];
  private timer: NodeJS.Timeout | undefined;
  private overdue = false;
  private paused = false;
  /** What waits, and what has been taken and not released. */
  private held = 0;
  /** Whether it pulls one at a time, so that a message that kills the process takes no neighbour along. */
  private wary: boolean;
  /** From this delivery on, a message is a batch of its own, so that a failure has one culprit. */
  private readonly aloneAt: number;

  constructor(
    private readonly settings: IntakeSettings,
    private readonly events: IntakeEvents,
  ) {
    const { consumer, policy } = settings;
    this.backlog = new Backlog(consumer);
    this.aloneAt = Math.max(2, Math.min(WHOLE_DELIVERIES + 1, policy.maxAttempts));
    this.wary = policy.giveUpAt !== Infinity && consumer.cached.num_ack_pending > 0;
    this.loop = this.consume();
    this.applyLimit();
  }

  get healthy(): boolean {
    return this.loop.healthy || this.retired;
  }

  get size(): number {
    return this.waiting.length;
  }

  /** The next batch, if one is due. */
  take(): Delivery[] | undefined {
    while (this.due) {
      const batch = this.cut();
      if (this.size === 0) this.resetWait();
      if (batch.length > 0) return batch;
    }
    return undefined;
  }

  /** Returns the credit of these, for one pull. */
  release(messages: Delivery[]): void {
    if (messages.length === 0) return;
    this.loop.setLimit(0);
    this.held -= messages.length;
    for (const message of messages) this.loop.release(message);
    this.applyLimit();
  }

  /** While paused it asks for no more, and what has come is due at once. */
  pause(paused: boolean): void {
    this.paused = paused;
    this.applyLimit();
    this.events.onBatch();
  }

  /** Forgets what waits, whose consumer is gone. */
  drop(): void {
    const dropped = this.clear();
    for (const message of dropped) message.release();
    this.release(dropped);
  }

  stop(): void {
    this.retired = false;
    this.loop.stop();
    this.handBack(this.clear());
  }

  /** For after `stop()`. */
  handBack(messages: Delivery[]): void {
    // A connection that is closing sends no unsubscribe, so its last pull would get them straight back.
    const delay = this.settings.consumer.context.protocol.isClosed() ? UNTIL_CLOSED : 0;
    for (const message of messages) message.nak(delay);
  }

  private get limit(): number {
    if (this.paused) return 0;
    return this.wary ? 1 : this.settings.batchSize;
  }

  private get due(): boolean {
    if (this.size === 0) return false;
    return this.overdue || this.size >= this.limit || this.waiting[0].deliveryCount >= this.aloneAt;
  }

  /** It tops up whenever it can, or the next batch could not fill. */
  private applyLimit(): void {
    if (this.retired && this.held === 0 && !this.paused) {
      this.retired = false;
      this.loop = this.consume();
    }
    this.loop.setLimit(this.limit, Math.max(0, this.limit - 1));
  }

  private consume(): PullSession {
    const { settings, events } = this;
    const { max_expires } = settings.consumer.cached.config;
    const expires = Math.min(EXPIRES, max_expires ? millis(max_expires) : Infinity);
    const loop = settings.consumer.startConsume(
      {
        max_messages: this.limit,
        expires,
        idle_heartbeat: Math.min(HEARTBEAT, expires / 2),
        keepAlive: settings.keepAlive,
        callback: (message) => this.arrive(message as Delivery),
      },
      {
        managed: true,
        onSettled: settings.filter?.onSettled,
        onKeepAliveExpired: (error) => events.onError(error),
      },
    );
    void loop.closed().then((error) => error && events.onFatal(error));
    void (async (): Promise<void> => {
      for await (const notification of loop.status()) events.onNotification(notification);
    })();
    return loop;
  }

  private arrive(message: Delivery): void {
    const { policy, filter, batchWait } = this.settings;
    if (!message.hasMetadata) return this.loop.release(message);
    this.backlog.note(message);
    if (filter?.screen(message) === false) return this.loop.release(message);
    if (message.deliveryCount >= policy.giveUpAt) {
      this.events.onHopeless(message);
      return this.loop.release(message);
    }

    // The server sends redeliveries first, so a first delivery means that no suspect is waiting.
    if (this.wary && !message.redelivered) {
      this.wary = false;
      this.applyLimit();
    } else if (!this.wary && message.deliveryCount >= policy.suspectAt) {
      // Suspects that are held together crash together, up to the delivery on which all are given up. Only
      // stopping the loop withdraws its pull, and it hands back those that are on their way.
      this.wary = this.retired = true;
      this.loop.stop();
    }
    this.waiting.push(message);
    this.held++;
    if (!this.overdue) this.timer ??= setTimeout(() => this.expire(), batchWait);
    if (this.due) this.events.onBatch();
  }

  private expire(): void {
    this.timer = undefined;
    this.overdue = true;
    this.events.onBatch();
  }

  private cut(): Delivery[] {
    const { filter, batchSize } = this.settings;
    const alone = this.waiting.findIndex(({ deliveryCount }) => deliveryCount >= this.aloneAt);
    const next = this.waiting.splice(0, alone < 0 ? batchSize : Math.min(batchSize, Math.max(1, alone)));
    if (!filter) return next;

    // A twin of a message in this batch waits for the next, by when it is known whether that one was acked.
    const batch = new Map<string, Delivery>();
    const twins: Delivery[] = [];
    const duplicates: Delivery[] = [];
    for (const message of next) {
      if (!filter.screen(message)) duplicates.push(message);
      else if (batch.has(filter.idOf(message))) twins.push(message);
      else batch.set(filter.idOf(message), message);
    }
    this.waiting = twins.concat(this.waiting);
    this.release(duplicates);
    return [...batch.values()];
  }

  private clear(): Delivery[] {
    this.resetWait();
    return this.waiting.splice(0);
  }

  private resetWait(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
    this.overdue = false;
  }
}
