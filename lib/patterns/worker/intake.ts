import { asError } from "../../binding/errors/status";
import type { Delivery } from "../../client/jetstream/acks/message";
import type { PullHandle, PullSessionOptions } from "../../client/jetstream/consumer/consumers";
import type { PullSession } from "../../client/jetstream/consumer/pull-session";
import type { SessionHooks } from "../../client/jetstream/consumer/session-options";
import type { Job } from "./job";

export interface IntakeSettings {
  /** The most messages to hold. */
  capacity: number;
  /** How many free places may go unrequested, so that one pull asks for several messages. */
  slack: number;
  pull: PullSessionOptions;
  hooks: SessionHooks;
}

export interface IntakeEvents {
  onMessage(message: Delivery): void;
  /** Nothing more can come from a session that was stopped. */
  onWithdrawn(): void;
  onFatal(error: Error): void;
}

/**
 * Pulls up to its capacity, or one message at a time.
 *
 * A pull can be withdrawn only by unsubscribing, so this goes through a series of sessions. Jobs outlive their
 * session, and that many places are then `carried`: they count against the limit of the next.
 */
export class Intake {
  /** Jobs that count towards the limit. */
  held = 0;
  /** Set until nothing more can come from a session that was stopped. */
  withdrawing: Promise<void> | undefined;
  private wanted = false;
  private session: PullSession | undefined;
  private carried = 0;
  /** What it may hold whatever its capacity, and while paused. */
  private atLeast = 0;
  suspended = false;
  private checkDue = false;

  /** With `single`, it starts by pulling one at a time. */
  constructor(
    private readonly consumer: PullHandle,
    private readonly settings: IntakeSettings,
    private readonly events: IntakeEvents,
    public single: boolean,
  ) {}

  get healthy(): boolean {
    return this.wanted && (this.session?.healthy ?? this.consumer.context.core.connected);
  }

  /** How many it may hold now. */
  get limit(): number {
    return Math.max(this.atLeast, !this.wanted ? 0 : this.single ? 1 : this.settings.capacity);
  }

  /** Throws what the first pull does. */
  start(): void {
    this.wanted = true;
    this.open(this.sessionLimit);
    this.adjust();
  }

  resume(): void {
    this.wanted = true;
    this.suspended = false;
    this.adjust();
  }

  /** Asks for no more, but leaves an open pull as it is. */
  pause(): void {
    this.wanted = false;
    this.holdAtLeast(this.atLeast);
  }

  /** Asks for no more, and withdraws an open pull. */
  suspend(): void {
    this.wanted = false;
    this.suspended = true;
    this.atLeast = 0;
    this.withdraw();
  }

  /** Switches between pulling up to its capacity and pulling one message, only when it holds none. */
  setSingle(single: boolean): void {
    if (single === this.single) return;
    this.single = single;
    if (single) this.withdraw();
    else this.adjust();
  }

  resize(capacity: number, slack: number): void {
    Object.assign(this.settings, { capacity, slack });
    this.adjust();
  }

  /** Asks until it holds this many, unless it is suspended. */
  holdAtLeast(count: number): void {
    this.atLeast = this.suspended ? 0 : count;
    this.session?.setLimit(0);
    this.adjust();
  }

  /** Has the session, or else the next one, look its consumer up. */
  checkConsumer(): void {
    this.checkDue = !this.session;
    this.session?.checkConsumer();
  }

  /** Frees a job's place for another message. */
  release(job: Job): void {
    if (job.released) return;
    job.released = true;
    this.free(1);
  }

  free(places: number): void {
    const carried = Math.min(places, this.carried);
    this.held -= places;
    this.carried -= carried;
    if (places > carried) this.session?.free(places - carried);
    if (carried > 0) this.adjust();
  }

  /** Asks for all the places that `action` frees in one pull. */
  inOnePull(action: () => void): void {
    this.session?.setLimit(0);
    action();
    this.adjust();
  }

  private get sessionLimit(): number {
    return this.limit - this.carried;
  }

  private adjust(): void {
    const { core } = this.consumer.context;
    const limit = this.sessionLimit;
    if (this.withdrawing || limit <= 0 || core.isClosed() || core.isDraining()) return;
    try {
      (this.session ?? this.open(limit)).setLimit(
        limit,
        Math.max(0, limit - 1 - (this.atLeast ? 0 : this.settings.slack)),
      );
    } catch (thrown) {
      this.events.onFatal(asError(thrown));
    }
  }

  private open(limit: number): PullSession {
    const { pull, hooks } = this.settings;
    const session: PullSession = this.consumer.startConsume(
      {
        ...pull,
        max_messages: limit,
        callback: (message) => this.accept(message as Delivery, session),
      },
      { ...hooks, managed: true, onLate: (message) => this.accept(message, undefined) },
    );
    void session.closed().then((error) => error && this.events.onFatal(error));
    this.session = session;
    if (this.checkDue) this.checkConsumer();
    return session;
  }

  private accept(message: Delivery, session: PullSession | undefined): void {
    // Someone has published to the inbox.
    if (!message.hasMetadata) return session?.release(message);
    this.held++;
    if (!session) this.carried++;
    this.events.onMessage(message);
  }

  private withdraw(): void {
    const { session } = this;
    if (!session) return;
    this.session = undefined;
    this.carried = this.held;
    session.stop();
    // The next session waits for this, or its messages could overtake those still on their way.
    const reopen = (): void => {
      this.withdrawing = undefined;
      this.events.onWithdrawn();
      this.adjust();
    };
    this.withdrawing = session.settled().then(reopen, reopen);
  }
}
