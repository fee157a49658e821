import type { WorkerHealth } from "../health";
import type { StopResult, WorkerStats } from "../worker/types";

/** This replica's membership of a group, and the workers of its share. `await using` stops it. */
export interface Group extends AsyncDisposable {
  /** The names of the consumers that this member works on now, in the order of the list that it was given. */
  assignments(): string[];
  /** Leaves the group and stops every worker, as `Worker.stop` does. Resolves with the sum of their results. */
  stop(options?: { timeout?: number }): Promise<StopResult>;
  /** Resolves when it has left and its workers have ended, with the error that ended it, if one did. Never rejects. */
  closed(): Promise<void | Error>;
  /** Over its workers: `stalled` if one is, and `ready` if all are. A member without a share is a ready `standby`. */
  health(): WorkerHealth;
  /** The sum over every worker that it has started. */
  stats(): WorkerStats;
}
