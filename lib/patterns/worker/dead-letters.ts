import { InvalidArgumentError } from "@nats-io/nats-core";
import { JsErrCode } from "../../binding/errors/codes";
import { asError } from "../../binding/errors/status";
import type { Delivery } from "../../client/jetstream/acks/message";
import { findMessage, hasCode, parsePubAck } from "../../client/jetstream/api";
import type { ConsumerHandle } from "../../client/jetstream/consumer/handle";
import { Backoff, retry } from "../../util/retry";
import { nakDelay } from "./attempts";
import { deadLetterHeaders, type Verdict } from "../dead-letters/format";
import { deadLetterChannel } from "./diagnostics";
import { DeadLetterError, MessageTerminatedError } from "./errors";

const MAX_RETRY_DELAY_MS = 5000;
const TOO_LARGE_DELAY_MS = 60_000;
/** The server's code for a header block above 64 KiB. cnats has no name for it. */
const HEADERS_TOO_LARGE = 10097;

/**
 * Terminates a message, once a stream has confirmed its copy if there is a `subject` for one. A failed publish is
 * retried until `signal` aborts, so the message should be under keep-alive. Never rejects.
 *
 * @param report Gets every failed publish and the termination, and does not throw.
 */
export async function terminate(
  consumer: ConsumerHandle,
  message: Delivery,
  verdict: Verdict,
  subject: string | undefined,
  signal: AbortSignal,
  report: (error: Error) => void,
): Promise<void> {
  const { core, timeout } = consumer.context;
  const cancelled = (): boolean => signal.aborted || core.isClosed() || message.settlement !== undefined;
  if (subject !== undefined) {
    const publish = async (): Promise<void> => {
      if (cancelled()) return;
      const headers = deadLetterHeaders(message, verdict);
      const payload = lacksPayload(message) ? await fetchPayload(consumer, message) : message.published;
      const store = async (): Promise<unknown> =>
        parsePubAck(await core.requestBuffered(subject, payload, timeout, headers));
      await deadLetterChannel.tracePromise(store, { message, subject, server: core.serverAddress });
    };
    const retryIf = (thrown: unknown): boolean => {
      if (cancelled()) return false;
      const error = new DeadLetterError(message.seq, subject, isTooLarge(thrown), asError(thrown));
      if (error.tooLarge) message.nak(nakDelay(consumer.cached.config, message, TOO_LARGE_DELAY_MS));
      report(error);
      return !error.tooLarge;
    };
    // The connection keeps the process alive for as long as this can succeed.
    const backoff = new Backoff({ maxDelay: MAX_RETRY_DELAY_MS, ref: false });
    try {
      await retry(publish, { backoff, signal, retryIf });
    } catch {
      return;
    }
  }
  if (cancelled()) return;
  message.term();
  report(new MessageTerminatedError(message.seq, verdict.reason, subject, verdict.cause));
}

/** A `headers_only` consumer sends the size in place of the payload. */
function lacksPayload({ batch, at, published }: Delivery): boolean {
  return published.length === 0 && /\nNats-Msg-Size: [1-9]/.test(batch.headers(at)?.toString() ?? "");
}

/** Empty if the stream no longer has the message. */
async function fetchPayload({ context, stream }: ConsumerHandle, { seq }: Delivery): Promise<Buffer> {
  return Buffer.from((await findMessage(context, stream, { seq }, context.timeout))?.data ?? "", "base64");
}

function isTooLarge(error: unknown): boolean {
  if (error instanceof InvalidArgumentError) return error.message.includes("max_payload");
  return hasCode(error, JsErrCode.JSStreamMessageExceedsMaximumErr, HEADERS_TOO_LARGE);
}
