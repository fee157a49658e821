import type { ConsumerConfig } from "@nats-io/jetstream";
import type { WorkerHealth } from "../health";
import type { StopResult, WorkerStats } from "../worker/types";

/** A group that finds its partitions in its stream's `partition(n, …)` transform. */
export interface GroupOptions {
  /** The group's consumers are `<name>-0` to `<name>-<n − 1>`. */
  name: string;
  /**
   * Settings for the consumers that are missing. A consumer that exists is left as it is. `ack_policy` is explicit,
   * and `max_ack_pending` is 10,000 unless a limit on the server is lower.
   */
  config?:
    | Partial<
        Omit<
          ConsumerConfig,
          "name" | "durable_name" | "filter_subject" | "filter_subjects" | "deliver_subject"
        >
      >
    | undefined;
}

/** The health of a group's member: the sums and the worst of its partitions. */
export interface GroupHealth extends WorkerHealth {
  /** By consumer, every partition that is assigned to this member. One without a worker is `stalled` and not `ready`. */
  partitions: Record<string, WorkerHealth>;
}

/** This replica's membership of a group, and the workers of its share. `await using` stops it. */
export interface Group extends AsyncDisposable {
  /** The names of the consumers that this member works on now, in the order of the partitions. */
  assignments(): string[];
  /** Leaves the group and stops every worker, as `Worker.stop` does. Resolves with the sum of their results. */
  stop(options?: { timeout?: number | undefined }): Promise<StopResult>;
  /** Pauses this member's workers, and those that it gains later. It keeps its share. */
  pause(): void;
  /** Undoes `pause`. Neither does anything once the group is stopping. */
  resume(): void;
  /** Resolves when it has left and its workers have ended, with the error that ended it, if one did. Never rejects. */
  closed(): Promise<void | Error>;
  /**
   * `ready` if every partition is, and the stream's transform is unchanged. `state` is the worst of the partitions':
   * `stalled`, then `paused`, `standby` and `running`. A member without a share is a ready `standby`.
   */
  health(): GroupHealth;
  /** The sum over every worker that it has started. */
  stats(): WorkerStats;
}
