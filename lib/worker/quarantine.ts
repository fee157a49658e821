import type { Delivery } from "../jetstream/acks/message";
import type { FailurePolicy } from "../processing/attempts";
import type { Job } from "./job";

/** The time between the returns of suspects that were handed back: ample for a worker to withdraw its pull. */
const SPACING = 50;
/** How long after a suspect more are expected. */
const WARINESS = 500;
const MAX_REMEMBERED = 10_000;

/**
 * Tells a message that kills the process from its neighbours.
 *
 * A crash adds a delivery to everything that the worker held, and all of that comes back together. So a message
 * with more deliveries than retries explain is a suspect. It runs only while the worker holds nothing else, and
 * the suspects that came with it are handed back to return one by one.
 */
export class Quarantine {
  private suspects: Job[] = [];
  private handedBack = 0;
  private lastSeen = -Infinity;
  /** The delivery count with which this worker's own retries will return, where that would look suspicious. */
  private readonly retries = new Map<number, number>();

  constructor(private readonly policy: FailurePolicy) {}

  get size(): number {
    return this.suspects.length;
  }

  /** Whether pulling many at once could bring suspects in together. */
  get wary(): boolean {
    return this.size > 0 || performance.now() - this.lastSeen < WARINESS;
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

  /** Keeps a suspect, or else gives the delay with which to hand it back. */
  admit(job: Job): number | undefined {
    this.lastSeen = performance.now();
    if (this.size === 0) this.handedBack = 0;
    else if (!this.isLastChance(job.message)) return ++this.handedBack * SPACING;
    this.suspects.push(job);
    return undefined;
  }

  take(): Job | undefined {
    return this.suspects.shift();
  }

  remove(job: Job): void {
    if (this.size > 0) this.suspects = this.suspects.filter((each) => each !== job);
  }
}
