/** A number of messages and of bytes. */
export interface Amount {
  messages: number;
  /** Zero unless the user gave `max_bytes`. */
  bytes: number;
}

/** More is asked for once a quarter of a limit is free, as in nats.js. */
export const REFILL_AT = 0.75;

/**
 * How much a pull consumer may ask for. A message is `requested` until it arrives and `held` until the user is
 * done with it, and the two together stay within the limit, so a slow user holds no more than that.
 */
export class Credit {
  readonly requested: Amount = { messages: 0, bytes: 0 };
  readonly held: Amount = { messages: 0, bytes: 0 };
  readonly limit: Amount;
  /** More is due once what is requested and held has fallen to this. */
  readonly threshold: Amount;
  /** The most messages that one request may ask for. */
  maxBatch = Infinity;
  /** Whether a request must be over before the next is made. */
  oneAtATime = false;
  /** Whether the last draw left some of what was due. An arrival may then allow the next request. */
  wantsMore = false;
  /** The bytes that the next message is known to exceed, or zero. */
  private tooSmall = 0;

  constructor(limit: Amount, threshold: Amount) {
    this.limit = { ...limit };
    this.threshold = { ...threshold };
  }

  /** Whether nothing more could be asked for until the user is done with something. */
  get full(): boolean {
    const { limit, held } = this;
    return held.messages >= limit.messages || (limit.bytes > 0 && held.bytes >= limit.bytes);
  }

  get due(): boolean {
    const { limit, threshold, requested, held } = this;
    return (
      this.wantsMore ||
      requested.messages + held.messages <= threshold.messages ||
      (limit.bytes > 0 && requested.bytes + held.bytes <= threshold.bytes)
    );
  }

  /** Whether the next message is so large that no request is made until the user has freed more bytes. */
  get waitsForRoom(): boolean {
    const { limit, requested, held } = this;
    return (
      this.tooSmall > 0 &&
      requested.messages + held.messages > 0 &&
      limit.bytes - requested.bytes - held.bytes <= this.tooSmall * 2
    );
  }

  /**
   * Returns what to ask for now, if anything, and counts it as requested.
   *
   * @param maxRequested The most messages that may be requested at one time.
   */
  draw(maxRequested = Infinity): Amount | undefined {
    if (!this.due) return undefined;
    const { limit, requested, held, maxBatch } = this;
    const room = limit.messages - requested.messages - held.messages;
    const bytes = limit.bytes && limit.bytes - requested.bytes - held.bytes;
    this.wantsMore = false;
    if (room <= 0 || (limit.bytes > 0 && bytes <= 0) || this.waitsForRoom) return undefined;

    // A request that would be cut short waits until the earlier ones are partly filled, so that few are open at once.
    const waits =
      (this.oneAtATime && requested.messages > 0) ||
      (limit.messages > maxBatch && requested.messages > maxBatch / 2) ||
      (requested.messages + room > maxRequested && requested.messages > maxRequested * REFILL_AT);
    const messages = waits ? 0 : Math.min(room, maxBatch, maxRequested - requested.messages);
    this.wantsMore = messages < room;
    if (messages === 0) return undefined;
    requested.messages += messages;
    requested.bytes += bytes;
    this.tooSmall = 0;
    return { messages, bytes };
  }

  /** Lowers the limit in bytes to what one request may ask for. */
  limitBytes(bytes: number): void {
    const { limit, threshold } = this;
    if (limit.bytes <= bytes) return;
    threshold.bytes = Math.floor((bytes * threshold.bytes) / limit.bytes);
    limit.bytes = bytes;
  }

  arrive(bytes: number): void {
    this.hold(bytes);
    this.cancel(1, bytes);
  }

  /** Counts a message that no request has just brought. */
  hold(bytes: number): void {
    this.held.messages++;
    this.held.bytes += bytes;
  }

  /** The user is done with this much. */
  release(messages: number, bytes: number): void {
    this.held.messages -= messages;
    this.held.bytes -= bytes;
  }

  /** This much of what was requested is no longer to come. */
  cancel(messages: number, bytes: number): void {
    const { requested } = this;
    const countsBytes = this.limit.bytes > 0;
    requested.messages -= messages;
    if (countsBytes) requested.bytes -= bytes;
    // A request ends with whichever runs out first, and the server does not always return the other.
    if (requested.messages <= 0 || (countsBytes && requested.bytes <= 0)) this.forget();
  }

  /** No request is known to be open. */
  forget(): void {
    this.requested.messages = this.requested.bytes = 0;
  }

  /** The next message is larger than this: ask again only for over twice as much, or for the whole limit. */
  waitForRoom(bytes: number): void {
    this.tooSmall = Math.max(this.tooSmall, bytes);
  }
}
