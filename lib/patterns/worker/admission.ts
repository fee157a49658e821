import type { FailurePolicy } from "./attempts";
import type { DeadLetterCause } from "../dead-letters/format";
import { HandBacks } from "./hand-backs";
import { History } from "./history";
import type { Intake } from "./intake";
import { bySequence, type Job } from "./job";
import { Quarantine } from "./quarantine";
import { gatherRedeliveries } from "./redeliveries";
import type { DuplicateFilter } from "../dedupe/filter";
import type { ConsumerHandle } from "../../client/jetstream/consumer/handle";

/** The processor that an admission works for. */
export interface AdmissionTarget<J> {
  readonly policy: FailurePolicy;
  readonly parked: number;
  enqueue(job: J): void;
  parkIfStopping(job: J): boolean;
  giveUp(job: J, verdict: DeadLetterCause): Promise<void>;
  handBack(job: J, delay: number): void;
  finish(job: J): void;
  checkIdle(): void;
}

interface AdmissionParts {
  consumer: ConsumerHandle;
  deadLetterStream: string | undefined;
  filter: DuplicateFilter | undefined;
  ordered: boolean;
}

/** Decides by an arrival's delivery count whether it runs as usual, runs alone, or is given up unseen. */
export class Admission<J extends Job> {
  private readonly history = new History();
  private readonly quarantine = new Quarantine<J>();
  private readonly handBacks: HandBacks;
  /** Set while arrivals wait for something to be found out about a redelivery. */
  private arrived: J[] | undefined;
  private flushing = false;
  private hasReceived = false;

  constructor(
    private readonly parts: AdmissionParts,
    private readonly intake: Intake,
    private readonly target: AdmissionTarget<J>,
  ) {
    const { consumer, deadLetterStream } = parts;
    this.handBacks = new HandBacks(consumer, deadLetterStream ?? consumer.stream);
  }

  /** On a pinned consumer a suspect that was handed back would be overtaken, so all stay here, in order. */
  private get keepsSuspects(): boolean {
    return this.parts.ordered && this.parts.consumer.pins;
  }

  /** Whether a first delivery would go straight on. */
  get isOpen(): boolean {
    return this.hasReceived && !this.arrived && !this.intake.single && this.quarantine.waiting.size === 0;
  }

  add(job: J): void {
    const redelivered = job.message.deliveryCount > 1;
    if (redelivered) this.history.recall(job);
    const takingOver = !this.hasReceived && this.keepsSuspects;
    this.hasReceived = true;
    if (this.arrived) this.arrived.push(job);
    else if (takingOver) void this.review(job, true);
    else if (redelivered && ((this.parts.ordered && !job.expected) || this.standing(job) !== "ordinary"))
      void this.review(job);
    else this.admit(job, false);
  }

  /** Finds out whether stops explain a redelivery, and what else must run before it. */
  private async review(first: J, takingOver = false): Promise<void> {
    const { consumer, ordered } = this.parts;
    const arrived = (this.arrived = [first]);
    const isUnexplained = (job: J): boolean => this.standing(job) !== "ordinary";
    if (isUnexplained(first)) await this.handBacks.refresh();
    // After a crash it matters more that few messages are held than that they keep their order.
    if (this.keepsSuspects || (ordered && !isUnexplained(first)))
      await gatherRedeliveries(consumer, this.intake, arrived, takingOver);
    if (!isUnexplained(first) && arrived.some(isUnexplained)) await this.handBacks.refresh();
    this.arrived = undefined;
    if (ordered) arrived.sort(bySequence);
    // Suspects that are kept run one by one from the first, so only the first can have been running at a crash.
    arrived.forEach((job, at) => this.admit(job, at > 0 && this.keepsSuspects));
  }

  /** The job will not run. */
  release(job: J): void {
    if (this.quarantine.waiting.size > 0) this.quarantine.waiting.delete(job);
  }

  /** The job is done. */
  remove(job: J, retry: boolean): void {
    this.release(job);
    if (job.message.settlement === "nak") this.history.remember(job, retry);
  }

  /** Whether a hand-back would have the message given up. */
  isLastChance(job: J): boolean {
    const { giveUpAt, maxDeliveries } = this.target.policy;
    return this.handBacks.deliveriesOf(job) + 1 >= giveUpAt || job.deliveries + 1 >= maxDeliveries;
  }

  /** Records that a stop hands these back, if any would then return as a suspect. */
  async recordStop(jobs: J[]): Promise<void> {
    const { core } = this.parts.consumer.context;
    const needed = jobs.some(({ deliveries }) => deliveries + 1 >= this.target.policy.suspectAt);
    if (needed && core.connected && !core.isClosed()) await this.handBacks.record(jobs);
  }

  runIfAlone(): void {
    if (this.quarantine.waiting.size > 0 && !this.flushing && this.isAlone) void this.runNext();
  }

  private get isAlone(): boolean {
    return this.intake.held - this.target.parked <= this.quarantine.waiting.size;
  }

  private async runNext(): Promise<void> {
    const { handBacks, quarantine } = this;
    const [next] = quarantine.waiting.keys();
    this.flushing = true;
    if (!this.keepsSuspects && (quarantine.waiting.size > 1 || handBacks.mayHaveWaited(next)))
      await handBacks.recordRun(next);
    // A crash would take with it the acks and naks that have not left.
    await this.parts.consumer.context.core.flush().catch(() => undefined);
    this.flushing = false;
    if (this.isAlone) for (const job of quarantine.take()) this.target.enqueue(job);
  }

  private standing(job: J): "ordinary" | "suspect" | "exhausted" {
    const { suspectAt, giveUpAt, maxDeliveries } = this.target.policy;
    if (job.deliveries < suspectAt) return "ordinary";
    const deliveries = this.handBacks.deliveriesOf(job);
    if (deliveries >= giveUpAt || (deliveries > 1 && job.deliveries >= maxDeliveries)) return "exhausted";
    return deliveries >= suspectAt && !job.expected ? "suspect" : "ordinary";
  }

  private admit(job: J, mayNotHaveRun: boolean): void {
    const { target, intake, quarantine } = this;
    if (job.done || target.parkIfStopping(job)) return;
    const standing = this.standing(job);
    if (standing === "exhausted" && !mayNotHaveRun && !this.waitedItsTurn(job)) return this.giveUpUnseen(job);
    if (standing !== "ordinary") return this.isolate(job);
    if (intake.single && !quarantine.expectsMore) intake.setSingle(false);
    if (quarantine.waiting.size === 0 || !this.keepsSuspects) return target.enqueue(job);
    quarantine.waiting.set(job, "follower");
    target.checkIdle();
  }

  /** On the server's last delivery a crash would leave no dead letter, so it gets no further trial. */
  private waitedItsTurn(job: J): boolean {
    return this.handBacks.mayHaveWaited(job) && job.deliveries < this.target.policy.maxDeliveries;
  }

  private giveUpUnseen(job: J): void {
    if (this.parts.filter?.screen(job.message) === false) return this.target.finish(job);
    const attempts = job.message.deliveryCount - 1;
    const cause = `delivered ${attempts} times without an outcome: it may be killing the process`;
    void this.target.giveUp(job, { reason: "unsettled", cause, attempts });
  }

  private isolate(job: J): void {
    this.intake.setSingle(true);
    const delay = this.quarantine.admit(job, this.keepsSuspects || this.isLastChance(job));
    if (delay !== undefined) return this.target.handBack(job, delay);
    if (!this.keepsSuspects && this.quarantine.waiting.size > 1) this.handBacks.noteWaiting(job);
    this.target.checkIdle();
  }
}
