import { AsyncResource } from "node:async_hooks";
import { TimeoutError } from "@nats-io/nats-core";
import { checkDuration, invalid } from "../../binding/errors/arguments";
import { asError, KeepAliveExpiredError } from "../../binding/errors/status";
import type { Delivery, JsMsg } from "../../client/jetstream/acks/message";
import { Processor } from "./processor";
import { iteratorBudget } from "../../util/time-budget";
import { BATCH_KEY, type Batches } from "./batches";
import { invoke } from "./invoke";
import { defaultBackoff, type WorkerSettings } from "./options";
import type { Reporter } from "./reporter";
import { Schedule } from "./schedule";
import { Attempt, Task, WorkerJob } from "./task";
import type { ProcessOptions } from "./types";

/** Runs the handler for each task, and acts on its outcome. */
export abstract class Runner extends Processor<WorkerJob> {
  protected abstract readonly settings: WorkerSettings;
  protected abstract readonly reporter: Reporter;
  /** Set for a batch handler. */
  protected abstract readonly batches: Batches | undefined;
  protected readonly Job = WorkerJob;
  /** Attempts that are on. */
  protected attempts = 0;
  /** Tasks that keep their place after `retryLater`. */
  private putOff = 0;
  private readonly schedule = new Schedule();
  /** The async context of the call to `process`. Every handler starts from it, whatever set it off. */
  private readonly scope = new AsyncResource("nats-native");
  /** While it starts tasks, or waits for its turn to. */
  private starting = false;

  /** A handler has returned or thrown before anything cut it short. */
  protected abstract onHandled(messages: number): void;
  /** How many waiting messages make a batch due at once. */
  protected abstract fullBatch(): number;

  override onMessage(message: Delivery): void {
    const { batches } = this;
    if (batches && this.holdUntracked(message)) {
      batches.batcher.addUntracked(message);
      return this.advance();
    }
    batches?.trackAll();
    super.onMessage(message);
  }

  enqueue(job: WorkerJob): void {
    if (this.batches) this.batches.batcher.add(job);
    else this.schedule.add(this.taskFor(job));
    this.advance();
  }

  override finish(job: WorkerJob, retry?: boolean): void {
    const { task } = job;
    if (!job.done && task && --task.open === 0) {
      if (task.timer) clearTimeout(task.timer);
      this.freePlace(task);
      if (!task.handler) this.schedule.releaseKey(task);
    }
    super.finish(job, retry);
  }

  protected abort(jobs: WorkerJob[], reason: Error): void {
    this.batches?.batcher.clear();
    // The naks come first, so that a listener of the signal cannot settle a message.
    for (const job of jobs) this.handBack(job);
    for (const { task } of jobs) {
      const attempt = task && this.endAttempt(task);
      if (attempt) Attempt.abort(attempt, reason);
    }
  }

  protected advance(): void {
    if (this.starting || !this.canStart()) return;
    this.starting = true;
    this.scope.runInAsyncScope(this.startTasks);
  }

  protected reportGivingUp(error: Error, message: Delivery): void {
    this.reporter.givingUp(error, message);
  }

  private taskFor(job: WorkerJob): Task {
    try {
      return new Task([job], this.settings.key && keyOf(this.settings.key, job.message));
    } catch (thrown) {
      return Object.assign(new Task([job], undefined), { failure: errorOf(thrown) });
    }
  }

  private canStart(): boolean {
    const { schedule, batches } = this;
    if (this.attempts + this.putOff >= this.settings.concurrency || this.paused) return false;
    return (
      !!schedule.ready.first || (!!batches && !schedule.holdsKeys && batches.batcher.isDue(this.fullBatch()))
    );
  }

  private readonly startTasks = (): void => {
    while (this.canStart()) {
      // Handlers that await no I/O would otherwise keep the event loop for as long as messages wait.
      if (!iteratorBudget.allows())
        return iteratorBudget.defer(() => this.scope.runInAsyncScope(this.startTasks));
      const task = this.schedule.ready.shift();
      const batch = task ? undefined : this.batches?.cut(this.fullBatch());
      if (task) this.run(task);
      else if (batch) this.schedule.add(batch);
    }
    this.starting = false;
  };

