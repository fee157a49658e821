/** A window holds what its reader gets through in this many round trips, within these times. */
const ROUND_TRIPS = 4;
const MIN_SPAN_MS = 100;
const MAX_SPAN_MS = 1000;
/** The number of a consumer's deliveries over which a reader's share of them is measured. */
const SHARE_SAMPLE = 1000;

/**
 * Measures a reader: its pace, the round trip of its pulls, and its share of the consumer's deliveries.
 *
 * A window as large as `pace()` doubles with each round trip while the reader keeps up, and falls to what a slower
 * reader needs within one span.
 */
export class PaceMeter {
  /** The fraction of the consumer's recent deliveries that came to this reader. */
  fraction = 1;
  private roundTrip: number | undefined;
  private spanStart: number | undefined;
  private handled = 0;
  private handledBefore = 0;
  private received = 0;
  /** The arrival that will be the first answer to the pull that is being timed, or zero. */
  private timedArrival = 0;
  private timedSince = 0;
  private sampleStart = Infinity;
  private sampled = 0;

  /** A pull leaves, behind others that are still owed `ahead` messages. */
  onPull(ahead: number): void {
    if (this.timedArrival > 0) return;
    this.timedArrival = this.received + ahead + 1;
    this.timedSince = performance.now();
  }

  /** Some of the messages that were asked for will not come. */
  onPullEnded(): void {
    this.timedArrival = 0;
  }

  /** The route to the consumer may have changed. */
  forgetRoundTrip(): void {
    this.roundTrip = undefined;
  }

  /** `pending` is the server's count of the messages behind this one. */
  onArrival(deliverySequence: number, pending: number): void {
    if (++this.received === this.timedArrival) {
      this.timedArrival = 0;
      // Without a backlog the pull may have waited for a publisher.
      if (pending > 0)
        this.roundTrip = Math.min(this.roundTrip ?? Infinity, performance.now() - this.timedSince);
    }
    const deliveries = deliverySequence - this.sampleStart;
    this.sampled++;
    if (deliveries > 0 && deliveries < SHARE_SAMPLE) return;
    if (deliveries > 0) this.fraction = Math.min(1, this.sampled / deliveries);
    this.sampleStart = deliverySequence;
    this.sampled = 0;
  }

  onHandled(count: number): void {
    this.handled += count;
  }

  /** How many messages the reader has handled in a recent span. */
  pace(): number {
    const now = performance.now();
    const span = Math.min(MAX_SPAN_MS, Math.max(MIN_SPAN_MS, ROUND_TRIPS * (this.roundTrip ?? 0)));
    const elapsed = now - (this.spanStart ??= now);
    if (elapsed >= span) {
      this.handledBefore = Math.floor((this.handled * span) / elapsed);
      this.handled = 0;
      this.spanStart = now;
    }
    return Math.max(this.handledBefore, this.handled);
  }
}
