import type { AckRoom } from "./ack-room";
import { type Credit, REFILL_AT } from "./credit";
import type { ConsumerHandle } from "./handle";
import { PaceMeter } from "./pace-meter";

/** The fixed window of nats.js. Up to this size a window can do no harm that nats.js would not. */
export const BASE_WINDOW = 100;
const MAX_WINDOW = 4096;
const MAX_WINDOW_BYTES = 16 * 2 ** 20;
/** The part of `max_ack_pending` that windows may grow into together. The rest lets a new reader start. */
const ACK_PENDING_SHARE = 0.8;

export interface WindowSettings {
  /** The size of the window before it grows. */
  floor: number;
  /** The least size, however large the messages are. */
  least: number;
  /** The only size, if the user gave one. */
  fixed: number | undefined;
  /** While the reader has fewer than this, each free place is refilled at once. */
  minimum: number;
  /** Whether messages are safe from `ack_wait` while they wait. */
  keptAlive: boolean;
}

/** Sets the limit of a `Credit` to what the reader's pace calls for, as far as that is safe. */
export class Window {
  /** The size, whatever `paused` and `atLeast` are. */
  size: number;
  readonly meter = new PaceMeter();
  private paused = false;
  private atLeast = 0;

  constructor(
    private readonly settings: WindowSettings,
    private readonly credit: Credit,
    private readonly consumer: Pick<ConsumerHandle, "cached" | "cursor">,
    private readonly room: AckRoom,
  ) {
    this.size = settings.fixed ?? settings.floor;
    this.apply();
  }

  /** Whether a window of this many messages is larger than that of nats.js, and not by the user's choice. */
  isGrown(messages: number): boolean {
    const { fixed, floor } = this.settings;
    return !fixed && messages > Math.max(BASE_WINDOW, floor);
  }

  /** By how many this number of messages exceeds what the reader needs. */
  surplus(messages: number): number {
    return messages - Math.max(BASE_WINDOW, this.size, this.atLeast);
  }

  /** See `Reader.capacity`. */
  capacity(): number {
    const { room } = this;
    const { max_ack_pending = -1 } = this.consumer.cached.config;
    const all = max_ack_pending > 0 ? max_ack_pending : Infinity;
    const base = Math.min(all, Math.max(BASE_WINDOW, this.size));
    // An owner that holds little has no use for more, so the server is not asked on its behalf.
    if (room.own + this.size < base || !room.allowsGrowth()) return base;
    return Math.max(base, all - Math.max(0, room.others));
  }

  setPaused(paused: boolean): void {
    this.paused = paused;
    this.apply();
  }

  holdAtLeast(count: number): void {
    this.atLeast = count;
    this.apply();
  }

  /** @param guarded Whether pulls can be guarded against a jump in size. A window does not grow without that. */
  resize(messageSize: number, guarded: boolean): void {
    const { floor, least, fixed } = this.settings;
    if (fixed) return;
    const pace = this.meter.pace();
    const allowed = this.isGrown(pace) && guarded ? Math.max(BASE_WINDOW, this.ceiling()) : BASE_WINDOW;
    const wanted = Math.max(floor, Math.min(pace, allowed));
    this.size = Math.max(least, Math.min(wanted, Math.floor(MAX_WINDOW_BYTES / messageSize)));
    this.apply();
  }

  /** The room that is free. An ordered consumer's messages need none, and cannot be lost by being held. */
  private ceiling(): number {
    const { consumer, room } = this;
    if (consumer.cursor) return MAX_WINDOW;
    if (!this.settings.keptAlive || !room.allowsGrowth()) return 0;
    const { max_ack_pending = -1 } = consumer.cached.config;
    if (max_ack_pending <= 0) return MAX_WINDOW;
    // Messages that the user has had and not settled have left the window, yet still take room.
    const unsettled = room.own - this.credit.held.messages;
    const shared = max_ack_pending * ACK_PENDING_SHARE;
    const free = shared - Math.max(0, room.others + unsettled);
    // Readers that start together learn of each other from their share before the next reading.
    return Math.floor(Math.min(MAX_WINDOW, free, shared * this.meter.fraction));
  }

  private apply(): void {
    const limit = Math.max(this.atLeast, this.paused ? 0 : this.size);
    const eager = Math.min(limit, Math.max(this.settings.minimum, this.atLeast)) - 1;
    this.credit.limit.messages = limit;
    this.credit.threshold.messages = Math.max(Math.floor(limit * REFILL_AT), eager);
  }
}
