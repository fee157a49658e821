import type { Job } from "../job";

/**
 * Tells a bad message from an outage, by which batches fail. A batch that fails comes again whole once, since most
 * failures pass, and from then on in halves. While everything fails, no message is to blame.
 */
export class BatchFailures {
  private successes = 0;
  /** The sequence of the one message that has failed since the last success, or -1 if several have. */
  private failing: number | undefined;

  onSuccess(): void {
    this.successes++;
    this.failing = undefined;
  }

  /** Returns whether the batch is one message, and the failure its own. */
  onFailure(batch: Job[]): boolean {
    const { seq } = batch[0].message;
    this.failing = batch.length === 1 && (this.failing ?? seq) === seq ? seq : -1;
    for (const job of batch) {
      job.limit = job.failedAt ? Math.ceil(batch.length / 2) : batch.length;
      job.failedAt = { first: job.failedAt?.first ?? this.successes, last: this.successes };
    }
    return batch.length === 1 && (this.failing === seq || !onlyInOutage(batch[0]));
  }

  /** The size of the largest batch that a job may be in. What an outage has split is whole again after a success. */
  readonly limitOf = (job: Job): number =>
    onlyInOutage(job) && job.failedAt!.last < this.successes ? Infinity : job.limit;
}

/** Whether it has failed, but no batch succeeded between its first failure and its last. */
function onlyInOutage({ failedAt }: Job): boolean {
  return failedAt !== undefined && failedAt.first === failedAt.last;
}