  private run(task: Task): void {
    const { handler, timeout = Infinity, keepAliveMax = Infinity } = this.settings;
    if (task.open === 0) return this.schedule.releaseKey(task);
    const jobs = task.jobs.filter((job) => this.mayRun(job));
    if ((jobs.length === 0 && !task.untracked) || this.shutdown?.over) return;
    task.jobs = jobs;
    if (task.failure) return this.conclude(task, task.failure, undefined);

    this.attempts++;
    this.tally.inFlight += task.size;
    for (const job of jobs) {
      job.running = true;
      if (job.postponed) job.message.restore();
    }
    task.running = true;
    task.handler = new Attempt(task, this.reject);
    const limit = Math.min(timeout, keepAliveMax);
    // Unreferenced, or Node would make and remove its list of such timers for each attempt.
    if (limit !== Infinity) task.timer = setTimeout(this.timeOut, limit, task).unref();
    const input = this.batches
      ? (task.untracked?.slice() ?? jobs.map((job) => job.message))
      : jobs[0].message;
    invoke(handler, input, task.handler, this.core).then(
      () => this.onHandlerEnded(task, undefined),
      (thrown) => this.onHandlerEnded(task, errorOf(thrown)),
    );
  }

  private mayRun(job: WorkerJob): boolean {
    if (job.done || job.parked) return false;
    // A handler that timed out may have settled it since.
    if (job.message.settlement === undefined && this.parts.filter?.screen(job.message) !== false) return true;
    this.finish(job);
    return false;
  }

  private onHandlerEnded(task: Task, error: Error | undefined): void {
    const inTime = this.endAttempt(task);
    task.handler = undefined;
    if (inTime) {
      const later = Attempt.later(inTime);
      if (later === undefined) this.onHandled(task.size);
      this.conclude(task, error, later);
    } else {
      this.startWait(task);
    }
    if (task.open === 0) this.schedule.releaseKey(task);
    this.advance();
    if (this.attempts === 0 && !this.starting) iteratorBudget.pause();
  }

  private readonly timeOut = (task: Task): void => {
    const { timeout = Infinity, keepAliveMax = Infinity } = this.settings;
    task.track(this.track);
    const { seq, reply } = task.jobs[0].message;
    const message = `the handler took longer than 'timeout' (${timeout} ms)`;
    const error =
      timeout <= keepAliveMax
        ? Object.assign(new TimeoutError(), { message })
        : new KeepAliveExpiredError(seq, reply);
    const attempt = this.endAttempt(task)!;
    Attempt.abort(attempt, error);
    this.conclude(task, error, Attempt.later(attempt));
    this.advance();
  };

  /** Ends the attempt that is on, if there is one, and frees its place. */
  private endAttempt(task: Task): Attempt | undefined {
    if (!task.running) return undefined;
    task.running = false;
    for (const job of task.jobs) job.running = false;
    this.attempts--;
    this.tally.inFlight -= task.size;
    if (task.timer) clearTimeout(task.timer);
    return task.handler;
  }

  private conclude(task: Task, error: Error | undefined, later: number | undefined): void {
    const succeeded = !error && later === undefined;
    const acked = succeeded && task.untracked ? this.core.acks.gather(() => task.ackUntracked()) : 0;
    if (acked > 0) return this.completeUntracked(acked);
    task.track(this.track);
    const { jobs } = task;
    if (succeeded) return this.complete(jobs);
    if (later === undefined) {
      this.tally.add("failed", jobs.length);
      this.reporter.failure(error!, jobs[0].message);
    }
    // The handler or `onError` may have settled a message, or stopped the worker.
    const undecided = jobs.filter((job) => !job.done && !job.givingUp);
    this.finishAll(undecided.filter((job) => job.message.settlement !== undefined));
    const left = undecided.filter((job) => !job.done);
    if (left.length === 0) return;

    if (later !== undefined) {
      this.tally.setbacks++;
      this.retryInPlace(task, left, later, true);
    } else if (jobs.length > 1) {
      this.split(task, left, error!);
    } else if (!this.giveUpIfLast(left[0], error)) {
      this.retry(task, left[0], error!);
    }
  }

