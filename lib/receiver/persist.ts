// The steps of a receiver that are repeated until the server has confirmed them.
import { setTimeout as sleep } from "node:timers/promises";
import { JetStreamError } from "@nats-io/jetstream";
import { ClosedConnectionError, TimeoutError } from "@nats-io/nats-core";
import type { Protocol } from "../connection/protocol";
import { retryDelay } from "../util/waiting";
import type { Delivery } from "../jetstream/acks/message";
import { classify } from "../jetstream/api";

const MAX_PAUSE = 250;

/**
 * Runs `attempt` whenever there is a connection, until it succeeds or fails for good.
 *
 * @param attempt Is given its timeout. The first are short, since what is sent in an election gets no answer.
 * @param deadline On the clock of `performance.now()`.
 */
export async function persist(
  protocol: Protocol,
  attempt: (timeout: number) => Promise<unknown>,
  deadline: number,
  signal?: AbortSignal,
): Promise<void> {
  let cause: unknown;
  for (let rounds = 1, silences = 0; ; rounds++) {
    signal?.throwIfAborted();
    if (protocol.isClosed()) throw new ClosedConnectionError();
    const left = Math.ceil(deadline - performance.now());
    if (left <= 0) throw new TimeoutError({ cause });
    try {
      if (protocol.connected) return void (await attempt(Math.min(left, 1000 * (silences + 1))));
    } catch (error) {
      if (!mayPass(error)) throw error;
      if (error instanceof TimeoutError) silences++;
      cause = error;
    }
    await sleep(Math.max(0, Math.min(retryDelay(rounds, MAX_PAUSE), deadline - performance.now())));
  }
}

function mayPass(error: unknown): boolean {
  // An ack whose stream has been made again fails with such a cause.
  return classify(error) === "transient" && !((error as Error).cause instanceof JetStreamError);
}

/** Acks these, and waits for the server to confirm each: a confirmed last ack says nothing of those before it. */
export async function confirmAcks(protocol: Protocol, messages: Delivery[], deadline: number): Promise<void> {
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
  if (!protocol.connected || deadline <= performance.now()) for (const message of messages) message.ack();
  await persist(protocol, attempt, deadline);
}
