import { AsyncResource } from "node:async_hooks";
import type { ConsumerInfo } from "@nats-io/jetstream";
import { deferred } from "@nats-io/nats-core";
import { asError } from "../../binding/errors/status";
import type { ConnectionListener, CoreConnection, DrainLimits } from "../../client/connection/core";
import type { Delivery } from "../../client/jetstream/acks/message";
import type { PullHandle } from "../../client/jetstream/consumer/consumers";
import { nanosOf } from "../../client/jetstream/time";
import { iteratorBudget } from "../../util/time-budget";
import { healthOf, type HealthState, type WorkerHealth } from "../health";
import { warnAbout } from "../warn";
import { ConsumerWatch } from "../watch";
import { Blame } from "./blame";
import { checkConfig } from "./checks";
import { Held, type Lane, OrderedHeld, Task } from "./held";
import { HeldMessages } from "./held-messages";
import { Intake } from "./intake";
import { errorOf } from "./invoke";
import { KeepAliveTimer } from "./keep-alive";
import { OrderGate } from "./order";
import { Outcomes } from "./outcomes";
import type { Driver, RunnerParts, RunnerSettings } from "./parts";
import { Pin } from "./pin";
import { type FailurePolicy, failurePolicy } from "./policy";
import { Schedule } from "./schedule";
import { Shutdown } from "./shutdown";
import { Stats } from "./stats";
import { Trials } from "./trials";

/** The consumers that a group works on. Its members share one for a moment as a matter of course. */
export const grouped = new WeakSet<object>();

/**
 * Runs `process`, `processBatch` and receivers. A message comes from the `Intake`, passes the `OrderGate`, waits in
 * the `Schedule` and goes to the `Driver` in a task. `Outcomes` then settles or retries it.
 */
export class Runner implements RunnerParts, ConnectionListener {
  readonly core: CoreConnection;
  readonly held = new HeldMessages();
  readonly blame = new Blame();
  readonly outcomes: Outcomes = new Outcomes(this);
  readonly intake: Intake;
  readonly schedule: Schedule;
  readonly stats: Stats;
  readonly trials: Trials;
  readonly pin: Pin | undefined;
  /** Resolves after a stop, with the error that caused it, if one did. */
  readonly ended = deferred<void | Error>();
  /** By the consumer's current settings. */
  policy: FailurePolicy;
  shutdown: Shutdown | undefined;
  paused = false;
  private readonly gate: OrderGate | undefined;
  private readonly keepAlive: KeepAliveTimer;
  private watch!: ConsumerWatch;
  private failure: Error | undefined;
  private active = 0;
  /** A task that must run alone, from when it is next until its mark is removed. Nothing else starts meanwhile. */
  private alone: Task | undefined;
  /** The async context in which the runner was made. Every task starts from it, whatever set it off. */
  private readonly scope = new AsyncResource("nats-native");
  /** While it starts tasks, or waits for its turn to. */
  private starting = false;
  private batchTimer: NodeJS.Timeout | undefined;
  private overdue = false;
  /** The server's clock less `performance.now()`, in milliseconds. */
  private serverClock = 0;

  constructor(
    readonly consumer: PullHandle,
    readonly settings: RunnerSettings,
    readonly driver: Driver,
  ) {
    const { filter, reader, keyOf, concurrency } = settings;
    const group = reader.pull?.group;
    this.core = consumer.context.core;
    this.policy = failurePolicy(settings.failures, consumer.cached.config);
    this.stats = new Stats(consumer, this.held, () => this.health());
    this.trials = new Trials(consumer);
    this.schedule = new Schedule(concurrency, {
      limitOf: (message) => this.blame.limitOf(message),
      screen: (message, lane) => this.screen(message, lane),
    });
    this.pin = group === undefined ? undefined : new Pin(consumer, group, () => this.intake.pinId);
    this.keepAlive = new KeepAliveTimer(consumer, this.held, settings.keepAliveMax, this.pin);
    this.intake = new Intake(
      consumer,
      { ...reader, keepAlive: this.keepAlive.terms, Message: keyOf ? OrderedHeld : Held },
      {
        onMessage: (message) => this.onMessage(message),
        onSettled: filter?.onSettled,
        onSurplus: (count) => this.shed(count),
        onNotification: driver.onNotification?.bind(driver),
        findConsumer: driver.findConsumer?.bind(driver),
        onFatal: (error) => this.onFatal(error),
      },
    );
    if (!settings.ordered) return;
    this.gate = new OrderGate(consumer, this.held, this.intake, {
      admit: (messages) => {
        for (const message of messages) this.enqueue(message);
        this.advance();
      },
      tryHandBack: (messages) => this.tryHandBack(messages),
      onShared: () => this.warnOfSharing(),
    });
  }