  private complete(jobs: WorkerJob[]): void {
    const decided = jobs.filter((job) => !job.done && !job.givingUp);
    let completed = 0;
    for (const { message } of decided) {
      message.ack();
      if (message.settlement === "ack") completed++;
    }
    if (completed > 0) this.tally.add("completed", completed);
    this.finishAll(decided);
  }

  /** No message of a batch is known to be at fault, so none spends an attempt. */
  private split(task: Task, left: WorkerJob[], error: Error): void {
    const half = Math.ceil(left.length / 2);
    this.tally.add("retried", left.length);
    task.assign(left.slice(0, half));
    if (half < left.length) this.schedule.addNext(new Task(left.slice(half), BATCH_KEY));
    this.retryInPlace(task, left, this.backoff(1, error, left[0].message));
  }

  private retry(task: Task, job: WorkerJob, error: Error): void {
    this.tally.add("retried");
    if (!task.holdsKey && this.mayRedeliver(job))
      return this.redeliver(job, this.backoff(job.attempt, error, job.message));
    job.retries++;
    this.retryInPlace(task, [job], this.backoff(job.failures, error, job.message));
  }

  private backoff(attempt: number, error: Error, message: Delivery): number {
    try {
      const delay = this.settings.backoff(attempt, error);
      if (delay instanceof Promise) delay.catch(() => undefined);
      return checkDuration("backoff()", delay);
    } catch (thrown) {
      this.reporter.failure(errorOf(thrown), message);
      return defaultBackoff(attempt);
    }
  }

  private retryInPlace(last: Task, jobs: WorkerJob[], delay: number, holdsPlace = false): void {
    // Only a key waits for a handler that has timed out, which may never end.
    const task = last.handler && !last.holdsKey ? new Task(jobs, undefined) : last;
    task.delay = delay;
    task.holdsPlace = holdsPlace;
    if (holdsPlace) this.putOff++;
    for (const job of jobs) this.postpone(job);
    if (!task.handler) this.startWait(task);
  }

  private startWait(task: Task): void {
    if (task.delay === undefined || task.open === 0 || this.shutdown?.over) return;
    task.timer = setTimeout(() => {
      // One that kept its place takes it again.
      if (task.holdsPlace) this.schedule.ready.unshift(task);
      else this.schedule.ready.push(task);
      this.freePlace(task);
      this.advance();
    }, task.delay);
    task.delay = undefined;
  }

  private freePlace(task: Task): void {
    if (task.holdsPlace) this.putOff--;
    task.holdsPlace = false;
  }

  private readonly reject = async (attempt: Attempt, task: Task, reason: unknown): Promise<void> => {
    if (!task.running || task.handler !== attempt) return;
    task.track(this.track);
    const verdict = {
      reason: "rejected",
      cause: reason ?? "rejected by the handler",
      attempts: attempt.attempt,
    } as const;
    await Promise.all(task.jobs.filter((job) => !job.givingUp).map((job) => this.giveUp(job, verdict)));
  };
}

function keyOf(key: NonNullable<ProcessOptions["key"]>, message: JsMsg): string | undefined {
  const value: unknown = key(message) ?? undefined;
  if (value === undefined || typeof value === "string") return value;
  if (typeof value === "number" || typeof value === "bigint") return String(value);
  if (value instanceof Promise) value.catch(() => undefined);
  // No two objects would be the same key.
  throw invalid("key", "must return a string or a number", typeof value);
}

/** `asError`, for values whose every use may throw. */
function errorOf(thrown: unknown): Error {
  try {
    return asError(thrown);
  } catch {
    return new Error("the handler threw a value that cannot be read");
  }
}
