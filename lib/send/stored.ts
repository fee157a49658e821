import { JetStreamApiCodes, type PubAck, PubHeaders } from "@nats-io/jetstream";
import { decodeHeaders } from "../connection/headers";
import { JsErrCode } from "../errors/codes";
import { apiRequest, hasCode, type JetStreamContext, streamsOf } from "../jetstream/api";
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
  try {
    type Reply = { message: { seq: number; hdrs?: string } };
    const { seq, hdrs } = (await apiRequest<Reply>(context, `STREAM.MSG.GET.${stream}`, request, timeout))
      .message;
    const id = hdrs && decodeHeaders(Buffer.from(hdrs, "base64"))?.get(PubHeaders.MsgIdHdr);
    return id === headers.get(PubHeaders.MsgIdHdr) ? { stream, seq, duplicate: true } : undefined;
  } catch (error) {
    if (hasCode(error, JetStreamApiCodes.NoMessageFound)) return undefined;
    throw error;
  }
}
