import { asError } from "../../binding/errors/status";
import type { Delivery } from "../../client/jetstream/acks/message";
import type { ConsumerHandle } from "../../client/jetstream/consumer/handle";
import { Backoff, retry } from "../../util/retry";
import { nakDelay } from "./attempts";
import type { DeadLetterCause } from "../dead-letters/format";
import { isTooLarge, storeLetter } from "../dead-letters/store";
import { DeadLetterError, MessageTerminatedError } from "../errors";

const MAX_RETRY_DELAY_MS = 5000;
const TOO_LARGE_DELAY_MS = 60_000;

/**
 * Terminates a message, once a stream has confirmed its copy if there is a `subject` for one. A failed publish is
 * retried until `signal` aborts, so the message should be under keep-alive. Never rejects.
 *
 * @param report Gets every failed publish and the termination, and does not throw.
 */
export async function terminate(
  consumer: ConsumerHandle,
  message: Delivery,
  verdict: DeadLetterCause,
  subject: string | undefined,
  signal: AbortSignal,
  report: (error: Error) => void,
): Promise<void> {
  const { core } = consumer.context;
  const cancelled = (): boolean => signal.aborted || core.isClosed() || message.settlement !== undefined;
  if (subject !== undefined) {
    const publish = async (): Promise<void> => {
      if (cancelled()) return;
      await storeLetter(consumer, message, verdict, subject);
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
