// The other end of reaper.mjs.
import { rmSync } from "node:fs";
import { createInterface } from "node:readline";

/** @type {Set<number | string>} */
const items = new Set();
for await (const line of createInterface({ input: process.stdin })) {
  const [action, item] = JSON.parse(line);
  if (action === "add") items.add(item);
  else items.delete(item);
}

for (const item of items) {
  try {
    if (typeof item === "number") process.kill(item, "SIGKILL");
  } catch {
    // It ended together with its parent.
  }
}
for (const item of items) {
  // The retries outlast the last writes of a process that was just killed.
  if (typeof item === "string") rmSync(item, { recursive: true, force: true, maxRetries: 10 });
}
