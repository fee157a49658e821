import { InvalidArgumentError } from "@nats-io/nats-core";
import { JsErrCode } from "../../binding/errors/codes";
import type { Delivery } from "../../client/jetstream/acks/message";
import { findMessage, hasCode, parsePubAck } from "../../client/jetstream/api";
import type { ConsumerHandle } from "../../client/jetstream/consumer/handle";
import { deadLetterChannel } from "./diagnostics";
import { type DeadLetterCause, deadLetterHeaders } from "./format";

/** The server's code for a header block above 64 KiB. cnats has no name for it. */
const HEADERS_TOO_LARGE = 10097;

/** One attempt to store a message's dead letter. Resolves only once a stream has confirmed the copy. */
export async function storeLetter(
  consumer: ConsumerHandle,
  message: Delivery,
  cause: DeadLetterCause,
  subject: string,
): Promise<void> {
  const { core, timeout } = consumer.context;
  const headers = deadLetterHeaders(message, cause);
  const payload = lacksPayload(message)
    ? await fetchPayload(consumer, message)
    : message.batch.data(message.at);
  const store = async (): Promise<unknown> =>
    parsePubAck(await core.requestBuffered(subject, payload, timeout, headers));
  await deadLetterChannel.tracePromise(store, { message, subject, server: core.serverAddress });
}

/** A `headers_only` consumer sends the size in place of the payload. */
function lacksPayload({ batch, at }: Delivery): boolean {
  return batch.data(at).length === 0 && /\nNats-Msg-Size: [1-9]/.test(batch.headers(at)?.toString() ?? "");
}

/** Empty if the stream no longer has the message. */
async function fetchPayload({ context, stream }: ConsumerHandle, { seq }: Delivery): Promise<Buffer> {
  return Buffer.from((await findMessage(context, stream, { seq }, context.timeout))?.data ?? "", "base64");
}

/** Whether `storeLetter` failed because the letter can never fit. */
export function isTooLarge(error: unknown): boolean {
  if (error instanceof InvalidArgumentError) return error.message.includes("max_payload");
  return hasCode(error, JsErrCode.JSStreamMessageExceedsMaximumErr, HEADERS_TOO_LARGE);
}
