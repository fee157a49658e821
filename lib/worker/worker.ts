import { duplicateFilter } from "../dedupe/filter";
import { checkDuration, checkOptions } from "../errors/arguments";
import { KeepAliveExpiredError } from "../errors/status";
import type { JsMsg } from "../jetstream/acks/message";
import type { PullHandle } from "../jetstream/consumer/consumers";
import { checkConsumer } from "../processing/checks";
import { type Health, healthOf } from "../processing/health";
import type { ProcessorParts } from "../processing/processor";
import type { Shutdown } from "../processing/shutdown";
import { parseWorkerOptions, type WorkerSettings } from "./options";
import { AdaptivePrefetch } from "./prefetch";
import { Runner } from "./runner";
import type { Handler, ProcessOptions, StopResult, Worker } from "./types";

const STOP_TIMEOUT_MS = 30_000;
const PULL_EXPIRY_MS = 30_000;

export async function startWorker(
  consumer: PullHandle,
  handler: Handler,
  options: ProcessOptions | undefined,
): Promise<Worker> {
  const { core } = consumer.context;
  const settings = parseWorkerOptions(handler, options);
  const { concurrency, prefetch, timeout = 0, keepAlive } = settings;
  core.checkCanSubscribe(consumer.stream);
  const filter = duplicateFilter(options?.dedupe, consumer);
  await consumer.info();
  const holds = { count: concurrency + prefetch, options: "'concurrency' plus 'prefetch'" };
  const policy = await checkConsumer(consumer, { ...settings, holds });
  if (keepAlive && timeout > keepAlive.max) {
    core.log.info?.(`warning: 'keepAlive.max' (${keepAlive.max}) ends a handler before 'timeout': raise it`);
  }
  return new WorkerImpl({ consumer, policy, filter }, settings);
}

/** The controls of a worker, and the limit of its keep-alive. */
class WorkerImpl extends Runner implements Worker {
  private readonly prefetch: AdaptivePrefetch | undefined;

  constructor(
    parts: ProcessorParts,
    protected readonly settings: WorkerSettings,
  ) {
    const { concurrency, prefetch, group, keepAlive, abortOnMissing } = settings;
    super(parts, {
      capacity: concurrency + prefetch,
      slack: slackOf(prefetch),
      pull: { expires: PULL_EXPIRY_MS, group, keepAlive, abort_on_missing_resource: abortOnMissing },
      hooks: { onKeepAliveExpired: (error) => this.onKeepAliveExpired(error) },
    });
    this.prefetch = settings.adaptive ? new AdaptivePrefetch(prefetch, concurrency) : undefined;
    this.start();
  }

  async stop(options?: { timeout?: number }): Promise<StopResult> {
    const timeout = checkDuration("timeout", checkOptions("options", options).timeout ?? STOP_TIMEOUT_MS);
    return this.stopBy(performance.now() + timeout).result;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.stop();
  }

  pause(): void {
    if (this.shutdown) return;
    this.paused = true;
    // What the server sends just as a pull is withdrawn it queues again, perhaps behind later messages.
    if (this.settings.key) this.intake.pause();
    else this.intake.suspend();
  }

  resume(): void {
    if (this.shutdown) return;
    this.intake.resume();
    this.resumeHandlers();
  }

  closed(): Promise<void | Error> {
    return this.ended;
  }

  health(): Health {
    const { core, intake, inFlight, backlog } = this;
    return healthOf(core, { ready: intake.healthy, inFlight, pending: backlog.read() });
  }

  override onWithdrawn(): void {
    const { keepAlive } = this.settings;
    const expire = ({ seq, reply }: JsMsg): void =>
      this.onKeepAliveExpired(new KeepAliveExpiredError(seq, reply));
    if (keepAlive)
      for (const job of this.jobs) job.expiry ??= setTimeout(expire, keepAlive.max, job.message).unref();
    super.onWithdrawn();
  }

  override onFatal(error: Error): void {
    if (!this.shutdown) this.core.log.error?.(`a worker is stopping: ${error.message}`);
    super.onFatal(error, STOP_TIMEOUT_MS);
  }

  protected onHandled(): void {
    const { prefetch, settings } = this;
    if (this.shutdown) this.shutdown.counts.completed++;
    else if (prefetch?.onHandled(performance.now()))
      this.intake.resize(settings.concurrency + prefetch.value, slackOf(prefetch.value));
  }

  protected override stopBy(deadline: number): Shutdown {
    this.resumeHandlers();
    return super.stopBy(deadline);
  }

  private resumeHandlers(): void {
    this.paused = false;
    // Not from here, where the caller does not expect a handler to run.
    queueMicrotask(() => this.advance());
  }

  private onKeepAliveExpired(error: KeepAliveExpiredError): void {
    const jobs = [...this.jobs];
    const expired = jobs.find(({ message }) => message.seq === error.seq && message.reply === error.reply);
    if (!expired) return;
    if (expired.running && !expired.givingUp && expired.attempt >= this.parts.policy.maxAttempts) {
      this.cutShort(expired, error);
    } else {
      this.interrupt(expired, error);
      this.reportFailure(error, expired.message);
    }
    // The whole key goes back, in order, so that it returns in order.
    for (const job of jobs) {
      if (job !== expired && job.key !== undefined && job.key === expired.key) this.interrupt(job, error);
    }
    this.advance();
  }
}

/** Within `prefetch`, so that no handler is idle while a pull is put off. */
function slackOf(prefetch: number): number {
  return Math.floor(prefetch / 4);
}
