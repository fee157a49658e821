import { setTimeout as sleep } from "node:timers/promises";
import type { ConsumerHandle } from "../jetstream/consumer/handle";
import type { HandBacks } from "./hand-backs";
import type { Intake } from "./intake";
import { bySequence, type Job } from "./job";

/** With no redelivery for this long, and a round trip, the server has no more. */
const QUIET_MS = 50;

/**
 * Holds arrivals back while something about redeliveries must be found out: whether graceful stops explain them, and
 * on a pinned consumer what their order is. There, each pull of a standby that the server passes over moves the first
 * redelivery to the back of the queue, so they are all taken in and sorted.
 */
export class Redeliveries<J extends Job> {
  private waiting: J[] | undefined;
  private sorts = false;
  private sawFresh = false;

  constructor(
    private readonly consumer: ConsumerHandle,
    private readonly intake: Intake,
    private readonly handBacks: HandBacks,
    private readonly onDone: (jobs: J[]) => void,
  ) {}

  get active(): boolean {
    return this.waiting !== undefined;
  }

  async start(first: J, { sorts, looksUp }: { sorts: boolean; looksUp: boolean }): Promise<void> {
    const waiting: J[] = (this.waiting = []);
    [this.sorts, this.sawFresh] = [sorts, false];
    this.add(first);
    // The server sends a fresh message only when it has no redelivery left.
    for (let seen = 0; sorts && !this.sawFresh && seen < waiting.length;) {
      seen = waiting.length;
      await sleep(QUIET_MS);
      await this.consumer.probe().catch(() => undefined);
    }
    if (looksUp) await this.handBacks.refresh();
    this.waiting = undefined;
    if (sorts) this.intake.allowExtra(0);
    this.onDone(sorts ? waiting.sort(bySequence) : waiting);
  }

  add(job: J): void {
    const count = this.waiting!.push(job);
    this.sawFresh ||= job.message.deliveryCount === 1;
    if (this.sorts && !this.sawFresh) this.intake.allowExtra(count);
  }
}
