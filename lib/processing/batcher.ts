import type { DuplicateFilter } from "../dedupe/filter";
import type { Job } from "./job";

export interface BatcherSettings {
  /** Milliseconds from a batch's first message until it is due, unfilled. */
  wait: number;
  /** From this delivery on, a message is a batch of its own, so that a failure has one cause. */
  aloneAt: number;
  filter: DuplicateFilter | undefined;
  /** The wait is over. */
  onDue(): void;
  /** The filter has acked these. */
  onDuplicates(jobs: Job[]): void;
}

/** Cuts waiting jobs into batches. Jobs that are done drop out. */
export class Batcher {
  private waiting: Job[] = [];
  private timer: NodeJS.Timeout | undefined;
  private overdue = false;

  constructor(private readonly settings: BatcherSettings) {}

  get size(): number {
    return this.waiting.length;
  }

  add(job: Job): void {
    this.waiting.push(job);
    this.timer ??= setTimeout(() => {
      this.overdue = true;
      this.settings.onDue();
    }, this.settings.wait);
  }

  /** The next batch, if one is due. It is at once when `full` jobs wait. */
  take(full: number): Job[] | undefined {
    while (this.size > 0 && (this.overdue || this.size >= full || this.goesAlone(this.waiting[0]))) {
      const batch = this.cut();
      if (this.size === 0) this.clear();
      if (batch.length > 0) return batch;
    }
    return undefined;
  }

  clear(): void {
    this.waiting = [];
    clearTimeout(this.timer);
    this.timer = undefined;
    this.overdue = false;
  }

  private readonly goesAlone = (job: Job): boolean => job.message.deliveryCount >= this.settings.aloneAt;

  private cut(): Job[] {
    const { filter } = this.settings;
    const alone = this.waiting.findIndex(this.goesAlone);
    const next = this.waiting
      .splice(0, alone < 0 ? this.size : Math.max(1, alone))
      .filter((job) => !job.done);
    if (!filter) return next;

    // A second message with one id waits for the next batch, by when it is known whether the first was acked.
    const batch = new Map<string, Job>();
    const repeats: Job[] = [];
    const duplicates: Job[] = [];
    for (const job of next) {
      if (!filter.screen(job.message)) duplicates.push(job);
      else if (batch.has(filter.idOf(job.message))) repeats.push(job);
      else batch.set(filter.idOf(job.message), job);
    }
    this.waiting = repeats.concat(this.waiting);
    this.settings.onDuplicates(duplicates);
    return [...batch.values()];
  }
}
