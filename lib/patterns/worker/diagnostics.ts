// What workers and receivers announce on node:diagnostics_channel. Each costs one check while no one listens.
import { channel, tracingChannel } from "node:diagnostics_channel";
import type { JsMsg } from "../../client/jetstream/acks/message";
import type { ProcessContext } from "../../client/jetstream/diagnostics";
import type { WorkerHealth } from "../health";

/** What a worker has done since it started, and what it holds. All but `postponed` count messages. */
export interface WorkerStats {
  /** Acked, by the return of its handler or by hand. */
  completed: number;
  /** Attempts that threw or timed out. */
  failed: number;
  /** Failed attempts after which another was arranged. `retryLater` counts in neither. */
  retried: number;
  /** Calls of `retryLater`, and messages that a handler nak'd. */
  postponed: number;
  /** Terminated with a copy on the dead-letter subject. */
  deadLettered: number;
  /** Terminated without a copy. */
  terminated: number;
  /** Returned to the server unfinished, as by a stop. */
  handedBack: number;
  /** Held, but not with a handler. */
  waiting: number;
  /** With a handler. */
  inFlight: number;
}

/** The name of a count. */
export type Outcome = Exclude<keyof WorkerStats, "waiting" | "inFlight">;

/** A worker or a receiver. */
export interface Counted {
  readonly stream: string;
  readonly consumer: string;
  /** If not, the consumer's name may be a generated one. */
  readonly durable: boolean;
  stats(): WorkerStats;
  health(): WorkerHealth;
}

/** What is published on the channel `nats-native:outcome`. */
export interface OutcomeEvent extends Omit<Counted, "stats" | "health"> {
  outcome: Outcome;
  count: number;
}

/** The context of the tracing channel `nats-native:batch`: one run of a batch handler. */
export interface BatchTraceContext extends Omit<ProcessContext, "message"> {
  messages: readonly JsMsg[];
}

/** This thread's workers and receivers that have not ended. */
export const running = new Set<Counted>();
export const outcomeChannel = channel("nats-native:outcome");
export const batchChannel = tracingChannel<unknown, BatchTraceContext>("nats-native:batch");
