// The steps of a receiver's `remove()`.
import type { CoreConnection } from "../../../client/connection/core";
import type { IdBucket } from "../../dedupe/bucket";
import { classify } from "../../../client/jetstream/api";
import type { HeldMessages } from "../transitions";
import { within } from "../../../util/waiting";
import { untilConfirmed } from "./acknowledge";
import type { Destination } from "./destination";
import type { BatchIterator } from "./iterator";

/** How long `remove()` waits for a batch to be asked for: by a loop that has begun, and by one that has not. */
const READER_TIMEOUT_MS = { begun: 5000, unread: 1000 };

/** Waits until no message is left, or no loop takes those that are. One that is being given up counts: its copy may be the last. */
export async function handOverRest(
  iterator: BatchIterator,
  held: HeldMessages,
  signal: AbortSignal | undefined,
  warn: (problem: string) => void,
): Promise<void> {
  while (held.size > 0 && !iterator.ended && !signal?.aborted) {
    const timeout = iterator.read ? READER_TIMEOUT_MS.begun : READER_TIMEOUT_MS.unread;
    if (await within(iterator.changed(), performance.now() + timeout)) continue;
    const unread = held.waiting().length === held.size;
    warn(unread ? `drops ${held.size} messages that no loop takes` : "waits for the open batch");
    if (unread) break;
  }
}

export async function deleteAll(
  core: CoreConnection,
  { destination, bucket }: { destination: Destination; bucket: IdBucket | undefined },
  signal: AbortSignal | undefined,
): Promise<void> {
  const unlessMissing = (error: unknown): void => {
    if (classify(error) !== "missing") throw error;
  };
  await untilConfirmed(core, (timeout) => destination.delete(timeout).catch(unlessMissing), { signal });
  if (bucket) await untilConfirmed(core, () => bucket.purge().catch(unlessMissing), { signal });
}

export function unlessAborted(work: Promise<void>, signal: AbortSignal | undefined): Promise<void> {
  if (!signal) return work;
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal.reason as Error);
    if (signal.aborted) abort();
    signal.addEventListener("abort", abort, { once: true });
    void work.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
  });
}
