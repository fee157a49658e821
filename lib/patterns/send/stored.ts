import { JetStreamApiCodes, type PubAck, PubHeaders } from "@nats-io/jetstream";
import { decodeHeaders } from "../../client/connection/headers";
import { JsErrCode } from "../../binding/errors/codes";
import { findMessage, hasCode, type JetStreamContext, streamsOf } from "../../client/jetstream/api";
import type { PendingSend } from "./window";

const UNMET: readonly number[] = [
  JetStreamApiCodes.StreamWrongLastSequence,
  JetStreamApiCodes.StreamWrongLastSequenceUnknown,
  JsErrCode.JSStreamWrongLastMsgIDErr,
];

/** Servers check expectations before the message id, so a resend can be refused because of its own first copy. */
export function isUnmetExpectation(error: Error): boolean {
  return hasCode(error, ...UNMET);
}

/** Looks for a send where its expectation would have put it, or else at the end of its subject. */
export async function findStored(
  context: JetStreamContext,
  send: PendingSend,
  timeout: number,
): Promise<PubAck | undefined> {
  const { subject, headers } = send;
  const stream = send.stream ?? send.route?.name ?? (await streamsOf(context, subject, timeout))[0];
  const after =
    headers.get(PubHeaders.ExpectedLastSeqHdr) || headers.get(PubHeaders.ExpectedLastSubjectSequenceHdr);
  const request = after ? { seq: Number(after) + 1, next_by_subj: subject } : { last_by_subj: subject };
  const found = await findMessage(context, stream, request, timeout);
  const id = found?.hdrs && decodeHeaders(Buffer.from(found.hdrs, "base64"))?.get(PubHeaders.MsgIdHdr);
  return found && id === headers.get(PubHeaders.MsgIdHdr)
    ? { stream, seq: found.seq, duplicate: true }
    : undefined;
}
