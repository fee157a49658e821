import { ClosedConnectionError, InvalidOperationError } from "@nats-io/nats-core";
import type { DrainTerms, Participant } from "../connection/participant";
import type { Protocol } from "../connection/protocol";
import { within } from "../util/waiting";
import { checkDuration, invalid, timeoutOr } from "../errors/arguments";
import type { Delivery, JsMsg } from "../jetstream/acks/message";
import { checkKnownOptions } from "../errors/names";
import { classify } from "../jetstream/api";
import { type Health, healthOf } from "../processing/health";
import { Handover } from "./handover";
import { Intake, type IntakeSettings } from "./intake";
import { persist } from "./persist";
import { Settler, type SettlerParts } from "./settler";
import { type Supervised, Supervisor } from "./supervisor";
import type { Receiver, ReceiverStatus } from "./types";

/** Longer than an election after a leader is killed. */
const ACK_TIMEOUT = 15_000;
const NAK_DELAY = 1000;
const CLOSE_TIMEOUT = 10_000;
/** How long `remove()` waits for a batch to be asked for: by a loop that has begun, and by one that has not. */
const READER_PATIENCE = { begun: 5000, unread: 1000 };

export class BatchReceiver implements Receiver, Participant {
  private readonly protocol: Protocol;
  private readonly supervisor: Supervisor;
  private readonly settler: Settler;
  private readonly intake: Intake;
  private readonly handover: Handover;
  private closing: Promise<void> | undefined;
  private ended = false;
  /** While it is `deleting`, nothing more is handed over: its acks could not be confirmed. */
  private removal: "none" | "handing-over" | "deleting" | "done" = "none";

  constructor(
    readonly id: string,
    private readonly parts: IntakeSettings & SettlerParts & Supervised,
    private readonly releaseId: () => void,
  ) {
    this.protocol = parts.host.context.protocol;
    const onError = (error: Error): void => this.supervisor.report(error);
    const onFatal = (error: Error): void => this.end({ type: "fatal-error", error });
    this.supervisor = new Supervisor(id, parts, { onMissing: () => this.intake.drop(), onFatal });
    this.settler = new Settler(parts, onError);
    this.handover = new Handover(() => (this.removal === "deleting" ? undefined : this.intake.take()));
    this.intake = new Intake(parts, {
      onBatch: () => this.handover.serve(),
      onHopeless: (message) => this.settler.giveUp(message, "unsettled", "no batch with it was acknowledged"),
      onNotification: (notification) => this.supervisor.onNotification(notification),
      onError,
      onFatal,
    });
    this.protocol.participants.add(this);
    if (!this.protocol.connected) this.onDisconnect();
  }

  [Symbol.asyncIterator](): AsyncIterableIterator<JsMsg[], undefined> {
    const iterator: AsyncIterableIterator<JsMsg[], undefined> = {
      next: () => this.handover.next(),
      return: () => {
        this.intake.stop();
        this.intake.handBack(this.handover.revoke());
        void this.close();
        return Promise.resolve({ value: undefined, done: true });
      },
      [Symbol.asyncIterator]: () => iterator,
    };
    return iterator;
  }

  async acknowledgeAndResume(options?: { timeout?: number }): Promise<void> {
    const timeout = timeoutOr(ACK_TIMEOUT, checkKnownOptions(options, ["timeout"]).timeout);
    await this.settle("acknowledgeAndResume", (batch) => this.settler.acknowledge(batch, timeout));
  }

  async nakAndResume(delay = NAK_DELAY, cause: unknown = "nakAndResume() was called"): Promise<void> {
    checkDuration("delay", delay);
    await this.settle("nakAndResume", (batch) => this.settler.reject(batch, delay, cause));
  }

  status(): AsyncIterable<ReceiverStatus> {
    return this.supervisor.listen();
  }

  health(): Health {
    const { intake, supervisor, handover } = this;
    return healthOf(this.protocol, {
      ready: this.removal === "none" && supervisor.current.type === "ok" && intake.healthy,
      inFlight: handover.batch?.length ?? 0,
      pending: intake.backlog.read(),
    });
  }

