/** A number of messages and of bytes. */
export interface Amount {
  messages: number;
  /** Zero where bytes are not limited. */
  bytes: number;
}

/**
 * How much a pull consumer may ask for. A message is `requested` until it arrives and `held` until the user is
 * done with it, and the two together stay within the limit, so a slow user holds no more than that.
 */
export class PullCredit {
  readonly requested: Amount = { messages: 0, bytes: 0 };
  readonly held: Amount = { messages: 0, bytes: 0 };
  /** The most messages that one request may ask for. */
  maxBatch = Infinity;
  /** Whether a request must be over before the next is made. */
  oneAtATime = false;
  /** Whether more is due than could be asked for. An arrival may then allow the next request. */
  behind = false;
  /** Whether its requests carry `max_bytes`. */
  countsBytes: boolean;
  /** Whether the last request should expire soon, because it asks for more than an idle consumer should hold. */
  short = false;
  private tooSmall = 0;

  /** More is due once what is requested and held has fallen to a threshold. */
  constructor(
    public limit: Amount,
    public threshold: Amount,
  ) {
    this.countsBytes = limit.bytes > 0;
  }

  /** Whether nothing more could be asked for until the user is done with something. */
  get full(): boolean {
    const { limit, held } = this;
    return held.messages >= limit.messages || (limit.bytes > 0 && held.bytes >= limit.bytes);
  }

  get due(): boolean {
    const { limit, threshold, requested, held } = this;
    return (
      this.behind ||
      requested.messages + held.messages <= threshold.messages ||
      (limit.bytes > 0 && requested.bytes + held.bytes <= threshold.bytes)
    );
  }

  /** What to ask for now, if anything. It then counts as requested. */
  draw(): Amount | undefined {
    if (!this.due) return undefined;
    const { limit, requested, held } = this;
    const messages = requested.messages + held.messages;
    const bytes = requested.bytes + held.bytes;
    this.behind = false;
    const room = limit.messages - messages;
    if (room <= 0 || (limit.bytes > 0 && bytes >= limit.bytes) || this.waitsForRoom) return undefined;

    // Under a small `maxBatch` the next request waits until the last is half filled, so that few are open at once.
    const capped = limit.messages > this.maxBatch;
    const busy = this.oneAtATime ? requested.messages > 0 : capped && requested.messages > this.maxBatch / 2;
    this.behind = busy || room > this.maxBatch;
    const amount = busy ? undefined : this.bound(Math.min(room, this.maxBatch));
    if (!amount) return undefined;
    requested.messages += amount.messages;
    requested.bytes += amount.bytes;
    this.tooSmall = 0;
    return amount;
  }

  /** The request for up to this many messages, or nothing if it must wait. */
  protected bound(messages: number): Amount | undefined {
    const { limit, requested, held } = this;
    return { messages, bytes: limit.bytes && limit.bytes - requested.bytes - held.bytes };
  }

  /** Holds no more bytes than one request may ask for. */
  limitBytes(bytes: number): void {
    if (this.limit.bytes <= bytes) return;
    const share = this.threshold.bytes / this.limit.bytes;
    this.threshold = { ...this.threshold, bytes: Math.floor(bytes * share) };
    this.limit = { ...this.limit, bytes };
  }

  arrive(bytes: number, _deliverySequence: number, _pending: number): void {
    this.hold(bytes);
    this.deduct(1, bytes);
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

  /** The server will not send this much of what was requested. */
  cancel(messages: number, bytes: number): void {
    this.deduct(messages, bytes);
  }

  private deduct(messages: number, bytes: number): void {
    const { requested } = this;
    requested.messages -= messages;
    if (this.countsBytes) requested.bytes -= bytes;
    // A request ends with whichever runs out first, and the server does not always return the other.
    if (requested.messages <= 0 || (this.countsBytes && requested.bytes <= 0)) this.forget();
  }

  /** No request is known to be alive. */
  forget(): void {
    this.requested.messages = this.requested.bytes = 0;
  }

  /** The next message is larger than this: ask again only for over twice as much, or for the whole limit. */
  waitForRoom(bytes: number): void {
    this.tooSmall = Math.max(this.tooSmall, bytes);
  }

  /** Whether nothing is due until more is free, because of the size of the next message. */
  get waitsForRoom(): boolean {
    const { limit, requested, held } = this;
    return (
      this.tooSmall > 0 &&
      requested.messages + held.messages > 0 &&
      limit.bytes - requested.bytes - held.bytes <= this.tooSmall * 2
    );
  }
}
