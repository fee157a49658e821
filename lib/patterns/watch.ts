import type { Delivery } from "../client/jetstream/acks/message";
import { classify } from "../client/jetstream/api";
import type { ConsumerHandle } from "../client/jetstream/consumer/handle";

const REFRESH_MS = 2000;

export interface WatchEvents {
  /** Whether the consumer's info matters although nothing arrives. */
  isBusy(): boolean;
  /** `consumer.cached` is fresh. With this, it is also kept fresh while messages arrive. */
  readonly onInfo?: () => void;
  onMissing?(): void;
}

/** Follows a consumer's backlog and settings. An idle consumer that no one asks about costs no request. */
export class ConsumerWatch {
  private count: number;
  private notes = 0;
  private notesWhenAsked = 0;
  private wasRead = false;
  private idle = false;
  private readonly timer = setInterval(() => this.tick(), REFRESH_MS).unref();

  constructor(
    private readonly consumer: ConsumerHandle,
    private readonly events: WatchEvents,
  ) {
    this.count = consumer.cached.num_pending;
  }

  /** Each delivery carries the backlog. */
  note(message: Delivery): void {
    this.count = message.batch.pending(message.at);
    this.notes++;
    if (this.idle && this.events.onInfo) void this.ask();
  }

  /** How many messages the consumer has yet to deliver. */
  get pending(): number {
    this.wasRead = true;
    if (this.idle) void this.ask();
    return this.count;
  }

  stop(): void {
    clearInterval(this.timer);
    this.idle = false;
  }

  private tick(): void {
    const flowing = this.notes !== this.notesWhenAsked;
    this.notesWhenAsked = this.notes;
    this.idle = !flowing && !this.wasRead && !this.events.isBusy();
    if (flowing ? this.events.onInfo : !this.idle) void this.ask();
  }

  private async ask(): Promise<void> {
    const { consumer, notes } = this;
    const { core } = consumer.context;
    this.idle = false;
    if (!core.connected || core.isClosed() || core.isDraining()) return;
    const info = await consumer.probe().catch((error: unknown) => {
      if (classify(error) === "missing") this.events.onMissing?.();
    });
    if (info && notes === this.notes) this.count = info.num_pending;
    if (info) this.events.onInfo?.();
  }
}
