import type { Delivery } from "../jetstream/acks/message";
import type { PullSession } from "../jetstream/consumer/pull-session";
import type { HandlerContext } from "./types";

/** One delivery, from its arrival until the worker lets go of it. */
export class Job {
  key: string | undefined = undefined;
  /** Whether the other jobs of its key wait for it. */
  holdsKey = false;
  /** The next in the schedule's queue. */
  next: Job | undefined = undefined;
  /** Failed attempts that were followed by another in place. */
  retries = 0;
  /** The attempt that takes up a place of `concurrency`. */
  open: Attempt | undefined = undefined;
  /** Whether its handler is running, which it may be long after its attempt was cut short. */
  busy = false;
  /** The backoff that starts when that handler ends. */
  rest: number | undefined = undefined;
  /** For the timeout of an open attempt, or the end of a backoff. */
  timer: NodeJS.Timeout | undefined = undefined;
  /** For `keepAlive.max`, once its loop is no longer there to tell of that. */
  expiry: NodeJS.Timeout | undefined = undefined;
  /** While it is being given up. */
  disposal: AbortController | undefined = undefined;
  /** Whether it is a suspect that was handed back to part it from another. */
  parted = false;
  done = false;

  /** `loop` is the one whose credit it holds, if any. */
  constructor(
    readonly message: Delivery,
    readonly loop: PullSession | undefined,
  ) {}

  get attempt(): number {
    return this.message.deliveryCount + this.retries;
  }

  /** Whether neither a handler nor a dead letter is under way. */
  get idle(): boolean {
    return !this.open && !this.disposal;
  }
}

type Reject = (attempt: Attempt, job: Job, reason: unknown) => Promise<void>;

/** One run of the handler, and its context. What a handler does not ask for is never made. */
export class Attempt implements HandlerContext {
  readonly attempt: number;
  readonly #job: Job;
  readonly #reject: Reject;
  #controller: AbortController | undefined;

  constructor(job: Job, reject: Reject) {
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
