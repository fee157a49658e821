import { AsyncResource } from "node:async_hooks";
import type { ConsumerInfo } from "@nats-io/jetstream";
import { deferred } from "@nats-io/nats-core";
import { asError } from "../../binding/errors/status";
import type { ConnectionListener, CoreConnection, DrainLimits } from "../../client/connection/core";
import type { PullHandle } from "../../client/jetstream/consumer/consumers";
import { iteratorBudget } from "../../util/time-budget";
import { ConsumerWatch } from "../watch";
import { checkConfig } from "./checks";
import { Intake } from "./intake";
import { errorOf } from "./invoke";
import { KeepAliveTimer } from "./keep-alive";
import { type MessageOwner, Task, WorkerMessage } from "./message";
import { OrderGate } from "./order/gate";
import { OutageDetector } from "./outage";
import { Outcomes } from "./outcomes";
import type { Driver, RunnerParts, RunnerSettings } from "./parts";
import { Pin } from "./pin";
import { type FailurePolicy, failurePolicy } from "./policy";
import { RemovalCheck } from "./removed";
import { Schedule } from "./schedule";
import { Shutdown } from "./shutdown";
import { Stats } from "./stats";
import { HeldMessages } from "./transitions";
import { TrialRuns } from "./trial-runs";

/**
 * Runs `process`, `processBatch` and receivers. One message goes through these steps:
 *
 * 1. `onMessage` gets it from the `Intake`. In an ordered worker it must pass the `OrderGate`.
 * 2. `enqueue` computes its key, and puts it in the `Schedule`.
 * 3. `startTasks` takes it from there when a handler is free, and gives it to the `Driver` in a task.
 * 4. The driver calls `end`, and then has `Outcomes` ack it, retry it or give it up.
 * 5. `onDone` frees its place in the window.
 *
 * Each step changes its state through `HeldMessages`, and is followed by `advance`.
 */
export class Runner implements RunnerParts, ConnectionListener {
  readonly core: CoreConnection;
  readonly outages = new OutageDetector();
  readonly outcomes: Outcomes = new Outcomes(this);
  readonly schedule: Schedule;
  readonly held: HeldMessages;
  readonly intake: Intake;
  readonly removals: RemovalCheck;
  readonly stats: Stats;
  readonly trials: TrialRuns;
  readonly pin: Pin | undefined;
  readonly gate: OrderGate | undefined;
  watch!: ConsumerWatch;
  /** Resolves after a stop, with the error that caused it, if one did. */
  readonly ended = deferred<void | Error>();
  /** By the consumer's current settings. */
  policy: FailurePolicy;
  shutdown: Shutdown | undefined;
  paused = false;
  /** The tasks that count towards `concurrency`. */
  active = 0;
  private readonly owner: MessageOwner;
  private readonly keepAlive: KeepAliveTimer;
  private failure: Error | undefined;
  /** The async context in which the runner was made. Every task starts from it, whatever set it off. */
  private readonly scope = new AsyncResource("nats-native");
  /** True while `startTasks` runs, or waits for its turn to. */
  private starting = false;
  private batchTimer: NodeJS.Timeout | undefined;
  /** Queued messages up to this ticket have waited long enough for their batch to fill. */
  private overdueThrough = 0;
  private lastDelivery = 0;
  /** How many more messages the server had at the last delivery. */
  private backlog = 0;

  constructor(
    readonly consumer: PullHandle,
    readonly settings: RunnerSettings,
    readonly driver: Driver,
  ) {
    const { filter, reader, keyOf, concurrency, failures } = settings;
    const group = reader.pull?.group;
    this.core = consumer.context.core;
    this.policy = failurePolicy(failures, consumer.cached.config);
    this.schedule = new Schedule(concurrency, {
      batchLimitOf: (message) => this.outages.batchLimitOf(message),
      take: (message) => this.take(message),
    });
    this.held = new HeldMessages(this.schedule, {
      onRetryDue: () => this.advance(),
      onDone: (message) => this.onDone(message),
    });
    this.removals = new RemovalCheck(consumer, this.held);
    this.pin = group === undefined ? undefined : new Pin(consumer, group, () => this.intake.pinId);
    this.keepAlive = new KeepAliveTimer(consumer, this.held, settings.keepAliveMax, this.pin);
    this.intake = new Intake(
      consumer,
      this.held,
      { ...reader, keepAlive: this.keepAlive.terms, Message: WorkerMessage },
      {
        onMessage: (message) => this.onMessage(message as WorkerMessage),
        onSettled: filter?.onSettled,
        onSurplus: (count) => this.shed(count),
        onNotification: driver.onNotification?.bind(driver),
        findConsumer: driver.findConsumer?.bind(driver),
        onFatal: (error) => this.onFatal(error),
      },
    );
    this.gate = settings.ordered ? new OrderGate(this) : undefined;
    this.trials = new TrialRuns(this);
    this.stats = new Stats(this);
    // A term from a handler that has timed out is acted on when the message is next taken.
    const onTerm = (message: WorkerMessage): unknown =>
      message.state === "running" && this.outcomes.reject(message);
    this.owner = {
      withholdsNak: (message) => keyOf !== undefined || this.outcomes.needsLetterAtNak(message),
      onTerm: failures.deadLetter ? onTerm : undefined,
    };
  }

