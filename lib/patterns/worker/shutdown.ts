import { ClosedConnectionError, deferred } from "@nats-io/nats-core";
import { SHORT_PULL_MS } from "../../client/jetstream/consumer/open-pulls";
import { within } from "../../util/waiting";
import type { Task, WorkerMessage } from "./message";
import type { WithOutcomes } from "./outcomes";
import type { TrialRuns } from "./trial-runs";

/** What became of the messages that a worker held when it was told to stop, or that were on their way. */
export interface StopResult {
  /** Handlers that ended in time, by returning or by throwing. */
  completed: number;
  /** Messages handed back while no handler had them. */
  returned: number;
  /** Messages whose handler or dead letter was cut short, and that were then handed back. */
  aborted: number;
}

/** Past the deadline the last naks are waited for in steps this long, while the server keeps answering. */
const GRACE_STEP_MS = 250;
const GRACE_STEPS = 4;

/** A runner's stop, from the withdrawal of its pulls to the last flush. */
export class Shutdown {
  readonly counts: StopResult = { completed: 0, returned: 0, aborted: 0 };
  readonly result = deferred<StopResult>();
  /** Whether the application's time has ended. */
  private over = false;
  /** Whether waiting messages still run, because the server would not deliver one of them again. */
  private readonly drains: boolean;
  /** On the clock of `performance.now()`. */
  private deadline = Infinity;
  private timer: NodeJS.Timeout | undefined;
  private readonly timeUp = deferred<void>();
  private readonly begunAt = performance.now();
  private readonly withdrawn: Promise<void>;
  /** Naks wait until the server has dropped the pulls, or it would deliver them here again. */
  private naks: WorkerMessage[] | undefined = [];
  private readonly letters: Promise<void>[] = [];

  constructor(private readonly runner: WithOutcomes & { readonly trials: TrialRuns }) {
    const lastChance = runner.held.in("queued").some((each) => runner.outcomes.isLastDelivery(each));
    this.drains = lastChance && runner.driver.ready;
    this.withdrawn = runner.intake.stop().then(() => {
      this.sendNaks();
      this.advance();
    });
  }

  get mayStart(): boolean {
    return this.drains && !this.over;
  }

  /** The earliest of these counts. */
  endBy(deadline: number): void {
    if (deadline >= this.deadline) return;
    this.deadline = deadline;
    clearTimeout(this.timer);
    const expire = (): void => {
      void this.end();
      this.timeUp.resolve();
    };
    this.timer = setTimeout(expire, Math.max(0, deadline - performance.now()));
  }

  /** Hands back what will not run, and ends once nothing is left. */
  advance(): void {
    const { held } = this.runner;
    if (!this.mayStart || held.count("gated") === held.size) {
      for (const message of held.waiting()) this.handBack(message, "returned");
    }
    if (held.size === 0 && !this.naks) void this.end();
  }

  /** Takes a task from the application, and hands its messages back. */
  abort(task: Task, reason: Error): void {
    this.runner.end(task);
    // The hand-backs come first, so that a listener of the signal cannot settle a message.
    for (const message of task.messages) this.handBack(message, task.started ? "aborted" : "returned");
    task.call?.abort(reason);
  }

  /** Only acks that are issued now will still be sent. */
  onClose(): void {
    void this.end();
    this.sendNaks();
  }

  private handBack(message: WorkerMessage, count: "returned" | "aborted"): void {
    const { held, outcomes, stats } = this.runner;
    if (!message.unsettled) outcomes.applySettlements([message]);
    // A nak of a stale copy could take the message from another client.
    if (!message.unsettled || message.stale) return held.finish(message);
    if (message.state === "done") return;
    this.counts[count]++;
    if (outcomes.isLastDelivery(message)) {
      const cause = "stopped during the last delivery that 'max_deliver' allows";
      return void this.letters.push(outcomes.abandon(message, cause));
    }
    stats.add("handedBack");
    message.withhold({ nakDelay: 0 });
    held.finish(message);
    if (this.naks) this.naks.push(message);
    else message.sendNak(0);
  }

  private sendNaks(): void {
    const { naks = [] } = this;
    this.naks = undefined;
    for (const message of naks.sort((a, b) => a.seq - b.seq)) message.sendNak(0);
  }

  private async end(): Promise<void> {
    const { core, consumer } = this.runner;
    if (this.over) return;
    this.over = true;
    const finished = this.finish();
    await Promise.race([finished, this.timeUp]);
    if (!consumer.isLocal) await within(finished, this.begunAt + SHORT_PULL_MS + GRACE_STEP_MS);
    for (let step = 0; step < GRACE_STEPS; step++) {
      if (await within(finished, performance.now() + GRACE_STEP_MS)) break;
      if ((core.silence() ?? Infinity) > GRACE_STEP_MS) break;
    }
    this.sendNaks();
    // A later call of `endBy` must not start the timer again.
    this.deadline = -Infinity;
    clearTimeout(this.timer);
    this.result.resolve({ ...this.counts });
  }

  /** Hands back whatever is left, and resolves when the server has it. Never rejects. */
  private async finish(): Promise<void> {
    const { core, held, driver, trials, pin } = this.runner;
    const reason = core.isClosed()
      ? new ClosedConnectionError()
      : new DOMException("the worker has stopped", "AbortError");
    const givingUp = held.in("giving-up").filter(({ task }) => !task);
    for (const { task } of held.all()) if (task && !task.committed) this.abort(task, reason);
    for (const message of givingUp) this.handBack(message, "aborted");
    this.runner.advance();
    await this.withdrawn;
    await Promise.all([...this.letters, trials.settled(), driver.onStopping?.(this.deadline)]);
    // While the connection is down, acks wait in it for a reconnect, which is the connection's to wait for.
    if (core.connected && !core.isClosed()) await core.flush().catch(() => undefined);
    if (core.connected && !core.isClosed()) await pin?.release();
  }
}
