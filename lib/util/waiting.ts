// Bounded waits. Deadlines are on the clock of `performance.now()`.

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

/** Whether `done` settled by the deadline, giving up early once `progress` stays the same for `idleTimeout`. */
export async function whileProgressing(
  done: Promise<unknown>,
  progress: () => number,
  { deadline, idleTimeout }: { deadline: number; idleTimeout: number },
): Promise<boolean> {
  for (;;) {
    const before = progress();
    if (await within(done, Math.min(deadline, performance.now() + idleTimeout))) return true;
    if (progress() === before || performance.now() >= deadline) return false;
  }
}
