// The requests that this package makes to the JetStream API on its own account, and what their errors mean.
import {
  type ApiError,
  JetStreamApiCodes,
  JetStreamApiError,
  type JetStreamClient,
  type PubAck,
  type StreamInfo,
  type StreamInfoRequestOptions,
} from "@nats-io/jetstream";
import {
  ClosedConnectionError,
  type Msg,
  PermissionViolationError,
  RequestError,
  TimeoutError,
} from "@nats-io/nats-core";
import { jserrors } from "../compat/jetstream";
import type { CoreConnection } from "../connection/core";
import { JsErrCode } from "../../binding/errors/codes";
import { MAX_TIMEOUT } from "../../util/arguments";
import { within } from "../../util/waiting";

/** The connection and the options of a JetStream client. */
export interface JetStreamContext {
  readonly core: CoreConnection;
  readonly prefix: string;
  readonly timeout: number;
}

/** The JetStream client that a feed or receiver was called on. */
export interface Host extends JetStreamClient {
  readonly context: JetStreamContext;
}

/** A stored message as the API gives it, with its headers and payload in base64. */
export type FoundMessage = { subject: string; seq: number; time: string; hdrs?: string; data?: string };

/** For the reply's own timer, which must not fire: `apiRequest` decides when the time is up. */
const NO_TIMEOUT_MS = 24 * 3600 * 1000;

/**
 * Asks the JetStream API. Unlike a user's request, this is not traced and not kept across a disconnect. It does not
 * time out when the reply has arrived but a blocked event loop has yet to see it.
 *
 * @throws TimeoutError, RequestError, JetStreamApiError or ClosedConnectionError.
 */
export async function apiRequest<T>(
  { core, prefix }: JetStreamContext,
  path: string,
  body: object | undefined,
  timeout: number,
): Promise<T> {
  if (!core.writable) throw new ClosedConnectionError();
  const subject = `${prefix}.${path}`;
  const pending = core.expectReply(subject, NO_TIMEOUT_MS);
  try {
    core.publishUnbuffered(subject, body ? JSON.stringify(body) : "", pending.inbox);
    const reply = pending.reply();
    const answered =
      (await within(reply, performance.now() + timeout)) ||
      (await Promise.race([reply, new Promise<void>((resolve) => core.afterArrivals(resolve))]));
    if (!answered) throw new TimeoutError();
    return checkResponse((await reply).json());
  } finally {
    pending.cancel();
  }
}

/** @throws StreamNotFoundError, or as `apiRequest` does. */
export function streamInfo(
  context: JetStreamContext,
  stream: string,
  timeout: number,
  details?: Partial<StreamInfoRequestOptions>,
): Promise<StreamInfo> {
  return apiRequest(context, streamInfoPath(stream), details, timeout);
}

/** `streamInfo`, blocking the thread. */
export function streamInfoSync(
  { core, prefix }: JetStreamContext,
  stream: string,
  timeout: number,
): StreamInfo {
  return checkResponse(JSON.parse(core.requestSync(`${prefix}.${streamInfoPath(stream)}`, timeout)));
}

function streamInfoPath(stream: string): string {
  return `STREAM.INFO.${stream}`;
}

/** The timeout of a repeated request. The first are short, since a request during an election is never answered. */
export function attemptTimeout({ timeout }: JetStreamContext, failures: number): number {
  return Math.min(timeout, 1000 * (failures + 1));
}

/** How long a request is repeated: four of the client's timeouts, which by default outlasts a leader election. */
export function retryTimeout({ timeout }: JetStreamContext): number {
  return Math.min(4 * timeout, MAX_TIMEOUT);
}

/** The streams that store any of a subject. @throws StreamNotFoundError if there is none. */
export async function streamsOf(
  context: JetStreamContext,
  subject: string,
  timeout: number,
): Promise<string[]> {
  const { streams } = await apiRequest<{ streams?: string[] | null }>(
    context,
    "STREAM.NAMES",
    { subject },
    timeout,
  );
  if (streams?.length) return streams;
  throw jserrors.StreamNotFoundError.fromMessage(`no stream covers the subject ${subject}`);
}

/** The stored message that `query` selects, if there is one. */
export async function findMessage(
  context: JetStreamContext,
  stream: string,
  query: object,
  timeout: number,
): Promise<FoundMessage | undefined> {
  try {
    return (await apiRequest<{ message: FoundMessage }>(context, `STREAM.MSG.GET.${stream}`, query, timeout))
      .message;
  } catch (error) {
    if (hasCode(error, JetStreamApiCodes.NoMessageFound)) return undefined;
    throw error;
  }
}

/** A stream's answer to a publish: its ack or its refusal. Nothing, if an ordinary subscriber has answered. */
export function parsePubAck(reply: Msg): PubAck | JetStreamApiError | undefined {
  let answer: (Partial<PubAck> & { error?: ApiError }) | null;
  try {
    answer = reply.json();
  } catch {
    return undefined;
  }
  if (typeof answer?.stream !== "string" || answer.stream === "") return undefined;
  if (answer.error) return new JetStreamApiError(answer.error);
  answer.duplicate ??= false;
  return typeof answer.seq === "number" ? (answer as PubAck) : undefined;
}

function checkResponse<T>(response: unknown): T {
  const { error } = response as { error?: ApiError };
  if (!error) return response as T;
  if (error.err_code === JetStreamApiCodes.StreamNotFound) throw new jserrors.StreamNotFoundError(error);
  if (error.err_code === JetStreamApiCodes.ConsumerNotFound) throw new jserrors.ConsumerNotFoundError(error);
  throw new JetStreamApiError(error);
}

// cnats has no names for these.
export const DUPLICATE_IN_PROCESS = 10158;
const TOO_MANY_REQUESTS = 10167;

const TRANSIENT_CODES = [
  JsErrCode.JSClusterNotAvailErr,
  JsErrCode.JSClusterNotLeaderErr,
  JsErrCode.JSStreamOfflineErr,
  JsErrCode.JSConsumerOfflineErr,
  DUPLICATE_IN_PROCESS,
  TOO_MANY_REQUESTS,
];

/**
 * What a failed request means. `missing`: the stream or the consumer does not exist. `forbidden`: the user lacks a
 * permission. `transient`: the same request may succeed after a reconnect or an election.
 */
export function classify(error: unknown): "missing" | "forbidden" | "transient" | "permanent" {
  if (hasCode(error, JetStreamApiCodes.StreamNotFound, JetStreamApiCodes.ConsumerNotFound)) return "missing";
  if (error instanceof JetStreamApiError)
    return hasCode(error, ...TRANSIENT_CODES) ? "transient" : "permanent";
  // The official manager wraps no responders in JetStreamNotEnabled.
  if (error instanceof Error && error.cause instanceof RequestError) return classify(error.cause);
  if ((error instanceof RequestError ? error.cause : error) instanceof PermissionViolationError)
    return "forbidden";
  return error instanceof TimeoutError || error instanceof RequestError ? "transient" : "permanent";
}

/** Whether the JetStream API answered with one of these error codes. */
export function hasCode(error: unknown, ...codes: number[]): boolean {
  return error instanceof JetStreamApiError && codes.includes(error.code);
}
