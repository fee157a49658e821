// For the requests that open a pattern while a cluster elects a leader or has a node down.
import { TimeoutError } from "@nats-io/nats-core";
import { JsErrCode } from "../binding/errors/codes";
import { asError } from "../binding/errors/status";
import {
  attemptTimeout,
  classify,
  hasCode,
  type JetStreamContext,
  retryTimeout,
} from "../client/jetstream/api";
import { retry } from "../util/retry";
import { within } from "../util/waiting";

/** Includes a refusal to place replicas that gives no reason: a new leader makes it until it has heard from each node. */
export function isTransient(error: unknown): boolean {
  if (hasCode(error, JsErrCode.JSClusterNoPeersErr))
    return (error as Error).message.endsWith("for placement");
  return classify(error) === "transient";
}

/**
 * Repeats `attempt` after transient errors, for `retryTimeout`. Each attempt is given its timeout.
 *
 * @throws the first error that `retryIf` refuses; TimeoutError, whose cause is the last error.
 */
export function persist<T>(
  context: JetStreamContext,
  attempt: (timeout: number) => Promise<T>,
  retryIf = isTransient,
): Promise<T> {
  let failures = 0;
  const deadline = performance.now() + retryTimeout(context);
  return retry(() => attempt(attemptTimeout(context, failures++)), { deadline, retryIf });
}

/** Shortens the wait for a call of nats.js that takes no timeout. A result that comes too late goes to `discard`. */
export async function withTimeout<T>(
  call: Promise<T>,
  timeout: number,
  discard?: (late: T) => void,
): Promise<T> {
  if (await within(call, performance.now() + timeout)) return call;
  call.then(discard).catch(() => undefined);
  throw new TimeoutError();
}

/** Puts what failed before an error's message. The error keeps its class and its codes. */
export function explain(what: string, thrown: unknown): Error {
  const error = asError(thrown);
  const { message } = error instanceof TimeoutError && error.cause instanceof Error ? error.cause : error;
  error.message = `${what}: ${message}`;
  // The stack, which is what gets printed, starts with a copy of the message.
  Error.captureStackTrace(error, explain);
  return error;
}
