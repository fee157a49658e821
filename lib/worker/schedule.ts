import type { WorkerJob } from "./job";

/** The order in which jobs start: that of their arrival, but one of a key at a time. Jobs that are done drop out. */
export class Schedule {
  private first: WorkerJob | undefined;
  private last: WorkerJob | undefined;
  /** For each key that is held, the jobs behind its holder. */
  private readonly lanes = new Map<string, WorkerJob[]>();

  get empty(): boolean {
    return this.first === undefined;
  }

  add(job: WorkerJob): void {
    if (job.key !== undefined) {
      const lane = this.lanes.get(job.key);
      if (lane) return void lane.push(job);
      this.lanes.set(job.key, []);
      job.holdsKey = true;
    }
    this.enqueue(job);
  }

  /** Queues a job that has its key, or needs none. */
  enqueue(job: WorkerJob): void {
    if (this.last) this.last.next = job;
    else this.first = job;
    this.last = job;
  }

  take(): WorkerJob | undefined {
    for (let job = this.first; job; job = this.first) {
      this.first = job.next;
      job.next = undefined;
      if (!this.first) this.last = undefined;
      if (!job.done) return job;
    }
    return undefined;
  }

  /** Passes on the key that a job holds, if it holds one. */
  releaseKey(job: WorkerJob): void {
    if (job.key === undefined) return;
    const lane = this.lanes.get(job.key) ?? [];
    if (!job.holdsKey) {
      // Behind a handler that never ends, these would pile up.
      const at = lane.indexOf(job);
      if (at >= 0) lane.splice(at, 1);
      return;
    }
    job.holdsKey = false;
    const next = lane.shift();
    if (!next) return void this.lanes.delete(job.key);
    next.holdsKey = true;
    this.enqueue(next);
  }
}
