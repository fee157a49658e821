// Bounded waits. Deadlines are on the clock of `performance.now()`.
import type { DrainTerms } from "../connection/participant";

/** Whether the promise settled before the deadline. */
export function within(promise: Promise<unknown>, deadline: number): Promise<boolean> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, Math.max(0, deadline - performance.now()), false);
    const settled = (): void => {
      clearTimeout(timer);
      resolve(true);
    };
    promise.then(settled, settled);
  });
}

/** Whether `done` settled by the deadline, giving up early once `progress` stays the same for too long. */
export async function whileProgressing(
  done: Promise<unknown>,
  progress: () => number,
  { deadline, patience }: DrainTerms,
): Promise<boolean> {
  for (;;) {
    const before = progress();
    if (await within(done, Math.min(deadline, performance.now() + patience))) return true;
    if (progress() === before || performance.now() >= deadline) return false;
  }
}

/** The delay before a retry: none for the first, then doubling up to `max`, with jitter. */
export function retryDelay(attempt: number, max = 2000): number {
  return attempt === 0 ? 0 : Math.min(50 * 2 ** (attempt - 1), max) * (0.75 + Math.random() / 4);
}
