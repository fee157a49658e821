import type { ConsumerHandle } from "./handle";
import type { WindowCredit } from "./window-credit";

const CHECK_MS = 1000;

export interface SurplusOwner {
  /** Whether it takes no more messages, and only has those that it holds to get through. */
  isStopped(): boolean;
  /** Hands back this many messages that the user has not seen. */
  shed(count: number): void;
  /** The window is no larger than that of nats.js again. */
  onShrunk?(): void;
}

/**
 * Watches a grown window for a reader that has slowed down. What that holds beyond its pace is kept alive, and stays
 * with it unless another client is waiting for messages, or it has been told to stop.
 */
export class SurplusWatch {
  private timer: NodeJS.Timeout | undefined;
  private pulled = false;

  constructor(
    private readonly consumer: ConsumerHandle,
    private readonly credit: WindowCredit,
    private readonly owner: SurplusOwner,
    private readonly mayAsk: boolean,
  ) {}

  /** A pull has left with the window grown. */
  onPull(): void {
    this.pulled = true;
    this.timer ??= setInterval(() => void this.check(), CHECK_MS).unref();
  }

  stop(): void {
    clearInterval(this.timer);
    this.timer = undefined;
  }

  private async check(): Promise<void> {
    const { credit, owner, pulled } = this;
    this.pulled = false;
    if (pulled) return;
    if (credit.surplus() > 0 && (owner.isStopped() || (await this.othersWait()))) {
      const surplus = credit.surplus();
      if (this.timer && !this.pulled && surplus > 0) owner.shed(surplus);
    }
    if (credit.grown || !this.timer) return;
    this.stop();
    owner.onShrunk?.();
  }

  /** Its own pulls have expired by now. Those of a pinned consumer's standbys would get nothing. */
  private async othersWait(): Promise<boolean> {
    const { consumer } = this;
    if (!this.mayAsk || !consumer.expectsAcks || consumer.pins || !consumer.context.core.connected)
      return false;
    const info = await consumer.probe().catch(() => undefined);
    return info !== undefined && info.num_waiting > 0;
  }
}
