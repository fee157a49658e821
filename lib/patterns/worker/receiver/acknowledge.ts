// The steps of a receiver that are repeated until the server has confirmed them.
import { JetStreamError } from "@nats-io/jetstream";
import { ClosedConnectionError, RequestError, TimeoutError } from "@nats-io/nats-core";
import type { CoreConnection } from "../../../client/connection/core";
import type { IdBucket } from "../../dedupe/bucket";
import { asError } from "../../../binding/errors/status";
import { classify } from "../../../client/jetstream/api";
import { Backoff, retry, type RetryOptions } from "../../../util/retry";
import type { WorkerMessage } from "../message";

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
    // An ack whose stream has been recreated fails with such a cause.
    return classify(error) === "transient" && !((error as Error).cause instanceof JetStreamError);
  };
  return retry(run, { backoff: new Backoff({ maxDelay: MAX_RETRY_DELAY_MS }), deadline, signal, retryIf });
}

/**
 * Acks these, and waits for the server to confirm each: a confirmed last ack says nothing of those before it.
 *
 * @param onUnanswered Is awaited after each timeout. It may find that the consumer was reset, and mark the messages so.
 */
export async function confirmAcks(
  core: CoreConnection,
  messages: WorkerMessage[],
  deadline: number,
  onUnanswered: (messages: WorkerMessage[]) => Promise<void>,
): Promise<void> {
  if (messages.length === 0) return;
  // After a reset, an ack could settle the replayed message before the application has had it.
  const isVoid = ({ stale }: WorkerMessage): boolean => stale === "reset";
  const unconfirmed = new Set(messages);
  const attempt = async (timeout: number): Promise<void> => {
    const confirm = async (message: WorkerMessage): Promise<void> => {
      if (isVoid(message)) return;
      await (message.settlement === undefined ? message.ackAck({ timeout }) : message.confirm(timeout));
      unconfirmed.delete(message);
    };
    const outcomes = await Promise.allSettled([...unconfirmed].map(confirm));
    const failure = outcomes.find((outcome) => outcome.status === "rejected");
    if (failure?.reason instanceof TimeoutError && performance.now() < deadline)
      await onUnanswered([...unconfirmed]);
    if (failure) throw failure.reason;
  };
  // Plain acks wait for the connection, and so still leave if it comes back after the deadline.
  if (!core.connected || deadline <= performance.now())
    for (const each of messages) if (!isVoid(each)) each.ack();
  await untilConfirmed(core, attempt, { deadline });
  if (unconfirmed.size > 0)
    throw new JetStreamError("the consumer has been reset, and will deliver these messages again");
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
