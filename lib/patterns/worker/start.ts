import type { PullHandle } from "../../client/jetstream/consumer/consumers";
import { parseBatchOptions, parseWorkerOptions } from "./options";
import type { BatchHandler, BatchOptions, Handler, ProcessOptions, Worker } from "./types";
import { startWorker } from "./worker";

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
