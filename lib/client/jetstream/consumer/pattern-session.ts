import type { ConsumerNotification } from "@nats-io/jetstream";
import type { Batch } from "../../connection/core";
import { Delivery } from "../acks/message";
import type { ConsumerHandle } from "./handle";
import { limitsOf } from "./pull-limits";
import type { PullSettings } from "./pull-options";
import { PullSession } from "./pull-session";
import type { Reader, ReaderOptions, ReaderOwner } from "./reader";
import { BASE_WINDOW, type WindowCredit } from "./window-credit";

/** The session behind a pattern's `Reader`. */
export class PatternSession extends PullSession implements Reader {
  declare protected readonly window: WindowCredit;
  readonly findConsumer: ReaderOwner["findConsumer"];
  private readonly Message: typeof Delivery;

  constructor(
    consumer: ConsumerHandle,
    options: ReaderOptions,
    pull: PullSettings,
    private readonly owner: ReaderOwner,
  ) {
    const { minimum, floor = minimum, prefetch, keepAlive, held = 0, abortOnMissing = false } = options;
    const callback = (message: Delivery): void => this.offer(message);
    super(
      consumer,
      {
        callback,
        keepAlive: consumer.expectsAcks ? keepAlive : undefined,
        abortOnMissing,
        bind: false,
        filter: undefined,
      },
      {
        ...pull,
        probes: !owner.onLost,
        // On its way between two servers, a delivery that crosses a stop would reach no one. See `Withdrawal`.
        alwaysShort: consumer.expectsAcks && !consumer.isLocal,
        window: {
          floor: consumer.cursor ? Math.max(floor, BASE_WINDOW) : Math.max(1, floor),
          fixed: prefetch,
          minimum,
          keptAlive: keepAlive !== undefined,
        },
      },
    );
    this.fit(limitsOf(consumer.cached.config));
    this.Message = options.Message ?? Delivery;
    this.pinId = options.pinId ?? "";
    this.credit.held.messages = held;
    this.findConsumer = owner.findConsumer?.bind(owner);
    this.origin.onSettled = owner.onSettled?.bind(owner);
  }

  get limit(): number {
    return this.window.size;
  }

  get capacity(): number {
    const { config, num_redelivered } = this.consumer.cached;
    const { ack_policy, max_deliver = -1, max_ack_pending = -1 } = config;
    const harmless = max_deliver <= 0 || (max_deliver >= 3 && num_redelivered <= BASE_WINDOW);
    const room = max_ack_pending > 0 ? max_ack_pending : Infinity;
    return ack_policy === "explicit" && harmless ? room : Math.min(room, Math.max(BASE_WINDOW, this.limit));
  }

  release(count: number): void {
    this.window.release(count);
    this.refill();
  }

  setPaused(paused: boolean): void {
    this.window.setPaused(paused);
    this.refill();
  }

  holdAtLeast(count: number): void {
    this.window.holdAtLeast(count);
    this.refill();
  }

  checkConsumer(): void {
    if (this.state === "running" && this.core.connected) this.recovery.start("checking");
  }

  // eslint-disable-next-line @typescript-eslint/no-misused-promises -- it never rejects
  override async stop(error?: Error): Promise<void> {
    super.stop(error);
    await this.unsubscribed?.catch(() => undefined);
    await this.withdrawal?.done;
  }

  override onDrain(): undefined {
    return undefined;
  }

  override notify(notification: ConsumerNotification): void {
    super.notify(notification);
    this.owner.onNotification?.(notification);
  }

  shed(count: number): void {
    if (this.state === "running") this.owner.onSurplus?.(count);
  }

  protected override search(): void {
    if (!this.owner.onLost) super.search();
    else if (this.state === "running") this.owner.onLost();
  }

  protected override createMessage(batch: Batch, at: number): Delivery {
    return new this.Message(batch, at, this.origin);
  }

  /** A message without metadata was published to the inbox by someone else. */
  protected override offer(message: Delivery): void {
    if (message.hasMetadata) this.owner.onMessage(message);
    else this.release(1);
  }

  protected override refuse(message: Delivery): void {
    this.offer(message);
  }

  protected onFinished(): void {
    // Its owner releases.
  }

  protected unsettled(): number {
    return 0;
  }

  protected holdsAny(): boolean {
    // Its owner may have freed places of messages whose naks wait for the stop.
    return this.monitor.received > 0 || this.credit.held.messages > 0;
  }
}
