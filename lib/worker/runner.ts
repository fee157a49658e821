import { AsyncResource } from "node:async_hooks";
import { TimeoutError } from "@nats-io/nats-core";
import { checkDuration, invalid } from "../errors/arguments";
import { asError } from "../errors/status";
import type { Delivery, JsMsg } from "../jetstream/acks/message";
import { summarize } from "../processing/dead-letter-format";
import { MessageTerminatedError } from "../processing/errors";
import { Processor } from "../processing/processor";
import { iteratorBudget } from "../util/time-budget";
import { invoke, isolated } from "./invoke";
import { Attempt, WorkerJob } from "./job";
import { defaultBackoff, type WorkerSettings } from "./options";
import { Schedule } from "./schedule";
import type { ProcessOptions } from "./types";

/** Runs the handler for each job, and acts on its outcome. */
export abstract class Runner extends Processor<WorkerJob> {
  protected abstract readonly settings: WorkerSettings;
  protected readonly Job = WorkerJob;
  /** Attempts that take up a place of `concurrency`. */
  protected inFlight = 0;
  protected paused = false;
  private readonly schedule = new Schedule();
  /** The async context of the call to `process`. Every handler starts from it, whatever set it off. */
  private readonly scope = new AsyncResource("nats-native");
  /** While it starts jobs, or waits for its turn to. */
  private starting = false;

  /** A handler has ended before anything cut it short. */
  protected abstract onHandled(): void;

  protected enqueue(job: WorkerJob): void {
    try {
      if (this.settings.key) job.key = keyOf(this.settings.key, job.message);
    } catch (thrown) {
      return this.conclude(job, errorOf(thrown));
    }
    this.schedule.add(job);
    this.advance();
  }

  protected interrupt(job: WorkerJob, reason?: Error): void {
    const attempt = this.endAttempt(job);
    // The nak comes first, so that a listener of the signal cannot settle the message.
    this.handBack(job);
    if (attempt && reason) Attempt.abort(attempt, reason);
  }

  protected override finish(job: WorkerJob): void {
    if (job.done) return;
    if (job.timer) clearTimeout(job.timer);
    if (job.expiry) clearTimeout(job.expiry);
    if (!job.handler) this.schedule.releaseKey(job);
    super.finish(job);
  }

  protected advance(): void {
    if (this.starting || !this.canStart()) return;
    this.starting = true;
    this.scope.runInAsyncScope(this.startJobs);
  }

  /** Fails a running attempt. */
  protected cutShort(job: WorkerJob, error: Error): void {
    const attempt = this.endAttempt(job);
    if (attempt) Attempt.abort(attempt, error);
    this.conclude(job, error);
    this.advance();
  }

  protected reportFailure(error: Error, message: Delivery): void {
    const { onError } = this.settings;
    if (!onError) return this.logFailure("failed", error, message);
    isolated(onError, error, message).catch((thrown) =>
      this.logFailure("made 'onError' throw", thrown, message),
    );
  }

  /** Without `onError` a lost message is also a status, since the log is off by default. */
  protected reportGivingUp(error: Error, message: Delivery): void {
    const routine =
      error instanceof MessageTerminatedError && error.deadLetter && error.reason !== "unsettled";
    if (routine) this.core.log.info?.(error.message);
    else if (this.settings.onError) this.reportFailure(error, message);
    else this.core.report(error);
  }

  private logFailure(what: string, thrown: unknown, { seq, info }: Delivery): void {
    // The text of a parser's error quotes the payload.
    const shown = thrown instanceof SyntaxError ? "SyntaxError" : thrown;
    this.core.log.error?.(`message ${seq} of ${info.stream} ${what}: ${summarize(shown)}`);
  }

  private canStart(): boolean {
    return this.inFlight < this.settings.concurrency && !this.paused && !this.schedule.empty;
  }

  private readonly startJobs = (): void => {
    while (this.canStart()) {
      // Handlers that await no I/O would otherwise keep the event loop for as long as messages wait.
      if (!iteratorBudget.allows())
        return iteratorBudget.defer(() => this.scope.runInAsyncScope(this.startJobs));
      const job = this.schedule.take();
      if (job) this.run(job);
    }
    this.starting = false;
  };

  private run(job: WorkerJob): void {
    const { message } = job;
    const { handler, timeout } = this.settings;
    // A handler that timed out may have settled it since.
    if (message.settlement !== undefined || this.parts.filter?.screen(message) === false)
      return this.finish(job);
    this.inFlight++;
    job.running = true;
    job.handler = new Attempt(job, this.reject);
    if (timeout !== undefined) job.timer = setTimeout(this.timeOut, timeout, job);
    invoke(handler, message, job.handler, this.core).then(
      () => this.onHandlerEnded(job, undefined),
      (thrown) => this.onHandlerEnded(job, errorOf(thrown)),
    );
  }

  private onHandlerEnded(job: WorkerJob, error: Error | undefined): void {
    const inTime = this.endAttempt(job);
    job.handler = undefined;
    if (inTime) {
      this.onHandled();
      this.conclude(job, error);
    } else if (job.done) {
      this.schedule.releaseKey(job);
    } else {
      this.startBackoff(job);
    }
    this.advance();
    if (this.inFlight === 0 && !this.starting) iteratorBudget.pause();
  }

  private readonly timeOut = (job: WorkerJob): void => {
    const error = new TimeoutError();
    error.message = `the handler took longer than 'timeout' (${this.settings.timeout} ms)`;
    this.cutShort(job, error);
  };

  /** Ends the running attempt, if there is one, and frees its place. */
  private endAttempt(job: WorkerJob): Attempt | undefined {
    if (!job.running) return undefined;
    job.running = false;
    this.inFlight--;
    if (job.timer) clearTimeout(job.timer);
    return job.handler;
  }

  private conclude(job: WorkerJob, error: Error | undefined): void {
    const { message } = job;
    if (error) this.reportFailure(error, message);
    // `onError` may have settled the message, or stopped the worker.
    if (job.done || job.givingUp) return;
    if (!error) message.ack();
    if (!error || message.settlement !== undefined) return this.finish(job);
    if (this.giveUpIfLast(job, error)) return;

    const delay = this.backoff(job, error);
    if (!job.holdsKey || this.shutdown) return this.redeliver(job, delay);
    job.retries++;
    job.delay = delay;
    if (!job.handler) this.startBackoff(job);
  }

  private backoff({ attempt, message }: WorkerJob, error: Error): number {
    try {
      const delay = this.settings.backoff(attempt, error);
      if (delay instanceof Promise) delay.catch(() => undefined);
      return checkDuration("backoff()", delay);
    } catch (thrown) {
      this.reportFailure(errorOf(thrown), message);
      return defaultBackoff(attempt);
    }
  }

  private startBackoff(job: WorkerJob): void {
    if (job.delay === undefined) return;
    job.timer = setTimeout(() => {
      this.schedule.enqueue(job);
      this.advance();
    }, job.delay);
    job.delay = undefined;
  }

  private readonly reject = async (attempt: Attempt, job: WorkerJob, reason: unknown): Promise<void> => {
    if (!job.running || job.handler !== attempt || job.givingUp) return;
    const cause = reason ?? "rejected by the handler";
    await this.giveUp(job, { reason: "rejected", cause, attempts: attempt.attempt });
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
