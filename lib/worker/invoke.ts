import { AsyncResource } from "node:async_hooks";
import type { CoreConnection } from "../connection/core";
import { processChannel, type ProcessContext } from "../jetstream/diagnostics";
import type { JsMsg } from "../jetstream/acks/message";
import type { Handler, HandlerContext } from "./types";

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
  handler: Handler,
  message: JsMsg,
  context: HandlerContext,
  core: CoreConnection,
): Promise<unknown> {
  if (!processChannel.start.hasSubscribers) return isolated(handler, message, context);

  const trace: ProcessContext = { message, server: core.serverAddress };
  const { signal } = context;
  const run = (): Promise<unknown> => isolated(handler, message, context);
  let handled: Promise<unknown> | undefined;
  const attempt = (): Promise<unknown> =>
    new Promise((resolve, reject) => {
      signal.addEventListener("abort", () => reject(signal.reason));
      handled = trace.around ? trace.around(run) : run();
      handled.then(resolve, reject);
    });
  const traced = isolated(() => processChannel.tracePromise(attempt, trace), undefined, undefined);
  traced.catch(() => undefined);
  return handled ?? traced;
}
