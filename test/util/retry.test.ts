import { TimeoutError } from "@nats-io/nats-core";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { Backoff, retry } from "../../lib/util/retry.js";

beforeEach(() => {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "performance"] });
  vi.spyOn(Math, "random").mockReturnValue(1);
});
afterEach(() => {
  vi.useRealTimers();
  vi.restoreAllMocks();
});

function failing(times: number) {
  const start = performance.now();
  const at: number[] = [];
  const attempt = async () => {
    if (at.push(performance.now() - start) <= times) throw new Error(`failure ${at.length}`);
    return "done";
  };
  return { at, attempt };
}

test("tries at once, then after pauses that double up to the maximum", async () => {
  const { at, attempt } = failing(5);
  const result = retry(attempt, { backoff: new Backoff({ maxDelay: 300 }) });
  expect(at).toEqual([0]);
  await vi.runAllTimersAsync();
  expect(await result).toBe("done");
  expect(at).toEqual([0, 50, 150, 350, 650, 950]);
});

test("throws the error that is not worth another attempt", async () => {
  const retryIf = (error: unknown) => (error as Error).message !== "failure 2";
  const result = retry(failing(5).attempt, { retryIf }).catch((error: Error) => error.message);
  await vi.runAllTimersAsync();
  expect(await result).toBe("failure 2");
});

test("ends at the deadline, with the last error as the cause", async () => {
  const start = performance.now();
  const result = retry(failing(9).attempt, { deadline: start + 200 }).catch((error: Error) => error);
  await vi.runAllTimersAsync();
  expect(await result).toBeInstanceOf(TimeoutError);
  expect(await result).toMatchObject({ cause: { message: "failure 3" } });
  expect(performance.now() - start).toBe(200);
});

test("an abort ends a pause at once and leaves no timer", async () => {
  const { at, attempt } = failing(9);
  const abort = new AbortController();
  const result = retry(attempt, { signal: abort.signal }).catch((reason: unknown) => reason);
  await vi.advanceTimersByTimeAsync(60);
  abort.abort("stopped");
  expect(await result).toBe("stopped");
  expect(at).toHaveLength(2);
  expect(vi.getTimerCount()).toBe(0);
});

test("a shared backoff keeps its pace from one call to the next, until it is reset", async () => {
  const backoff = new Backoff();
  const { at, attempt } = failing(0);
  for (const reset of [false, false, false, true]) {
    if (reset) backoff.reset();
    await Promise.all([retry(attempt, { backoff }), vi.runAllTimersAsync()]);
  }
  expect(at).toEqual([0, 50, 150, 150]);
});
