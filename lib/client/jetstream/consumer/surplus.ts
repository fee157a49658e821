import type { ConsumerHandle } from "./handle";

const CHECK_MS = 1000;

/** A reader whose window can grow. */
export interface GrowingReader {
  /** Whether the reader takes no more messages, and only has those that it holds to get through. */
  readonly stopped: boolean;
  /** Whether the reader has asked for and holds more than nats.js would, by its own choice. */
  readonly grown: boolean;
  /** How many more messages the reader has than its present pace calls for. */
  surplus(): number;
  /** Hands back this many messages that the user has not seen. */
  shed(count: number): void;
  /** The window is no larger than that of nats.js again. */
  onShrunk(): void;
}

/**
 * Watches a grown window for a reader that has slowed down. The messages beyond its pace are kept alive, and stay
 * with it unless another client is waiting for messages, or it has been told to stop.
 */
export class SurplusWatch {
  private timer: NodeJS.Timeout | undefined;
  private pulled = false;

  constructor(
    private readonly consumer: ConsumerHandle,
    private readonly reader: GrowingReader,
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
    const { reader, pulled } = this;
    this.pulled = false;
    if (pulled) return;
    if (reader.surplus() > 0 && (reader.stopped || (await this.othersWait()))) {
      const surplus = reader.surplus();
      if (this.timer && !this.pulled && surplus > 0) reader.shed(surplus);
    }
    if (reader.grown || !this.timer) return;
    this.stop();
    reader.onShrunk();
  }

  /** The reader's own pulls have expired by now. Those of a pinned consumer's standbys would get nothing. */
  private async othersWait(): Promise<boolean> {
    const { consumer } = this;
    if (!this.mayAsk || !consumer.expectsAcks || consumer.pins || !consumer.context.core.connected)
      return false;
    const info = await consumer.probe().catch(() => undefined);
    return info !== undefined && info.num_waiting > 0;
  }
}
