import { ClosedConnectionError, deferred, DrainingConnectionError } from "@nats-io/nats-core";
import type { DrainTerms, Participant } from "../connection/participant";
import type { Protocol } from "../connection/protocol";
import { checkDuration, checkOptions, invalid } from "../errors/arguments";
import { KeepAliveExpiredError } from "../errors/status";
import type { PullHandle } from "../jetstream/consumer/consumers";
import type { SessionHooks } from "../jetstream/consumer/session-options";
import type { JsMsg } from "../jetstream/acks/message";
import { type DuplicateFilter, duplicateFilter } from "../dedupe/filter";
import type { FailurePolicy } from "../processing/attempts";
import { checkConsumer } from "../processing/checks";
import { Backlog, type Health, healthOf } from "../processing/health";
import { Intake, type IntakeEvents } from "./intake";
import type { Job } from "./job";
import { parseWorkerOptions, type WorkerSettings } from "./options";
import { Quarantine } from "./quarantine";
import { Runner, type RunnerEvents } from "./runner";
import { Shutdown } from "./shutdown";
import type { Handler, ProcessOptions, StopResult, Worker } from "./types";

const DEFAULT_STOP_TIMEOUT = 30_000;

export async function startWorker(
  consumer: PullHandle,
  handler: Handler,
  options: ProcessOptions | undefined,
): Promise<Worker> {
  const { protocol } = consumer.context;
  const settings = parseWorkerOptions(handler, options);
  const { concurrency, prefetch, timeout = 0, keepAlive } = settings;
  if (protocol.isClosed()) throw new ClosedConnectionError();
  if (protocol.draining) throw new DrainingConnectionError();
  const filter = duplicateFilter(options?.dedupe, consumer);
  await consumer.info();
  const holds = { count: concurrency + prefetch, options: "'concurrency' plus 'prefetch'" };
  const policy = await checkConsumer(consumer, { ...settings, holds });
  if (keepAlive && timeout > keepAlive.max) {
    protocol.log.info?.(
      `warning: 'keepAlive.max' (${keepAlive.max}) ends a handler before 'timeout': raise it`,
    );
  }
  return new WorkerImpl(consumer, settings, policy, filter);
}

/** Decides what becomes of each job that the intake brings, and follows the life of the connection. */
class WorkerImpl implements Worker, Participant, IntakeEvents, RunnerEvents {
  readonly onSettled: SessionHooks["onSettled"];
  private readonly protocol: Protocol;
  private readonly intake: Intake;
  private readonly runner: Runner;
  private readonly quarantine: Quarantine;
  private readonly backlog: Backlog;
  /** Every job that is not done, in the order of arrival. */
  private readonly jobs = new Set<Job>();
  private readonly ended = deferred<void | Error>();
  private shutdown: Shutdown | undefined;
  private failure: Error | undefined;
  private preparingTrial = false;

  constructor(
    consumer: PullHandle,
    private readonly settings: WorkerSettings,
    private readonly policy: FailurePolicy,
    filter: DuplicateFilter | undefined,
  ) {
    this.protocol = consumer.context.protocol;
    this.onSettled = filter?.onSettled;
    this.quarantine = new Quarantine(policy);
    this.backlog = new Backlog(consumer);
    this.runner = new Runner(consumer, settings, policy, filter, this);
    this.intake = new Intake(consumer, settings, this);
    this.intake.start();
    this.protocol.participants.add(this);
  }

  async stop(options?: { timeout?: number }): Promise<StopResult> {
    const timeout = checkDuration(
      "timeout",
      checkOptions("options", options).timeout ?? DEFAULT_STOP_TIMEOUT,
    );
    return this.stopBy(performance.now() + timeout).result;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.stop();
  }

  pause(): void {
    if (this.shutdown) return;
    this.runner.paused = true;
    // What the server sends just as a pull is withdrawn it queues again, perhaps behind later messages.
    if (this.settings.key) this.intake.hold();
    else this.intake.suspend();
  }

  resume(): void {
    if (this.shutdown) return;
    this.runner.paused = false;
    this.intake.resume();
    // Not from here, where the caller does not expect a handler to run.
    queueMicrotask(() => this.runner.advance());
  }

  closed(): Promise<void | Error> {
    return this.ended;
  }

  health(): Health {
    const { intake, runner, backlog } = this;
    return healthOf(this.protocol, {
      ready: intake.healthy,
      inFlight: runner.running,
      pending: backlog.read(),
    });
  }

  onJob(job: Job): void {
    const { message } = job;
    const { runner, intake, quarantine, policy, shutdown } = this;
    const { deliveryCount } = message;
    this.jobs.add(job);
    this.backlog.note(message);
    if (shutdown && (shutdown.over || !quarantine.isLastChance(message))) return this.giveBack(job, shutdown);
    if (deliveryCount >= policy.giveUpAt) return runner.giveUp(job);
    if (this.settings.key) {
      try {
        job.key = keyOf(this.settings.key, message);
      } catch (thrown) {
        return runner.fail(job, thrown);
      }
    }
    if (deliveryCount >= policy.suspectAt && quarantine.isSuspect(message)) return this.confine(job);
    if (intake.pullsSingly && !quarantine.wary) intake.widen();
    runner.add(job);
  }

