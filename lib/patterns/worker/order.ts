import { setTimeout as sleep } from "node:timers/promises";
import type { ConsumerInfo } from "@nats-io/jetstream";
import type { ConsumerHandle } from "../../client/jetstream/consumer/handle";
import { shortestAckWait } from "../../client/jetstream/consumer/session-options";
import type { Held } from "./held";
import { type HeldMessages, wasDelivered } from "./held-messages";
import type { Intake } from "./intake";

/** The pause between two questions is this part of the wait so far, so that asking costs little time and few requests. */
const PAUSE_SHARE = 1 / 8;
const MAX_PAUSE_MS = 250;
/** However long `ack_wait` is, about this many questions are asked in it. Each may bring one more message. */
const QUESTIONS_PER_ACK_WAIT = 120;
/** With no progress for this long, the missing messages may be waiting for a pull. */
const IDLE_MS = 100;
const FIRST_REDELIVERIES = 32;
/** After a hand-back it pulls nothing for this long, so that another worker can gather the messages. */
const REST_MS = 1000;

export interface GateOwner {
  /** These may start, in this order. */
  admit(messages: Held[]): void;
  /** Returns these to the server, if none would be lost by that. */
  tryHandBack(messages: Held[]): boolean;
  /** Deliveries keep going to another client. */
  onShared(): void;
}

/**
 * Lets a message start only when every earlier unsettled message of its consumer is in this worker's hands.
 *
 * That holds for as long as each arrival is a first delivery whose delivery sequence follows the last. After any other,
 * arrivals wait until the consumer's info shows that this worker holds all unsettled messages, or the earliest.
 */
export class OrderGate {
  /** Whether the server last counted unsettled messages that are not here. */
  blocked: boolean;
  private open: boolean;
  private waiting: Held[] = [];
  /** The last delivery sequence, and the first of the unbroken run of first deliveries that ends with it. */
  private last: number;
  private runStart = 0;
  private gaps = 0;
  /** Those that arrived since the last question. */
  private redeliveries = 0;
  private asking = false;

  constructor(
    private readonly consumer: ConsumerHandle,
    private readonly held: HeldMessages,
    private readonly intake: Intake,
    private readonly owner: GateOwner,
  ) {
    this.open = consumer.cached.num_ack_pending === 0;
    this.blocked = !this.open;
    this.last = consumer.cached.delivered.consumer_seq;
  }

  /** Sees each delivery, also one of a message that is held already. */
  observe({ deliverySequence }: Held): void {
    if (deliverySequence !== this.last + 1) {
      this.open = false;
      this.runStart = deliverySequence;
      if (++this.gaps === 3) this.owner.onShared();
    }
    this.last = deliverySequence;
  }

  /** Whether the message may start at once. If not, it goes to `admit` later. */
  passes(message: Held): boolean {
    if (message.deliveries > 1) {
      this.open = false;
      this.runStart = this.last + 1;
      this.redeliveries++;
    }
    if (this.open) return true;
    this.waiting.push(message);
    if (!this.asking) void this.ask();
    return false;
  }

  /** Everything that has not started has been handed back. */
  reset(): void {
    this.open = false;
    this.runStart = this.last + 1;
    this.waiting = [];
  }

  /** Gaps that follow are explained by deliveries that were lost on the way. */
  onInterrupted(): void {
    if (this.gaps < 3) this.gaps = 0;
  }

  /** Admits what the info shows to be safe. Gives the number of unsettled messages that are not here. */
  review(info: ConsumerInfo): number {
    // While there is no leader, a replica that lags may answer.
    if (this.open || (info.cluster && !info.cluster.leader)) return 0;
    const missing = info.num_ack_pending - this.held.countedIn(info);
    const waiting = this.waiting.sort((a, b) => a.seq - b.seq);
    let count = 0;
    if (missing === 0) {
      // What came after the info follows from it, if no one else got anything in between.
      this.open = this.runStart <= info.delivered.consumer_seq + 1;
      if (this.open) this.last = Math.max(this.last, info.delivered.consumer_seq);
      while (count < waiting.length && (this.open || wasDelivered(waiting[count], info))) count++;
    } else {
      while (count < waiting.length && isNext(waiting[count], waiting[count - 1], info)) count++;
    }
    this.blocked = missing > 0 && count === 0;
    if (count > 0) this.owner.admit(waiting.splice(0, count));
    return missing;
  }

  private async ask(): Promise<void> {
    const { consumer, intake } = this;
    const { core } = consumer.context;
    this.asking = true;
    // Replicas that wait for each other must not hand back at the same time.
    const patience = 1.5 + Math.random();
    let admittedAt = performance.now();
    let progressAt = admittedAt;
    let floor = -1;
    while (this.waiting.length > 0 && !intake.stopped) {
      const info = core.connected ? await consumer.probe().catch(() => undefined) : undefined;
      const now = performance.now();
      const ackWait = shortestAckWait(consumer.cached.config);
      const { redeliveries } = this;
      const before = this.waiting.length;
      const missing = info ? this.review(info) : 0;
      this.redeliveries = 0;
      if (this.waiting.length === 0) break;
      if (this.waiting.length < before || redeliveries > 0) admittedAt = now;
      if (!info || admittedAt === now || info.ack_floor.stream_seq !== floor) progressAt = now;
      floor = info?.ack_floor.stream_seq ?? floor;

      // The missing messages come only to a pull. That may bring fresh ones instead, so it asks for few.
      if (redeliveries > 0) intake.askFor(Math.min(missing, FIRST_REDELIVERIES + 4 * redeliveries));
      else if (missing > 0 && now - progressAt >= IDLE_MS) intake.askFor(1);
      if (now - progressAt >= patience * ackWait && this.handBack()) break;
      const most = Math.max(MAX_PAUSE_MS, ackWait / QUESTIONS_PER_ACK_WAIT);
      await sleep(Math.min(most, 1 + (now - admittedAt) * PAUSE_SHARE), undefined, { ref: false });
    }
    this.asking = false;
    intake.askFor(0);
  }

  /** Two replicas can each hold messages that the other waits for, with neither able to show that it is first. */
  private handBack(): boolean {
    if (!this.owner.tryHandBack(this.waiting)) return false;
    this.reset();
    this.intake.rest(REST_MS);
    return true;
  }
}

/** Whether no unsettled message lies between this one and `previous`, or else the ack floor. */
function isNext(message: Held, previous: Held | undefined, { ack_floor }: ConsumerInfo): boolean {
  if (message.seq <= Math.max(previous?.seq ?? 0, ack_floor.stream_seq) + 1) return true;
  // A filter leaves gaps in stream sequences. First deliveries are numbered in the stream's order too.
  if (message.redelivered || previous?.redelivered) return false;
  return message.deliverySequence === (previous?.deliverySequence ?? ack_floor.consumer_seq) + 1;
}
