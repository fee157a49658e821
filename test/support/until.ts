import { setTimeout as sleep } from "node:timers/promises";

type Truthy<T> = Exclude<T, false | 0 | "" | null | undefined>;

export interface UntilOptions {
  /** Milliseconds; 20,000 by default. It only bounds a failing test, so be generous. */
  timeout?: number;
  interval?: number;
  /** Names the condition in the error, in place of its source text. */
  what?: string | (() => string);
}

/** Polls until `condition` gives something truthy, and returns that. A throw counts as "not yet". */
export async function until<T>(
  condition: () => T | Promise<T>,
  { timeout = 20_000, interval = 10, what = String(condition) }: UntilOptions = {},
): Promise<Truthy<T>> {
  // Made here, so that its stack points at the caller.
  const failure = new Error();
  const deadline = performance.now() + timeout;
  for (;;) {
    // Read first, so that a thread blocked past the deadline still gets one more look.
    const last = performance.now() > deadline;
    try {
      const value = await condition();
      if (value) return value as Truthy<T>;
      delete failure.cause;
    } catch (error) {
      failure.cause = error;
    }
    if (last) break;
    await sleep(interval);
  }
  failure.message = `Waited ${timeout} ms for ${typeof what === "string" ? what : what()}`;
  throw failure;
}

/** Blocks this thread, as a busy application would, without using a core. */
export function blockThread(milliseconds: number): void {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, milliseconds);
}
