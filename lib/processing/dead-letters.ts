import { setTimeout as sleep } from "node:timers/promises";
import { type ApiError, JetStreamApiError, JetStreamError } from "@nats-io/jetstream";
import { InvalidArgumentError } from "@nats-io/nats-core";
import { retryDelay } from "../util/waiting";
import { JsErrCode } from "../errors/codes";
import { asError } from "../errors/status";
import type { ConsumerHandle } from "../jetstream/consumer/handle";
import type { Delivery } from "../jetstream/acks/message";
import { nakDelay } from "./attempts";
import { deadLetterHeaders, type Verdict } from "./dead-letter-format";
import { DeadLetterError, MessageTerminatedError } from "./errors";

/** `kept`: the copy does not fit, so the message was nak'd. `cancelled`: this did not settle the message. */
export type Disposal = "terminated" | "kept" | "cancelled";

const MAX_RETRY_DELAY = 5000;
const TOO_LARGE_DELAY = 60_000;
/** The server's code for a header block above 64 KiB. cnats has no name for it. */
const HEADERS_TOO_LARGE = 10097;
const TOO_LARGE: readonly number[] = [JsErrCode.JSStreamMessageExceedsMaximumErr, HEADERS_TOO_LARGE];

/** Gives up the messages of one consumer. */
export class DeadLetters {
  /** `report` gets every failed publish and every termination, and does not throw. */
  constructor(
    private readonly consumer: ConsumerHandle,
    private readonly subject: string | undefined,
    private readonly report: (error: Error, message: Delivery) => void,
  ) {}

  /**
   * Terminates a message, once a stream has confirmed its copy if there is a subject for one. A failed publish is
   * retried until `signal` aborts or the connection closes, so the message should be under keep-alive. Never rejects.
   */
  async dispose(message: Delivery, verdict: Verdict, signal?: AbortSignal): Promise<Disposal> {
    const { subject, consumer } = this;
    const { protocol } = consumer.context;
    const cancelled = (): boolean =>
      signal?.aborted === true || protocol.isClosed() || message.settlement !== undefined;

    for (let failures = 1; subject !== undefined && !cancelled(); failures++) {
      try {
        await this.publish(subject, message, verdict);
        break;
      } catch (thrown) {
        if (cancelled()) break;
        const error = new DeadLetterError(message.seq, subject, isTooLarge(thrown), asError(thrown));
        if (error.tooLarge) message.nak(nakDelay(consumer.cached.config, message, TOO_LARGE_DELAY));
        this.report(error, message);
        if (error.tooLarge) return "kept";
      }
      // Unreferenced: the connection keeps the process alive for as long as this can succeed.
      await sleep(retryDelay(failures, MAX_RETRY_DELAY), undefined, { signal, ref: false }).catch(() => 0);
    }
    if (cancelled()) return "cancelled";
    message.term();
    this.report(new MessageTerminatedError(message.seq, verdict.reason, subject, verdict.cause), message);
    return "terminated";
  }

  private async publish(subject: string, message: Delivery, verdict: Verdict): Promise<void> {
    const { protocol, timeout } = this.consumer.context;
    const reply = await protocol.ask(subject, message.data, timeout, deadLetterHeaders(message, verdict));
    let answer: { error?: ApiError; stream?: unknown; seq?: unknown } | null = null;
    try {
      answer = reply.json();
    } catch {
      // An ordinary subscriber has answered.
    }
    if (answer?.error) throw new JetStreamApiError(answer.error);
    if (!answer?.stream || !answer.seq) throw new JetStreamError("the reply did not come from a stream");
  }
}

function isTooLarge(error: unknown): boolean {
  if (error instanceof JetStreamApiError) return TOO_LARGE.includes(error.code);
  return error instanceof InvalidArgumentError && error.message.includes("max_payload");
}
