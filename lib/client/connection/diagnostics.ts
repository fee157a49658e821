// What is announced on node:diagnostics_channel. Each costs one check while no one listens.
import { tracingChannel } from "node:diagnostics_channel";
import type { MsgHdrs, Payload } from "@nats-io/nats-core";
import type { CoreConnection } from "./core";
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
  /** The subject is an inbox: under `_INBOX`, or the connection's `inboxPrefix`. */
  temporary: boolean;
  /** It is JetStream's own traffic: under `$JS`, or a request under the `apiPrefix` of one of the connection's clients. */
  internal: boolean;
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

const apiPrefixes = new WeakMap<CoreConnection, Set<string>>();
/** What follows the prefix in an API request. The keys of an imported bucket are written under the prefix too. */
const API_PATH = /^\.(INFO$|(STREAM|CONSUMER|DIRECT|ACCOUNT|META|SERVER)\.)/;

/** The official manager's requests are ordinary ones, which only their prefix tells apart. */
export function declareApiPrefix(core: CoreConnection, prefix: string): void {
  apiPrefixes.set(core, (apiPrefixes.get(core) ?? new Set<string>()).add(prefix));
}

export function publishContext(
  core: CoreConnection,
  { kind, subject, payload }: Pick<PublishContext, "kind" | "subject" | "payload">,
  given: MsgHdrs | undefined,
): PublishContext {
  const headers = copyHeaders(given);
  announced.add(headers);
  const isUnder = (prefix: string | undefined): boolean => !!prefix && subject.startsWith(`${prefix}.`);
  const isApi = (prefix: string): boolean => isUnder(prefix) && API_PATH.test(subject.slice(prefix.length));
  const temporary = isUnder("_INBOX") || isUnder(core.options.inboxPrefix);
  const internal = isUnder("$JS") || [...(apiPrefixes.get(core) ?? [])].some(isApi);
  return { kind, subject, payload, headers, server: core.serverAddress, temporary, internal };
}
