import { ClosedConnectionError, deferred } from "@nats-io/nats-core";
import type { ConnectionListener, CoreConnection, DrainLimits } from "../connection/core";
import type { DuplicateFilter } from "../dedupe/filter";
import type { Delivery } from "../jetstream/acks/message";
import type { PullHandle } from "../jetstream/consumer/consumers";
import { type FailurePolicy, nakDelay } from "./attempts";
import type { Verdict } from "./dead-letter-format";
import { terminate } from "./dead-letters";
import { Backlog } from "./health";
import { Intake, type IntakeEvents, type IntakeSettings } from "./intake";
import type { Job } from "./job";
import { Quarantine } from "./quarantine";
import { Shutdown } from "./shutdown";

/** What a worker or a receiver is made from. */
export interface ProcessorParts {
  consumer: PullHandle;
  policy: FailurePolicy;
  filter: DuplicateFilter | undefined;
}

/**
 * The runtime under workers and receivers. It holds each message from its arrival to its settlement: it isolates
 * suspects, retries and gives up, and hands back at a stop. A subclass takes the messages to the application.
 */
export abstract class Processor<J extends Job> implements ConnectionListener, IntakeEvents {
  protected abstract readonly Job: new (message: Delivery) => J;
  protected readonly core: CoreConnection;
  protected readonly intake: Intake;
  protected readonly backlog: Backlog;
  /** Every job that is not done, in the order of arrival. */
  protected readonly jobs = new Set<J>();
  protected shutdown: Shutdown | undefined;
  /** Resolves after a stop, with the error that caused it, if one did. */
  protected readonly ended = deferred<void | Error>();
  private readonly quarantine: Quarantine<J>;
  private failure: Error | undefined;
  private flushingForSuspect = false;

  constructor(
    protected readonly parts: ProcessorParts,
    settings: IntakeSettings,
  ) {
    const { consumer, policy, filter } = parts;
    this.core = consumer.context.core;
    this.quarantine = new Quarantine(policy);
    this.backlog = new Backlog(consumer);
    const hooks = { ...settings.hooks, onSettled: filter?.onSettled };
    // It may be starting because the process before it crashed.
    this.intake = new Intake(consumer, { ...settings, hooks }, this, policy.giveUpAt !== Infinity);
  }

  /** The job may go to the application. */
  protected abstract enqueue(job: J): void;
  /** Gives the application whatever it can take now. */
  protected abstract advance(): void;
  /** Takes the job from the application, for `reason`, and calls `handBack`. */
  protected abstract interrupt(job: J, reason?: Error): void;
  /** Gets each failed dead letter and each termination. Does not throw. */
  protected abstract reportGivingUp(error: Error, message: Delivery): void;

  protected start(): void {
    this.intake.start();
    this.core.addListener(this);
  }

  onMessage(message: Delivery): void {
    const job = new this.Job(message);
    const { intake, quarantine, shutdown } = this;
    const { policy, filter } = this.parts;
    const { deliveryCount } = message;
    this.jobs.add(job);
    this.backlog.note(message);
    if (shutdown && (shutdown.over || !this.runsAtStop(job))) return this.returnAtStop(job);
    if (deliveryCount >= policy.giveUpAt) {
      if (filter?.screen(message) === false) return this.finish(job);
      const attempts = deliveryCount - 1;
      const cause = `delivered ${attempts} times without an outcome: it may be killing the process`;
      return void this.giveUp(job, { reason: "unsettled", cause, attempts });
    }
    if (deliveryCount >= policy.suspectAt && quarantine.isSuspect(message)) return this.isolate(job);
    if (intake.single && !quarantine.expectsMore) intake.setSingle(false);
    this.enqueue(job);
  }

  onWithdrawn(): void {
    this.checkIdle();
  }

  onFatal(error: Error, timeout = 0): void {
    if (this.shutdown) return;
    this.failure = error;
    this.stopBy(performance.now() + timeout);
  }

  onDrain({ deadline }: DrainLimits): Promise<unknown> {
    return this.stopBy(deadline).result;
  }

  onClose(): void {
    void this.stopBy(performance.now()).end();
  }

