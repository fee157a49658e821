import { ClosedConnectionError, deferred } from "@nats-io/nats-core";
import type { ConnectionListener, CoreConnection, DrainLimits } from "../../client/connection/core";
import type { DuplicateFilter } from "../dedupe/filter";
import { asError } from "../../binding/errors/status";
import type { Delivery } from "../../client/jetstream/acks/message";
import type { PullHandle } from "../../client/jetstream/consumer/consumers";
import type { SessionHooks } from "../../client/jetstream/consumer/session-options";
import { SHORT_PULL_MS } from "../../client/jetstream/consumer/withdrawal";
import { Admission, type AdmissionTarget } from "./admission";
import { type FailureOptions, type FailurePolicy, failurePolicy, nakDelay } from "./attempts";
import { checkConfig } from "./checks";
import type { DeadLetterCause } from "../dead-letters/format";
import { terminate } from "./dead-letters";
import { MessageTerminatedError } from "../errors";
import { type Health, healthOf, type HealthState } from "../health";
import { Intake, type IntakeEvents, type IntakeSettings } from "./intake";
import { bySequence, HeldJobs, type Job } from "./job";
import { Pin } from "./pin";
import { Shutdown } from "./shutdown";
import { Tally } from "./tally";
import { Upkeep } from "./upkeep";
import { ConsumerWatch } from "../watch";

/** What a worker or a receiver is made from. */
export interface ProcessorParts {
  consumer: PullHandle;
  failures: FailureOptions;
  deadLetterStream: string | undefined;
  filter: DuplicateFilter | undefined;
  /** Nothing, if keep-alive is off. */
  keepAliveMax: number | undefined;
  group: string | undefined;
  /** Whether the next to get its messages must get them in order. */
  ordered: boolean;
}

const CONFIRM_TIMEOUT_MS = 1000;

/**
 * The runtime under workers and receivers. It holds each message from its arrival to its settlement: it retries and
 * gives up, and hands back at a stop. A subclass takes the messages to the application.
 */
