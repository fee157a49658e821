import { AckPolicy, type ConsumerConfig } from "@nats-io/jetstream";
import type { ByteBudget, ByteShare } from "./byte-budget";
import { type Amount, PullCredit } from "./credit";
import { skipsUndelivered } from "./pull-limits";
import { shortestAckWait } from "./session-options";
import { Window } from "./window";

/** The fixed window of nats.js. Up to this size a window can do no harm that nats.js would not. */
export const BASE_WINDOW = 100;
const MAX_WINDOW = 4096;
/** Above its floor, a window stops growing at this many bytes held. */
const MAX_HELD_BYTES = 16 * 2 ** 20;
/** The part of `max_ack_pending` that grown windows may take together. The rest lets a new reader start. */
const ACK_PENDING_SHARE = 0.8;
/** What the server counts beside `max_payload`: the subject and the ack subject. */
const ENVELOPE_BYTES = 8192;
/** Where pulls cannot carry `max_bytes`, a message is reckoned to be at least this large. */
const MIN_RECKONED_BYTES = 32 * 1024;

export interface WindowSettings {
  /** The least size of the window. */
  floor: number;
  /** Its only size, if the user gave one. */
  fixed: number | undefined;
  /** A place below this is refilled at once. */
  minimum: number;
  /** Whether messages are safe from `ack_wait` while they wait. */
  keptAlive: boolean;
}

/** What a window reads of its surroundings, each time that it is used. */
export interface WindowContext {
  readonly stream: string;
  /** An ordered consumer's messages cannot be lost or redelivered by being held. */
  readonly ordered: boolean;
  readonly budget: ByteBudget;
  config(): Partial<ConsumerConfig>;
  maxPayload(): number;
  /** Messages that the user has had and has yet to settle. They hold no credit, but count against growth. */
  unsettled(): number;
  now(): number;
  /** There may be room for a pull that had none. */
  wake(): void;
}

/** Credit whose limit follows the reader's pace, and whose pulls share the connection's `ByteBudget`. */
export class WindowCredit extends PullCredit {
  /** The window, whatever `paused` and `atLeast` are. */
  size: number;
  private paused = false;
  private atLeast = 0;
  private readonly window: Window;
  private share: ByteShare | undefined;
  /** How many more the server is known to have. */
  private backlog = 0;
  private readonly counted = { from: 0, until: -Infinity };
  /** The largest message of late, and the least that the next pull must allow. */
  private largest = 0;
  private needed = 0;
  /** What each requested message reserves, while pulls carry no `max_bytes`. */
  private reckoned = 0;
  private refusesBytes = false;

  constructor(
    private readonly settings: WindowSettings,
    private readonly context: WindowContext,
  ) {
    super({ messages: 0, bytes: 0 }, { messages: 0, bytes: 0 });
    this.window = new Window(() => context.now());
    this.share = context.budget.join(() => context.wake());
    this.size = settings.fixed ?? settings.floor;
    this.apply();
  }

  /** Whether it has asked for and holds more than nats.js would, by its own choice. */
  get grown(): boolean {
    const { requested, held, settings } = this;
    return !settings.fixed && requested.messages + held.messages > Math.max(BASE_WINDOW, settings.floor);
  }

  /** How many more messages it has than the reader's present pace calls for. */
  surplus(): number {
    this.resize();
    return this.requested.messages + this.held.messages - Math.max(BASE_WINDOW, this.size, this.atLeast);
  }

  setPaused(paused: boolean): void {
    this.paused = paused;
    this.apply();
  }

  holdAtLeast(count: number): void {
    this.atLeast = count;
    this.apply();
  }

  /** The way to the consumer may have changed. */
  onResumed(): void {
    this.window.forgetRoundTrip();
  }

  close(): void {
    if (this.share) this.context.budget.leave(this.share);
    this.share = undefined;
  }

  override draw(): Amount | undefined {
    if (!this.due) return undefined;
    this.resize();
    const { held, settings } = this;
    const full = held.bytes >= MAX_HELD_BYTES && held.messages >= Math.max(settings.floor, this.atLeast);
    if (full && !settings.fixed) return undefined;
    const amount = super.draw();
    if (amount) this.account();
    return amount;
  }

  override arrive(bytes: number, deliverySequence: number, pending: number): void {
    this.window.onArrival(deliverySequence, pending);
    this.backlog = pending;
    if (bytes > this.largest) this.largest = bytes;
    super.arrive(bytes, deliverySequence, pending);
    this.account();
  }

  override release(messages: number): void {
    this.window.onHandled(messages);
    this.drop(messages);
  }

