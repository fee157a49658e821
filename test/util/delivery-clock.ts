import { setTimeout as sleep } from "node:timers/promises";
import { vi } from "vitest";
import { dispatchBudget } from "../../lib/util/time-budget.js";
import { blockThread, cleanup } from "../support/index.js";

/**
 * Gives a function that works for some milliseconds. Until the test ends, nothing else moves the delivery scheduler's
 * clock: on a loaded machine lost time slices would count as other work, which earns delivery longer passes.
 */
export async function deliveryClock(): Promise<(milliseconds: number) => void> {
  // Long enough for the scheduler to forget earlier work.
  await sleep(200);
  let now = performance.now();
  const clock = vi.spyOn(dispatchBudget.scheduler.loop, "now").mockImplementation(() => now);
  cleanup(() => clock.mockRestore());
  return (milliseconds) => {
    blockThread(milliseconds);
    now += milliseconds;
  };
}

/** Counts the passes of the event loop. */
export function countPasses(): { passes: number } {
  const counter = { passes: 0 };
  let next = setImmediate(function count() {
    counter.passes++;
    next = setImmediate(count);
  });
  cleanup(() => clearImmediate(next));
  return counter;
}
