import type { Job } from "./job";

/** The time between the returns of suspects that were handed back: ample for a worker to withdraw its pull. */
const SPACING_MS = 50;
/** How long after a suspect more are expected. */
const EXPECT_MORE_MS = 500;

/**
 * Tells a message that kills the process from its neighbours.
 *
 * A crash adds a delivery to everything that the process held, and all of that comes back together. So a message
 * with more deliveries than retries and stops explain is a suspect. It runs only while nothing else does.
 */
export class Quarantine<J extends Job> {
  /** In order. Where that must be kept, it includes what arrived behind a suspect. */
  readonly waiting = new Map<J, "suspect" | "follower">();
  private handedBack = 0;
  private lastSeen = -Infinity;

  /** Whether pulling many at once could bring suspects in together. */
  get expectsMore(): boolean {
    return this.waiting.size > 0 || performance.now() - this.lastSeen < EXPECT_MORE_MS;
  }

  /** Keeps a suspect, or else gives the delay with which to hand it back, so that they return one by one. */
  admit(job: J, mustKeep: boolean): number | undefined {
    this.lastSeen = performance.now();
    if (this.waiting.size === 0) this.handedBack = 0;
    else if (!mustKeep) return ++this.handedBack * SPACING_MS;
    this.waiting.set(job, "suspect");
    return undefined;
  }

  /** The next suspect, or the followers up to it. */
  take(): J[] {
    const jobs: J[] = [];
    for (const [job, kind] of this.waiting) {
      if (kind === "suspect" && jobs.length > 0) break;
      this.waiting.delete(job);
      jobs.push(job);
      if (kind === "follower") continue;
      job.limit = 1;
      break;
    }
    return jobs;
  }
}
