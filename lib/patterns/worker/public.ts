export type { FailureOptions } from "./attempts";
export type { BatchTraceContext, Outcome, OutcomeEvent, WorkerStats } from "./diagnostics";
export type { Receiver, ReceiverOptions, ReceiverStatus } from "./receiver/types";
export type {
  BatchContext,
  BatchHandler,
  BatchOptions,
  Handler,
  HandlerContext,
  ProcessOptions,
  StopResult,
  Worker,
} from "./types";