  /** Throws what the first pull does. */
  start(): void {
    this.intake.open();
    this.gate?.lapse.start();
    this.watch = new ConsumerWatch(this.consumer, {
      isBusy: () => this.held.size > 0 || this.paused || this.consumer.pins || this.gate?.blocked === true,
      onInfo: () => this.onInfo(this.consumer.cached),
      onMissing: () => this.intake.checkConsumer(),
    });
    this.keepAlive.run();
    this.stats.open();
    this.core.addListener(this);
  }

  private onMessage(message: WorkerMessage): void {
    const { held, gate, intake } = this;
    const { deliverySequence, deliveries } = message;
    message.owner = this.owner;
    intake.onArrival();
    this.watch.note(message);
    this.backlog = message.batch.pending(message.at);
    if (deliverySequence <= this.lastDelivery && deliveries === 1) this.onReset(message);
    this.lastDelivery = deliverySequence;
    gate?.observe(message);
    const earlier = this.settings.keepAliveMax !== undefined && held.earlierCopy(message);
    if (earlier) {
      // Keep-alive came too late, as after a lost connection. One ack settles both deliveries.
      if (earlier.unsettled) held.adopt(earlier, message);
      if (!earlier.unsettled || earlier.task?.expired) message.release();
      intake.free();
    } else {
      held.arrive(message);
      if (deliveries > 1) this.outages.recall(message);
      // A message that is not enqueued stays `gated`, until the gate admits it or a stop hands it back.
      if (message.ownRetry?.history.exhausted) this.outcomes.exhaust(message, undefined);
      else if (!this.shutdown && (!gate || gate.checkArrival(message))) this.enqueue(message);
    }
    this.advance();
  }

  /** The consumer has gone back to this message, so the copies that it will deliver again are void. */
  private onReset({ seq, deliverySequence, timestampNanos }: WorkerMessage): void {
    this.gate?.onReset(seq);
    for (const each of this.held.all()) {
      // An older copy with a higher sequence is of a stream that was since recreated, and will not come again.
      const replayed = each.seq >= seq && each.timestampNanos >= timestampNanos;
      if (replayed && each.deliverySequence >= deliverySequence) this.held.invalidate(each, "reset");
    }
  }

  enqueue(message: WorkerMessage): void {
    const { keyOf, filter } = this.settings;
    // Known duplicates are acked now. `take` screens again, and then claims the message's id.
    if (filter?.screen(message) === false) return this.held.finish(message);
    let key: string | undefined;
    try {
      key = keyOf?.(message);
    } catch (thrown) {
      message.retry.keyError = errorOf(thrown);
    }
    // `key` may have closed the connection.
    if (message.state === "gated") this.held.enqueue(message, key);
  }

  /** Follows every change: starts what can start, asks for more, and ends a stop that has nothing left. */
  advance(): void {
    const { size, wait } = this.settings;
    this.shutdown?.advance();
    if (size > 1 && this.held.count("queued") > 0 && this.schedule.tickets > this.overdueThrough)
      this.batchTimer ??= setTimeout(this.onBatchOverdue, wait).unref();
    if (!this.starting && this.canStart()) {
      this.starting = true;
      this.scope.runInAsyncScope(this.startTasks);
    } else {
      this.refill();
    }
    this.driver.onChange?.();
  }

  private readonly onBatchOverdue = (): void => {
    this.overdueThrough = this.schedule.tickets;
    this.batchTimer = undefined;
    this.advance();
  };

  /** Whether the application may be given a task, if one is ready. */
  get mayStart(): boolean {
    if (this.paused || this.shutdown?.mayStart === false || !this.driver.ready) return false;
    return this.gate === undefined || this.gate.lapse.isSafe;
  }

  /** Whether a handler is free, and every waiting message is behind its key, due for a retry, or being given up. */
  get lacksWork(): boolean {
    const { held, settings } = this;
    if (held.size === held.count("running") || held.count("gated") > 0 || !this.hasFreeHandler) return false;
    // Batches without a key have one order, in which no later message could start.
    return (
      (settings.keyed || !settings.keyOf) && !this.schedule.hasFresh && this.driver.ready && !this.paused
    );
  }

  private get hasFreeHandler(): boolean {
    return this.active + this.held.reserved < this.settings.concurrency;
  }

  private lookAhead(): void {
    const { held, settings } = this;
    this.intake.lookAhead(held.count("running") + held.reserved * settings.size, this.backlog);
  }

  private refill(): void {
    const { held, intake } = this;
    if (this.lacksWork) this.lookAhead();
    else if (held.size === held.count("running")) intake.askFor(0);
    intake.refill();
  }

