import { deferred } from "@nats-io/nats-core";
import type { ConnectionListener, DrainLimits, RecordSubscription } from "../../connection/core";
import { Backoff, retry } from "../../../util/retry";
import { within } from "../../../util/waiting";
import type { ConsumerHandle } from "./handle";
import { type OpenPulls, SHORT_PULL_MS } from "./open-pulls";
import { showsLostPull } from "./pull-request";

/** A server with gateways or leaf nodes serves a pull for 2 s, whether or not anyone listens. The rest is for transit. */
export const PULL_GRACE_MS = 2250;
/** How long after the end of a short pull the server may say so. */
const SHORT_PULL_SLACK_MS = 5000;
/** Deliveries to other readers look like ones that are on their way here, so the wait for those is bounded. */
const QUIET_TIMEOUT_MS = 1000;

/**
 * Takes back a puller's pulls, and holds its hand-backs until the server has dropped them.
 *
 * An unsubscribe alone leaves a pull waiting. A nak'd message is offered to it and then goes to the back of the
 * queue or, across a gateway, is sent to no one and waits out `ack_wait`. CONSUMER.INFO makes the server drop the
 * pulls that no one listens to, once they are past their grace.
 *
 * A delivery that is between two servers at the unsubscribe reaches no one either, and no request cancels a pull.
 * Where that must not happen the pulls are short, and the withdrawal listens until each has been filled or has expired.
 */
export class Withdrawal implements ConnectionListener {
  /** Resolves when nothing more can arrive. */
  readonly unsubscribed: Promise<void>;
  /** Resolves when the naks have been let go. */
  readonly done = deferred<void>();
  private readonly naks: (() => void)[] = [];
  private readonly ended = new AbortController();
  private readonly graceEnd: number;
  /** How many pulls of all clients waited before the unsubscribe. Zero if that was not asked. */
  private waitingBefore = 0;

  constructor(
    private readonly consumer: ConsumerHandle,
    private readonly subscription: RecordSubscription,
    private readonly pulls: OpenPulls,
    /** Whether the JetStream API may be asked. */
    private readonly mayAsk: boolean,
    /** Whether there is anything to hand back. */
    private readonly holdsAny: () => boolean,
  ) {
    this.graceEnd = pulls.sentAt + PULL_GRACE_MS;
    consumer.context.core.addListener(this);
    this.unsubscribed = this.unsubscribe();
    const end = (): void => this.end();
    this.unsubscribed.then(() => this.untilPullsDropped()).then(end, end);
  }

  get holdsNaks(): boolean {
    return this.naks.length > 0;
  }

  /** Runs `nak` once the pulls are gone. */
  hold(nak: () => void): void {
    if (this.ended.signal.aborted) nak();
    else this.naks.push(nak);
  }

  /** Unsubscribes and sends the naks now, whether or not the server has dropped the pulls. */
  end(): void {
    const { consumer, subscription } = this;
    this.ended.abort();
    consumer.context.core.removeListener(this);
    if (!subscription.isDraining()) void this.drain();
    for (const nak of this.naks.splice(0)) nak();
    this.done.resolve();
  }

  onDisconnect(): void {
    this.end();
  }

  onClose(): void {
    this.end();
  }

  onDrain({ deadline }: DrainLimits): Promise<unknown> {
    return within(this.done, deadline).then(() => this.end());
  }

  private async unsubscribe(): Promise<void> {
    const { consumer, graceEnd, pulls } = this;
    if (pulls.short) await this.untilPullsEnd().catch(() => undefined);
    if (pulls.remain() && performance.now() < graceEnd) {
      if (consumer.isRemote) {
        // What is sent across a gateway counts as delivered, so someone must listen for as long as that can happen.
        await within(this.done, graceEnd);
      } else {
        if (consumer.cumulative && this.mayAsk) await this.untilQuiet().catch(() => undefined);
        await Promise.race([this.countWaiting(), this.done]).catch(() => undefined);
      }
    }
    await this.drain();
  }

  /**
   * Waits while the server is filling the pulls. What it could not deliver it would queue ahead of the naks, and the
   * next reader's cumulative ack would then settle the earlier messages unseen.
   */
  private untilQuiet(): Promise<void> {
    const { consumer, pulls } = this;
    const filling = new Error("a pull is being filled");
    const check = async (): Promise<void> => {
      if (!pulls.remain()) return;
      const { lastDelivery } = pulls;
      const info = await consumer.probe();
      if (info.delivered.consumer_seq > lastDelivery || showsLostPull(info, undefined)) throw filling;
    };
    return retry(check, {
      backoff: new Backoff({ maxDelay: 100 }),
      signal: this.ended.signal,
      deadline: performance.now() + QUIET_TIMEOUT_MS,
      retryIf: (error) => error === filling,
    });
  }

  private worthAsking(): boolean {
    return this.mayAsk && this.holdsAny();
  }

  private async countWaiting(): Promise<void> {
    const { consumer, pulls } = this;
    await new Promise<void>((resolve) => consumer.context.core.afterArrivals(resolve));
    if (pulls.remain() && this.worthAsking()) this.waitingBefore = (await consumer.probe()).num_waiting;
  }

  private untilPullsEnd(): Promise<void> {
    const { pulls } = this;
    const open = new Error("a pull is still open");
    return retry(() => (pulls.remain() ? Promise.reject(open) : Promise.resolve()), {
      backoff: new Backoff({ maxDelay: 10 }),
      signal: this.ended.signal,
      deadline: pulls.sentAt + SHORT_PULL_MS + SHORT_PULL_SLACK_MS,
    });
  }

  private async drain(): Promise<void> {
    const { subscription } = this;
    const { core } = this.consumer.context;
    if (core.connected && !core.isClosed() && !subscription.isClosed()) await subscription.drain();
    else subscription.unsubscribe();
  }

  /** The server does not say whose pulls wait, so these are taken to be gone when fewer do than before. */
  private async untilPullsDropped(): Promise<void> {
    const { consumer, pulls } = this;
    const waiting = new Error("the pull is still waiting");
    const check = async (): Promise<void> => {
      if (!this.worthAsking() || !pulls.remain()) return;
      const young = performance.now() < this.graceEnd;
      const { num_waiting } = await consumer.probe();
      if (young && num_waiting > 0 && num_waiting >= this.waitingBefore) throw waiting;
    };
    const backoff = new Backoff({ maxDelay: 250 });
    await retry(check, { backoff, signal: this.ended.signal, retryIf: (error) => error === waiting });
  }
}
