import { deferred } from "@nats-io/nats-core";
import type { CoreConnection } from "../../client/connection/core";
import { within } from "../../util/waiting";

/** What became of the messages that a worker held when it was told to stop, or that were on their way. */
export interface StopResult {
  /** Handlers that ended in time, by returning or by throwing. */
  completed: number;
  /** Messages handed back while no handler had them. */
  returned: number;
  /** Messages whose handler or dead letter was cut short, and that were then handed back. */
  aborted: number;
}

/** Past the deadline the last naks are waited for in steps this long, while the server keeps answering. */
const GRACE_STEP_MS = 250;
const GRACE_STEPS = 4;

/** The deadline and the counts of a stop. */
export class Shutdown {
  readonly counts: StopResult = { completed: 0, returned: 0, aborted: 0 };
  readonly result = deferred<StopResult>();
  /** Whether the application's time has ended. */
  over = false;
  /** On the clock of `performance.now()`. */
  deadline = Infinity;
  private timer: NodeJS.Timeout | undefined;
  private readonly timeUp = deferred<void>();
  private readonly begunAt = performance.now();

  /**
   * @param finish Hands back whatever is left, and resolves when the server has it. It never rejects.
   * @param pullTime How long an open pull may keep `finish` waiting on a server that is well.
   */
  constructor(
    private readonly finish: () => Promise<void>,
    private readonly core: Pick<CoreConnection, "silence">,
    private readonly pullTime: number,
  ) {}

  /** The earliest of these counts. */
  endBy(deadline: number): void {
    if (deadline >= this.deadline) return;
    this.deadline = deadline;
    clearTimeout(this.timer);
    const expire = (): void => {
      void this.end();
      this.timeUp.resolve();
    };
    this.timer = setTimeout(expire, Math.max(0, deadline - performance.now()));
  }

  /** Nothing more will run. */
  async end(): Promise<void> {
    if (this.over) return;
    this.over = true;
    const finished = this.finish();
    await Promise.race([finished, this.timeUp]);
    if (this.pullTime > 0) await within(finished, this.begunAt + this.pullTime + GRACE_STEP_MS);
    for (let step = 0; step < GRACE_STEPS; step++) {
      if (await within(finished, performance.now() + GRACE_STEP_MS)) break;
      if ((this.core.silence() ?? Infinity) > GRACE_STEP_MS) break;
    }
    // A later call of `endBy` must not start the timer again.
    this.deadline = -Infinity;
    clearTimeout(this.timer);
    this.result.resolve({ ...this.counts });
  }
}
