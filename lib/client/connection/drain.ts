import { setTimeout as sleep } from "node:timers/promises";
import { TimeoutError } from "@nats-io/nats-core";
import { whileProgressing, within } from "../../util/waiting";
import type { ConnectionListener, DrainLimits } from "./core";
import type { ConnectionCore } from "./connection-core";
import { State } from "./state";
import type { NativeSubscription } from "./subscription";

const DEFAULT_TIMEOUT_MS = 30_000;
const DEFAULT_IDLE_TIMEOUT_MS = 1000;

/** Takes a connection through the states from `FinishingWork` to `Closed`. */
export async function drain(core: ConnectionCore, timeout: number | undefined): Promise<void> {
  const total = timeout ?? DEFAULT_TIMEOUT_MS;
  const deadline = performance.now() + total;
  // The last part of the time is kept for sending.
  const limits = {
    deadline: deadline - Math.min(1000, total / 5),
    idleTimeout: timeout ?? DEFAULT_IDLE_TIMEOUT_MS,
  };
  const wait = (promise: Promise<unknown>, until: number): Promise<boolean> =>
    within(Promise.race([promise, core.closed]), until);

  const handlersDeadline = (limits.deadline + deadline) / 2;
  const told = new Set<ConnectionListener>();
  const drainListeners = (listeners: ConnectionListener[]): Promise<unknown>[] =>
    listeners.flatMap((listener) => (told.add(listener), listener.onDrain?.(limits) ?? []));
  const drainSubscriptions = (chosen: (subscription: NativeSubscription) => boolean): Promise<void>[] =>
    [...core.subscriptions.values()]
      .filter((each) => !each.sink && !each.onInboxClosed && chosen(each))
      .map((each) => drainSubscription(core, each, limits));

  // First what takes work that another replica could do. All else stays, since a handler may be reading from it.
  core.advance(State.FinishingWork);
  const work = drainListeners([...core.listeners].filter((each) => !each.drainsLast));
  const queues = Promise.allSettled(drainSubscriptions((each) => each.queue !== undefined));
  if (work.length > 0) await wait(Promise.allSettled([...work, queues]), handlersDeadline);

  // Then the rest, with whatever was opened meanwhile.
  core.advance(State.FinishingReads);
  const reads = drainListeners([...core.listeners].filter((each) => !told.has(each)));
  if (work.length + reads.length === 0) core.advance(State.Draining);
  await wait(Promise.allSettled([...reads, queues, ...drainSubscriptions(() => true)]), handlersDeadline);

  core.advance(State.Draining);
  await awaitReplies(core, Math.min(limits.deadline, performance.now() + limits.idleTimeout));

  core.advance(State.Flushing);
  const flushed = await wait(flushAll(core), deadline);
  const interrupted = core.isClosed();
  await core.close(undefined, Math.max(0, deadline - performance.now()));
  const failure = await core.closed;
  if (failure) throw failure;
  if (!flushed && !interrupted) throw new TimeoutError();
}

async function drainSubscription(
  core: ConnectionCore,
  subscription: NativeSubscription,
  limits: DrainLimits,
): Promise<void> {
  await subscription.drain();
  const { backlog, closed } = subscription;
  if (backlog.state !== "reading") return;
  await whileProgressing(Promise.race([closed, core.closed]), () => backlog.handed, limits);
}

/** The reply to a JetStream publish can come after the PONG behind it. */
async function awaitReplies(core: ConnectionCore, deadline: number): Promise<void> {
  const waiting = (): boolean =>
    core.sharedInbox.size > 0 || [...core.subscriptions.values()].some((each) => each.requestSubject);
  while (waiting() && !core.isClosed() && performance.now() < deadline) await sleep(2);
}

/** A flush fails with each attempt to reconnect, while the commands before it are still queued. */
async function flushAll(core: ConnectionCore): Promise<void> {
  while (!core.isClosed()) {
    try {
      await core.flush();
      if (!core.ackKeeper?.released()) return;
    } catch {
      // The flush is repeated on the next connection.
    }
  }
}
