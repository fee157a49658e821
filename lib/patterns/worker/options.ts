import type { ConsumerConfig } from "@nats-io/jetstream";
import { InvalidArgumentError } from "@nats-io/nats-core";
import {
  checkCount,
  checkDuration,
  checkFunction,
  checkKnownOptions,
  invalid,
} from "../../binding/errors/arguments";
import { keepAliveMax } from "../../client/jetstream/consumer/session-options";
import { type FailureOptions, parseFailureOptions } from "./attempts";
import { DEFAULT_BATCH_WAIT_MS, defaultBatchSize } from "./batcher";
import { type AnyHandler, markHandler } from "./invoke";
import type { BatchHandler, BatchOptions, Handler, ProcessOptions } from "./types";

/** {@link ProcessOptions} or {@link BatchOptions}, checked and with their defaults. */
export interface WorkerSettings extends FailureOptions, Pick<ProcessOptions, "key" | "onError"> {
  handler: AnyHandler;
  concurrency: number;
  prefetch: number;
  /** Whether `prefetch` was left out, and so is only the least. */
  adaptive: boolean;
  timeout: number | undefined;
  backoff: (attempt: number, error: Error) => unknown;
  keepAliveMax: number | undefined;
  abortOnMissing: boolean;
  group: string | undefined;
  batch: { size: number; wait: number } | undefined;
}

const NAMES = [
  "concurrency",
  "prefetch",
  "key",
  "timeout",
  "maxAttempts",
  "backoff",
  "deadLetter",
  "keepAlive",
  "dedupe",
  "onError",
  "abort_on_missing_resource",
  "group",
] as const;

const MAX_HELD = 1_000_000;
/** With less, a few messages behind one slow key would keep all other keys out. */
const KEYED_PREFETCH = 64;

export const defaultBackoff = stepsOf([1000, 5000, 30_000]);

export function parseWorkerOptions(handler: Handler, given: ProcessOptions | undefined): WorkerSettings {
  checkFunction("handler", handler);
  const options = checkKnownOptions(given, NAMES);
  const key = options.key ?? undefined;
  const onError = options.onError ?? undefined;
  const timeout = options.timeout ?? undefined;
  if (key !== undefined) checkFunction("key", key);
  if (onError !== undefined) checkFunction("onError", onError);
  if (timeout !== undefined) checkDuration("timeout", timeout, 1);

  const max = keepAliveMax(options.keepAlive ?? true);
  if (key && !max) {
    throw InvalidArgumentError.format("keepAlive", "cannot be false with 'key', whose messages wait here");
  }
  const abortOnMissing: unknown = options.abort_on_missing_resource ?? true;
  if (typeof abortOnMissing !== "boolean") {
    throw invalid("abort_on_missing_resource", "must be true or false", abortOnMissing);
  }
  const concurrency = checkCount("concurrency", options.concurrency ?? 1, 1, MAX_HELD);
  const prefetch = options.prefetch ?? Math.max(concurrency, key ? KEYED_PREFETCH : 0);
  return {
    ...parseFailureOptions(options),
    handler: markHandler(handler as AnyHandler),
    concurrency,
    prefetch: checkCount("prefetch", prefetch, 0, MAX_HELD),
    adaptive: (options.prefetch ?? undefined) === undefined,
    key,
    timeout,
    backoff: parseBackoff(options.backoff ?? defaultBackoff),
    keepAliveMax: max,
    onError,
    abortOnMissing,
    group: options.group ?? undefined,
    batch: undefined,
  };
}

export function parseBatchOptions(
  handler: BatchHandler,
  given: BatchOptions | undefined,
  config: ConsumerConfig,
): WorkerSettings {
  const { size: wanted, wait, ...options } = checkKnownOptions(given, [...NAMES, "size", "wait"]);
  const settings = parseWorkerOptions(handler as unknown as Handler, options);
  if (settings.concurrency !== 1)
    throw invalid("concurrency", "must be 1: batches run in order", settings.concurrency);
  if (settings.keepAliveMax === undefined) {
    throw InvalidArgumentError.format("keepAlive", "cannot be false for batches, whose messages wait here");
  }
  const size = checkCount("size", wanted ?? defaultBatchSize(config), 1, MAX_HELD);
  return {
    ...settings,
    // The next batch arrives while one runs.
    prefetch: options.prefetch ?? Math.max(size, KEYED_PREFETCH),
    adaptive: false,
    key: undefined,
    batch: { size, wait: checkDuration("wait", wait ?? DEFAULT_BATCH_WAIT_MS) },
  };
}

function parseBackoff(option: unknown): WorkerSettings["backoff"] {
  if (typeof option === "function") return option as WorkerSettings["backoff"];
  if (!Array.isArray(option) || option.length === 0) {
    throw invalid("backoff", "must be a function, or a list of at least one delay", option);
  }
  return stepsOf(Array.from(option, (step, at) => checkDuration(`backoff[${at}]`, step)));
}

function stepsOf(steps: number[]): (attempt: number) => number {
  return (attempt) => steps[Math.min(attempt, steps.length) - 1];
}
