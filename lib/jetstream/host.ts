// What send, feed and receiver need of the JetStream client that they hang on.
import {
  type ConsumerAPI,
  type ConsumerInfo,
  JetStreamApiCodes,
  JetStreamApiError,
  type JetStreamClient,
} from "@nats-io/jetstream";
import { ClosedConnectionError, type Msg, PermissionViolationError, RequestError } from "@nats-io/nats-core";
import type { Connection } from "../connection/connection";
import { PullHandle } from "./consumer/consumers";
import type { JetStreamContext } from "./consumer/handle";
import { command } from "../bridge/command";
import { Op } from "../bridge/layout";
import { jserrors } from "../compat/jetstream";

export interface Host extends JetStreamClient {
  readonly connection: Connection;
  readonly context: JetStreamContext;
  /** Throws the official error for a reply that has one. */
  parseJsResponse(message: Msg): unknown;
}

/** A request to the JetStream API that, unlike the manager's, has its own timeout and dies with its connection. */
export async function askApi<T>(
  host: Host,
  path: string,
  body: object | undefined,
  timeout: number,
): Promise<T> {
  const { protocol, prefix } = host.context;
  if (protocol.isClosed()) throw new ClosedConnectionError();
  const subject = `${prefix}.${path}`;
  const pending = protocol.expectReply(subject, timeout);
  try {
    protocol.send(command(Op.PublishUnbuffered, subject), body ? JSON.stringify(body) : "", pending.inbox);
  } catch (error) {
    pending.cancel();
    throw error;
  }
  return host.parseJsResponse(await pending.reply()) as T;
}

/** For a request that is repeated. One sent during an election is never answered, so the first waits are short. */
export function attemptTimeout({ context }: Host, failures: number): number {
  return Math.min(context.timeout, 1000 * (failures + 1));
}

/** The streams that store any of a subject. @throws StreamNotFoundError */
export async function streamsOf(host: Host, subject: string, timeout: number): Promise<string[]> {
  const { streams } = await askApi<{ streams?: string[] | null }>(host, "STREAM.NAMES", { subject }, timeout);
  if (streams?.length) return streams;
  throw jserrors.StreamNotFoundError.fromMessage(`no stream covers the subject ${subject}`);
}

export function pullHandle({ context }: Host, api: ConsumerAPI, info: ConsumerInfo): PullHandle {
  return new PullHandle(context, { api, info, bound: false, ordered: undefined });
}

/** Whether an error says that the stream or the consumer does not exist. */
export function isMissing(error: unknown): boolean {
  const code = error instanceof JetStreamApiError && error.code;
  return code === JetStreamApiCodes.StreamNotFound || code === JetStreamApiCodes.ConsumerNotFound;
}

export function isForbidden(error: unknown): boolean {
  return (error instanceof RequestError ? error.cause : error) instanceof PermissionViolationError;
}