  /** Throws what the first pull does. */
  start(): void {
    this.intake.open();
    this.watch = new ConsumerWatch(this.consumer, {
      isBusy: () => this.held.size > 0 || this.paused || this.consumer.pins || this.gate?.blocked === true,
      onInfo: () => this.onInfo(this.consumer.cached),
      onMissing: () => this.intake.checkConsumer(),
    });
    this.readClock(this.consumer.cached);
    this.keepAlive.run();
    this.stats.open();
    this.core.addListener(this);
  }

  health(): WorkerHealth {
    const { core, intake, stats, watch } = this;
    const now = this.serverClock + performance.now();
    const stored = this.held
      .all()
      .reduce((first, each) => Math.min(first, Number(each.timestampNanos) / 1e6), now);
    const health = {
      ready: intake.healthy,
      state: this.state,
      inFlight: stats.inFlight,
      pending: watch.pending,
    };
    return { ...healthOf(core, health), oldest: Math.ceil(now - stored) };
  }

  private get state(): HealthState {
    if (this.shutdown) return "closed";
    if (this.paused || this.consumer.cached.paused) return "paused";
    if (!this.intake.healthy || this.stats.stalled) return "stalled";
    const waits = this.gate?.blocked === true || (this.pin?.isStandby === true && this.held.size === 0);
    return waits && this.active === 0 ? "standby" : "running";
  }

  private onMessage(delivery: Delivery): void {
    const message = delivery as Held;
    const { held, gate } = this;
    this.intake.places++;
    this.watch.note(message);
    gate?.observe(message);
    const earlier = this.settings.keepAliveMax !== undefined && held.find(message);
    if (earlier) {
      // Keep-alive came too late, as after a lost connection. Settling the first delivery settles this one.
      earlier.detour.deliveries = message.deliveries;
      message.release();
      this.intake.free(message);
      return this.advance();
    }
    held.add(message);
    if (message.deliveries > 1) this.blame.recall(message);
    if (message.ownDetour?.history.exhausted) this.outcomes.exhaust(message, undefined);
    else if (!this.shutdown && (!gate || gate.passes(message))) this.enqueue(message);
    this.advance();
  }

  private enqueue(message: Held): void {
    const { keyOf, filter } = this.settings;
    if (filter?.screen(message) === false) return this.finish(message);
    let key: string | undefined;
    try {
      key = keyOf?.(message);
    } catch (thrown) {
      message.detour.keyError = errorOf(thrown);
    }
    if (message.stage === "done") return;
    if (this.schedule.add(message, key).yields) this.intake.setAside(message);
  }

  private readonly onOverdue = (): void => {
    this.overdue = true;
    this.advance();
  };

  /** Follows every change: asks for more, starts what can start, and ends a stop that has nothing left. */
  advance(): void {
    this.shutdown?.advance();
    this.intake.refill();
    const { size, wait } = this.settings;
    if (size > 1 && this.schedule.size > 0) this.batchTimer ??= setTimeout(this.onOverdue, wait).unref();
    if (!this.starting && this.canStart()) {
      this.starting = true;
      this.scope.runInAsyncScope(this.startTasks);
    }
    this.driver.onChange?.();
  }

  private canStart(): boolean {
    const { schedule, settings, alone } = this;
    if (this.paused || this.shutdown?.mayStart === false || !this.driver.ready) return false;
    if (alone) return !alone.active && !alone.over && this.active === 0;
    const { first } = schedule;
    if (!first || this.active + this.outcomes.reserved >= settings.concurrency) return false;
    const hasWaited = first.ownDetour?.requeued === true && !first.ownDetour.history.excused;
    return schedule.canFill(settings.size) || this.overdue || hasWaited || this.intake.isFull;
  }

  private readonly startTasks = (): void => {
    const { schedule } = this;
    while (this.canStart()) {
      // Handlers that await no I/O would otherwise keep the event loop for as long as messages wait.
      if (!iteratorBudget.allows())
        return iteratorBudget.defer(() => this.scope.runInAsyncScope(this.startTasks));
      const task = this.alone ?? new Task(schedule.take(this.settings.size));
      if (schedule.size === 0 && this.batchTimer) {
        clearTimeout(this.batchTimer);
        this.batchTimer = undefined;
        this.overdue = false;
      }
      if (task.messages.length > 0) this.startTask(task);
    }
    this.starting = false;
    this.intake.refill();
    this.shutdown?.advance();
    if (this.active === 0) iteratorBudget.pause();
  };

