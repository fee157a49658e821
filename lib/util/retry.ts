import { TimeoutError } from "@nats-io/nats-core";

/**
 * The pauses between attempts: none before the first, then doubling from 50 ms up to `maxDelay`, with jitter. Use
 * it directly where failures come as events, and through `retry` where an attempt can be awaited.
 */
export class Backoff {
  /** How many have been scheduled since the last reset. */
  attempts = 0;
  private timer: NodeJS.Timeout | undefined;

  /** With `ref: false`, a pause does not keep the process alive. */
  constructor(private readonly options: { maxDelay?: number; ref?: boolean } = {}) {}

  get waiting(): boolean {
    return this.timer !== undefined;
  }

  /** Runs `action` after the next pause, of `limit` milliseconds at most, in place of any action that waits. */
  schedule(action: () => void, limit = Infinity): void {
    const { maxDelay = 2000, ref = true } = this.options;
    this.cancel();
    if (this.attempts++ === 0) return action();
    const delay = Math.min(50 * 2 ** (this.attempts - 2), maxDelay) * (0.75 + Math.random() / 4);
    const run = (): void => {
      this.timer = undefined;
      action();
    };
    this.timer = setTimeout(run, Math.max(0, Math.min(delay, limit)));
    if (!ref) this.timer.unref();
  }

  cancel(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
  }

  reset(): void {
    this.cancel();
    this.attempts = 0;
  }
}

export interface RetryOptions {
  /** Give the same one to several calls, and each goes on at the pace that the last had reached. */
  backoff?: Backoff;
  signal?: AbortSignal | undefined;
  /** On the clock of `performance.now()`. No attempt starts after it. */
  deadline?: number;
  /** Whether to try again after this error. Always, by default. It is not asked once `signal` has aborted. */
  retryIf?: (error: unknown) => boolean;
}

/**
 * Runs `attempt` until it resolves. With a new backoff the first runs before this returns. An abort ends a pause at
 * once, but waits for an attempt that is under way.
 *
 * @throws the error that `retryIf` refused; the signal's reason; TimeoutError, whose cause is the last error.
 */
export async function retry<T>(attempt: () => Promise<T>, options: RetryOptions = {}): Promise<T> {
  const { backoff = new Backoff(), signal, deadline = Infinity, retryIf = (): boolean => true } = options;
  let cause: unknown;
  for (;;) {
    signal?.throwIfAborted();
    const paused = pause(backoff, deadline, signal);
    if (backoff.waiting) await paused;
    signal?.throwIfAborted();
    if (performance.now() >= deadline) throw new TimeoutError({ cause });
    try {
      return await attempt();
    } catch (error) {
      if (!signal?.aborted && !retryIf(error)) throw error;
      cause = error;
    }
  }
}

function pause(backoff: Backoff, deadline: number, signal: AbortSignal | undefined): Promise<void> {
  return new Promise((resolve) => {
    const end = (): void => {
      backoff.cancel();
      signal?.removeEventListener("abort", end);
      resolve();
    };
    signal?.addEventListener("abort", end);
    backoff.schedule(end, deadline - performance.now());
  });
}
