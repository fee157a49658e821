import { Job } from "../processing/job";
import type { HandlerContext } from "./types";

/** A job, with what a worker keeps of its key and its handler. */
export class WorkerJob extends Job {
  key: string | undefined = undefined;
  /** Whether the other jobs of its key wait for it. */
  holdsKey = false;
  /** The next in the schedule's queue. */
  next: WorkerJob | undefined = undefined;
  /** The attempt whose handler has not ended. That can be long after the attempt was cut short. */
  handler: Attempt | undefined = undefined;
  /** The backoff that starts when that handler ends. */
  delay: number | undefined = undefined;
  /** For the timeout of an attempt, or the end of a backoff. */
  timer: NodeJS.Timeout | undefined = undefined;
  /** For `keepAlive.max`, once its session is no longer there to report that. */
  expiry: NodeJS.Timeout | undefined = undefined;
}

type Reject = (attempt: Attempt, job: WorkerJob, reason: unknown) => Promise<void>;

/** One run of the handler, and its context. What a handler does not ask for is never made. */
export class Attempt implements HandlerContext {
  readonly attempt: number;
  readonly #job: WorkerJob;
  readonly #reject: Reject;
  #controller: AbortController | undefined;

  constructor(job: WorkerJob, reject: Reject) {
    this.attempt = job.attempt;
    this.#job = job;
    this.#reject = reject;
  }

  /** Static, to keep it off the object that handlers see. */
  static abort(attempt: Attempt, reason: Error): void {
    (attempt.#controller ??= new AbortController()).abort(reason);
  }

  get signal(): AbortSignal {
    return (this.#controller ??= new AbortController()).signal;
  }

  get deadLetter(): HandlerContext["deadLetter"] {
    return (reason) => this.#reject(this, this.#job, reason);
  }
}