  private screen(message: Held, lane: Lane): "take" | "skip" | "wait" {
    const { filter } = this.settings;
    if (message.stage === "done") return "skip";
    if (message.ownDetour) message.restore();
    if (filter && message.settlement === undefined) {
      // A repeat waits for the outcome of its first copy. A lane that is locked already will be screened again.
      const first = lane.locks === 0;
      if (filter.screen(message, () => first && this.onRepeatDecided(message, lane))) return "take";
      if (message.unsettled) {
        if (first) this.schedule.lock(lane);
        if (lane.key !== undefined) return "wait";
        message.stage = "taken";
        return "skip";
      }
    }
    if (message.settlement === undefined) return "take";
    // By the filter, or by a handler that had timed out.
    this.finish(message);
    return "skip";
  }

  private onRepeatDecided(message: Held, lane: Lane): void {
    message.detour.requeued = true;
    if (lane.key !== undefined) this.schedule.unlock(lane);
    else if (message.stage === "taken") this.schedule.requeue([message]);
    // Not at once, since this is called from within an ack.
    queueMicrotask(() => this.advance());
  }

  private startTask(task: Task): void {
    const { suspectAt } = this.policy;
    const suspects: Held[] = [];
    for (const message of task.messages) {
      message.task = task;
      const { deliveries } = message;
      if (deliveries >= suspectAt && deliveries !== message.detour.history.expected) suspects.push(message);
    }
    if ((task.messages[0].ownDetour?.mark ?? -1) >= 0) this.alone = task;
    task.active = task !== this.alone || this.active === 0;
    if (!task.active) return;
    this.active++;
    if (task === this.alone || (suspects.length > 0 && this.trials.usable))
      void this.startTrial(task, suspects);
    else this.run(task);
  }

  private async startTrial(task: Task, suspects: Held[]): Promise<void> {
    const { trials, policy } = this;
    const { messages } = task;
    const [{ deliveries, detour }] = messages;
    const alone = task === this.alone;
    // Another crash on the last delivery would leave no dead letter.
    const isKiller = alone && detour.mark! >= (deliveries >= policy.maxDeliveries ? 1 : 2);
    const outcome = (task.outcome = deferred());
    let removed: Promise<unknown> = outcome;
    if (!alone) await trials.lookUp(suspects);
    const runs = !isKiller && (alone || suspects.every(({ detour }) => (detour.mark ?? -1) < 0));
    if (runs) ({ removed } = await trials.begin(alone ? messages : suspects, outcome));
    void removed.then(() => {
      if (alone) this.alone = undefined;
      this.advance();
    });
    if (task.over) return;
    if (runs && !this.paused && this.shutdown?.mayStart !== false && this.driver.ready) return this.run(task);
    this.end(task);
    const cause = `the process ended ${detour.mark} times while this message alone was being handled`;
    if (isKiller)
      void this.outcomes.giveUp(messages[0], { reason: "unsettled", cause, attempts: deliveries - 1 });
    else this.schedule.requeue(messages);
  }

  private run(task: Task): void {
    task.started = true;
    this.stats.inFlight += task.messages.length;
    this.driver.start(task);
  }

  /** Frees a task's place among `concurrency`. */
  deactivate(task: Task): void {
    if (!task.active) return;
    task.active = false;
    this.active--;
    if (task.started) this.stats.inFlight -= task.messages.length;
    if (this.active === 0 && !this.starting && this.schedule.size === 0) iteratorBudget.pause();
  }

  /** Takes a task's messages back. The caller decides what becomes of them, and then calls `advance`. */
  end(task: Task): void {
    this.deactivate(task);
    task.over = true;
    task.outcome?.resolve();
    if (task === this.alone && !task.outcome) this.alone = undefined;
    for (const message of task.messages) message.task = undefined;
  }

  /** Lets go of a message, which is settled if it can be. */
  finish(message: Held): void {
    const { stage, ownDetour } = message;
    if (stage === "done") return;
    this.held.delete(message);
    this.intake.free(message);
    if (stage === "taken") this.schedule.unlock(message.lane!);
    if (ownDetour && message.settlement === "nak") this.blame.remember(message, ownDetour.history);
    if (message.settlement === undefined) this.settings.filter?.onSettled(message, "nak");
  }

