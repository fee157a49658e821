import type { ConsumerConfig } from "@nats-io/jetstream";
import type { DuplicateFilter } from "../dedupe/filter";
import type { Delivery } from "../../client/jetstream/acks/message";
import { LinkedQueue } from "../../util/linked-queue";
import type { Job } from "./job";

export const DEFAULT_BATCH_WAIT_MS = 100;
const LARGEST_DEFAULT_BATCH = 1000;

/** It leaves room under `max_ack_pending` for others. */
export function defaultBatchSize({ max_ack_pending = -1, max_batch = 0 }: ConsumerConfig): number {
  const share = max_ack_pending > 0 ? Math.max(1, Math.floor(max_ack_pending / 4)) : Infinity;
  return Math.min(share, max_batch > 0 ? max_batch : Infinity, LARGEST_DEFAULT_BATCH);
}

export interface BatcherSettings<J> {
  /** Milliseconds from a batch's first message until it is due, unfilled. */
  wait: number;
  filter: DuplicateFilter | undefined;
  /** The size of the largest batch that a job may be in. */
  limitOf(job: J): number;
  /** The wait is over. */
  onDue(): void;
  /** The filter has acked these. */
  onDuplicates(jobs: J[]): void;
}

/** Cuts waiting jobs into batches, in order. Jobs that are done or parked drop out. */
export class Batcher<J extends Job> {
  private size = 0;
  private waiting = new LinkedQueue<Job>();
  /** Behind the jobs. See `Processor.holdUntracked`. */
  private untracked: Delivery[] = [];
  private timer: NodeJS.Timeout | undefined;
  private overdue = false;

  constructor(private readonly settings: BatcherSettings<J>) {}

  add(job: J): void {
    this.waiting.push(job);
    this.onAdded();
  }

  addUntracked(message: Delivery): void {
    this.untracked.push(message);
    this.onAdded();
  }

  /** Makes jobs of untracked messages, until `count` jobs wait. */
  track(count: number, jobOf: (message: Delivery) => J): void {
    const { untracked } = this;
    for (const message of untracked.splice(0, count - (this.size - untracked.length)))
      this.waiting.push(jobOf(message));
  }

  /** The next batch, if no job is ahead of it. */
  takeUntracked(max: number): Delivery[] | undefined {
    if (this.waiting.first) return undefined;
    const batch = this.untracked.splice(0, max);
    if ((this.size -= batch.length) === 0) this.clear();
    return batch;
  }

  /** Whether the wait is over, or a batch of `full` jobs can be cut. */
  isDue(full: number): boolean {
    const first = this.waiting.first as J | undefined;
    if (this.size === 0) return false;
    return this.overdue || this.size >= full || (!!first && this.size >= this.settings.limitOf(first));
  }

  /** The next batch, of `max` jobs at most, if one is due. */
  take(full: number, max: number): J[] | undefined {
    while (this.waiting.first && this.isDue(full)) {
      const batch = this.cut(max);
      if (this.size === 0) this.clear();
      if (batch.length > 0) return batch;
    }
    return undefined;
  }

  clear(): void {
    this.waiting = new LinkedQueue();
    this.size = 0;
    clearTimeout(this.timer);
    this.timer = undefined;
    this.overdue = false;
  }

  private onAdded(): void {
    this.size++;
    this.timer ??= setTimeout(this.onOverdue, this.settings.wait).unref();
  }

  private readonly onOverdue = (): void => {
    this.overdue = true;
    this.settings.onDue();
  };

  private cut(max: number): J[] {
    const { waiting, settings } = this;
    const { filter } = settings;
    const batch: J[] = [];
    const duplicates: J[] = [];
    const ids = new Set<string>();
    for (let job; (job = waiting.first as J | undefined); waiting.shift(), this.size--) {
      if (job.done || job.parked) continue;
      if (batch.length >= (max = Math.min(max, settings.limitOf(job)))) break;
      if (filter?.screen(job.message) === false) {
        duplicates.push(job);
        continue;
      }
      // A second message with one id starts the next batch, by when it is known whether the first was acked.
      if (filter && ids.size === ids.add(filter.idOf(job.message)).size) break;
      batch.push(job);
    }
    if (duplicates.length > 0) settings.onDuplicates(duplicates);
    return batch;
  }
}
