import { expect, test } from "vitest";
import { AdaptivePrefetch } from "../../../lib/patterns/worker/prefetch.js";

/** The value after `rounds` bursts of `burst(value)` ends of a handler, `gap` milliseconds apart. */
function after(prefetch, start, rounds, gap, burst) {
  for (let round = 0; round < rounds; round++) {
    for (let left = burst(prefetch.value); left > 0; left--) prefetch.onHandled(start + round * gap);
  }
  return prefetch.value;
}

test.each([20, 500])("grows when all that is held is handled in each pass of %i ms", (gap) => {
  expect(after(new AdaptivePrefetch(1, 1), 0, 8, gap, (value) => value + 1)).toBe(128);
});

test("stays at its least for slow handlers, and returns there", () => {
  const prefetch = new AdaptivePrefetch(8, 8);
  expect(after(prefetch, 0, 20, 150, () => 8)).toBe(8);
  expect(after(prefetch, 10_000, 1, 0, () => 1000)).toBe(128);
  expect(after(prefetch, 20_000, 2, 150, () => 8)).toBe(8);
});