  /** The messages that the application does not have, and that are not being given up. */
  waiting(): Held[] {
    return this.held.all().filter(({ task, ownDetour }) => !task && !ownDetour?.givingUp);
  }

  /** Empties the gate and the schedule. The caller lets go of every message in `waiting()`. */
  clearWaiting(): void {
    this.gate?.reset();
    this.schedule.clear();
    this.outcomes.cancelRetries();
  }

  /** The server has settled or lost some held messages, and does not say which. The others will come again. */
  handBackInDoubt(): void {
    const floor = this.consumer.cached.ack_floor.stream_seq;
    const waiting = this.waiting();
    if (this.shutdown || waiting.some((each) => each.seq > floor && this.isLastDelivery(each))) return;
    this.clearWaiting();
    for (const message of waiting) this.handBack(message);
  }

  isLastDelivery({ deliveries }: Held): boolean {
    return deliveries >= this.policy.maxDeliveries;
  }

  private tryHandBack(messages: Held[]): boolean {
    if (messages.some((message) => this.isLastDelivery(message))) return false;
    for (const message of messages) this.handBack(message);
    // After the caller has had its say on what to pull.
    queueMicrotask(() => this.advance());
    return true;
  }

  private handBack(message: Held): void {
    this.stats.add("handedBack");
    message.sendNak(0);
    this.finish(message);
  }

  /** In an order, another worker could not start them sooner. */
  private shed(count: number): void {
    if (!this.gate)
      this.tryHandBack(
        this.waiting()
          .filter(({ ownDetour }) => !ownDetour?.requeued)
          .slice(-count),
      );
  }

  private onInfo(info: ConsumerInfo): void {
    if (this.shutdown) return;
    try {
      // It may have been updated or recreated. A `max_deliver` below `maxAttempts` only makes retries stay here.
      checkConfig(info.config, {});
    } catch (error) {
      return this.onFatal(asError(error));
    }
    this.policy = failurePolicy(this.settings.failures, info.config);
    this.readClock(info);
    this.keepAlive.run();
    if (info.num_ack_pending === 0) this.stats.setbacks = 0;
    this.gate?.review(info);

    // A message that was deleted or purged would be retried, or keep others waiting, for ever.
    const stuck = this.held.all().filter((each) => each.stage === "gated" || each.ownDetour?.requeued);
    const gone = stuck.some(({ seq, unsettled }) => unsettled && seq <= info.ack_floor.stream_seq);
    if (!gone && (stuck.length === 0 || info.num_ack_pending >= this.held.countedIn(info))) return;
    for (const { detour } of stuck) detour.doubted = true;
    this.handBackInDoubt();
    this.advance();
  }

  private readClock({ ts }: ConsumerInfo): void {
    this.serverClock = (ts ? Number(nanosOf(ts)) / 1e6 : Date.now()) - performance.now();
  }

  private warnOfSharing(): void {
    if (this.consumer.pins || grouped.has(this.consumer)) return;
    warnAbout(
      this.consumer,
      "another client shares it, so ordered workers take turns, which is slow. Give each replica its own partitions " +
        "with js.joinGroup(), or pin the consumer, or pass 'ordered: false' to keep order only within each worker",
    );
  }

  onFatal(error: Error): void {
    if (this.shutdown) return;
    this.failure = error;
    this.core.log.error?.(`consumer ${this.consumer.name}: stopping: ${error.message}`);
    this.stopBy(performance.now() + this.settings.fatalTimeout);
  }

  onReconnect(): void {
    this.gate?.onInterrupted();
  }

  onDrain({ deadline }: DrainLimits): Promise<unknown> {
    return this.stopBy(deadline).result;
  }

  onClose(): void {
    this.stopBy(performance.now()).onClose();
  }

  /** Stops pulling, hands back what waits, and gives the rest until the deadline. The earliest deadline counts. */
  stopBy(deadline: number): Shutdown {
    if (!this.shutdown) {
      const { core } = this;
      this.paused = false;
      this.watch.stop();
      this.shutdown = new Shutdown(this);
      void this.shutdown.result.then(async () => {
        core.removeListener(this);
        clearTimeout(this.batchTimer);
        this.keepAlive.stop();
        this.stats.close();
        this.ended.resolve(this.failure ?? (core.isClosed() ? await core.closed : undefined));
      });
      // Not from here, where the caller does not expect a handler to run.
      queueMicrotask(() => this.advance());
    }
    this.shutdown.endBy(deadline);
    return this.shutdown;
  }
}
