import type { ConsumerConfig } from "@nats-io/jetstream";
import { InvalidArgumentError } from "@nats-io/nats-core";
import { checkCount, checkDuration, checkFunction, checkKnownOptions, invalid } from "../../util/arguments";
import { checkFlag } from "../../util/names";
import { keepAliveMax } from "../../client/jetstream/consumer/session-options";
import type { AnyHandler } from "./invoke";
import type { RunnerSettings } from "./parts";
import { type FailureOptions, parseFailureOptions } from "./policy";
import type { BatchHandler, BatchOptions, Handler, ProcessOptions } from "./types";

/** {@link ProcessOptions} or {@link BatchOptions}, checked and with their defaults. */
export interface WorkerSettings
  extends
    FailureOptions,
    Pick<ProcessOptions, "onError">,
    Pick<RunnerSettings, "keyOf" | "keyed" | "ordered"> {
  handler: AnyHandler;
  concurrency: number;
  prefetch: number;
  /** Whether `prefetch` was left out, in which case it is only the window's smallest size. */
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
  "ordered",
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
/** With less, a few messages behind one slow key would already make the worker look ahead. */
const KEYED_PREFETCH = 64;
const LARGEST_DEFAULT_BATCH = 1000;
export const DEFAULT_BATCH_WAIT_MS = 100;

export const defaultBackoff = stepsOf([1000, 5000, 30_000]);

export function parseWorkerOptions(
  handler: Handler,
  given: ProcessOptions | undefined,
  batches = false,
): WorkerSettings {
  checkFunction("handler", handler);
  const options = checkKnownOptions(given, NAMES);
  const key = options.key ?? undefined;
  const onError = options.onError ?? undefined;
  const timeout = options.timeout ?? undefined;
  if (key !== undefined) checkFunction("key", key);
  if (onError !== undefined) checkFunction("onError", onError);
  if (timeout !== undefined) checkDuration("timeout", timeout, 1);

  const max = parseKeepAliveMax(options.keepAlive ?? true, timeout);
  if (key && !max) {
    throw InvalidArgumentError.format("keepAlive", "cannot be false with 'key', whose messages wait here");
  }
  const abortOnMissing = checkFlag("abort_on_missing_resource", options.abort_on_missing_resource ?? true);
  const hasOrder = key !== undefined || batches;
  const ordered = checkFlag("ordered", options.ordered ?? hasOrder);
  if (ordered && !hasOrder)
    throw InvalidArgumentError.format("ordered", "needs a 'key', which may be a constant");
  const concurrency = checkCount("concurrency", options.concurrency ?? 1, 1, MAX_HELD);
  const prefetch = options.prefetch ?? Math.max(concurrency, key ? KEYED_PREFETCH : 0);
  return {
    ...parseFailureOptions(options),
    handler: handler as AnyHandler,
    concurrency,
    prefetch: checkCount("prefetch", prefetch, 0, MAX_HELD),
    adaptive: (options.prefetch ?? undefined) === undefined,
    keyOf: key && ((message): string | undefined => textOf(key(message))),
    keyed: key !== undefined,
    ordered,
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
  const settings = parseWorkerOptions(handler as unknown as Handler, options, true);
  const { concurrency, keyed, ordered } = settings;
  if (concurrency > 1 && ordered && !keyed)
    throw invalid("concurrency", "must be 1, unless there is a 'key' or 'ordered' is false", concurrency);
  if (settings.keepAliveMax === undefined) {
    throw InvalidArgumentError.format("keepAlive", "cannot be false for batches, whose messages wait here");
  }
  const size = checkCount("size", wanted ?? defaultBatchSize(config), 1, Math.floor(MAX_HELD / concurrency));
  return {
    ...settings,
    // The next batch arrives while one runs.
    prefetch: options.prefetch ?? Math.max(size, KEYED_PREFETCH),
    keyOf: settings.keyOf ?? (concurrency === 1 ? (): string => "" : undefined),
    batch: { size, wait: checkDuration("wait", wait ?? DEFAULT_BATCH_WAIT_MS) },
  };
}

/** A `max` that is not given is no less than `timeout`, which would otherwise never be reached. */
function parseKeepAliveMax(
  option: NonNullable<ProcessOptions["keepAlive"]>,
  timeout = 0,
): number | undefined {
  const max = keepAliveMax(option);
  const given = typeof option === "object" && (option.max ?? undefined) !== undefined;
  return max === undefined || given ? max : Math.max(max, Math.ceil(timeout));
}

/** The default leaves room under `max_ack_pending` for others. */
export function defaultBatchSize({ max_ack_pending = -1, max_batch = 0 }: ConsumerConfig): number {
  const share = max_ack_pending > 0 ? Math.max(1, Math.floor(max_ack_pending / 4)) : Infinity;
  return Math.min(share, max_batch > 0 ? max_batch : Infinity, LARGEST_DEFAULT_BATCH);
}

function textOf(key: unknown): string | undefined {
  if (key === undefined || key === null || typeof key === "string") return key ?? undefined;
  if (typeof key === "number" || typeof key === "bigint") return String(key);
  if (key instanceof Promise) key.catch(() => undefined);
  // No two objects would be the same key.
  throw invalid("key", "must return a string or a number", typeof key);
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
