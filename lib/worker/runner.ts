import { AsyncResource } from "node:async_hooks";
import { TimeoutError } from "@nats-io/nats-core";
import { checkDuration } from "../errors/arguments";
import type { ConsumerHandle } from "../jetstream/consumer/handle";
import { iteratorBudget } from "../util/time-budget";
import type { DuplicateFilter } from "../dedupe/filter";
import { type FailurePolicy, nakDelay } from "../processing/attempts";
import type { Verdict } from "../processing/dead-letter-format";
import { DeadLetters } from "../processing/dead-letters";
import { invoke } from "./invoke";
import { Attempt, type Job } from "./job";
import { defaultBackoff, type WorkerSettings } from "./options";
import { errorOf, Reporter } from "./reporter";
import { Schedule } from "./schedule";

/** The worker, as its runner sees it. */
export interface RunnerEvents {
  /** A handler has ended before anything cut it short. */
  onHandled(): void;
  /** The job is done, and its message settled if it can be. */
  onFinished(job: Job): void;
}

/** Takes jobs through their attempts, to an ack, a nak or a dead letter. */
export class Runner {
  /** Open attempts. */
  running = 0;
  paused = false;
  /** False once the worker is stopping: a keyed message that fails is then nak'd like any other. */
  retriesInPlace = true;
  private readonly schedule = new Schedule();
  private readonly reporter: Reporter;
  private readonly deadLetters: DeadLetters;
  /** The async context of the call to `process`. Every handler starts from it, whatever set it off. */
  private readonly scope = new AsyncResource("nats-native");
  /** While it starts jobs, or waits for its turn to. */
  private starting = false;

  constructor(
    private readonly consumer: ConsumerHandle,
    private readonly settings: WorkerSettings,
    private readonly policy: FailurePolicy,
    private readonly filter: DuplicateFilter | undefined,
    private readonly events: RunnerEvents,
  ) {
    this.reporter = new Reporter(consumer.context.protocol, settings.onError);
    this.deadLetters = new DeadLetters(consumer, policy.deadLetter, this.reporter.disposal);
  }

  add(job: Job): void {
    this.schedule.add(job);
    this.advance();
  }

  /** Starts what can start. */
  advance(): void {
    if (this.starting || !this.canStart()) return;
    this.starting = true;
    this.scope.runInAsyncScope(this.startJobs);
  }

  /** Counts as a failed attempt what went wrong outside the handler. */
  fail(job: Job, thrown: unknown): void {
    this.conclude(job, errorOf(thrown));
  }

  /** Gives up a message that has had all its deliveries. */
  giveUp(job: Job): void {
    if (this.filter?.screen(job.message) === false) return this.finish(job);
    const attempts = job.attempt - 1;
    const cause = `delivered ${attempts} times without an outcome: it may be killing the process`;
    void this.dispose(job, { reason: "unsettled", cause, attempts });
  }

  /** Cuts short whatever is under way, for the given reason, and naks the message. */
  handBack(job: Job, reason?: Error, delay = 0): void {
    if (job.done) return;
    const attempt = this.close(job);
    job.disposal?.abort();
    // The nak comes first, so that a listener of the signal cannot settle the message.
    job.message.nak(delay);
    this.finish(job);
    if (attempt && reason) Attempt.abort(attempt, reason);
  }

  /** The message can no longer be held here. */
  expire(job: Job, error: Error): void {
    const lastAttempt = job.open && !job.disposal && job.attempt >= this.policy.maxAttempts;
    if (lastAttempt) return this.cutShort(job, error);
    this.handBack(job, error);
    this.reporter.failure(error, job.message);
  }

  private canStart(): boolean {
    return this.running < this.settings.concurrency && !this.paused && !this.schedule.empty;
  }

  private readonly startJobs = (): void => {
    while (this.canStart()) {
      // Handlers that await no I/O would otherwise keep the event loop for as long as messages wait.
      if (!iteratorBudget.allows())
        return iteratorBudget.defer(() => this.scope.runInAsyncScope(this.startJobs));
      const job = this.schedule.take();
      if (job) this.start(job);
    }
    this.starting = false;
  };

