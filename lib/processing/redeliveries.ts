import { setTimeout as sleep } from "node:timers/promises";
import type { ConsumerHandle } from "../jetstream/consumer/handle";
import type { Intake } from "./intake";
import type { Job } from "./job";

/** With no arrival for this long, and a round trip, the server has no more redeliveries for this worker. */
const QUIET_MS = 50;
/** Unsettled messages may be other workers', so it asks for them in growing steps. */
const FIRST_STEP = 64;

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
): Promise<void> {
  // The server sends a fresh message only when it has no redelivery left.
  const sawFresh = (): boolean => arrived.at(-1)?.message.deliveryCount === 1;
  for (let seen = 0; !sawFresh();) {
    const info = await consumer.probe().catch(() => undefined);
    const missing = (info?.num_ack_pending ?? Infinity) - intake.held;
    if (missing <= 0 || seen === arrived.length || sawFresh()) break;
    seen = arrived.length;
    intake.holdAtLeast(intake.held + Math.min(missing, Math.max(FIRST_STEP, 3 * seen)));
    await sleep(QUIET_MS);
  }
  intake.holdAtLeast(0);
}
