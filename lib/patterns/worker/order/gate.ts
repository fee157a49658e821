import { setTimeout as sleep } from "node:timers/promises";
import type { ConsumerInfo } from "@nats-io/jetstream";
import { shortestAckWait } from "../../../client/jetstream/consumer/session-options";
import { grouped } from "../grouped";
import { warnAbout } from "../../warn";
import type { WorkerMessage } from "../message";
import type { WithOutcomes } from "../outcomes";
import { wasDelivered } from "../removed";
import { FinishedSequences } from "./finished";
import { isFromLeader, LapseWatch } from "./lapse";

/** The pause between two questions is this part of the wait so far, so that asking costs little time and few requests. */
const PAUSE_SHARE = 1 / 8;
const MAX_PAUSE_MS = 250;
/** However long `ack_wait` is, about this many questions are asked in it. Each may bring one more message. */
const QUESTIONS_PER_ACK_WAIT = 120;
/** With no progress for this long, the missing messages may be waiting for a pull. */
const IDLE_MS = 100;
const FIRST_REDELIVERIES = 32;
/** After a hand-back the worker pulls nothing for this long, so that the other can gather the messages. */
const REST_MS = 1000;
/** A wait of this many times `ack_wait` is not explained by a crash. */
const LONG_WAIT = 3;
/** So many gaps in the delivery sequence mean that another client is pulling. */
const SHARED_GAPS = 3;

/**
 * Lets a message start only when every earlier unsettled message of its consumer is in this worker's hands.
 *
 * The rule holds for as long as each arrival is a first delivery whose delivery sequence follows the last, and the gate is
 * then open. After any other, arrivals wait until the consumer's info shows that this worker holds all unsettled
 * messages, or the earliest. Three things keep that count true:
 *
 * - A copy whose keep-alive has lapsed is neither run nor counted. See `LapseWatch`.
 * - Nor is a copy that the stream has removed. See `RemovalCheck`.
 * - A redelivery of a message that this worker has finished is acked unseen. See `FinishedSequences`.
 */
export class OrderGate {
  /** Whether the server last counted unsettled messages that are not here. */
  blocked: boolean;
  readonly lapse: LapseWatch;
  private readonly finished = new FinishedSequences();
  /** Copies from before the consumer went back. Their sequences may now name other messages. */
  private readonly outdated = new WeakSet<WorkerMessage>();
  private open: boolean;
  /** The last delivery sequence, and the first of the unbroken run of first deliveries that ends with it. */
  private last: number;
  private runStart = 0;
  /** The gaps in the delivery sequence so far. */
  private gaps = 0;
  /** The copies that were let go unsettled so far. */
  private losses = 0;
  /** The redeliveries since the last question. */
  private redeliveries = 0;
  /** The value of `gaps` at the last answer from the server, and the value at which the worker warns of sharing. */
  private gapsAtContact = 0;
  private gapsToWarn = SHARED_GAPS;
  private asking = false;
  private created: string;
  /** The ack floor at which the gate is blocked, and when to warn of that. */
  private wait = { floor: -1, warnAt: Infinity };

  constructor(private readonly runner: WithOutcomes) {
    const { num_ack_pending, delivered, created } = runner.consumer.cached;
    this.open = num_ack_pending === 0;
    this.blocked = !this.open;
    this.last = delivered.consumer_seq;
    this.created = created;
    this.lapse = new LapseWatch(runner.consumer, {
      onLateAnswer: (info, cutOff) => this.onLateAnswer(info, cutOff),
      onLapse: () => this.dropLapsed(false),
      onContact: () => {
        this.gapsAtContact = this.gaps;
        runner.advance();
      },
    });
  }

  /** Sees each delivery, also one of a message that is held already. */
  observe({ deliverySequence }: WorkerMessage): void {
    if (deliverySequence !== this.last + 1) {
      this.open = false;
      this.runStart = deliverySequence;
      if (++this.gaps === this.gapsToWarn) this.warnOfSharing();
    }
    this.last = deliverySequence;
  }

  /** True if the message may be queued at once. Otherwise starts to ask the server, and passes it to `enqueue` later. */
  checkArrival(message: WorkerMessage): boolean {
    if (message.deliveries > 1) {
      this.close();
      this.redeliveries++;
    }
    if (!this.open && !this.asking) void this.ask();
    return this.open;
  }

  onDone(message: WorkerMessage): void {
    if (message.unsettled) {
      this.losses++;
      this.close();
    } else if (message.settlement !== "nak" && !this.outdated.has(message)) {
      this.finished.add(message.seq);
    }
  }

