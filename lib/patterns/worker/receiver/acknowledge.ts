// The steps of a receiver that are repeated until the server has confirmed them.
import { JetStreamError } from "@nats-io/jetstream";
import { ClosedConnectionError, RequestError, TimeoutError } from "@nats-io/nats-core";
import type { CoreConnection } from "../../../client/connection/core";
import type { IdBucket } from "../../dedupe/bucket";
import { asError } from "../../../binding/errors/status";
import type { Delivery } from "../../../client/jetstream/acks/message";
import { classify } from "../../../client/jetstream/api";
import { Backoff, retry, type RetryOptions } from "../../../util/retry";

const MAX_RETRY_DELAY_MS = 250;

/**
 * Runs `attempt` whenever there is a connection, until it succeeds or fails for good.
 *
 * @param attempt Is given its timeout. The first are short, since what is sent in an election gets no answer.
 */
export function untilConfirmed(
  core: CoreConnection,
  attempt: (timeout: number) => Promise<unknown>,
  { deadline = Infinity, signal }: RetryOptions,
): Promise<unknown> {
  let timeouts = 0;
  const run = (): Promise<unknown> => {
    if (core.isClosed()) throw new ClosedConnectionError();
    if (!core.connected) throw new RequestError("the connection is down");
    return attempt(Math.min(Math.ceil(deadline - performance.now()), 1000 * (timeouts + 1)));
  };
  const retryIf = (error: unknown): boolean => {
    if (error instanceof TimeoutError) timeouts++;
    // An ack whose stream has been made again fails with such a cause.
    return classify(error) === "transient" && !((error as Error).cause instanceof JetStreamError);
  };
  return retry(run, { backoff: new Backoff({ maxDelay: MAX_RETRY_DELAY_MS }), deadline, signal, retryIf });
}

/** Acks these, and waits for the server to confirm each: a confirmed last ack says nothing of those before it. */
export async function confirmAcks(
  core: CoreConnection,
  messages: Delivery[],
  deadline: number,
): Promise<void> {
  if (messages.length === 0) return;
  const unconfirmed = new Set(messages);
  const attempt = async (timeout: number): Promise<void> => {
    const outcomes = await Promise.allSettled(
      [...unconfirmed].map(async (message) => {
        await (message.settlement === undefined ? message.ackAck({ timeout }) : message.confirm(timeout));
        unconfirmed.delete(message);
      }),
    );
    for (const outcome of outcomes) if (outcome.status === "rejected") throw outcome.reason;
  };
  // Plain acks wait for the connection, and so still leave if it comes back after the deadline.
  if (!core.connected || deadline <= performance.now()) for (const message of messages) message.ack();
  await untilConfirmed(core, attempt, { deadline });
}

/** Stores the bucket's new ids. Resolves with the failure, if there is one. */
export async function saveIds(
  core: CoreConnection,
  bucket: IdBucket | undefined,
  deadline: number,
): Promise<Error | undefined> {
  if (!bucket?.dirty) return undefined;
  return untilConfirmed(core, (timeout) => bucket.save(timeout), { deadline }).then(() => undefined, asError);
}
