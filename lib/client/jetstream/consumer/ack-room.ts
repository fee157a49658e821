import { AckPolicy } from "@nats-io/jetstream";
import { classify } from "../api";
import type { ConsumerHandle } from "./handle";

/** How long a reading of the consumer's info is used before another is asked for. */
const READING_MS = 1000;
/** Below this `max_deliver`, a message cannot spare a delivery. */
const MIN_DELIVERIES = 3;
/** More redelivered messages than a window of nats.js leaves behind are taken for a crash loop. */
const MAX_REDELIVERED = 100;

/**
 * Knows how much of a consumer's `max_ack_pending` other readers hold, dead ones included, and whether a redelivery
 * is harmless. Both come from the consumer's info, which is asked for only while a reader wants to grow.
 */
export class AckRoom {
  /**
   * The server's count of unacked messages, less `own`. It is too low by as much as `own` is too high: by messages that
   * timed out, or that came from an earlier reader and were settled there.
   */
  others: number;
  private redelivered: number;
  private received: number;
  private readAt: number;
  /** False while the only reading is one that was old when the reader started. */
  private known: boolean;
  private asking = false;

  /**
   * @param origin Counts the reader's messages that have been settled.
   * @param held How many unsettled messages the reader starts with.
   */
  constructor(
    private readonly consumer: Pick<ConsumerHandle, "cached" | "cachedAt" | "probe">,
    private readonly origin: { readonly settled: number },
    held: number,
    private mayAsk: boolean,
  ) {
    const { num_ack_pending = 0, num_redelivered = 0 } = consumer.cached;
    this.received = held;
    this.others = num_ack_pending - held;
    this.redelivered = num_redelivered;
    this.readAt = consumer.cachedAt;
    this.known = !mayAsk || performance.now() - this.readAt < READING_MS;
  }

  /** How many messages the reader has received and not settled. */
  get own(): number {
    return this.received - this.origin.settled;
  }

  onArrival(redelivered: boolean): void {
    this.received++;
    if (redelivered) this.redelivered++;
  }

  /**
   * Whether the reader may hold more than nats.js would. A message that is held when its reader dies must come again,
   * and cost nothing by that. Without acks it is lost, a cumulative ack settles it unseen, and under `max_deliver` it
   * spends a delivery.
   */
  allowsGrowth(): boolean {
    const { ack_policy, max_deliver = -1, max_ack_pending = -1 } = this.consumer.cached.config;
    if (ack_policy !== AckPolicy.Explicit || (max_deliver > 0 && max_deliver < MIN_DELIVERIES)) return false;
    if (max_deliver <= 0 && max_ack_pending <= 0) return true;
    if (this.mayAsk && !this.asking && performance.now() - this.readAt >= READING_MS) void this.read();
    return this.known && (max_deliver <= 0 || this.redelivered <= MAX_REDELIVERED);
  }

  /** The server counts the acks that left before the question, and the deliveries that arrive before its answer. */
  private async read(): Promise<void> {
    const { settled } = this.origin;
    this.asking = true;
    try {
      const { num_ack_pending, num_redelivered } = await this.consumer.probe();
      this.others = num_ack_pending - (this.received - settled);
      this.redelivered = num_redelivered;
    } catch (error) {
      this.mayAsk = classify(error) !== "forbidden";
    }
    this.known = true;
    this.asking = false;
    this.readAt = performance.now();
  }
}
