import type { Delivery } from "../../client/jetstream/acks/message";
import type { Batcher } from "./batcher";
import { Task, type WorkerJob } from "./task";

/** Batches share one key, so that they run one at a time and in order. */
export const BATCH_KEY = "";

/** Makes the tasks of a batch handler. Their messages are untracked where they can be: see `Processor.holdUntracked`. */
export class Batches {
  private last: Task | undefined;

  constructor(
    readonly batcher: Batcher<WorkerJob>,
    private readonly size: number,
    private readonly jobOf: (message: Delivery) => WorkerJob,
  ) {}

  /** For when a batch is due, as it is once `full` messages wait. */
  cut(full: number): Task | undefined {
    const { batcher, size } = this;
    const messages = batcher.takeUntracked(size);
    if (messages) return (this.last = new Task([], BATCH_KEY, messages));
    batcher.track(size, this.jobOf);
    const jobs = batcher.take(full, size);
    return jobs && new Task(jobs, BATCH_KEY);
  }

  trackAll(): void {
    this.last?.track(this.jobOf);
    this.batcher.track(Infinity, this.jobOf);
  }
}
