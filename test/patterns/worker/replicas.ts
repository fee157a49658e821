// Replicas in processes of their own, and the ledger that they write.
import { readFileSync, writeFileSync } from "node:fs";
import { startFixture, tempDir } from "../../support/index.js";

export function fleet(settings: object) {
  const directory = tempDir();
  writeFileSync(`${directory}/ledger`, "");
  return {
    directory,
    spawn: (servers: string[]) =>
      startFixture(new URL("fixtures/replica.mjs", import.meta.url), {
        args: [JSON.stringify({ ...settings, servers, directory })],
      }),
    events: () =>
      [...readFileSync(`${directory}/ledger`, "utf8").matchAll(/^(\w+) (\d+) (\d+) (\d+)$/gm)].map(
        ([, event, seq, pid, delivery]) => ({
          event,
          seq: Number(seq),
          pid: Number(pid),
          delivery: Number(delivery),
        }),
      ),
  };
}

/** The starts that came before an earlier message of their key was done or given up. `keys` is by sequence. */
export function outOfOrder(events: { event: string; seq: number; pid: number }[], keys: Map<number, string>) {
  const previous = new Map<number, number | undefined>();
  const last = new Map<string, number>();
  for (const [seq, key] of keys) {
    previous.set(seq, last.get(key));
    last.set(key, seq);
  }
  const ended = new Set<number | undefined>([undefined]);
  /** A batch starts several of a key at once, so its messages follow each other in its process's events. */
  const batches = new Map<number, Set<number | undefined>>();
  const faults: string[] = [];
  for (const { event, seq, pid } of events) {
    let before = previous.get(seq);
    while (before !== undefined && ended.has(before)) before = previous.get(before);
    const batch = batches.get(pid) ?? new Set();
    batches.set(pid, event === "start" ? batch.add(seq) : new Set());
    if (event !== "start") ended.add(seq);
    if (event === "start" && before !== undefined && !batch.has(before))
      faults.push(`${seq} started before ${before}`);
    if (event === "done" && before !== undefined) faults.push(`${seq} was done before ${before}`);
  }
  return faults;
}

/**
 * The starts that took a key back to an older message. One is allowed: a redelivery to another process of a message
 * whose ack was lost, which that process cannot know to be finished.
 */
export function goingBack(events: ReturnType<ReturnType<typeof fleet>["events"]>, keys: Map<number, string>) {
  const newest = new Map<string | undefined, number>();
  const lastDelivery = new Map<number, number>();
  const finished = new Set<string>();
  const faults: string[] = [];
  for (const { event, seq, pid, delivery } of events) {
    const [latest = 0, delivered = 0] = [newest.get(keys.get(seq)), lastDelivery.get(seq)];
    lastDelivery.set(seq, Math.max(delivered, delivery));
    if (event === "done") {
      newest.set(keys.get(seq), Math.max(latest, seq));
      finished.add(`${seq} ${pid}`);
    }
    if (event !== "start" || seq >= latest) continue;
    if (delivery < delivered) faults.push(`an old copy of ${seq} started after ${latest}`);
    if (finished.has(`${seq} ${pid}`))
      faults.push(`${seq} started again in the same process after ${latest}`);
  }
  return faults;
}
