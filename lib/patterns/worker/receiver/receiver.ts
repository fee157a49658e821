import { type ConsumerInfo, JetStreamError } from "@nats-io/jetstream";
import { ClosedConnectionError, InvalidOperationError } from "@nats-io/nats-core";
import type { IdBucket } from "../../dedupe/bucket";
import { checkDuration, checkKnownOptions, invalid, timeoutOr } from "../../../util/arguments";
import { asError, KeepAliveExpiredError } from "../../../binding/errors/status";
import type { CoreConnection } from "../../../client/connection/core";
import type { JsMsg } from "../../../client/jetstream/acks/message";
import { classify } from "../../../client/jetstream/api";
import type { PullHandle } from "../../../client/jetstream/consumer/consumers";
import { ConsumerConfigError } from "../../errors";
import type { WorkerHealth } from "../../health";
import { checkConfig } from "../checks";
import type { Task, WorkerMessage } from "../message";
import { isFromLeader } from "../order/lapse";
import type { RunnerSettings } from "../parts";
import { Runner } from "../runner";
import { confirmAcks, saveIds } from "./acknowledge";
import type { Destination } from "./destination";
import { BatchIterator, type BatchResult } from "./iterator";
import { deleteAll, handOverRest, unlessAborted } from "./removal";
import { StatusBroadcast } from "./status";
import type { Receiver, ReceiverStatus } from "./types";
import { warn } from "../../warn";

/** Longer than an election after a leader is killed. */
const ACK_TIMEOUT_MS = 15_000;
const NAK_DELAY_MS = 1000;
const CLOSE_TIMEOUT_MS = 10_000;

export interface ReceiverParts {
  destination: Destination;
  bucket: IdBucket | undefined;
  releaseId(): void;
}

/** An iterator over a runner's tasks. */
export class BatchReceiver implements Receiver {
  private readonly core: CoreConnection;
  private readonly runner: Runner;
  private readonly statuses: StatusBroadcast;
  private readonly iterator = new BatchIterator();
  private expiry: NodeJS.Timeout | undefined;
  /** While it is `deleting`, nothing more is handed over: its acks could not be confirmed. */
  private removal: "none" | "handing-over" | "deleting" | "done" = "none";

  constructor(
    readonly id: string,
    private readonly parts: ReceiverParts,
    consumer: PullHandle,
    settings: RunnerSettings,
  ) {
    const core = (this.core = consumer.context.core);
    const statuses = (this.statuses = new StatusBroadcast(id, core.log));
    const isReady = (): boolean => this.iterator.ready && this.removal !== "deleting";
    this.runner = new Runner(consumer, settings, {
      get ready(): boolean {
        return isReady();
      },
      start: (task) => this.yield(task),
      backoff: () => NAK_DELAY_MS,
      report: (error) => statuses.report(error),
      onChange: () => this.iterator.onChange(),
      onStopping: (deadline) => (this.removal === "done" ? Promise.resolve() : this.saveIds(deadline)),
      findConsumer: (timeout, signal) => this.findConsumer(timeout, signal),
      onNotification: (event) => {
        if (event.type === "exceeded_limits") statuses.report(new JetStreamError(event.description));
      },
    });
    this.runner.start();
    const listener = {
      onDisconnect: (): void => statuses.set({ type: "connecting" }),
      onReconnect: (): void => this.runner.intake.checkConsumer(),
    };
    core.addListener(listener);
    if (!core.connected) listener.onDisconnect();
    void this.runner.ended.then((error) => {
      core.removeListener(listener);
      this.onEnded(error ?? undefined);
    });
  }

  [Symbol.asyncIterator](): AsyncIterableIterator<JsMsg[], undefined> {
    const { runner, iterator } = this;
    const loop: AsyncIterableIterator<JsMsg[], undefined> = {
      next: (): Promise<BatchResult> => {
        const next = iterator.next();
        runner.advance();
        return next;
      },
      return: () => {
        const shutdown = runner.stopBy(performance.now() + CLOSE_TIMEOUT_MS);
        if (iterator.task && !iterator.settling)
          shutdown.abort(iterator.task, new Error("the loop has ended"));
        runner.advance();
        return Promise.resolve({ value: undefined, done: true });
      },
      [Symbol.asyncIterator]: () => loop,
    };
    return loop;
  }

