import { AsyncResource } from "node:async_hooks";
import type { TracingChannel } from "node:diagnostics_channel";
import { asError } from "../../binding/errors/status";
import type { CoreConnection } from "../../client/connection/core";
import { processChannel, type ProcessContext } from "../../client/jetstream/diagnostics";
import type { JsMsg } from "../../client/jetstream/acks/message";
import { batchChannel, type BatchTraceContext } from "./diagnostics";
import type { HandlerContext } from "./types";

export type AnyHandler = (input: JsMsg | JsMsg[], context: HandlerContext) => unknown;
type Trace = ProcessContext | BatchTraceContext;

/* eslint-disable @typescript-eslint/prefer-promise-reject-errors -- whatever the handler threw is passed on */

/** Calls the user's code so that what it does to an AsyncLocalStorage, even by `enterWith`, ends with it. */
export function isolated<A, B>(callback: (a: A, b: B) => unknown, a: A, b: B): Promise<unknown> {
  try {
    return Promise.resolve(new AsyncResource("nats-native").runInAsyncScope(callback, undefined, a, b));
  } catch (thrown) {
    return Promise.reject(thrown);
  }
}

/** Runs a handler. The promise settles when the handler really ends, and the trace when the attempt does. */
export function invoke(
  handler: AnyHandler,
  input: JsMsg | JsMsg[],
  context: HandlerContext,
  core: CoreConnection,
): Promise<unknown> {
  const isBatch = Array.isArray(input);
  const channel = (isBatch ? batchChannel : processChannel) as TracingChannel<unknown, Trace>;
  if (!channel.start.hasSubscribers) return isolated(handler, input, context);

  const trace: Trace = {
    ...(isBatch ? { messages: [...input] } : { message: input }),
    server: core.serverAddress,
  };
  const { signal } = context;
  const run = (): Promise<unknown> => isolated(handler, input, context);
  let handled: Promise<unknown> | undefined;
  const attempt = (): Promise<unknown> =>
    new Promise((resolve, reject) => {
      signal.addEventListener("abort", () => reject(signal.reason));
      handled = trace.around ? trace.around(run) : run();
      handled.then(resolve, reject);
    });
  const traced = isolated(() => channel.tracePromise(attempt, trace), undefined, undefined);
  traced.catch(() => undefined);
  return handled ?? traced;
}

/** `asError`, for values whose every use may throw. */
export function errorOf(thrown: unknown): Error {
  try {
    return asError(thrown);
  } catch {
    return new Error("the handler threw a value that cannot be read");
  }
}
