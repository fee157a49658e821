import type { Credit } from "./credit";

/** How long a short pull lasts. */
export const SHORT_PULL_MS = 500;
/** How long the last delivery to an expired request may take to come from another server. */
const TRANSIT_MS = 250;

/** What a puller knows of the requests that it has left on the server. Times are by `performance.now()`. */
export class OpenPulls {
  /** Rises when requests are written off. The statuses of those from an earlier generation are ignored. */
  generation = 0;
  /** When the last was sent, and when all will have expired. */
  sentAt = -Infinity;
  endAt = -Infinity;
  /** Whether one of them may carry a guard. */
  guarded = false;
  /** Until then the server may serve a request that the credit does not show, as one written off at a reconnect. */
  private forgottenUntil = -Infinity;

  constructor(
    private readonly credit: Credit,
    private readonly alwaysShort: boolean,
    /** The consumer's sequence of the last delivery that is known to be over. */
    public lastDelivery: number,
  ) {}

  /** Whether all of them end within `SHORT_PULL_MS` of the last, so that a stop can wait for that. */
  get short(): boolean {
    return this.alwaysShort && Math.max(this.endAt, this.forgottenUntil) <= this.sentAt + SHORT_PULL_MS;
  }

  /** False once they have all been filled or have expired. */
  remain(): boolean {
    return this.credit.requested.messages > 0 || performance.now() < this.forgottenUntil + TRANSIT_MS;
  }

  /** Records a request for `messages`, which the credit has counted already. */
  add(messages: number, expires: number, guarded: boolean): void {
    const alone = this.credit.requested.messages === messages;
    this.sentAt = performance.now();
    this.endAt = Math.max(alone ? -Infinity : this.endAt, this.sentAt + expires);
    this.guarded = guarded || (this.guarded && !alone);
    // Once a request has been written off its messages are counted against later ones, so the counts stay unreliable.
    if (this.alwaysShort && this.forgottenUntil > -Infinity) this.distrustCredit();
  }

  writeOff(): void {
    if (this.credit.requested.messages > 0) this.distrustCredit();
    this.generation++;
    this.guarded = false;
    this.credit.forget();
  }

  private distrustCredit(): void {
    this.forgottenUntil = Math.max(this.forgottenUntil, this.endAt);
  }
}