export abstract class Processor<J extends Job>
  implements ConnectionListener, IntakeEvents, AdmissionTarget<J>
{
  protected abstract readonly Job: new (message: Delivery) => J;
  /** By the consumer's current settings. */
  policy: FailurePolicy;
  protected readonly core: CoreConnection;
  protected readonly intake: Intake;
  protected readonly jobs = new HeldJobs<J>();
  protected readonly tally: Tally;
  protected paused = false;
  protected shutdown: Shutdown | undefined;
  /** Resolves after a stop, with the error that caused it, if one did. */
  protected readonly ended = deferred<void | Error>();
  private readonly admission: Admission<J>;
  private readonly pin: Pin | undefined;
  private readonly upkeep: Upkeep;
  private readonly shortPulls: SessionHooks["shortPulls"];
  private watch!: ConsumerWatch;
  private failure: Error | undefined;
  /** How many jobs only wait to be handed back. */
  parked = 0;
  /** Set from a stop until nothing more can arrive and its hand-backs are recorded. They wait for that. */
  private recording: { jobs: J[]; done: Promise<void> } | undefined;

  constructor(
    protected readonly parts: ProcessorParts,
    settings: IntakeSettings,
  ) {
    const { consumer, filter, group, keepAliveMax: max } = parts;
    this.core = consumer.context.core;
    this.policy = failurePolicy(parts.failures, consumer.cached.config);
    this.tally = new Tally(consumer, this.jobs);
    const pin = (this.pin = group === undefined ? undefined : new Pin(consumer, group));
    this.upkeep = new Upkeep(consumer, this.jobs, max, pin);
    const pull = { ...settings.pull, group, keepAlive: max !== undefined && { max } };
    // Where order does not matter, a delivery that crosses a stop is only late, so an idle worker saves the requests.
    if (!consumer.isLocal) this.shortPulls = parts.ordered ? "always" : "while-busy";
    const { shortPulls } = this;
    const own: SessionHooks = {
      onSettled: filter?.onSettled,
      keepAliveOwner: this.upkeep.owner,
      pin,
      preserves: true,
      shortPulls,
    };
    // It may be starting because the process before it crashed.
    const single = this.policy.giveUpAt !== Infinity;
    this.intake = new Intake(
      consumer,
      { ...settings, pull, hooks: { ...settings.hooks, ...own } },
      this,
      single,
    );
    this.admission = new Admission(parts, this.intake, this);
  }

  /** The job may go to the application. */
  abstract enqueue(job: J): void;
  /** Gives the application whatever it can take now. */
  protected abstract advance(): void;
  /** The stop's time is up. Calls `handBack` for the jobs that it lets go of, and takes them from the application. */
  protected abstract abort(jobs: J[], reason: Error): void;
  /** Gets each failed dead letter and each termination. Does not throw. */
  protected abstract reportGivingUp(error: Error, message: Delivery): void;

  protected start(): void {
    this.intake.start();
    this.watch = new ConsumerWatch(this.parts.consumer, {
      isBusy: () => this.jobs.size > 0 || this.paused || this.parts.consumer.pins,
      onInfo: () => this.onInfo(),
    });
    this.upkeep.run();
    this.tally.open();
    this.core.addListener(this);
  }

  health(): Health {
    const { core, intake, tally, watch } = this;
    return healthOf(core, {
      ready: intake.healthy,
      state: this.state,
      inFlight: tally.inFlight,
      pending: watch.pending,
    });
  }

  private get state(): HealthState {
    if (this.shutdown) return "closed";
    if (this.paused || this.parts.consumer.cached.paused) return "paused";
    if (!this.intake.healthy || this.tally.stalled) return "stalled";
    return this.pin?.isStandby && this.jobs.size === 0 ? "standby" : "running";
  }

  onMessage(message: Delivery): void {
    const job = new this.Job(message);
    this.watch.note(message);
    const held = job.deliveries > 1 && this.parts.keepAliveMax !== undefined && this.jobs.find(message);
    if (held) {
      // Keep-alive came too late, as after a lost connection. Settling the first delivery settles this one.
      held.deliveries = job.deliveries;
      message.release();
      return this.intake.release(job);
    }
    this.jobs.add(job);
    this.recording?.jobs.push(job);
    this.admission.add(job);
  }

  /**
   * Holds a message without a job, if it is an ordinary first delivery: a job costs more than the rest of a message's
   * way through a batch. The caller must `track` it before anything but its ack happens, and before any other arrival.
   */
  protected holdUntracked(message: Delivery): boolean {
    if (message.deliveryCount > 1 || this.parts.filter || this.shutdown || !this.admission.isOpen)
      return false;
    this.watch.note(message);
    this.jobs.size++;
    return true;
  }

  protected readonly track = (message: Delivery): J => {
    const job = new this.Job(message);
    this.jobs.size--;
    this.jobs.add(job);
    return job;
  };

  protected completeUntracked(count: number): void {
    this.jobs.size -= count;
    this.intake.free(count);
    this.tally.add("completed", count);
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

  /** Gives the message up if its failure, with `cause`, was its last. Returns whether it was. */
  protected giveUpIfLast(job: J, cause: unknown): boolean {
    const last = ++job.failures >= this.policy.maxAttempts;
    if (last) void this.giveUp(job, { reason: "failed", cause, attempts: job.failures });
    return last;
  }

  /** If not, it is retried in place: the server's count is used up, but not by failures that were seen here. */
  protected mayRedeliver(job: J): boolean {
    return (
      job.deliveries + job.retries < this.policy.maxAttempts && job.deliveries + 1 < this.policy.maxDeliveries
    );
  }

  /** Has the server deliver the message again after `delay` milliseconds. */
  protected redeliver(job: J, delay: number): void {
    job.message.nak(nakDelay(this.parts.consumer.cached.config, job.message, delay));
    this.finish(job);
  }

  /** Keeps the job, to run it again. */
  protected postpone(job: J): void {
    job.postponed = true;
    this.parkIfStopping(job);
  }

  /** Resolves when the message has been terminated or handed back. Never rejects. */
  async giveUp(job: J, verdict: DeadLetterCause): Promise<void> {
    const { signal } = (job.givingUp = new AbortController());
    const report = (error: Error): void => {
      if (error instanceof MessageTerminatedError && error.deadLetter) this.tally.add("deadLettered");
      this.reportGivingUp(error, job.message);
    };
    await terminate(this.parts.consumer, job.message, verdict, this.policy.deadLetter, signal, report);
    job.givingUp = undefined;
    if (!job.running) this.finish(job);
    this.advance();
  }

  /** Returns the message to the server, whatever was under way. */
  handBack(job: J, delay = 0): void {
    const { message } = job;
    if (job.done) return;
    if (this.shutdown) this.shutdown.counts[job.waiting ? "returned" : "aborted"]++;
    if (job.deliveries >= this.policy.maxDeliveries && message.settlement === undefined) {
      const cause = "stopped during the last delivery that 'max_deliver' allows";
      if (!job.givingUp) void this.giveUp(job, { reason: "unsettled", cause, attempts: job.attempt });
      return;
    }
    job.givingUp?.abort();
    this.tally.add("handedBack");
    message.nak(delay);
    this.finish(job, false);
  }

  /** Lets go of a job, whose message is settled if it can be. `retry`: whether a nak of it is an ordinary retry. */
  finish(job: J, retry = true): void {
    if (job.done) return;
    job.done = true;
    this.jobs.delete(job);
    if (job.parked) this.parked--;
    this.admission.remove(job, retry);
    this.intake.release(job);
    this.checkIdle();
  }

  /** Asks for all the places that they free in one pull. */
  protected finishAll(jobs: J[]): void {
    if (jobs.length === 1) this.finish(jobs[0]);
    else this.intake.inOnePull(() => jobs.forEach((job) => this.finish(job)));
  }

  /** Whether a stop lets a waiting message run, because another hand-back would have it given up. */
  protected runsAtStop(job: J): boolean {
    return this.admission.isLastChance(job);
  }

  /** Returns whether the job will now be handed back, and must not run. */
  parkIfStopping(job: J): boolean {
    const { shutdown } = this;
    if (!shutdown || job.parked || (!shutdown.over && this.runsAtStop(job))) return job.parked;
    job.parked = true;
    this.parked++;
    this.admission.release(job);
    // In order means behind those that still run, which may yet fail or be aborted.
    if (shutdown.over || !(this.parts.ordered || this.recording)) this.handBack(job);
    else this.checkIdle();
    return true;
  }

  /** Stops pulling, hands back what waits, and gives the rest until the deadline. The earliest deadline counts. */
  protected stopBy(deadline: number): Shutdown {
    const begun = this.shutdown;
    const shutdown = (this.shutdown ??= new Shutdown(
      () => this.endStop(),
      this.core,
      this.shortPulls ? SHORT_PULL_MS : 0,
    ));
    shutdown.endBy(deadline);
    if (begun) return shutdown;

    void shutdown.result.then(async () => {
      const { core } = this;
      core.removeListener(this);
      this.upkeep.stop();
      this.tally.close();
      this.ended.resolve(this.failure ?? (core.isClosed() ? await core.closed : undefined));
    });
    this.watch.stop();
    // The unsubscribe precedes the naks, or the server would send the messages here again.
    this.intake.suspend();
    const jobs = this.jobs.all();
    this.recording = { jobs, done: this.record(jobs) };
    for (const job of jobs) if (job.waiting) this.parkIfStopping(job);
    return shutdown;
  }

  private async record(jobs: J[]): Promise<void> {
    await this.intake.withdrawing;
    await this.admission.recordStop(jobs);
    this.recording = undefined;
    if (!this.parts.ordered)
      for (const job of this.jobs.all()) if (job.parked && job.waiting) this.handBack(job);
    this.checkIdle();
  }

  /** While the connection is down, acks wait in it for a reconnect, which is the connection's to wait for. */
  protected async flush(): Promise<void> {
    if (this.core.connected && !this.core.isClosed()) await this.core.flush().catch(() => undefined);
  }

  private async endStop(): Promise<void> {
    const { core, recording } = this;
    const jobs = this.jobs.all().sort(bySequence);
    this.abort(
      jobs,
      core.isClosed()
        ? new ClosedConnectionError()
        : new DOMException("the worker has stopped", "AbortError"),
    );
    await recording?.done;
    await this.flush();
    if (!core.connected || core.isClosed()) return;
    // The server queues acks, and answers this one when it has dealt with the naks before it.
    const last = this.parts.ordered ? (recording?.jobs ?? jobs).at(-1) : undefined;
    await last?.message.confirm(CONFIRM_TIMEOUT_MS, "+WPI").catch(() => undefined);
    await this.pin?.release();
  }

  private onInfo(): void {
    const { config, num_ack_pending } = this.parts.consumer.cached;
    if (this.shutdown) return;
    try {
      // It may have been updated or made again. A `max_deliver` below `maxAttempts` only makes retries stay here.
      checkConfig(config, {});
    } catch (error) {
      return this.onFatal(asError(error));
    }
    this.policy = failurePolicy(this.parts.failures, config);
    this.upkeep.run();
    if (num_ack_pending === 0) this.tally.setbacks = 0;
  }

  /** Ends a stop once nothing is left to run, and lets a suspect run once nothing else does. */
  checkIdle(): void {
    if (this.intake.withdrawing) return;
    if (this.jobs.size > this.parked) this.admission.runIfAlone();
    else if (!this.recording) void this.shutdown?.end();
  }
}
