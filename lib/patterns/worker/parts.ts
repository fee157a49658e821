// What a runner is given, and what its parts see of each other.
import type { CoreConnection } from "../../client/connection/core";
import type { PullHandle } from "../../client/jetstream/consumer/consumers";
import type { ReaderOptions, ReaderOwner } from "../../client/jetstream/consumer/reader";
import type { DuplicateFilter } from "../dedupe/filter";
import type { Blame } from "./blame";
import type { Held, Task } from "./held";
import type { HeldMessages } from "./held-messages";
import type { Intake } from "./intake";
import type { Pin } from "./pin";
import type { FailurePolicy, FailureSettings } from "./policy";
import type { Schedule } from "./schedule";
import type { Stats } from "./stats";
import type { Trials } from "./trials";

/** Takes tasks to the application: a worker to its handler, and a receiver to its loop. No method throws. */
export interface Driver extends Pick<ReaderOwner, "findConsumer" | "onNotification"> {
  /** Whether the application would take a task now. */
  readonly ready: boolean;
  /** The driver ends the task with `Runner.end`, and then tells `Runner.outcomes`. */
  start(task: Task): void;
  /** The delay before a message that has failed runs again. */
  backoff(attempt: number, cause: unknown, message: Held): number;
  /** Gets each message that is given up, each dead letter that fails, and each stall. */
  report(error: Error, message: Held): void;
  /** Something has started or ended. */
  onChange?(): void;
  /** The last step of a stop, before the flush. */
  onStopping?(deadline: number): Promise<void>;
}

export interface RunnerSettings {
  failures: FailureSettings;
  filter: DuplicateFilter | undefined;
  /** Nothing, if keep-alive is off. */
  keepAliveMax: number | undefined;
  reader: Pick<ReaderOptions, "minimum" | "floor" | "prefetch" | "pull" | "abortOnMissing">;
  concurrency: number;
  size: number;
  wait: number;
  /** Set if messages have an order within this worker. It may throw. */
  keyOf: ((message: Held) => string | undefined) | undefined;
  /** Whether that tells several keys apart. */
  keyed: boolean;
  /** Whether the order must hold across workers and faults too. */
  ordered: boolean;
  /** How long running tasks get when an error stops it. */
  fatalTimeout: number;
}

/** See `Runner`. */
export interface RunnerParts {
  readonly core: CoreConnection;
  readonly consumer: PullHandle;
  readonly settings: RunnerSettings;
  readonly policy: FailurePolicy;
  readonly driver: Driver;
  readonly held: HeldMessages;
  readonly intake: Intake;
  readonly schedule: Schedule;
  readonly blame: Blame;
  readonly trials: Trials;
  readonly stats: Stats;
  readonly pin: Pin | undefined;
  advance(): void;
  end(task: Task): void;
  finish(message: Held): void;
  waiting(): Held[];
  clearWaiting(): void;
  handBackInDoubt(): void;
  isLastDelivery(message: Held): boolean;
}
