import { setTimeout as sleep } from "node:timers/promises";
import { TimeoutError } from "@nats-io/nats-core";
import { whileProgressing, within } from "../../util/waiting";
import type { DrainLimits } from "./core";
import type { Protocol } from "./protocol";
import { State } from "./state";
import type { NativeSubscription } from "./subscription";

const DEFAULT_TIMEOUT_MS = 30_000;
const DEFAULT_IDLE_TIMEOUT_MS = 1000;

/** Drains consumers and subscriptions, then waits for replies, then sends all that is queued and closes. */
export async function drain(protocol: Protocol, timeout: number | undefined): Promise<void> {
  const total = timeout ?? DEFAULT_TIMEOUT_MS;
  const deadline = performance.now() + total;
  // The last part of the time is kept for sending.
  const limits = {
    deadline: deadline - Math.min(1000, total / 5),
    idleTimeout: timeout ?? DEFAULT_IDLE_TIMEOUT_MS,
  };
  const wait = (promise: Promise<unknown>, until: number): Promise<boolean> =>
    within(Promise.race([promise, protocol.closed]), until);

  protocol.advance(State.FinishingWork);
  const work = [...protocol.listeners].flatMap((listener) => listener.onDrain?.(limits) ?? []);
  if (work.length === 0) protocol.advance(State.Draining);
  const subscriptions = [...protocol.subscriptions.values()]
    .filter((each) => !each.sink && !each.onInboxClosed)
    .map((each) => drainSubscription(protocol, each, limits));
  await wait(Promise.allSettled([...work, ...subscriptions]), (limits.deadline + deadline) / 2);

  protocol.advance(State.Draining);
  await awaitReplies(protocol, Math.min(limits.deadline, performance.now() + limits.idleTimeout));

  protocol.advance(State.Flushing);
  const flushed = await wait(flushAll(protocol), deadline);
  const interrupted = protocol.isClosed();
  await protocol.close(undefined, Math.max(0, deadline - performance.now()));
  const failure = await protocol.closed;
  if (failure) throw failure;
  if (!flushed && !interrupted) throw new TimeoutError();
}

async function drainSubscription(
  protocol: Protocol,
  subscription: NativeSubscription,
  limits: DrainLimits,
): Promise<void> {
  await subscription.drain();
  const { backlog, closed } = subscription;
  if (backlog.state !== "reading") return;
  await whileProgressing(Promise.race([closed, protocol.closed]), () => backlog.handed, limits);
}

/** The reply to a JetStream publish can come after the PONG behind it. */
async function awaitReplies(protocol: Protocol, deadline: number): Promise<void> {
  const waiting = (): boolean =>
    protocol.sharedInbox.size > 0 || [...protocol.subscriptions.values()].some((each) => each.requestSubject);
  while (waiting() && !protocol.isClosed() && performance.now() < deadline) await sleep(2);
}

/** A flush fails with each attempt to reconnect, while the commands before it are still queued. */
async function flushAll(protocol: Protocol): Promise<void> {
  while (!protocol.isClosed()) {
    try {
      await protocol.flush();
      if (!protocol.ackKeeper?.released()) return;
    } catch {
      // Again, on the next connection.
    }
  }
}
