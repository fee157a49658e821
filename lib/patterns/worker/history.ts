import type { Job } from "./job";

/** Those that went to other workers never return. Forgetting one only gives it more attempts. */
const MAX_REMEMBERED = 50_000;

type Entry = Pick<Job, "failures" | "limit" | "failedAt"> & { time: bigint; delivery: number };

/** What is known of the messages that were nak'd here, for when they return. */
export class History {
  private readonly entries = new Map<number, Entry>();

  /** `expected`: whether its next delivery is an ordinary retry. */
  remember({ message, deliveries, failures, limit, failedAt }: Job, expected: boolean): void {
    if (this.entries.size >= MAX_REMEMBERED) this.entries.clear();
    const delivery = expected ? deliveries + 1 : 0;
    this.entries.set(message.seq, { failures, limit, failedAt, time: message.timestampNanos, delivery });
  }

  recall(job: Job): void {
    const { seq, timestampNanos, deliveryCount } = job.message;
    const entry = this.entries.get(seq);
    this.entries.delete(seq);
    if (entry?.time !== timestampNanos) return;
    const { failures, limit, failedAt, delivery } = entry;
    Object.assign(job, { failures, limit, failedAt, expected: delivery === deliveryCount });
  }
}
