// What a runner is given, and what its parts see of each other.
import type { CoreConnection } from "../../client/connection/core";
import type { PullHandle } from "../../client/jetstream/consumer/consumers";
import type { ReaderOptions, ReaderOwner } from "../../client/jetstream/consumer/reader";
import type { DuplicateFilter } from "../dedupe/filter";
import type { Intake } from "./intake";
import type { Task, WorkerMessage } from "./message";
import type { OutageDetector } from "./outage";
import type { Pin } from "./pin";
import type { FailurePolicy, FailureSettings } from "./policy";
import type { RemovalCheck } from "./removed";
import type { Stats } from "./stats";
import type { HeldMessages } from "./transitions";

/** Takes tasks to the application: a worker to its handler, and a receiver to its loop. No method throws. */
export interface Driver extends Pick<ReaderOwner, "findConsumer" | "onNotification"> {
  /** Whether the application would take a task now. */
  readonly ready: boolean;
  /** The driver ends the task with `Runner.end`, and then tells `Runner.outcomes`. */
  start(task: Task): void;
  /** The delay before a message that has failed runs again. */
  backoff(attempt: number, cause: unknown, message: WorkerMessage): number;
  /** Gets each message that is given up, each dead letter that fails, and each stall. */
  report(error: Error, message: WorkerMessage): void;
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
  /** Set if messages have an order within this worker. May throw. */
  keyOf: ((message: WorkerMessage) => string | undefined) | undefined;
  /** Whether `keyOf` tells several keys apart. */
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
  readonly outages: OutageDetector;
  readonly removals: RemovalCheck;
  readonly stats: Stats;
  readonly pin: Pin | undefined;
  /** The tasks that count towards `concurrency`. */
  readonly active: number;
  readonly mayStart: boolean;
  enqueue(message: WorkerMessage): void;
  run(task: Task): void;
  end(task: Task): void;
  advance(): void;
}
