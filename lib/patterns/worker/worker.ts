import { checkDuration, checkOptions } from "../../util/arguments";
import type { PullHandle } from "../../client/jetstream/consumer/consumers";
import { duplicateFilter } from "../dedupe/filter";
import { grouped } from "./grouped";
import { checkConsumer } from "./checks";
import { HandlerCall } from "./handler";
import { errorOf } from "./invoke";
import type { WorkerMessage } from "./message";
import { defaultBackoff, parseBatchOptions, parseWorkerOptions, type WorkerSettings } from "./options";
import type { Driver } from "./parts";
import { Reporter } from "./reporter";
import { Runner } from "./runner";
import type { BatchHandler, BatchOptions, Handler, ProcessOptions, Worker } from "./types";
import { warnAbout } from "../warn";

const STOP_TIMEOUT_MS = 30_000;
const PULL_EXPIRY_MS = 30_000;

export function process(consumer: PullHandle, handler: Handler, options?: ProcessOptions): Promise<Worker> {
  return startWorker(consumer, parseWorkerOptions(handler, options), options?.dedupe);
}

export function processBatch(
  consumer: PullHandle,
  handler: BatchHandler,
  options?: BatchOptions,
): Promise<Worker> {
  return startWorker(consumer, parseBatchOptions(handler, options, consumer.cached.config), options?.dedupe);
}

async function startWorker(consumer: PullHandle, settings: WorkerSettings, dedupe: unknown): Promise<Worker> {
  const { core } = consumer.context;
  const {
    timeout = 0,
    keepAliveMax,
    group,
    batch,
    concurrency,
    prefetch,
    adaptive,
    abortOnMissing,
  } = settings;
  const { size = 1, wait = 0 } = batch ?? {};
  const busy = concurrency * size;
  const capacity = busy + prefetch;
  core.checkCanSubscribe(consumer.stream);
  const filter = duplicateFilter(dedupe, consumer);
  await consumer.info();
  const holds = { count: capacity, options: `'concurrency'${batch ? " times 'size'," : ""} plus 'prefetch'` };
  await checkConsumer(consumer, { ...settings, holds });
  if (keepAliveMax && timeout > keepAliveMax) {
    warnAbout(consumer, `'keepAlive.max' (${keepAliveMax}) ends a handler before 'timeout': raise it`);
  }

  const reporter = new Reporter(core, settings.onError);
  const driver: Driver = {
    ready: true,
    start: (task) => new HandlerCall(task, runner, settings, reporter).start(),
    backoff: (attempt, error, message) => backoff(settings, reporter, attempt, error as Error, message),
    report: (error, message) => reporter.givingUp(error, message),
  };
  const reader = {
    // The next batch fills while one runs.
    minimum: batch ? capacity : busy,
    floor: capacity,
    prefetch: adaptive ? undefined : capacity,
    pull: { expires: PULL_EXPIRY_MS, group },
    abortOnMissing,
  };
  const failures = { ...settings, trustsMaxAttempts: true };
  const runner: Runner = new Runner(
    consumer,
    { ...settings, failures, filter, reader, size, wait, fatalTimeout: STOP_TIMEOUT_MS },
    driver,
  );
  runner.start();
  const worker = controlsOf(runner);
  grouped.get(consumer)?.(worker);
  return worker;
}

function controlsOf(runner: Runner): Worker {
  const stop: Worker["stop"] = async (options) => {
    const timeout = checkDuration("timeout", checkOptions("options", options).timeout ?? STOP_TIMEOUT_MS);
    return runner.stopBy(performance.now() + timeout).result;
  };
  return {
    stop,
    [Symbol.asyncDispose]: async () => void (await stop()),
    pause(): void {
      if (runner.shutdown) return;
      runner.paused = true;
      // No other worker could start what an ordered one has asked for.
      runner.intake.pause(!runner.settings.keyOf);
    },
    resume(): void {
      if (runner.shutdown) return;
      runner.paused = false;
      runner.intake.resume();
      // Not from here, where the caller does not expect a handler to run.
      queueMicrotask(() => runner.advance());
    },
    closed: () => runner.ended,
    health: () => runner.stats.health(),
    stats: () => runner.stats.stats(),
  };
}

function backoff(
  settings: WorkerSettings,
  reporter: Reporter,
  attempt: number,
  error: Error,
  message: WorkerMessage,
): number {
  try {
    const delay = settings.backoff(attempt, error);
    if (delay instanceof Promise) delay.catch(() => undefined);
    return checkDuration("backoff()", delay);
  } catch (thrown) {
    reporter.failure(errorOf(thrown), message);
    return defaultBackoff(attempt);
  }
}
