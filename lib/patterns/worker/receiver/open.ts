import type { ConsumerConfig } from "@nats-io/jetstream";
import { InvalidArgumentError } from "@nats-io/nats-core";
import type { CoreConnection } from "../../../client/connection/core";
import { checkCount, checkDuration, checkKnownOptions, invalid } from "../../../util/arguments";
import { keepAliveMax } from "../../../client/jetstream/consumer/session-options";
import type { Host } from "../../../client/jetstream/api";
import { pullHandle } from "../../../client/jetstream/consumer/consumers";
import { IdBucket } from "../../dedupe/bucket";
import { DuplicateFilter } from "../../dedupe/filter";
import { parseDedupe } from "../../dedupe/options";
import { checkConfig, checkConsumer } from "../checks";
import { DEFAULT_BATCH_WAIT_MS, defaultBatchSize } from "../options";
import { parseFailureOptions } from "../policy";
import { Destination } from "./destination";
import { BatchReceiver } from "./receiver";
import type { Receiver, ReceiverOptions } from "./types";

const KNOWN = [
  "id",
  "maxBatchSize",
  "maxBatchWait",
  "maxAttempts",
  "deadLetter",
  "dedupe",
  "keepAlive",
  "group",
] as const;
/** An id goes into a subject in base64, and the server takes protocol lines of 4 KiB. */
const MAX_ID_BYTES = 512;

/** A pull that crosses the deletion of its consumer gets no answer, and only missed heartbeats tell. */
const PULL = { expires: 10_000, idle_heartbeat: 2000 };

/** The ids of each connection's open receivers. */
const taken = new WeakMap<CoreConnection, Set<string>>();

/** Checks all that it can before it makes anything on the server. */
export async function openReceiver(
  host: Host,
  stream: string,
  nameOrConfig: string | Partial<ConsumerConfig>,
  given: ReceiverOptions | undefined,
): Promise<Receiver> {
  const { core } = host.context;
  const options = checkKnownOptions(given, KNOWN);
  const { maxBatchSize, keepAlive = true } = options;
  if (maxBatchSize !== undefined) checkCount("maxBatchSize", maxBatchSize, 1);
  const batchWait = checkDuration("maxBatchWait", options.maxBatchWait ?? DEFAULT_BATCH_WAIT_MS);
  const failures = parseFailureOptions(options);
  const dedupe = parseDedupe(options.dedupe, true);
  const max = keepAliveMax(keepAlive);
  const manager = await host.jetstreamManager(false);
  const destination = new Destination(host, manager, stream, nameOrConfig);
  if (destination.config) checkConfig(destination.config, failures);
  core.checkCanSubscribe(stream);

  const [id, releaseId] = claimId(core, options.id, `${stream}:${destination.name}`);
  let bucket: IdBucket | undefined;
  try {
    const info = await destination.open();
    const consumer = pullHandle(host.context, manager.consumers, info);
    const batchSize = chooseBatchSize(maxBatchSize, info.config);
    const holds = { count: batchSize, options: "'maxBatchSize'" };
    const group = options.group ?? undefined;
    await checkConsumer(consumer, { ...failures, holds, group });

    const filter = dedupe && new DuplicateFilter(dedupe, core.log);
    if (filter && dedupe.bucket !== undefined) {
      bucket = await IdBucket.open(host, { name: dedupe.bucket, owner: id, stream }, filter.window);
      filter.onAdded = bucket.add.bind(bucket);
    }
    return new BatchReceiver(id, { destination, bucket, releaseId }, consumer, {
      failures,
      filter,
      keepAliveMax: max,
      reader: { minimum: batchSize, prefetch: maxBatchSize, pull: { ...PULL, group } },
      concurrency: 1,
      size: batchSize,
      wait: batchWait,
      keyOf: undefined,
      keyed: false,
      ordered: false,
      fatalTimeout: 0,
    });
  } catch (error) {
    releaseId();
    bucket?.close();
    throw error;
  }
}

function chooseBatchSize(wanted: number | undefined, config: ConsumerConfig): number {
  const { max_batch = 0 } = config;
  if (wanted !== undefined && max_batch > 0 && wanted > max_batch) {
    throw invalid("maxBatchSize", `must be within the consumer's 'max_batch' of ${max_batch}`, wanted);
  }
  return wanted ?? defaultBatchSize(config);
}

function claimId(core: CoreConnection, given: unknown, fallback: string): [id: string, release: () => void] {
  const ids = taken.get(core) ?? new Set();
  taken.set(core, ids);
  let id = fallback;
  if (given === undefined) {
    for (let n = 2; ids.has(id); n++) id = `${fallback}:${n}`;
  } else if (typeof given !== "string" || given === "" || Buffer.byteLength(given) > MAX_ID_BYTES) {
    throw invalid("id", `must be a string of 1 to ${MAX_ID_BYTES} bytes`, given);
  } else if (ids.has((id = given))) {
    throw InvalidArgumentError.format(
      "id",
      `${id} belongs to an open receiver: close that, or choose another`,
    );
  }
  ids.add(id);
  return [id, () => ids.delete(id)];
}
