import { type ConsumerInfo, JetStreamError } from "@nats-io/jetstream";
import { ClosedConnectionError, InvalidOperationError } from "@nats-io/nats-core";
import type { IdBucket } from "../../dedupe/bucket";
import { checkDuration, checkKnownOptions, invalid, timeoutOr } from "../../../binding/errors/arguments";
import { asError, KeepAliveExpiredError } from "../../../binding/errors/status";
import type { JsMsg } from "../../../client/jetstream/acks/message";
import { classify } from "../../../client/jetstream/api";
import { Batcher } from "../batcher";
import { checkConfig } from "../checks";
import type { DeadLetterCause } from "../../dead-letters/format";
import { ConsumerConfigError } from "../../errors";
import type { Health } from "../../health";
import { Job } from "../job";
import { Processor, type ProcessorParts } from "../processor";
import { confirmAcks, saveIds } from "./acknowledge";
import type { Destination } from "./destination";
import { BatchFailures } from "./failures";
import { Handover } from "./handover";
import { deleteAll, handOverRest, unlessAborted } from "./removal";
import { StatusBroadcast } from "./status";
import type { Receiver, ReceiverStatus } from "./types";

/** Longer than an election after a leader is killed. */
const ACK_TIMEOUT_MS = 15_000;
const NAK_DELAY_MS = 1000;
const CLOSE_TIMEOUT_MS = 10_000;
/** A pull that crosses the deletion of its consumer gets no answer, and only missed heartbeats tell. */
const PULL = { expires: 10_000, idle_heartbeat: 2000 };
/** Up to this many messages that are retried in place leave their places to others, as nak'd ones do. */
const MAX_SET_ASIDE = 10_000;

export interface ReceiverParts extends ProcessorParts {
  destination: Destination;
  bucket: IdBucket | undefined;
  batchSize: number;
  batchWait: number;
  releaseId(): void;
}

export class BatchReceiver extends Processor<Job> implements Receiver {
  protected readonly Job = Job;
  private readonly statuses: StatusBroadcast;
  private readonly batcher: Batcher<Job>;
  private readonly failures = new BatchFailures();
  private readonly handover = new Handover(
    () => this.takeBatch(),
    () => this.onBatchChanged(),
  );
  /** The batch that `retryLater` has put off. No other comes before it. */
  private putOff: { jobs: Job[]; due: boolean } | undefined;
  private readonly timers = new Set<NodeJS.Timeout>();
  private expiry: NodeJS.Timeout | undefined;
  /** While it is `deleting`, nothing more is handed over: its acks could not be confirmed. */
  private removal: "none" | "handing-over" | "deleting" | "done" = "none";

  constructor(
    readonly id: string,
    protected override readonly parts: ReceiverParts,
  ) {
    super(parts, {
      capacity: parts.batchSize,
      // It asks for every free place, or the next batch could not fill.
      slack: 0,
      pull: PULL,
      hooks: {
        findConsumer: (timeout, signal) => this.findConsumer(timeout, signal),
        onNotification: (event) => {
          if (event.type === "exceeded_limits") this.statuses.report(new JetStreamError(event.description));
        },
      },
    });
    this.statuses = new StatusBroadcast(id, this.core.log);
    this.batcher = new Batcher({
      wait: parts.batchWait,
      limitOf: this.failures.limitOf,
      filter: parts.filter,
      onDue: () => this.handover.serve(),
      onDuplicates: (jobs) => this.finishAll(jobs),
    });
    this.start();
    if (!this.core.connected) this.onDisconnect();
    void this.ended.then((error) => this.onEnded(error ?? undefined));
  }

  [Symbol.asyncIterator](): AsyncIterableIterator<JsMsg[], undefined> {
    const iterator: AsyncIterableIterator<JsMsg[], undefined> = {
      next: () => this.handover.next(),
      return: () => {
        const unsettled = this.handover.revoke();
        void this.close();
        for (const job of unsettled) this.handBack(job);
        return Promise.resolve({ value: undefined, done: true });
      },
      [Symbol.asyncIterator]: () => iterator,
    };
    return iterator;
  }

