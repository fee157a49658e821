import { checkDuration } from "../../binding/errors/arguments";
import type { Delivery } from "../../client/jetstream/acks/message";
import { Job } from "./job";
import type { HandlerContext } from "./types";

export class WorkerJob extends Job {
  task: Task | undefined = undefined;
}

/** What the handler is called with, once or again: a message, or a batch. */
export class Task {
  jobs: WorkerJob[] = [];
  /** How many of its jobs are not done. */
  open = 0;
  /** Whether the other tasks of its key wait for it. */
  holdsKey = false;
  /** Whether it takes up a place of `concurrency` while it waits, after `retryLater`. */
  holdsPlace = false;
  /** The next in the schedule's queue. */
  next: Task | undefined = undefined;
  /** The attempt whose handler has not ended. That can be long after the attempt was cut short. */
  handler: Attempt | undefined = undefined;
  /** Whether that attempt is still on. */
  running = false;
  /** The wait that starts when that handler ends. */
  delay: number | undefined = undefined;
  /** For the time limit of an attempt, or the end of a wait. */
  timer: NodeJS.Timeout | undefined = undefined;
  /** What `key` threw, which is then the outcome of each attempt. */
  failure: Error | undefined = undefined;

  constructor(
    jobs: WorkerJob[],
    readonly key: string | undefined,
    /** A batch's messages, for as long as it has no jobs. */
    public untracked?: Delivery[],
  ) {
    this.assign(jobs);
  }

  get size(): number {
    return (this.untracked ?? this.jobs).length;
  }

  /** Gives its messages jobs, if they have none. */
  track(jobOf: (message: Delivery) => WorkerJob): void {
    const jobs = this.untracked?.map(jobOf);
    if (!jobs) return;
    this.untracked = undefined;
    this.assign(jobs);
    for (const job of jobs) job.running = this.running;
  }

  /** Acks untracked messages, and gives their number. Zero if they must be tracked after all. */
  ackUntracked(): number {
    for (const message of this.untracked ?? []) {
      message.ack();
      if (message.settlement !== "ack") return 0;
    }
    // A listener of the acks may have stopped the worker, which tracks them.
    const count = this.untracked?.length ?? 0;
    this.untracked = undefined;
    this.open -= count;
    return count;
  }

  assign(jobs: WorkerJob[]): void {
    this.jobs = jobs;
    this.open = this.size;
    for (const job of jobs) job.task = this;
  }
}

type Reject = (attempt: Attempt, task: Task, reason: unknown) => Promise<void>;

/** One run of the handler, and its context. What a handler does not ask for is never made. */
export class Attempt implements HandlerContext {
  readonly attempt: number;
  readonly #task: Task;
  readonly #reject: Reject;
  #controller: AbortController | undefined;
  #later: number | undefined;

  constructor(task: Task, reject: Reject) {
    this.attempt = task.untracked ? 1 : task.jobs[0].attempt;
    this.#task = task;
    this.#reject = reject;
  }

  /** Static, as is the next, to keep it off the object that handlers see. */
  static abort(attempt: Attempt, reason: Error): void {
    (attempt.#controller ??= new AbortController()).abort(reason);
  }

  /** The delay that the handler gave to `retryLater`. */
  static later(attempt: Attempt): number | undefined {
    return attempt.#later;
  }

  get signal(): AbortSignal {
    return (this.#controller ??= new AbortController()).signal;
  }

  get deadLetter(): HandlerContext["deadLetter"] {
    return (reason) => this.#reject(this, this.#task, reason);
  }

  get retryLater(): HandlerContext["retryLater"] {
    return (ms) => {
      checkDuration("ms", ms);
      this.#later ??= ms;
      return Promise.resolve();
    };
  }
}
