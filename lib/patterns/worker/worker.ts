import { duplicateFilter } from "../dedupe/filter";
import { checkDuration, checkOptions } from "../../binding/errors/arguments";
import { callersOf } from "../../client/jetstream/consumer/caller";
import type { PullHandle } from "../../client/jetstream/consumer/consumers";
import { Batcher } from "./batcher";
import { checkConsumer } from "./checks";
import type { WorkerStats } from "./diagnostics";
import type { ProcessorParts } from "./processor";
import type { Shutdown } from "./shutdown";
import { within } from "../../util/waiting";
import { Batches } from "./batches";
import type { WorkerSettings } from "./options";
import { AdaptivePrefetch } from "./prefetch";
import { Reporter } from "./reporter";
import { Runner } from "./runner";
import type { WorkerJob } from "./task";
import type { StopResult, Worker } from "./types";

const STOP_TIMEOUT_MS = 30_000;
const PULL_EXPIRY_MS = 30_000;
/** A handler that has called `stop()` and is still on after this long is taken to be awaiting it. */
const SELF_WAIT_MS = 250;

export async function startWorker(
  consumer: PullHandle,
  settings: WorkerSettings,
  dedupe: unknown,
): Promise<Worker> {
  const { core } = consumer.context;
  const { timeout = 0, keepAliveMax, group, batch, key } = settings;
  core.checkCanSubscribe(consumer.stream);
  const filter = duplicateFilter(dedupe, consumer);
  await consumer.info();
  const holds = {
    count: capacityOf(settings),
    options: `'${batch ? "size" : "concurrency"}' plus 'prefetch'`,
  };
  const deadLetterStream = await checkConsumer(consumer, { ...settings, holds });
  if (keepAliveMax && timeout > keepAliveMax) {
    core.log.info?.(`warning: 'keepAlive.max' (${keepAliveMax}) ends a handler before 'timeout': raise it`);
  }
  const ordered = Boolean(key ?? batch);
  return new WorkerImpl(
    { consumer, failures: settings, deadLetterStream, filter, keepAliveMax, group, ordered },
    settings,
  );
}

/** The controls of a worker. */
class WorkerImpl extends Runner implements Worker {
  protected readonly reporter: Reporter;
  protected readonly batches: Batches | undefined;
  private readonly prefetch: AdaptivePrefetch | undefined;
  /** Calls of `stop()` from handlers that may be awaiting them. */
  private selfStops = 0;

  constructor(
    parts: ProcessorParts,
    protected readonly settings: WorkerSettings,
  ) {
    const { concurrency, prefetch, abortOnMissing, batch } = settings;
    super(parts, {
      capacity: capacityOf(settings),
      slack: slackOf(prefetch),
      pull: { expires: PULL_EXPIRY_MS, abort_on_missing_resource: abortOnMissing },
      hooks: {},
    });
    this.reporter = new Reporter(this.core, settings.onError);
    this.prefetch = settings.adaptive ? new AdaptivePrefetch(prefetch, concurrency) : undefined;
    if (batch) {
      const batcher = new Batcher<WorkerJob>({
        wait: batch.wait,
        filter: parts.filter,
        limitOf: (job) => job.limit,
        onDue: () => this.advance(),
        onDuplicates: (jobs) => this.finishAll(jobs),
      });
      this.batches = new Batches(batcher, batch.size, this.track);
    }
    this.start();
  }

  async stop(options?: { timeout?: number }): Promise<StopResult> {
    const timeout = checkDuration("timeout", checkOptions("options", options).timeout ?? STOP_TIMEOUT_MS);
    const { result, counts } = this.stopBy(performance.now() + timeout);
    // eslint-disable-next-line @typescript-eslint/unbound-method -- it only marks a place in the stack
    if (!callersOf(this.stop).some(({ name }) => name === this.settings.handler.name)) return result;
    this.selfStops++;
    while (!(await within(result, performance.now() + SELF_WAIT_MS)) && this.attempts > this.selfStops);
    this.selfStops--;
    return { ...counts };
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.stop();
  }

  pause(): void {
    if (this.shutdown) return;
    this.paused = true;
    // What the server sends just as a pull is withdrawn it queues again, perhaps behind later messages.
    if (this.parts.ordered) this.intake.pause();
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

  stats(): WorkerStats {
    return this.tally.stats();
  }

  override onFatal(error: Error): void {
    if (!this.shutdown) this.core.log.error?.(`a worker is stopping: ${error.message}`);
    super.onFatal(error, STOP_TIMEOUT_MS);
  }

  protected onHandled(messages: number): void {
    const { prefetch, settings } = this;
    if (this.shutdown) this.shutdown.counts.completed += messages;
    else if (prefetch?.onHandled(performance.now()))
      this.intake.resize(settings.concurrency + prefetch.value, slackOf(prefetch.value));
  }

  protected fullBatch(): number {
    const { max_ack_pending = -1 } = this.parts.consumer.cached.config;
    return Math.min(
      this.settings.batch!.size,
      this.intake.limit,
      max_ack_pending > 0 ? max_ack_pending : Infinity,
    );
  }

  protected override stopBy(deadline: number): Shutdown {
    this.batches?.trackAll();
    this.resumeHandlers();
    return super.stopBy(deadline);
  }

  private resumeHandlers(): void {
    this.paused = false;
    // Not from here, where the caller does not expect a handler to run.
    queueMicrotask(() => this.advance());
  }
}

function capacityOf({ batch, concurrency, prefetch }: WorkerSettings): number {
  return (batch?.size ?? concurrency) + prefetch;
}

/** Within `prefetch`, so that no handler is idle while a pull is put off. */
function slackOf(prefetch: number): number {
  return Math.floor(prefetch / 4);
}