  /** Frees places without counting towards the pace. Each message is taken for the mean size of those held. */
  drop(messages: number): void {
    const { held } = this;
    super.release(messages, messages < held.messages ? (held.bytes * messages) / held.messages : held.bytes);
  }

  override cancel(messages: number, bytes: number): void {
    if (messages > 0) {
      this.window.onPullEnded();
      this.backlog = 0;
    }
    super.cancel(messages, bytes);
    this.account();
  }

  override forget(): void {
    this.window.onPullEnded();
    super.forget();
    this.account();
  }

  override waitForRoom(bytes: number): void {
    this.needed = Math.max(this.context.maxPayload() + ENVELOPE_BYTES, Math.min(2 * bytes, 2 ** 30));
  }

  override limitBytes(): void {
    this.refusesBytes = true;
  }

  protected override bound(room: number): Amount | undefined {
    const { requested, context, share } = this;
    if (!share) return undefined;
    if (requested.messages === 0) this.countsBytes = this.allowsMaxBytes();
    const each = this.countsBytes ? this.largest : this.reckon();
    const staysOpen = skipsUndelivered(context.config());
    // A pull that cannot be made to expire soon must be filled soon, so it asks only for what is known to be there.
    const backlog = staysOpen ? this.backlog - requested.messages : this.backlog;
    const large = this.needed > 0 || this.size > Math.max(BASE_WINDOW, this.settings.floor);
    const short = backlog > 0 || (large && !staysOpen);
    const wanted = short && staysOpen ? Math.min(room, backlog) : room;
    const bytes = short
      ? context.budget.forShortPull(share, Math.max(this.needed, each, 1), wanted * each)
      : context.budget.forLongPull();
    if (bytes === 0) return undefined;
    this.short = short;
    this.needed = 0;
    this.window.onPull(requested.messages);
    if (this.countsBytes) {
      this.largest -= this.largest >> 3;
      return { messages: wanted, bytes };
    }
    this.reckoned = Math.min(each, bytes);
    return { messages: Math.min(wanted, Math.floor(bytes / this.reckoned)), bytes: 0 };
  }

  /** A consumer's own `max_bytes` may be below the size of a message, which only a pull without one can then get. */
  private allowsMaxBytes(): boolean {
    const config = this.context.config();
    return !this.refusesBytes && !config.max_bytes && !skipsUndelivered(config);
  }

  private reckon(): number {
    const { budget, stream } = this.context;
    const largest = Math.max(this.largest, budget.largest.get(stream) ?? 0);
    if (largest === 0) return this.context.maxPayload();
    budget.largest.set(stream, largest);
    return Math.max(largest, MIN_RECKONED_BYTES);
  }

  private account(): void {
    const { requested, share } = this;
    const bytes = this.countsBytes ? requested.bytes : requested.messages * this.reckoned;
    if (share) this.context.budget.reserve(share, bytes);
  }

  private resize(): void {
    const { floor, fixed } = this.settings;
    if (fixed) return;
    const wanted = this.window.size() - this.unsettled();
    this.size = Math.max(floor, Math.min(wanted, this.ceiling()));
    this.apply();
  }

  /** Messages that are never settled must not count for ever, so the count starts anew in each `ack_wait`. */
  private unsettled(): number {
    const { context, counted } = this;
    const total = context.unsettled();
    const now = context.now();
    if (now >= counted.until) {
      counted.from = total;
      counted.until = now + shortestAckWait(context.config());
    }
    counted.from = Math.min(counted.from, total);
    return total - counted.from;
  }

  /**
   * A message that is held when its reader ends must come again, and cost nothing by that. It is lost without acks,
   * settled by another reader's cumulative ack, and brought nearer to `max_deliver`.
   */
  private ceiling(): number {
    if (this.context.ordered) return MAX_WINDOW;
    const { ack_policy, max_deliver = -1, max_ack_pending = -1 } = this.context.config();
    if (ack_policy !== AckPolicy.Explicit || max_deliver > 0 || !this.settings.keptAlive) return BASE_WINDOW;
    if (max_ack_pending <= 0) return MAX_WINDOW;
    const own = Math.floor(max_ack_pending * ACK_PENDING_SHARE * this.window.share);
    return Math.max(BASE_WINDOW, Math.min(MAX_WINDOW, own));
  }

  private apply(): void {
    const limit = Math.max(this.atLeast, this.paused ? 0 : this.size);
    const eager = Math.min(limit, Math.max(this.settings.minimum, this.atLeast)) - 1;
    this.limit.messages = limit;
    this.threshold.messages = Math.max(Math.floor(limit * 0.75), eager);
  }
}

export { skipsUndelivered };
