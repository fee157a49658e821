import type { KeepAliveTerms } from "../../connection/core";
import type { Delivery } from "../acks/message";
import { PullSession } from "./pull-session";
import { parseKeepAlive } from "./session-options";

/**
 * A user's consume or fetch on a pull consumer. While its window is grown, messages are kept alive until the user
 * has had them, so however slow the user becomes, none times out that a window of 100 would have left on the server.
 */
export class UserSession extends PullSession {
  /** Messages that the user has had, or that were handed back. */
  private finished = 0;
  /** Arrivals still to be handed back in place of the callback. */
  private toShed = 0;
  private keepsWaiting = false;

  protected override offer(message: Delivery): void {
    if (this.toShed === 0) return super.offer(message);
    this.toShed--;
    this.letGo([message]);
  }

  protected onFinished(message: Delivery): void {
    if (!this.pull.refills) return;
    this.finished++;
    if (message.settlement === undefined) this.abandon(message);
    this.credit.release(1, this.pull.limit.bytes && message.size());
    this.refill();
  }

  protected override abandon(message: Delivery): void {
    if (this.keepsWaiting) message.release();
  }

  protected unsettled(): number {
    return this.consumer.expectsAcks ? this.finished - this.origin.settled : 0;
  }

  protected holdsAny(): boolean {
    return this.queue.length > 0 || this.withdrawal?.holdsNaks === true;
  }

  protected override waitingTerms(): KeepAliveTerms | undefined {
    const { guard } = this.origin;
    const terms =
      !this.keepAlive && this.consumer.expectsAcks && parseKeepAlive(true, this.consumer.cached.config);
    if (!terms) return undefined;
    this.keepsWaiting = guard.keepsAlive = true;
    return { ...terms, guard: guard.id };
  }

  shed(count: number): void {
    const { queue } = this;
    if (this.settings.callback) this.toShed = Math.min(count, this.credit.requested.messages);
    else this.letGo(queue.clear(Math.max(0, queue.length - count)));
  }

  /** From here on they time out as with nats.js, so that a handler that hangs does not keep them. */
  override onShrunk(): void {
    const { current, waiting } = this.queue;
    this.toShed = 0;
    if (!this.keepsWaiting) return;
    for (const message of current ? [current, ...waiting] : waiting) {
      if (message.batch.lease(message.at) === 0) continue;
      message.working();
      message.release();
    }
  }

  private letGo(messages: Delivery[]): void {
    if (messages.length > 0) this.consumer.cursor?.rewind(messages[0].seq);
    this.handBack(messages);
    this.finished += messages.length;
    this.window?.drop(messages.length);
  }
}
