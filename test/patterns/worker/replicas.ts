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
      [...readFileSync(`${directory}/ledger`, "utf8").matchAll(/^(\w+) (\d+) (\d+)$/gm)].map(
        ([, event, seq, pid]) => ({ event, seq: Number(seq), pid: Number(pid) }),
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