  onHandled(): void {
    if (this.shutdown) this.shutdown.counts.completed++;
  }

  onFinished(job: Job): void {
    this.jobs.delete(job);
    if (job.expiry) clearTimeout(job.expiry);
    if (job.message.settlement === "nak" && !job.parted) this.quarantine.expectRetry(job.message);
    this.quarantine.remove(job);
    this.intake.release(job);
    this.review();
  }

  onKeepAliveExpired(error: KeepAliveExpiredError): void {
    const jobs = [...this.jobs];
    const expired = jobs.find(({ message }) => message.seq === error.seq && message.reply === error.reply);
    if (!expired) return;
    // The whole key goes back, in order, so that it returns in order.
    for (const job of jobs) {
      if (job === expired) this.runner.expire(job, error);
      else if (job.key !== undefined && job.key === expired.key) this.runner.handBack(job, error);
    }
    this.runner.advance();
  }

  onWithdrawn(): void {
    const { keepAlive } = this.settings;
    const expire = ({ seq, reply }: JsMsg): void =>
      this.onKeepAliveExpired(new KeepAliveExpiredError(seq, reply));
    if (keepAlive)
      for (const job of this.jobs) job.expiry ??= setTimeout(expire, keepAlive.max, job.message).unref();
    this.review();
  }

  onFatal(error: Error): void {
    if (this.shutdown) return;
    this.failure = error;
    this.protocol.log.error?.(`a worker is stopping: ${error.message}`);
    this.stopBy(performance.now() + DEFAULT_STOP_TIMEOUT);
  }

  onDrain({ deadline }: DrainTerms): Promise<unknown> {
    return this.stopBy(deadline).result;
  }

  onClose(): void {
    this.stopBy(performance.now()).end();
  }

  private confine(job: Job): void {
    this.intake.narrow();
    const delay = this.quarantine.admit(job);
    if (delay === undefined) return this.review();
    job.parted = true;
    this.runner.handBack(job, undefined, delay);
  }

  /** Acts on the worker holding nothing, or only suspects. */
  private review(): void {
    const { jobs, quarantine } = this;
    if (jobs.size > quarantine.size || this.intake.withdrawn) return;
    if (jobs.size === 0) this.shutdown?.end();
    else if (!this.preparingTrial) void this.tryAlone();
  }

  private async tryAlone(): Promise<void> {
    this.preparingTrial = true;
    // A crash would take with it the acks and naks that have not left.
    await this.protocol.flush().catch(() => undefined);
    this.preparingTrial = false;
    const suspect = this.jobs.size === this.quarantine.size && this.quarantine.take();
    if (suspect) this.runner.add(suspect);
  }

  private stopBy(deadline: number): Shutdown {
    const begun = this.shutdown;
    const shutdown: Shutdown = (this.shutdown ??= new Shutdown(this.protocol, () => this.abort(shutdown)));
    shutdown.endBy(deadline);
    if (begun) return shutdown;

    const { runner, quarantine } = this;
    void shutdown.result.then(() => this.finish());
    // The unsubscribe precedes the naks, or the server would send the messages here again.
    this.intake.suspend();
    runner.paused = runner.retriesInPlace = false;
    for (const job of [...this.jobs]) {
      if (job.idle && !quarantine.isLastChance(job.message)) this.giveBack(job, shutdown);
    }
    queueMicrotask(() => runner.advance());
    this.review();
    return shutdown;
  }

  private abort(shutdown: Shutdown): void {
    const reason = this.protocol.isClosed()
      ? new ClosedConnectionError()
      : new DOMException("the worker has stopped", "AbortError");
    for (const job of [...this.jobs]) this.giveBack(job, shutdown, reason);
  }

  private giveBack(job: Job, { counts }: Shutdown, reason?: Error): void {
    if (job.done) return;
    counts[job.idle ? "returned" : "aborted"]++;
    this.runner.handBack(job, reason);
  }

  private async finish(): Promise<void> {
    const { protocol } = this;
    protocol.participants.delete(this);
    this.ended.resolve(this.failure ?? (protocol.isClosed() ? await protocol.closed : undefined));
  }
}

function keyOf(key: NonNullable<ProcessOptions["key"]>, message: JsMsg): string | undefined {
  const value: unknown = key(message) ?? undefined;
  if (value === undefined || typeof value === "string") return value;
  if (typeof value === "number" || typeof value === "bigint") return String(value);
  if (value instanceof Promise) value.catch(() => undefined);
  // No two objects would be the same key.
  throw invalid("key", "must return a string or a number", typeof value);
}