  async acknowledgeAndResume(options?: { timeout?: number }): Promise<void> {
    const timeout = timeoutOr(ACK_TIMEOUT_MS, checkKnownOptions(options, ["timeout"]).timeout);
    const { core, parts } = this;
    const started = performance.now();
    const batch = this.beginSettling("acknowledgeAndResume");
    // An ack by hand was not confirmed, and repeating it is harmless.
    const acked = batch.map((job) => job.message).filter(({ settlement = "ack" }) => settlement === "ack");
    this.failures.onSuccess();
    this.tally.add("completed", acked.length);
    try {
      // The ids go first: a crash between the two then leaves redeliveries that the filter knows.
      if (parts.bucket) for (const message of acked) parts.filter?.onSettled(message, "ack");
      let unsaved = parts.bucket && (await saveIds(core, parts.bucket, started + timeout / 2));
      // The application has stored the batch, so it is acked even if its ids could not be saved yet.
      await confirmAcks(core, acked, started + timeout);
      unsaved &&= await saveIds(core, parts.bucket, started + timeout);
      if (unsaved) throw unsaved;
    } catch (error) {
      this.intake.checkConsumer();
      throw error;
    } finally {
      this.finishAll(batch);
      this.handover.endSettling();
    }
  }

  async nakAndResume(delay = NAK_DELAY_MS, cause: unknown = "nakAndResume() was called"): Promise<void> {
    checkDuration("delay", delay);
    const batch = this.beginSettling("nakAndResume");
    const ownFailure = this.failures.onFailure(batch);
    const kept: Job[] = [];
    this.tally.add("failed", batch.length);
    this.intake.inOnePull(() => {
      for (const job of this.unsettledOf(batch)) {
        if (ownFailure && this.giveUpIfLast(job, cause)) continue;
        this.tally.add("retried");
        if (this.mayRedeliver(job)) this.redeliver(job, delay);
        else kept.push(job);
      }
      for (const job of kept) {
        if (this.jobs.size < MAX_SET_ASIDE) this.intake.release(job);
        job.retries++;
        this.postpone(job);
      }
    });
    this.checkIdle();
    if (kept.length > 0) this.after(delay, () => kept.forEach((job) => this.batcher.add(job)));
    await this.resume();
  }

  async retryLater(ms: number): Promise<void> {
    checkDuration("ms", ms);
    const putOff = { jobs: this.unsettledOf(this.beginSettling("retryLater")), due: false };
    this.putOff = putOff;
    this.tally.setbacks++;
    for (const job of putOff.jobs) this.postpone(job);
    this.after(ms, () => (putOff.due = true));
    await this.resume();
  }

  status(): AsyncIterable<ReceiverStatus> {
    return this.statuses.listen(this.statuses.current);
  }

  override health(): Health {
    const health = super.health();
    if (this.statuses.current.type === "ok") return health;
    return { ...health, ready: false, state: health.state === "running" ? "stalled" : health.state };
  }