  async acknowledgeAndResume(options?: { timeout?: number }): Promise<void> {
    const timeout = timeoutOr(ACK_TIMEOUT_MS, checkKnownOptions(options, ["timeout"]).timeout);
    const { core, runner } = this;
    const { bucket } = this.parts;
    const started = performance.now();
    const task = this.beginSettling("acknowledgeAndResume");
    task.committed = true;
    task.outcome?.resolve();
    // An ack by hand was not confirmed, and repeating it is harmless.
    const acked = task.messages.filter(({ settlement = "ack" }) => settlement === "ack");
    try {
      // The ids go first: a crash between the two then leaves redeliveries that the filter knows.
      if (bucket) for (const message of acked) runner.settings.filter?.onSettled(message, "ack");
      let unsaved = bucket && (await saveIds(core, bucket, started + timeout / 2));
      // The application has stored the batch, so it is acked even if its ids could not be saved yet.
      await confirmAcks(core, acked, started + timeout, (unanswered) => this.checkForReset(unanswered));
      unsaved &&= await saveIds(core, bucket, started + timeout);
      if (unsaved) throw unsaved;
    } catch (error) {
      runner.intake.checkConsumer();
      throw error;
    } finally {
      runner.end(task);
      runner.outcomes.succeeded(task.messages);
      this.iterator.endSettling();
      runner.advance();
    }
  }

  async nakAndResume(delay = NAK_DELAY_MS, cause: unknown = "nakAndResume() was called"): Promise<void> {
    checkDuration("delay", delay);
    await this.settle("nakAndResume", (messages) => this.runner.outcomes.failed(messages, cause, delay));
  }

  async retryLater(ms: number): Promise<void> {
    checkDuration("ms", ms);
    await this.settle("retryLater", (messages) => this.runner.outcomes.postponed(messages, ms));
  }

  status(): AsyncIterable<ReceiverStatus> {
    return this.statuses.listen(this.statuses.current);
  }

  health(): WorkerHealth {
    const health = this.runner.stats.health();
    if (this.statuses.current.type === "ok") return health;
    return { ...health, ready: false, state: health.state === "running" ? "stalled" : health.state };
  }

