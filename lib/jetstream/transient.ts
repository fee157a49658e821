import { JetStreamApiError } from "@nats-io/jetstream";
import { RequestError, TimeoutError } from "@nats-io/nats-core";
import { JsErrCode } from "../errors/codes";
import { isForbidden } from "./host";

// cnats has no names for these.
const DUPLICATE_IN_PROCESS = 10158;
const TOO_MANY_REQUESTS = 10167;

const PASSING: readonly number[] = [
  JsErrCode.JSClusterNotAvailErr,
  JsErrCode.JSClusterNotLeaderErr,
  JsErrCode.JSStreamOfflineErr,
  JsErrCode.JSConsumerOfflineErr,
  DUPLICATE_IN_PROCESS,
  TOO_MANY_REQUESTS,
];

/** Whether the same request may succeed after a reconnect or an election. */
export function isTransient(error: unknown): boolean {
  if (error instanceof JetStreamApiError) return PASSING.includes(error.code);
  // The official manager reports no responders as JetStreamNotEnabled.
  if (error instanceof Error && error.cause instanceof RequestError) return !isForbidden(error.cause);
  return error instanceof TimeoutError || (error instanceof RequestError && !isForbidden(error));
}
