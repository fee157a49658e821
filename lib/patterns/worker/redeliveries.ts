import { setTimeout as sleep } from "node:timers/promises";
import type { ConsumerHandle } from "../../client/jetstream/consumer/handle";
import { shortestAckWait } from "../../client/jetstream/consumer/session-options";
import type { Intake } from "./intake";
import type { Job } from "./job";

/**
 * With no arrival for this long, and a round trip, the server has no more redeliveries for this worker. Its answer to
 * a request can overtake deliveries, most of all those that wait for replication. A fresh message ends the wait.
 */
const QUIET_MS = 1000;
const FIRST_PAUSE_MS = 50;
/** Unsettled messages may be other workers', so it asks for them in growing steps. */
const FIRST_STEP = 64;
const MAX_PAUSE_MS = 500;
const ACK_WAIT_SLACK_MS = 2000;

/**
 * Resolves when `arrived`, which the caller keeps adding to, has all of the messages that wait for a redelivery.
 *
 * They cannot be taken in order. A nak goes to the back of the server's queue, behind messages that an earlier stop
 * handed back, and each pull of a standby that the server passes over moves the first one there too.
 */
export async function gatherRedeliveries(
  consumer: ConsumerHandle,
  intake: Intake,
  arrived: Job[],
  takingOver: boolean,
): Promise<void> {
  // On a pinned consumer no other worker has any, and what a crashed one held comes only after `ack_wait`.
  const waitUntil = takingOver
    ? performance.now() + shortestAckWait(consumer.cached.config) + ACK_WAIT_SLACK_MS
    : 0;
  // The server sends a fresh message only when it has no redelivery left.
  const sawFresh = (): boolean =>
    performance.now() >= waitUntil && arrived.at(-1)?.message.deliveryCount === 1;
  for (let seen = 0, rounds = 0, quietAt = Infinity; !sawFresh();) {
    const overdue = performance.now() >= Math.max(quietAt, waitUntil);
    const info = await consumer.probe().catch(() => undefined);
    // What was delivered after the info was made is not in its count.
    const newer = arrived.filter(({ message }) => message.seq > (info?.delivered.stream_seq ?? 0)).length;
    const missing = (info?.num_ack_pending ?? Infinity) - (intake.held - newer);
    const quiet = overdue && seen === arrived.length;
    if (missing <= 0 || quiet || sawFresh() || intake.suspended) break;
    if (seen < arrived.length) [quietAt, rounds] = [performance.now() + QUIET_MS, 0];
    seen = arrived.length;
    intake.holdAtLeast(intake.held + Math.min(missing, Math.max(FIRST_STEP, 3 * seen)));
    const left = Math.max(quietAt, waitUntil) - performance.now();
    await sleep(Math.max(0, Math.min(FIRST_PAUSE_MS * ++rounds, MAX_PAUSE_MS, Math.ceil(left))));
  }
  intake.holdAtLeast(0);
}