  /** The consumer has gone back, and delivers from this sequence again. */
  onReset(seq: number): void {
    this.finished.forgetFrom(seq);
    for (const message of this.runner.held.all()) if (message.seq >= seq) this.outdated.add(message);
  }

  onReconnect(): void {
    // Gaps that follow are explained by deliveries that were lost on the way.
    if (this.gaps < this.gapsToWarn) this.gapsToWarn = this.gaps + SHARED_GAPS;
    this.lapse.onReconnect();
  }

  /** Sees the info that the worker fetches every few seconds. */
  onInfo(info: ConsumerInfo): void {
    if (!isFromLeader(info)) return;
    this.forgetFinished(info);
    if (this.open || this.asking) return;
    this.setBlocked(info, info.num_ack_pending - this.runner.removals.countedIn(info).length);
  }

  private close(): void {
    this.open = false;
    this.runStart = this.last + 1;
  }

  /** Asks for the consumer's info, and for the missing messages, until nothing is gated. */
  private async ask(): Promise<void> {
    const { consumer, core, held, intake } = this.runner;
    this.asking = true;
    // Replicas that wait for each other must not hand back at the same time.
    const ackWaitsToYield = 1.5 + Math.random();
    let admittedAt = performance.now();
    let [progressAt, pulledAt, floor, gaps] = [admittedAt, 0, -1, this.gaps];
    while (held.count("gated") > 0 && !intake.stopped) {
      const info = core.connected ? await consumer.probe().catch(() => undefined) : undefined;
      const { missing, admitted } = (info && (await this.review(info))) ?? { missing: 0, admitted: 0 };
      const { redeliveries } = this;
      const now = performance.now();
      const ackWait = shortestAckWait(consumer.cached.config);
      this.redeliveries = 0;
      const advanced = admitted > 0 || redeliveries > 0;
      if (advanced) admittedAt = now;
      if (missing === 0 || advanced || info?.ack_floor.stream_seq !== floor)
        [progressAt, gaps] = [now, this.gaps];
      floor = info?.ack_floor.stream_seq ?? floor;

      // The missing messages come only to a pull. A pull may bring fresh ones instead, so few are asked for.
      if (redeliveries > 0) {
        intake.askFor(Math.min(missing, FIRST_REDELIVERIES + 4 * redeliveries));
      } else if (now - progressAt >= IDLE_MS && (intake.room > 0 || now - pulledAt >= ackWait)) {
        intake.askFor(1);
        pulledAt = now;
      }
      this.runner.advance();
      if (held.count("gated") === 0) break;
      if (now - progressAt >= ackWaitsToYield * ackWait) {
        await this.yieldToRival(gaps);
        [progressAt, gaps] = [performance.now(), this.gaps];
      }
      const most = Math.max(MAX_PAUSE_MS, ackWait / QUESTIONS_PER_ACK_WAIT);
      await sleep(Math.min(most, 1 + (now - admittedAt) * PAUSE_SHARE), undefined, { ref: false });
    }
    this.asking = false;
    intake.askFor(0);
    this.runner.advance();
  }

  /** Admits what the info shows to be safe. `missing` counts the unsettled messages that are not here. */
  private async review(info: ConsumerInfo): Promise<{ missing: number; admitted: number } | undefined> {
    const { held, removals, intake } = this.runner;
    if (!isFromLeader(info) || intake.stopped) return undefined;
    this.forgetFinished(info);
    removals.dropSettled(info);
    const counted = removals.countedIn(info);
    let missing = info.num_ack_pending - counted.length;
    let safeThrough = endOfUnbrokenRun(counted, info);
    if (missing <= 0 && safeThrough < info.delivered.stream_seq) {
      // A copy that the stream has removed would cancel out a message that is elsewhere.
      const { losses } = this;
      const removed = await removals.dropRemoved(counted);
      // Without new arrivals the held set only shrinks, so a count holds at last even if the stream keeps removing.
      if (removed) intake.delayRefills(IDLE_MS);
      if (losses !== this.losses || removed !== 0) return undefined;
      safeThrough = info.delivered.stream_seq;
    }
    if (safeThrough >= info.delivered.stream_seq) {
      missing = 0;
      // What came after the info follows from it, if no one else got anything in between.
      this.open = this.runStart <= info.delivered.consumer_seq + 1;
      if (this.open) this.last = Math.max(this.last, info.delivered.consumer_seq);
    }
    let admitted = 0;
    for (const message of intake.stopped ? [] : held.in("gated")) {
      if (!this.open && (message.seq > safeThrough || !wasDelivered(message, info))) break;
      this.admit(message);
      admitted++;
    }
    this.setBlocked(info, admitted > 0 ? 0 : missing);
    return { missing, admitted };
  }