  async close(options?: { timeout?: number }): Promise<void> {
    const timeout = checkKnownOptions(options, ["timeout"]).timeout ?? CLOSE_TIMEOUT_MS;
    this.stopBy(performance.now() + checkDuration("timeout", timeout));
    await this.ended;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async remove(options?: { signal?: AbortSignal }): Promise<void> {
    const { signal } = checkKnownOptions(options, ["signal"]);
    if (signal !== undefined && !(signal instanceof AbortSignal)) {
      throw invalid("signal", "must be an AbortSignal", signal);
    }
    if (!this.parts.destination.config) {
      throw new InvalidOperationError(
        `receiver ${this.id} is static: it was opened by name, so delete its consumer with jsm.consumers.delete()`,
      );
    }
    if (this.removal !== "none") {
      const state = this.removal === "done" ? "removed already" : "being removed";
      throw new InvalidOperationError(`receiver ${this.id} is ${state}`);
    }
    signal?.throwIfAborted();
    this.removal = "handing-over";
    this.intake.pause();
    this.handover.serve();
    try {
      // What the server has sent is then here. Without a connection there is no more to come.
      await unlessAborted(super.flush(), signal);
      const warn = (problem: string): void =>
        this.core.log.info?.(`warning: receiver ${this.id}: remove() ${problem}`);
      await unlessAborted(handOverRest(this.handover, this.jobs, signal, warn), signal);
      signal?.throwIfAborted();
      this.removal = "deleting";
      await unlessAborted(deleteAll(this.core, this.parts, signal), signal);
    } catch (error) {
      this.removal = "none";
      if (this.handover.ended) this.statuses.end();
      if (!this.shutdown) this.intake.resume();
      this.intake.checkConsumer();
      this.handover.serve();
      throw error;
    }
    this.removal = "done";
    this.dropWaiting();
    await this.close({ timeout: 0 });
    this.statuses.set({ type: "removed" });
    this.statuses.end();
  }

  onDisconnect(): void {
    this.statuses.set({ type: "connecting" });
  }

  onReconnect(): void {
    this.intake.checkConsumer();
  }

  enqueue(job: Job): void {
    if (this.parts.filter?.screen(job.message) === false) return this.finish(job);
    this.batcher.add(job);
    this.handover.serve();
  }

  protected advance(): void {
    this.handover.serve();
  }

  protected abort(jobs: Job[]): void {
    for (const timer of this.timers) clearTimeout(timer);
    this.putOff = undefined;
    this.batcher.clear();
    // The application has stored a batch that is being settled.
    for (const job of jobs) if (!(job.running && this.handover.settling)) this.handBack(job);
    this.handover.revoke();
  }

  protected override runsAtStop(): boolean {
    return false;
  }

  protected reportGivingUp(error: Error): void {
    this.statuses.report(error);
  }

  /** The message's place is free at once, so that a dead-letter stream that is down holds nothing else up. */
  override giveUp(job: Job, verdict: DeadLetterCause): Promise<void> {
    const givenUp = super.giveUp(job, verdict);
    this.intake.release(job);
    this.checkIdle();
    return givenUp;
  }

  protected override async flush(): Promise<void> {
    if (this.removal !== "done") await this.saveIds(this.shutdown?.deadline ?? 0);
    await super.flush();
  }

  private beginSettling(method: string): Job[] {
    if (this.core.isClosed()) throw new ClosedConnectionError();
    return this.handover.beginSettling(method);
  }

  /** Takes a batch back from the application, and lets go of what that has settled by hand. */
  private unsettledOf(batch: Job[]): Job[] {
    for (const job of batch) job.running = false;
    this.finishAll(batch.filter(({ message }) => message.settlement !== undefined));
    return batch.filter((job) => !job.done);
  }

  private async resume(): Promise<void> {
    // Those of the messages that were acked by hand.
    await this.saveIds(performance.now() + this.parts.consumer.context.timeout);
    this.handover.endSettling();
  }

  private after(delay: number, action: () => void): void {
    if (this.shutdown) return;
    const timer = setTimeout(() => {
      this.timers.delete(timer);
      action();
      this.handover.serve();
    }, delay);
    this.timers.add(timer);
  }

  private takeBatch(): Job[] | undefined {
    const { putOff } = this;
    if (this.removal === "deleting" || putOff?.due === false) return undefined;
    this.putOff = undefined;
    const again = putOff?.jobs.filter((job) => !job.done && !job.parked);
    return again?.length ? again : this.batcher.take(this.intake.limit, this.parts.batchSize);
  }

  /** Keep-alive ends for a batch that the application has had for `keepAlive.max`. */
  private onBatchChanged(): void {
    const { batch } = this.handover;
    const { keepAliveMax } = this.parts;
    this.tally.inFlight = batch?.length ?? 0;
    clearTimeout(this.expiry);
    if (!batch || keepAliveMax === undefined) return;
    const expire = (): void => {
      for (const { message } of batch) message.release();
      this.statuses.report(new KeepAliveExpiredError(batch[0].message.seq, batch[0].message.reply));
    };
    this.expiry = setTimeout(expire, keepAliveMax).unref();
  }

  /** Forgets what waits, whose consumer is gone. */
  private dropWaiting(): void {
    const dropped = this.jobs.all().filter((job) => job.waiting);
    for (const { message } of dropped) message.release();
    this.batcher.clear();
    this.finishAll(dropped);
  }

  private async saveIds(deadline: number): Promise<void> {
    const unsaved = await saveIds(this.core, this.parts.bucket, deadline);
    if (unsaved) this.statuses.report(unsaved);
  }

  /** The session's look-up of its consumer, whose outcome is the receiver's status. */
  private async findConsumer(timeout: number, signal: AbortSignal): Promise<ConsumerInfo> {
    const { consumer, destination, failures } = this.parts;
    if (this.removal === "deleting" || this.removal === "done") return consumer.cached;
    try {
      const info = await destination.refresh(consumer.cached, timeout);
      // It may have been made again, as one that would lose messages.
      checkConfig(info.config, failures);
      if (!signal.aborted) this.statuses.set({ type: "ok" });
      return info;
    } catch (thrown) {
      if (!signal.aborted) this.onLookupFailed(asError(thrown));
      throw thrown;
    }
  }

  private onLookupFailed(error: Error): void {
    const kind = classify(error);
    if (error instanceof ConsumerConfigError || kind === "forbidden") return this.onFatal(error);
    if (kind === "missing") this.dropWaiting();
    this.statuses.set({ type: kind === "missing" ? "destination-not-found" : "error", error });
  }

  private onEnded(error: Error | undefined): void {
    this.parts.releaseId();
    this.handover.end(error);
    if (error) this.statuses.set({ type: "fatal-error", error });
    // A removal that outlasts the loop still reports its end.
    if (error || this.removal === "none") this.statuses.end();
  }
}
