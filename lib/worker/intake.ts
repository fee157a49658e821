import { asError, type KeepAliveExpiredError } from "../errors/status";
import type { PullHandle } from "../jetstream/consumer/consumers";
import type { SessionHooks } from "../jetstream/consumer/session-options";
import type { Delivery } from "../jetstream/acks/message";
import type { PullSession } from "../jetstream/consumer/pull-session";
import { Job } from "./job";
import type { WorkerSettings } from "./options";

/** The worker, as its intake sees it. */
export interface IntakeEvents extends Pick<SessionHooks, "onSettled"> {
  onJob(job: Job): void;
  onKeepAliveExpired(error: KeepAliveExpiredError): void;
  /** The jobs held now will not be heard of through `onKeepAliveExpired`. */
  onWithdrawn(): void;
  onFatal(error: Error): void;
}

const PULL_EXPIRY = 30_000;

/**
 * Pulls for a worker, within `concurrency` plus `prefetch` or else singly.
 *
 * A pull can be withdrawn only by unsubscribing, so this goes through a series of loops. Jobs outlive their loop,
 * and are then `carried`: they count against the limit of the next.
 */
export class Intake {
  /** Resolves when nothing more can come from a loop that was withdrawn. */
  withdrawn: Promise<void> | undefined;
  /** A worker may be starting because the one before it crashed. */
  private single = true;
  private wanted = false;
  private loop: PullSession | undefined;
  private held = 0;
  private carried = 0;

  constructor(
    private readonly consumer: PullHandle,
    private readonly settings: WorkerSettings,
    private readonly events: IntakeEvents,
  ) {}

  get healthy(): boolean {
    return this.wanted && (this.loop?.healthy ?? this.consumer.context.protocol.connected);
  }

  get pullsSingly(): boolean {
    return this.single;
  }

  /** Throws what the first pull does. */
  start(): void {
    this.wanted = true;
    this.open();
  }

  resume(): void {
    this.wanted = true;
    this.adjust();
  }

  /** Asks for no more, but lets an open pull run its course. */
  hold(): void {
    this.wanted = false;
    this.loop?.setLimit(0);
  }

  suspend(): void {
    this.wanted = false;
    this.withdraw();
  }

  /** From now on, pulls one message at a time, and only when it holds none. */
  narrow(): void {
    if (this.single) return;
    this.single = true;
    this.withdraw();
  }

  widen(): void {
    this.single = false;
    this.adjust();
  }

  release({ loop, message }: Job): void {
    this.held--;
    if (loop && loop === this.loop) return loop.release(message);
    this.carried--;
    this.adjust();
  }

  private adjust(): void {
    const { concurrency, prefetch } = this.settings;
    const { protocol } = this.consumer.context;
    // The server refuses a larger pull.
    const largest = this.consumer.cached.config.max_batch || Infinity;
    const limit = Math.min((this.single ? 1 : concurrency + prefetch) - this.carried, largest);
    if (!this.wanted || this.withdrawn || limit <= 0 || protocol.isClosed() || protocol.draining) return;
    try {
      // Pulls are gathered, but never at the price of an idle handler.
      (this.loop ?? this.open()).setLimit(limit, Math.max(0, limit - 1 - Math.floor(prefetch / 4)));
    } catch (thrown) {
      this.events.onFatal(asError(thrown));
    }
  }

  private open(): PullSession {
    const { consumer, settings, events } = this;
    const longest = (consumer.cached.config.max_expires || Infinity) / 1e6;
    const loop: PullSession = consumer.startConsume(
      {
        max_messages: 1,
        expires: Math.min(PULL_EXPIRY, longest),
        group: settings.group,
        keepAlive: settings.keepAlive,
        abort_on_missing_resource: settings.abortOnMissing,
        callback: (message) => this.accept(message as Delivery, loop),
      },
      {
        managed: true,
        onSettled: events.onSettled,
        onLate: (message) => this.accept(message, undefined),
        onKeepAliveExpired: (error) => events.onKeepAliveExpired(error),
      },
    );
    void loop.closed().then((error) => error && events.onFatal(error));
    return (this.loop = loop);
  }

  private accept(message: Delivery, loop: PullSession | undefined): void {
    // Someone has published to the inbox.
    if (!message.hasMetadata) return loop?.release(message);
    this.held++;
    if (!loop) this.carried++;
    this.events.onJob(new Job(message, loop));
  }

  private withdraw(): void {
    const { loop } = this;
    if (!loop) return;
    this.loop = undefined;
    this.carried = this.held;
    loop.stop();
    // The next loop waits for this, or its messages could overtake those still on their way.
    const reopen = (): void => {
      this.withdrawn = undefined;
      this.events.onWithdrawn();
      this.adjust();
    };
    this.withdrawn = loop.settled().then(reopen, reopen);
  }
}
