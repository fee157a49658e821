// What is announced on node:diagnostics_channel. Each costs one check while no one listens.
import { tracingChannel } from "node:diagnostics_channel";
import type { MsgHdrs, Payload } from "@nats-io/nats-core";
import { copyHeaders } from "./headers";

/** The context of the tracing channel `nats-native:publish`. */
export interface PublishContext {
  /** A core publish ends at once; the other two when their reply has come. */
  kind: "core" | "request" | "jetstream";
  subject: string;
  payload: Payload | undefined;
  /** A copy of the caller's. What a subscriber adds at `start` is sent. */
  headers: MsgHdrs;
  /** The server's host and port. */
  server: string;
}

export const publishChannel = tracingChannel<unknown, PublishContext>("nats-native:publish");

// A JetStream publish is also a request, and is announced only once.
const announced = new WeakSet<MsgHdrs>();

export function isTraced(headers: MsgHdrs | undefined): boolean {
  return publishChannel.start.hasSubscribers && !(headers && announced.has(headers));
}

/** Keeps a publish with these headers from being announced, and so from getting another trace context. */
export function untraced(headers: MsgHdrs): void {
  announced.add(headers);
}

export function publishContext(
  context: Omit<PublishContext, "headers">,
  given: MsgHdrs | undefined,
): PublishContext {
  const headers = copyHeaders(given);
  announced.add(headers);
  return { ...context, headers };
}
