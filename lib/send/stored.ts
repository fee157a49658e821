import { JetStreamApiCodes, JetStreamApiError, type PubAck, PubHeaders } from "@nats-io/jetstream";
import { decodeHeaders } from "../connection/headers";
import { JsErrCode } from "../errors/codes";
import { apiRequest, type Host, streamsOf } from "../jetstream/api";
import type { Parcel } from "./parcel";

const UNMET: readonly number[] = [
  JetStreamApiCodes.StreamWrongLastSequence,
  JetStreamApiCodes.StreamWrongLastSequenceUnknown,
  JsErrCode.JSStreamWrongLastMsgIDErr,
];

/** Servers check expectations before the message id, so a resend can be refused because of its own first copy. */
export function isUnmetExpectation(error: Error): boolean {
  return error instanceof JetStreamApiError && UNMET.includes(error.code);
}

/** Looks for a parcel where its expectation would have put it, or else at the end of its subject. */
export async function findStored(host: Host, parcel: Parcel, timeout: number): Promise<PubAck | undefined> {
  const { subject, headers } = parcel;
  const stream = parcel.stream ?? parcel.route?.name ?? (await streamsOf(host.context, subject, timeout))[0];
  const after =
    headers.get(PubHeaders.ExpectedLastSeqHdr) || headers.get(PubHeaders.ExpectedLastSubjectSequenceHdr);
  const request = after ? { seq: Number(after) + 1, next_by_subj: subject } : { last_by_subj: subject };
  try {
    type Reply = { message: { seq: number; hdrs?: string } };
    const { seq, hdrs } = (
      await apiRequest<Reply>(host.context, `STREAM.MSG.GET.${stream}`, request, timeout)
    ).message;
    const id = hdrs && decodeHeaders(Buffer.from(hdrs, "base64"))?.get(PubHeaders.MsgIdHdr);
    return id === headers.get(PubHeaders.MsgIdHdr) ? { stream, seq, duplicate: true } : undefined;
  } catch (error) {
    if (error instanceof JetStreamApiError && error.code === JetStreamApiCodes.NoMessageFound)
      return undefined;
    throw error;
  }
}