  private admit(message: WorkerMessage): void {
    if (message.state !== "gated") return;
    if (message.deliveries === 1 || !this.finished.has(message.seq)) return this.runner.enqueue(message);
    // The first ack was lost, and later messages of its key may have run since.
    message.ack();
    this.runner.held.finish(message);
  }

  private forgetFinished({ created, ack_floor }: ConsumerInfo): void {
    if (created !== this.created) this.onReset(0);
    this.created = created;
    this.finished.forgetThrough(ack_floor.stream_seq);
  }

  private setBlocked(info: ConsumerInfo, missing: number): void {
    const { consumer, held, pin } = this.runner;
    const floor = info.ack_floor.stream_seq;
    const patience = LONG_WAIT * shortestAckWait(info.config);
    const now = performance.now();
    this.blocked = missing > 0;
    const hasWork = held.count("gated") > 0 || (info.num_pending > 0 && !pin?.isStandby);
    if (!this.blocked || !hasWork) this.wait.floor = -1;
    else if (floor !== this.wait.floor) this.wait = { floor, warnAt: now + patience };
    else if (now >= this.wait.warnAt) {
      this.wait.warnAt = Infinity;
      warnAbout(
        consumer,
        `has waited for over ${patience} ms, to keep order, for ${missing} unsettled messages after sequence ${floor}. ` +
          "Another client is working on them, or has nak'd them with a delay",
      );
    }
  }

  /**
   * Two replicas can each hold messages that the other waits for. Handing back costs each message a delivery, so it is
   * done only if another client is pulling and can take them.
   *
   * @param gaps The count of gaps when the wait began.
   */
  private async yieldToRival(gaps: number): Promise<void> {
    const { consumer, held, intake, outcomes } = this.runner;
    if (held.count("gated") < held.size || (consumer.pins && intake.pinId)) return;
    await intake.whileWithdrawn(async () => {
      const info = await consumer.probe().catch(() => undefined);
      const rival = info && (info.num_waiting > 0 || this.gaps !== gaps);
      if (!rival || intake.stopped || !outcomes.tryHandBack(held.in("gated"))) return;
      this.close();
      await sleep(REST_MS, undefined, { ref: false });
    });
  }

  private onLateAnswer(info: ConsumerInfo, cutOff: boolean): void {
    const shared = this.gaps !== this.gapsAtContact || info.delivered.consumer_seq > this.last;
    const lowest = this.runner.held.all().find((each) => each.unsettled && !each.stale)?.seq ?? Infinity;
    const takenOver = shared && (info.num_redelivered > 0 || lowest <= info.ack_floor.stream_seq);
    if (cutOff || takenOver) this.dropLapsed(!shared);
  }

  /** `alone`: no other client has had a delivery, so a nak takes nothing from anyone and saves waiting for `ack_wait`. */
  private dropLapsed(alone: boolean): void {
    const { held, outcomes } = this.runner;
    const cause = "out of reach of the server during the last delivery that 'max_deliver' allows";
    for (const message of held.waiting())
      if (outcomes.isLastDelivery(message)) void outcomes.abandon(message, cause);
    if (alone) outcomes.tryHandBack(held.waiting());
    for (const message of held.all()) if (message.unsettled) held.invalidate(message, "lapsed");
    this.losses++;
    this.close();
  }

  private warnOfSharing(): void {
    const { consumer } = this.runner;
    if (consumer.pins || grouped.has(consumer)) return;
    warnAbout(
      consumer,
      "another client shares it, so ordered workers take turns, which is slow. Give each replica its own partitions " +
        "with js.joinGroup(), or pin the consumer, or pass 'ordered: false' to keep order only within each worker",
    );
  }
}

/** The highest sequence up to which these messages follow the ack floor with no unsettled message between them. */
function endOfUnbrokenRun(messages: WorkerMessage[], { ack_floor }: ConsumerInfo): number {
  let end = ack_floor.stream_seq;
  // A filter leaves gaps in stream sequences, but the deliveries that follow the floor's are in the stream's order too.
  // A run that starts elsewhere shows nothing: some servers repeat a lost delivery later, still counted as the first.
  let nextDelivery = ack_floor.consumer_seq + 1;
  for (const { seq, deliveries, deliverySequence } of messages) {
    nextDelivery = deliveries === 1 && deliverySequence === nextDelivery ? nextDelivery + 1 : NaN;
    if (seq > end + 1 && Number.isNaN(nextDelivery)) break;
    end = seq;
  }
  return end;
}
