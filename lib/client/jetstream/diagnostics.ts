// What is announced on node:diagnostics_channel. Each costs one check while no one listens.
import { channel, tracingChannel } from "node:diagnostics_channel";
import type { JsMsg, Settlement } from "./acks/types";

/** The context of the tracing channel `nats-native:process`: one run of a callback or a worker's handler. */
export interface ProcessContext {
  message: JsMsg;
  /** The server's host and port. */
  server: string;
  /** A subscriber may set this at `start`, to run the handler inside a context of its own. */
  around?: <T>(run: () => T) => T;
}

/** What is published on the channel `nats-native:settle`, when a message gets its final ack. */
export interface SettleEvent extends ProcessContext {
  settlement: Settlement;
}

export const processChannel = tracingChannel<unknown, ProcessContext>("nats-native:process");
export const settleChannel = channel("nats-native:settle");

/** Runs a callback on `nats-native:process`. */
export function traceCallback(run: () => void, context: ProcessContext): void {
  processChannel.traceSync(() => (context.around ? context.around(run) : run()), context);
}

/** The same for a consume's callback. The closure is made here, where untraced messages do not pay for it. */
export function traceCall<M extends JsMsg>(callback: (message: M) => void, message: M, server: string): void {
  traceCallback(() => callback(message), { message, server });
}
