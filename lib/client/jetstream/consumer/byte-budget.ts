const MIB = 2 ** 20;
/**
 * What all of a connection's pulls may ask for together. A server cuts a connection that has 64 MiB waiting, and counts
 * the whole of a write until its last byte has left. So it can count what has arrived beside what replaces it.
 */
const TOTAL_BYTES = 30 * MIB;
/** The part of that which long pulls may take. They can hold it for as long as nothing is published. */
const LONG_PULL_BYTES = 12 * MIB;
/** What a long pull always gets, so that a consumer hears of its next message, if only by a refusal. */
const MIN_BYTES = 1024;

/** One consumer's part of a `ByteBudget`. */
export interface ByteShare {
  /** What its open pulls may still bring. Only the budget changes it. */
  reserved: number;
  /** Called when it may try again for what it was refused. */
  readonly wake: () => void;
}

/**
 * Shares out the bytes that may be on their way to one connection. Each pull gets a fraction of what is free, so
 * some is always left for the next. Short pulls return theirs soon, and only they ever wait, first come, first served.
 */
export class ByteBudget {
  /** By stream, the largest message that came to a pull without `max_bytes`. It outlasts a consumer's replacement. */
  readonly largest = new Map<string, number>();
  private used = 0;
  private members = 0;
  private readonly waiting = new Map<ByteShare, number>();
  private waking = false;

  join(wake: () => void): ByteShare {
    this.members++;
    return { reserved: 0, wake };
  }

  leave(share: ByteShare): void {
    this.members--;
    this.waiting.delete(share);
    this.reserve(share, 0);
  }

  forLongPull(): number {
    return roundDown(Math.max(MIN_BYTES, (LONG_PULL_BYTES - this.used) / Math.max(4, this.members)));
  }

  /** At least `needed` bytes, and `wanted` if there is room. Zero if it must wait for its `wake`. */
  forShortPull(share: ByteShare, needed: number, wanted: number): number {
    const [first = share] = this.waiting.keys();
    if (first !== share || !this.fits(needed)) {
      this.waiting.set(share, needed);
      return 0;
    }
    this.waiting.delete(share);
    const most = this.free / 4;
    return Math.max(needed, roundDown(Math.min(most, Math.max(2 * wanted, most / this.members))));
  }

  reserve(share: ByteShare, bytes: number): void {
    this.used += bytes - share.reserved;
    share.reserved = bytes;
    if (this.waiting.size === 0 || this.waking) return;
    // The caller is in the middle of a change to its own credit.
    this.waking = true;
    queueMicrotask(() => this.wake());
  }

  private wake(): void {
    for (const [share, needed] of this.waiting) {
      if (!this.fits(needed)) break;
      share.wake();
      // It has pulled, or no longer wants to, unless its need has grown meanwhile.
      if ((this.waiting.get(share) ?? 0) > needed) break;
      this.waiting.delete(share);
    }
    this.waking = false;
  }

  private get free(): number {
    return TOTAL_BYTES + this.members * MIN_BYTES - this.used;
  }

  /** A message that is larger than the budget goes when no other short pull is open. */
  private fits(bytes: number): boolean {
    return Math.min(bytes, TOTAL_BYTES - LONG_PULL_BYTES) <= this.free;
  }
}

/** To a power of two, so that one pull's JSON mostly serves for the next. */
function roundDown(bytes: number): number {
  return 2 ** Math.floor(Math.log2(Math.max(1, bytes)));
}

const budgets = new WeakMap<object, ByteBudget>();

export function budgetOf(connection: object): ByteBudget {
  let budget = budgets.get(connection);
  if (!budget) budgets.set(connection, (budget = new ByteBudget()));
  return budget;
}