  private canStart(): boolean {
    const { alone } = this.trials;
    if (alone) return !alone.active && !alone.over && this.active === 0 && this.mayStart;
    const { size } = this.settings;
    const first = this.hasFreeHandler && this.schedule.first;
    if (!first || !this.mayStart) return false;
    if (
      size === 1 ||
      first.ticket <= this.overdueThrough ||
      this.schedule.canFill(size) ||
      this.intake.isFull
    )
      return true;
    return first.ownRetry?.requeued === true && !first.ownRetry.history.limitedByOutage;
  }

  private readonly startTasks = (): void => {
    const { schedule, held, trials } = this;
    do {
      // Handlers that await no I/O would otherwise keep the event loop for as long as messages wait.
      if (!iteratorBudget.allows()) {
        this.refill();
        return iteratorBudget.defer(this.resumeTasks);
      }
      // Retries alone can keep every handler busy, and must not keep new messages out.
      if (this.lacksWork) this.lookAhead();
      const task = trials.alone ?? new Task(schedule.take(this.settings.size));
      if (this.batchTimer && held.count("queued") === 0) {
        clearTimeout(this.batchTimer);
        this.batchTimer = undefined;
      }
      if (task.messages.length > 0) this.startTask(task);
    } while (this.canStart());
    this.starting = false;
    this.refill();
    this.shutdown?.advance();
    if (this.active === 0) iteratorBudget.pause();
  };

  private readonly resumeTasks = (): void => {
    this.starting = false;
    this.advance();
  };

  /** Takes a queued message for a task. False if it turns out to be settled, or a duplicate. */
  private take(message: WorkerMessage): boolean {
    const { held, settings } = this;
    if (message.ownRetry) message.restore();
    const settled = message.settlement !== undefined;
    if (!settled && settings.filter?.screen(message, this.onFirstCopySettled) === false) {
      if (!message.unsettled) held.finish(message);
      // Behind a message of its key it stays queued. Its lock would keep that message from being retried.
      else if (message.lane!.locks === 0) held.waitForFirstCopy(message);
      return false;
    }
    held.start(message);
    // By `key`, or by a handler that had timed out.
    if (settled) this.outcomes.applySettlements([message]);
    return !settled;
  }

  private readonly onFirstCopySettled = (repeat: unknown): void => {
    const message = repeat as WorkerMessage;
    if (message.state !== "retry-wait" && message.state !== "queued") return;
    if (!message.unsettled) this.held.finish(message);
    else if (message.state === "retry-wait") this.held.requeue([message]);
    // Not at once, since this is called from within an ack.
    queueMicrotask(() => this.advance());
  };

  private startTask(task: Task): void {
    for (const message of task.messages) message.task = task;
    task.active = !this.trials.reserveIfMarked(task);
    if (!task.active) return;
    this.active++;
    if (!this.trials.startIfSuspect(task)) this.run(task);
  }

  /** Gives an active task to the application. */
  run(task: Task): void {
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
    if (this.active === 0 && !this.starting && !this.schedule.first) iteratorBudget.pause();
  }

  /** Takes a task's messages back. The caller decides what becomes of them, and then calls `advance`. */
  end(task: Task): void {
    this.deactivate(task);
    task.over = true;
    this.trials.onEnded(task);
    for (const message of task.messages) message.task = undefined;
  }

  private onDone(message: WorkerMessage): void {
    const { ownRetry, unsettled } = message;
    this.intake.free();
    this.gate?.onDone(message);
    if (unsettled) this.settings.filter?.onSettled(message, "nak");
    if (!ownRetry) return;
    if (message.settlement === "nak" || message.stale === "lapsed")
      this.outages.remember(message, ownRetry.history);
    else this.outages.endTurn(message);
  }

  /** Hands back surplus messages. In an order, another worker could not start them sooner. */
  private shed(count: number): void {
    if (this.gate) return;
    const unstarted = this.held.in("queued").filter(({ ownRetry }) => !ownRetry?.requeued);
    this.outcomes.tryHandBack(unstarted.slice(-count));
    queueMicrotask(() => this.advance());
  }

  private onInfo(info: ConsumerInfo): void {
    if (this.shutdown) return;
    try {
      // The consumer may have been updated or recreated. A `max_deliver` below `maxAttempts` only keeps retries here.
      checkConfig(info.config, {});
    } catch (error) {
      return this.onFatal(asError(error));
    }
    this.policy = failurePolicy(this.settings.failures, info.config);
    this.keepAlive.run();
    this.gate?.onInfo(info);
    this.stats.onInfo(info);
    void this.removals.checkRetries(info).then(() => this.advance());
  }

  onFatal(error: Error): void {
    if (this.shutdown) return;
    this.failure = error;
    this.core.log.error?.(`consumer ${this.consumer.name}: stopping: ${error.message}`);
    this.stopBy(performance.now() + this.settings.fatalTimeout);
  }

  onReconnect(): void {
    this.gate?.onReconnect();
    this.advance();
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
        this.gate?.lapse.stop();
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
