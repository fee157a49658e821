import type { Delivery } from "../jetstream/acks/message";
import type { FailurePolicy } from "./attempts";
import type { Job } from "./job";

/** The time between the returns of suspects that were handed back: ample for a worker to withdraw its pull. */
const SPACING_MS = 50;
/** How long after a suspect more are expected. */
const EXPECT_MORE_MS = 500;
const MAX_REMEMBERED = 10_000;

/**
 * Tells a message that kills the process from its neighbours.
 *
 * A crash adds a delivery to everything that the process held, and all of that comes back together. So a message
 * with more deliveries than retries explain is a suspect. It runs only while nothing else is held, and the suspects
 * that came with it are handed back to return one by one.
 */
export class Quarantine<J extends Job> {
  readonly suspects = new Set<J>();
  private handedBack = 0;
  private lastSeen = -Infinity;
  /** The delivery count with which a message that was nak'd here will return, where that would look suspicious. */
  private readonly retries = new Map<number, number>();

  constructor(private readonly policy: FailurePolicy) {}

  /** Whether pulling many at once could bring suspects in together. */
  get expectsMore(): boolean {
    return this.suspects.size > 0 || performance.now() - this.lastSeen < EXPECT_MORE_MS;
  }

  isSuspect({ seq, deliveryCount }: Delivery): boolean {
    const expected = this.retries.get(seq);
    this.retries.delete(seq);
    return deliveryCount !== expected;
  }

  /** Whether a hand-back would have the message given up. */
  isLastChance(message: Delivery): boolean {
    return message.deliveryCount + 1 >= this.policy.giveUpAt;
  }

  expectRetry({ seq, deliveryCount }: Delivery): void {
    if (deliveryCount + 1 < this.policy.suspectAt) return;
    // Those that went to other workers never return.
    if (this.retries.size >= MAX_REMEMBERED) this.retries.clear();
    this.retries.set(seq, deliveryCount + 1);
  }

  forgetRetry({ seq }: Delivery): void {
    this.retries.delete(seq);
  }

  /** Keeps a suspect, or else gives the delay with which to hand it back. */
  admit(job: J): number | undefined {
    this.lastSeen = performance.now();
    if (this.suspects.size === 0) this.handedBack = 0;
    else if (!this.isLastChance(job.message)) return ++this.handedBack * SPACING_MS;
    this.suspects.add(job);
    return undefined;
  }
}
