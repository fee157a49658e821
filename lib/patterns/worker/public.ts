export type { FailureOptions } from "./policy";
export type { BatchTraceContext, Outcome, OutcomeEvent, WorkerStats } from "./diagnostics";
export type { Receiver, ReceiverOptions, ReceiverStatus } from "./receiver/types";
export type {
  BatchContext,
  BatchHandler,
  BatchOptions,
  CommonContext,
  Handler,
  HandlerContext,
  ProcessOptions,
  StopResult,
  Worker,
} from "./types";
