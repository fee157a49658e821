// What the answers to a send mean, and how its rejections say whether the message is stored.
import { JetStreamApiCodes, JetStreamError, type PubAck, PubHeaders } from "@nats-io/jetstream";
import { NoRespondersError, PermissionViolationError, RequestError, TimeoutError } from "@nats-io/nats-core";
import { JsErrCode } from "../../binding/errors/codes";
import { decodeHeaders } from "../../client/connection/headers";
import { findMessage, hasCode, type JetStreamContext } from "../../client/jetstream/api";
import type { PendingSend } from "./pending";

/** What `js.send` rejects with. The class says why. */
export interface SendError extends Error {
  /** `"no"` is certain: the message is not stored, and will not be. */
  stored: "no" | "perhaps";
}

export function withStored(error: Error, stored: SendError["stored"]): SendError {
  return Object.assign(error, { stored });
}

/** For a cause whose own class would be taken to mean that the message is not stored. */
export function perhapsStored(cause: Error): Error {
  const message = `the message is perhaps stored, and was not sent again: ${cause.message}`;
  return Object.assign(new TimeoutError({ cause }), { message });
}

/** As Node's own functions do, since the signal's reason may be shared by many calls. */
export function abortError(signal: AbortSignal): Error {
  return Object.assign(new Error("the send was aborted", { cause: signal.reason }), { name: "AbortError" });
}

/** Whether the server has passed a write to no one. */
export function reachedNoOne(error: Error): boolean {
  return (
    error instanceof NoRespondersError ||
    (error instanceof PermissionViolationError && error.operation === "publish")
  );
}

export function requestError(cause: Error): Error {
  return new RequestError(cause.message, { cause });
}

/** A stream that is still storing a message of this id says so, and so does a 2.10 cluster that has refused one. */
export function unconfirmedError(stream: string): Error {
  return new JetStreamError(`stream ${stream} knows the message's id, but has not confirmed storing it`);
}

/** Servers check expectations before the message id, so a resend can be refused because of its own first copy. */
export function isUnmetExpectation(error: Error): boolean {
  const { StreamWrongLastSequence, StreamWrongLastSequenceUnknown } = JetStreamApiCodes;
  return hasCode(
    error,
    StreamWrongLastSequence,
    StreamWrongLastSequenceUnknown,
    JsErrCode.JSStreamWrongLastMsgIDErr,
  );
}

/** Looks for a send where its expectation would have put it, or else at the end of its subject. */
export async function findStored(
  context: JetStreamContext,
  { request, facts }: PendingSend,
): Promise<PubAck | undefined> {
  const { subject, headers, size } = request;
  // The reply is in base64, and one above `max_payload` would close a leaf node's link.
  if (!facts || size > context.core.maxPayload / 2) return undefined;
  const after =
    headers.get(PubHeaders.ExpectedLastSeqHdr) || headers.get(PubHeaders.ExpectedLastSubjectSequenceHdr);
  const query = after ? { seq: Number(after) + 1, next_by_subj: subject } : { last_by_subj: subject };
  const found = await findMessage(context, facts.name, query, context.timeout);
  const id = found?.hdrs && decodeHeaders(Buffer.from(found.hdrs, "base64"))?.get(PubHeaders.MsgIdHdr);
  return found && id === headers.get(PubHeaders.MsgIdHdr)
    ? { stream: facts.name, seq: found.seq, duplicate: true }
    : undefined;
}