  private start(job: Job): void {
    const { message } = job;
    const { handler, timeout } = this.settings;
    // A handler that timed out may have settled it since.
    if (message.settlement !== undefined || this.filter?.screen(message) === false) return this.finish(job);
    this.running++;
    job.busy = true;
    job.open = new Attempt(job, this.reject);
    if (timeout !== undefined) job.timer = setTimeout(this.timeOut, timeout, job);
    invoke(handler, message, job.open, this.consumer.context.protocol).then(
      () => this.onHandlerEnded(job, undefined),
      (thrown) => this.onHandlerEnded(job, errorOf(thrown)),
    );
  }

  private onHandlerEnded(job: Job, error: Error | undefined): void {
    job.busy = false;
    if (this.close(job)) {
      this.events.onHandled();
      this.conclude(job, error);
    } else if (job.done) {
      this.schedule.releaseKey(job);
    } else {
      this.rest(job);
    }
    this.advance();
  }

  private readonly timeOut = (job: Job): void => {
    const error = new TimeoutError();
    error.message = `the handler took longer than 'timeout' (${this.settings.timeout} ms)`;
    this.cutShort(job, error);
  };

  private cutShort(job: Job, error: Error): void {
    const attempt = this.close(job);
    if (attempt) Attempt.abort(attempt, error);
    this.conclude(job, error);
    this.advance();
  }

  /** Ends the open attempt, if there is one, and frees its place. */
  private close(job: Job): Attempt | undefined {
    const { open } = job;
    if (!open) return undefined;
    job.open = undefined;
    this.running--;
    if (job.timer) clearTimeout(job.timer);
    return open;
  }

  private conclude(job: Job, error: Error | undefined): void {
    const { message } = job;
    if (error) this.reporter.failure(error, message);
    // `onError` may have settled the message, or stopped the worker.
    if (job.done || job.disposal) return;
    if (!error) message.ack();
    if (!error || message.settlement !== undefined) return this.finish(job);

    const { attempt } = job;
    if (attempt >= this.policy.maxAttempts) {
      return void this.dispose(job, { reason: "failed", cause: error, attempts: attempt });
    }
    const delay = this.backoff(job, error);
    if (job.holdsKey && this.retriesInPlace) {
      job.retries++;
      job.rest = delay;
      if (!job.busy) this.rest(job);
    } else {
      message.nak(nakDelay(this.consumer.cached.config, message, delay));
      this.finish(job);
    }
  }

  private backoff({ attempt, message }: Job, error: Error): number {
    try {
      const delay = this.settings.backoff(attempt, error);
      if (delay instanceof Promise) delay.catch(() => undefined);
      return checkDuration("backoff()", delay);
    } catch (thrown) {
      this.reporter.failure(errorOf(thrown), message);
      return defaultBackoff(attempt);
    }
  }

  private rest(job: Job): void {
    if (job.rest === undefined) return;
    job.timer = setTimeout(() => {
      this.schedule.enqueue(job);
      this.advance();
    }, job.rest);
    job.rest = undefined;
  }

  private readonly reject = async (attempt: Attempt, job: Job, reason: unknown): Promise<void> => {
    if (job.open !== attempt || job.disposal) return;
    const cause = reason ?? "rejected by the handler";
    await this.dispose(job, { reason: "rejected", cause, attempts: attempt.attempt });
  };

  private async dispose(job: Job, verdict: Verdict): Promise<void> {
    job.disposal = new AbortController();
    await this.deadLetters.dispose(job.message, verdict, job.disposal.signal);
    job.disposal = undefined;
    if (!job.open) this.finish(job);
    this.advance();
  }

  private finish(job: Job): void {
    if (job.done) return;
    job.done = true;
    if (job.timer) clearTimeout(job.timer);
    if (!job.busy) this.schedule.releaseKey(job);
    this.events.onFinished(job);
  }
}
