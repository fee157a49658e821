import { setTimeout as sleep } from "node:timers/promises";
import { TimeoutError } from "@nats-io/nats-core";
import type { DrainTerms } from "./participant";
import type { Protocol } from "./protocol";
import type { NativeSubscription } from "./subscription";
import { whileProgressing, within } from "../util/waiting";

const DEFAULT_TIMEOUT = 30_000;
const DEFAULT_PATIENCE = 1000;

/** One drain of a connection: consumers and subscriptions, then replies, then all that is queued. */
export class Drain {
  /** Whether consumers are still finishing their messages, for which they may need to make requests. */
  finishingWork = false;
  private readonly deadline: number;
  private readonly terms: DrainTerms;

  constructor(
    private readonly protocol: Protocol,
    timeout: number | undefined,
  ) {
    const total = timeout ?? DEFAULT_TIMEOUT;
    this.deadline = performance.now() + total;
    // The last part of the time is kept for sending.
    this.terms = {
      deadline: this.deadline - Math.min(1000, total / 5),
      patience: timeout ?? DEFAULT_PATIENCE,
      idleTimeout: timeout ?? DEFAULT_PATIENCE,
    };
  }

  async run(): Promise<void> {
    const { protocol, deadline } = this;
    const work = [...protocol.participants].flatMap((participant) => participant.onDrain?.(this.terms) ?? []);
    this.finishingWork = work.length > 0;
    const subscriptions = (protocol.subscriptions.all() as NativeSubscription[])
      .filter((each) => !each.tap && !each.requestSubject && each !== protocol.subscriptions.getMux())
      .map((each) => this.finish(each));
    await this.until(Promise.allSettled([...work, ...subscriptions]), (this.terms.deadline + deadline) / 2);
    this.finishingWork = false;
    await this.awaitReplies();

    protocol.noMorePublishing = true;
    const flushed = await this.until(this.flush(), deadline);
    const interrupted = protocol.isClosed();
    await protocol.close(undefined, Math.max(0, deadline - performance.now()));
    const failure = await protocol.closed;
    if (failure) throw failure;
    if (!flushed && !interrupted) throw new TimeoutError();
  }

  private until(promise: Promise<unknown>, deadline: number): Promise<boolean> {
    return within(Promise.race([promise, this.protocol.closed]), deadline);
  }

  private async finish(subscription: NativeSubscription): Promise<void> {
    await subscription.drain();
    const { reader, closed } = subscription;
    if (reader.state !== "reading") return;
    await whileProgressing(Promise.race([closed, this.protocol.closed]), () => reader.handed, this.terms);
  }

  /** The reply to a JetStream publish can come after the PONG behind it. */
  private async awaitReplies(): Promise<void> {
    const { protocol, terms } = this;
    const deadline = Math.min(terms.deadline, performance.now() + terms.patience);
    while (protocol.awaitsReplies() && !protocol.isClosed() && performance.now() < deadline) {
      await sleep(2);
    }
  }

  /** A flush fails with each attempt to reconnect, while what it stands for is still queued. */
  private async flush(): Promise<void> {
    while (!this.protocol.isClosed()) {
      try {
        await this.protocol.flush();
        if (!this.protocol.ackKeeper?.released()) return;
      } catch {
        // Again, on the next connection.
      }
    }
  }
}
