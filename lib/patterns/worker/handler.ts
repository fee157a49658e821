import { TimeoutError } from "@nats-io/nats-core";
import { checkDuration, invalid } from "../../util/arguments";
import { KeepAliveExpiredError } from "../../binding/errors/status";
import { errorOf, invoke } from "./invoke";
import { type Task, WorkerMessage } from "./message";
import type { WorkerSettings } from "./options";
import type { Reporter } from "./reporter";
import type { Runner } from "./runner";

/** How long a handler that has timed out gets to say what should happen, before the failure is acted on. */
const REACTION_MS = 1000;

/** One call of a worker's handler, from its start to the outcome. */
export class HandlerCall {
  private controller: AbortController | undefined;
  private timer: NodeJS.Timeout | undefined;
  private timeoutError: Error | undefined;
  /** What the handler gave to `retryLater`. */
  private delay: number | undefined;
  /** Set if its timeout has cost the message an attempt. */
  private refund: (() => void) | undefined;

  constructor(
    private readonly task: Task,
    private readonly runner: Runner,
    private readonly settings: WorkerSettings,
    private readonly reporter: Reporter,
  ) {}

  start(): void {
    const { task, settings } = this;
    const { handler, timeout = Infinity, keepAliveMax = Infinity, batch } = settings;
    const { messages } = task;
    const keyError = messages[0].ownRetry?.keyError;
    if (keyError) return this.conclude(keyError);
    task.call = this;
    const limit = Math.min(timeout, keepAliveMax);
    // Unreferenced, or Node would make and remove its list of such timers for each call.
    if (limit !== Infinity) this.timer = setTimeout(HandlerCall.timeOut, limit, this).unref();
    const context = new Context(this, messages[0].attempt);
    invoke(handler, batch ? messages.slice() : messages[0], context, this.runner.core).then(
      () => this.onEnded(undefined),
      (thrown) => this.onEnded(errorOf(thrown)),
    );
  }

  get signal(): AbortSignal {
    return (this.controller ??= new AbortController()).signal;
  }

  retryLater(ms: number): Promise<void> {
    checkDuration("ms", ms);
    if (this.delay === undefined) this.refund?.();
    this.delay ??= ms;
    return Promise.resolve();
  }

  deadLetter(first: unknown, second: unknown): Promise<void> {
    const { task, settings, runner } = this;
    const message = settings.batch ? task.messages.find((each) => each === first) : task.messages[0];
    if (!message)
      throw invalid("message", "must be one of the batch, as in deadLetter(message, reason)", first);
    if (task.over || message.settlement !== undefined) return Promise.resolve();
    const cause = (settings.batch ? second : first) ?? "rejected by the handler";
    return runner.outcomes.giveUp(message, { reason: "rejected", cause, attempts: message.attempt });
  }

  abort(reason: Error): void {
    clearTimeout(this.timer);
    (this.controller ??= new AbortController()).abort(reason);
  }

  private static readonly timeOut = (call: HandlerCall): void => {
    const { task, runner } = call;
    const { timeout = Infinity, keepAliveMax = Infinity } = call.settings;
    const message = `the handler took longer than 'timeout' (${timeout} ms)`;
    const error = (call.timeoutError =
      timeout <= keepAliveMax
        ? Object.assign(new TimeoutError(), { message })
        : new KeepAliveExpiredError(task.messages[0].seq, task.messages[0].reply));
    // The task's keys stay locked until the handler has really ended.
    for (const { lane } of task.messages) runner.schedule.lock(lane!);
    runner.deactivate(task);
    call.abort(error);
    if (!task.over) call.timer = setTimeout(() => call.conclude(error), REACTION_MS);
    runner.advance();
  };

  private onEnded(error: Error | undefined): void {
    const { task, runner, timeoutError } = this;
    const { shutdown } = runner;
    if (this.timer) clearTimeout(this.timer);
    if (timeoutError) for (const { lane } of task.messages) runner.schedule.unlock(lane!);
    else if (shutdown && !task.over && this.delay === undefined)
      shutdown.counts.completed += task.messages.length;
    this.conclude(timeoutError ?? error);
  }

  private conclude(error: Error | undefined): void {
    const { task, runner, delay } = this;
    const { messages } = task;
    const failed = error !== undefined && delay === undefined;
    if (failed && !task.over) {
      const named = WorkerMessage.thatThrew(error);
      this.reporter.failure(error, named?.task === task ? named : messages[0]);
    }
    // `onError` may have closed the connection.
    if (task.over) return runner.advance();
    runner.end(task);
    if (delay !== undefined) runner.outcomes.postponed(messages, delay);
    else if (failed) this.fail(error);
    else runner.outcomes.succeeded(messages);
    runner.advance();
  }

  private fail(error: Error): void {
    const { messages } = this.task;
    const { history } = messages[0].retry;
    const { spent } = history;
    this.runner.outcomes.failed(messages, error);
    if (error === this.timeoutError && history.spent > spent) this.refund = (): void => void history.spent--;
  }
}

/** What a handler sees of its call. What it does not ask for is never made. */
class Context {
  readonly #call: HandlerCall;

  constructor(
    call: HandlerCall,
    readonly attempt: number,
  ) {
    this.#call = call;
  }

  get signal(): AbortSignal {
    return this.#call.signal;
  }

  get deadLetter(): (first?: unknown, second?: unknown) => Promise<void> {
    return (first, second) => this.#call.deadLetter(first, second);
  }

  get retryLater(): (ms: number) => Promise<void> {
    return (ms) => this.#call.retryLater(ms);
  }
}