  /** Gives the message up if its failure, with `cause`, was its last attempt. Returns whether it was. */
  protected giveUpIfLast(job: J, cause: unknown): boolean {
    const last = job.attempt >= this.parts.policy.maxAttempts;
    if (last) void this.giveUp(job, { reason: "failed", cause, attempts: job.attempt });
    return last;
  }

  /** Has the server deliver the message again after `delay` milliseconds. */
  protected redeliver(job: J, delay: number): void {
    job.message.nak(nakDelay(this.parts.consumer.cached.config, job.message, delay));
    this.finish(job);
  }

  /** Resolves when the message has been terminated or handed back. Never rejects. */
  protected async giveUp(job: J, verdict: Verdict): Promise<void> {
    const { consumer, policy } = this.parts;
    const { signal } = (job.givingUp = new AbortController());
    const report = (error: Error): void => this.reportGivingUp(error, job.message);
    await terminate(consumer, job.message, verdict, policy.deadLetter, signal, report);
    job.givingUp = undefined;
    if (!job.running) this.finish(job);
    this.advance();
  }

  /** Returns the message to the server at once, whatever was under way. */
  protected handBack(job: J): void {
    job.givingUp?.abort();
    job.message.nak();
    this.finish(job);
  }

  /** Lets go of a job, whose message is settled if it can be. */
  protected finish(job: J): void {
    if (job.done) return;
    job.done = true;
    this.jobs.delete(job);
    if (job.message.settlement === "nak") this.quarantine.expectRetry(job.message);
    this.quarantine.suspects.delete(job);
    this.intake.release(job);
    this.checkIdle();
  }

  /** Whether a stop lets a waiting message run, because another hand-back would have it given up. */
  protected runsAtStop(job: J): boolean {
    return this.quarantine.isLastChance(job.message);
  }

  /** Stops pulling, hands back what waits, and gives the rest until the deadline. The earliest deadline counts. */
  protected stopBy(deadline: number): Shutdown {
    const begun = this.shutdown;
    const shutdown = (this.shutdown ??= new Shutdown(() => this.abort()));
    shutdown.endBy(deadline);
    if (begun) return shutdown;

    void shutdown.result.then(async () => {
      const { core } = this;
      core.removeListener(this);
      this.ended.resolve(this.failure ?? (core.isClosed() ? await core.closed : undefined));
    });
    // The unsubscribe precedes the naks, or the server would send the messages here again.
    this.intake.suspend();
    for (const job of this.jobs) if (job.waiting && !this.runsAtStop(job)) this.returnAtStop(job);
    this.checkIdle();
    return shutdown;
  }

  /** While the connection is down, acks wait in it for a reconnect, which is the connection's to wait for. */
  protected async flush(): Promise<void> {
    if (this.core.connected && !this.core.isClosed()) await this.core.flush().catch(() => undefined);
  }

  private abort(): Promise<void> {
    const reason = this.core.isClosed()
      ? new ClosedConnectionError()
      : new DOMException("the worker has stopped", "AbortError");
    for (const job of this.jobs) this.returnAtStop(job, reason);
    return this.flush();
  }

  private returnAtStop(job: J, reason?: Error): void {
    if (this.shutdown) this.shutdown.counts[job.waiting ? "returned" : "aborted"]++;
    this.interrupt(job, reason);
  }

  private isolate(job: J): void {
    this.intake.setSingle(true);
    const delay = this.quarantine.admit(job);
    if (delay === undefined) return this.checkIdle();
    job.message.nak(delay);
    this.finish(job);
    this.quarantine.forgetRetry(job.message);
  }

  /** Ends a stop once nothing is held, and runs a suspect once only suspects are. */
  private checkIdle(): void {
    const { intake, quarantine } = this;
    if (intake.held > quarantine.suspects.size || intake.withdrawing) return;
    if (this.jobs.size === 0) void this.shutdown?.end();
    else if (intake.held > 0 && !this.flushingForSuspect) void this.runSuspect();
  }

  private async runSuspect(): Promise<void> {
    const { suspects } = this.quarantine;
    this.flushingForSuspect = true;
    // A crash would take with it the acks and naks that have not left.
    await this.core.flush().catch(() => undefined);
    this.flushingForSuspect = false;
    const [suspect] = suspects;
    if (this.intake.held === suspects.size && suspects.delete(suspect)) this.enqueue(suspect);
  }
}