  async close(options?: { timeout?: number }): Promise<void> {
    const timeout = checkDuration(
      "timeout",
      checkKnownOptions(options, ["timeout"]).timeout ?? CLOSE_TIMEOUT,
    );
    await this.closeBy(performance.now() + timeout);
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
    this.intake.pause(true);
    try {
      await unlessAborted(this.handOverRest(signal), signal);
      await unlessAborted(this.deleteAll(signal), signal);
    } catch (error) {
      this.removal = "none";
      if (this.ended) this.supervisor.end();
      else this.supervisor.mute(false);
      this.intake.pause(false);
      throw error;
    }
    this.removal = "done";
    this.intake.drop();
    this.end();
  }

  onDisconnect(): void {
    this.supervisor.onDisconnect();
  }

  onReconnect(): void {
    this.supervisor.check();
  }

  onDrain({ deadline }: DrainTerms): Promise<unknown> {
    return this.closeBy(deadline);
  }

  onClose(): void {
    this.letGo();
    // Only then is it known whether the connection failed.
    void this.protocol.closed.then((error) => this.end(error ? { type: "fatal-error", error } : undefined));
  }

  private async settle(method: string, action: (batch: Delivery[]) => Promise<void>): Promise<void> {
    if (this.protocol.isClosed()) throw new ClosedConnectionError();
    const batch = this.handover.beginSettling(method);
    try {
      await action(batch);
    } catch (error) {
      this.supervisor.check();
      throw error;
    } finally {
      this.intake.release(batch);
      this.handover.endSettling();
    }
  }

  /** A later call may bring the deadline forward. */
  private async closeBy(deadline: number): Promise<void> {
    this.closing ??= this.windDown(deadline);
    await within(this.closing, deadline);
    this.end();
  }

  private async windDown(deadline: number): Promise<void> {
    const { protocol, handover, intake } = this;
    intake.stop();
    while (handover.batch && !this.ended) await handover.changed();
    if (this.ended) return;
    await this.settler.finish(deadline);
    if (!protocol.connected || protocol.isClosed()) return;
    await intake.loop.settled();
    await protocol.flush().catch(() => undefined);
  }

  private async handOverRest(signal: AbortSignal | undefined): Promise<void> {
    const { protocol, handover, intake } = this;
    // What the server has sent is then here. Without a connection there is no more to come.
    if (protocol.connected && !this.ended) await protocol.flush().catch(() => undefined);
    while ((handover.batch || intake.size > 0) && !signal?.aborted) {
      const patience = handover.read ? READER_PATIENCE.begun : READER_PATIENCE.unread;
      if (await within(handover.changed(), performance.now() + patience)) continue;
      const problem = handover.batch
        ? "waits for the open batch"
        : `drops ${intake.size} messages that no loop takes`;
      protocol.log.info?.(`warning: receiver ${this.id}: remove() ${problem}`);
      if (!handover.batch) break;
    }
    if (signal?.aborted) return;
    this.removal = "deleting";
    this.supervisor.mute(true);
  }

  private async deleteAll(signal: AbortSignal | undefined): Promise<void> {
    const { destination, bucket } = this.parts;
    const unlessMissing = (error: unknown): void => {
      if (classify(error) !== "missing") throw error;
    };
    // A message that is being given up may exist only for this consumer.
    await this.settler.disposed();
    await persist(
      this.protocol,
      (timeout) => destination.delete(timeout).catch(unlessMissing),
      Infinity,
      signal,
    );
    if (bucket) await persist(this.protocol, () => bucket.purge().catch(unlessMissing), Infinity, signal);
  }

  /** Hands back all that is unsettled. */
  private letGo(): void {
    this.intake.stop();
    this.intake.handBack(this.handover.revoke());
    this.settler.stop();
  }

  private end(fatal?: ReceiverStatus & { error: Error }): void {
    if (!this.ended) {
      this.ended = true;
      this.letGo();
      this.protocol.participants.delete(this);
      this.releaseId();
      this.handover.end(fatal?.error);
      if (fatal) this.supervisor.end(fatal);
    }
    // A removal that outlasts the loop still reports its end.
    if (this.removal === "done") this.supervisor.end({ type: "removed" });
    else if (this.removal === "none") this.supervisor.end();
  }
}

function unlessAborted(work: Promise<void>, signal: AbortSignal | undefined): Promise<void> {
  if (!signal) return work;
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal.reason as Error);
    if (signal.aborted) abort();
    signal.addEventListener("abort", abort, { once: true });
    void work.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
  });
}
