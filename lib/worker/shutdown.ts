import { deferred } from "@nats-io/nats-core";
import type { Protocol } from "../connection/protocol";
import { within } from "../util/waiting";
import type { StopResult } from "./types";

/** How long past the deadline the last naks are waited for. */
const FLUSH_GRACE = 250;

/** The clock and the counts of a worker that is stopping. */
export class Shutdown {
  readonly counts: StopResult = { completed: 0, returned: 0, aborted: 0 };
  readonly result = deferred<StopResult>();
  /** Whether the time for handlers has ended. */
  over = false;
  private deadline = Infinity;
  private timer: NodeJS.Timeout | undefined;
  private readonly timeUp = deferred<void>();

  /** `abort` hands back whatever is left. */
  constructor(
    private readonly protocol: Protocol,
    private readonly abort: () => void,
  ) {}

  /** The earliest of these counts. It is on the clock of `performance.now()`. */
  endBy(deadline: number): void {
    if (deadline >= this.deadline) return;
    this.deadline = deadline;
    clearTimeout(this.timer);
    this.timer = setTimeout(
      () => {
        this.end();
        this.timeUp.resolve();
      },
      Math.max(0, deadline - performance.now()),
    );
  }

  /** Nothing more will run. */
  end(): void {
    if (this.over) return;
    this.over = true;
    this.abort();
    void this.flush().then(() => {
      // A later call of `endBy` must not start the timer again.
      this.deadline = -Infinity;
      clearTimeout(this.timer);
      this.result.resolve({ ...this.counts });
    });
  }

  /** While the connection is down, acks wait in it for a reconnect, which is the connection's to wait for. */
  private async flush(): Promise<void> {
    const { protocol } = this;
    if (!protocol.connected || protocol.isClosed()) return;
    const flushed = protocol.flush().catch(() => undefined);
    await Promise.race([flushed, this.timeUp]);
    await within(flushed, performance.now() + FLUSH_GRACE);
  }
}
