import { deferred } from "@nats-io/nats-core";
import type { Task, WorkerMessage } from "./message";
import type { WithOutcomes } from "./outcomes";
import { TrialMarks } from "./trial-marks";

/** Runs the tasks whose messages may be killing the process: under a mark, and alone once a mark has been found. */
export class TrialRuns {
  /** A task that must run alone, from when it is next until its mark is removed. Nothing else starts meanwhile. */
  alone: Task | undefined;
  private readonly marks: TrialMarks;

  constructor(private readonly runner: WithOutcomes) {
    this.marks = new TrialMarks(runner.consumer);
  }

  /** Keeps a task whose message is marked in `alone`. True if it must wait for others to end. */
  reserveIfMarked(task: Task): boolean {
    if (isMarked(task.messages[0])) this.alone = task;
    return task === this.alone && this.runner.active > 0;
  }

  /** Starts the task as a trial. False for a task without suspects, which the caller runs. */
  startIfSuspect(task: Task): boolean {
    const hasSuspects = this.runner.policy.suspectAt < Infinity && task.messages.some(this.isSuspect);
    if (task !== this.alone && !(hasSuspects && this.marks.usable)) return false;
    void this.start(task);
    return true;
  }

  onEnded(task: Task): void {
    task.outcome?.resolve();
    if (task === this.alone && !task.outcome) this.alone = undefined;
  }

  /** Resolves when every mark whose run has ended is removed. */
  settled(): Promise<void> {
    return this.marks.settled();
  }

  private readonly isSuspect = (message: WorkerMessage): boolean => {
    const { deliveries } = message;
    return (
      deliveries >= this.runner.policy.suspectAt && deliveries !== message.retry.history.expectedDelivery
    );
  };

  private async start(task: Task): Promise<void> {
    const { marks, runner } = this;
    const { messages } = task;
    const [{ deliveries, retry }] = messages;
    const suspects = messages.filter(this.isSuspect);
    const alone = task === this.alone;
    // Another crash on the last delivery would leave no dead letter.
    const isKiller = alone && retry.mark! >= (deliveries >= runner.policy.maxDeliveries ? 1 : 2);
    const outcome = (task.outcome = deferred());
    let removed: Promise<unknown> = outcome;
    if (!alone) await marks.lookUp(suspects);
    const runs = !isKiller && (alone || !suspects.some(isMarked));
    if (runs) ({ removed } = await marks.begin(alone ? messages : suspects, outcome));
    void removed.then(() => {
      if (alone) this.alone = undefined;
      runner.advance();
    });
    if (task.over) return;
    if (runs && runner.mayStart && !messages.some(({ stale }) => stale)) return runner.run(task);
    runner.end(task);
    const cause = `the process ended ${retry.mark} times while this message alone was being handled`;
    if (isKiller)
      void runner.outcomes.giveUp(messages[0], { reason: "unsettled", cause, attempts: deliveries - 1 });
    else runner.held.requeue(messages);
  }
}

function isMarked({ ownRetry }: WorkerMessage): boolean {
  return (ownRetry?.mark ?? -1) >= 0;
}