  async close(options?: { timeout?: number }): Promise<void> {
    const timeout = checkKnownOptions(options, ["timeout"]).timeout ?? CLOSE_TIMEOUT_MS;
    this.runner.stopBy(performance.now() + checkDuration("timeout", timeout));
    await this.runner.ended;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async remove(options?: { signal?: AbortSignal }): Promise<void> {
    const { signal } = checkKnownOptions(options, ["signal"]);
    if (signal !== undefined && !(signal instanceof AbortSignal)) {
      throw invalid("signal", "must be an AbortSignal", signal);
    }
    if (!this.parts.destination.config) {
      throw new InvalidOperationError(
        `receiver ${this.id} is static: it was opened by name, so delete its consumer with jsm.consumers.delete()`,
      );
    }
    if (this.removal !== "none") {
      const state = this.removal === "done" ? "removed already" : "being removed";
      throw new InvalidOperationError(`receiver ${this.id} is ${state}`);
    }
    signal?.throwIfAborted();
    this.removal = "handing-over";
    const { core, runner, iterator } = this;
    runner.intake.pause(false);
    runner.advance();
    try {
      // What the server has sent is then here. Without a connection there is no more to come.
      if (core.connected && !core.isClosed())
        await unlessAborted(
          core.flush().catch(() => undefined),
          signal,
        );
      const report = (problem: string): void =>
        warn(this.core.log, `receiver ${this.id}: remove() ${problem}`);
      await unlessAborted(handOverRest(iterator, runner.held, signal, report), signal);
      signal?.throwIfAborted();
      this.removal = "deleting";
      await unlessAborted(deleteAll(this.core, this.parts, signal), signal);
    } catch (error) {
      this.removal = "none";
      if (iterator.ended) this.statuses.end();
      runner.intake.resume();
      runner.intake.checkConsumer();
      runner.advance();
      throw error;
    }
    this.removal = "done";
    this.dropWaiting();
    await this.close({ timeout: 0 });
    this.statuses.set({ type: "removed" });
    this.statuses.end();
  }

  private yield(task: Task): void {
    const { keepAliveMax } = this.runner.settings;
    const { messages } = task;
    this.iterator.give(task);
    task.call = {
      abort: (): void => {
        clearTimeout(this.expiry);
        this.iterator.endSettling();
      },
    };
    if (keepAliveMax === undefined) return;
    const expire = (): void => {
      task.expired = true;
      for (const message of messages) message.release();
      this.statuses.report(new KeepAliveExpiredError(messages[0].seq, messages[0].reply));
    };
    this.expiry = setTimeout(expire, keepAliveMax).unref();
  }

  private beginSettling(method: string): Task {
    if (this.core.isClosed()) throw new ClosedConnectionError();
    const task = this.iterator.beginSettling(method);
    clearTimeout(this.expiry);
    return task;
  }

  private async settle(method: string, decide: (messages: Task["messages"]) => void): Promise<void> {
    const { runner } = this;
    const task = this.beginSettling(method);
    runner.end(task);
    decide(task.messages);
    runner.advance();
    // Saves the ids of the messages that were acked by hand.
    await this.saveIds(performance.now() + runner.consumer.context.timeout);
    this.iterator.endSettling();
    runner.advance();
  }

  /** The server does not answer an ack for a sequence that its consumer has not reached. */
  private async checkForReset(unanswered: WorkerMessage[]): Promise<void> {
    const { consumer, held } = this.runner;
    // What arrives after the question may be of the replay.
    const before = held.all();
    const info = await consumer.probe().catch(() => undefined);
    if (!info || !isFromLeader(info)) return;
    const isAhead = ({ seq }: WorkerMessage): boolean => seq > info.delivered.stream_seq;
    if (unanswered.some(isAhead)) for (const each of before.filter(isAhead)) held.invalidate(each, "reset");
  }

  /** Forgets what waits, whose consumer is gone. */
  private dropWaiting(): void {
    const { runner } = this;
    for (const message of runner.held.waiting()) runner.held.invalidate(message, "removed");
    runner.advance();
  }

  private async saveIds(deadline: number): Promise<void> {
    const unsaved = await saveIds(this.core, this.parts.bucket, deadline);
    if (unsaved) this.statuses.report(unsaved);
  }

  /** The session's look-up of its consumer, whose outcome is the receiver's status. */
  private async findConsumer(timeout: number, signal: AbortSignal): Promise<ConsumerInfo> {
    const { consumer, settings } = this.runner;
    if (this.removal === "deleting" || this.removal === "done") return consumer.cached;
    try {
      const info = await this.parts.destination.refresh(consumer.cached, timeout);
      // The consumer may have been recreated, as one that would lose messages.
      checkConfig(info.config, settings.failures);
      if (!signal.aborted) this.statuses.set({ type: "ok" });
      return info;
    } catch (thrown) {
      if (!signal.aborted) this.onLookupFailed(asError(thrown));
      throw thrown;
    }
  }

  private onLookupFailed(error: Error): void {
    const kind = classify(error);
    if (error instanceof ConsumerConfigError || kind === "forbidden") return this.runner.onFatal(error);
    if (kind === "missing") this.dropWaiting();
    this.statuses.set({ type: kind === "missing" ? "destination-not-found" : "error", error });
  }

  private onEnded(error: Error | undefined): void {
    this.parts.releaseId();
    this.parts.bucket?.close();
    this.iterator.end(error);
    if (error) this.statuses.set({ type: "fatal-error", error });
    // A removal that outlasts the loop still reports its end.
    if (error || this.removal === "none") this.statuses.end();
  }
}
