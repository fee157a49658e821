import { MAX_TIMEOUT } from "../../util/arguments";
import { asError } from "../../binding/errors/status";
import { Backoff, retry } from "../../util/retry";
import type { DeadLetterCause } from "../dead-letters/format";
import { isTooLarge, storeLetter } from "../dead-letters/store";
import { DeadLetterError, MessageExhaustedError, MessageTerminatedError, StalledError } from "../errors";
import { type Lane, WorkerMessage } from "./message";
import type { RunnerParts } from "./parts";
import { nakDelay } from "./policy";

const MAX_LETTER_DELAY_MS = 5000;
const TOO_LARGE_DELAY_MS = 60_000;
/** The rest of a `term()` reason is in the dead letter. */
const MAX_TERM_REASON = 512;

export interface WithOutcomes extends RunnerParts {
  readonly outcomes: Outcomes;
}

/**
 * Decides what becomes of the messages of a task that has ended: an ack, a retry, a dead letter or a hand-back.
 * `giveUp` ends in a term, and `reject` and `abandon` lead to it. `exhaust` is the way out without a term.
 */
export class Outcomes {
  private outageReported = false;
  /** The messages whose term this worker has sent and counted while their handler was still running. */
  private readonly givenUp = new WeakSet<WorkerMessage>();

  constructor(private readonly runner: RunnerParts) {}

  succeeded(messages: WorkerMessage[]): void {
    const { core, held, settings } = this.runner;
    if (messages.length === 1) {
      ack(messages[0]);
    } else {
      if (settings.keyed) this.putOffBehindNaks(messages);
      core.acks.gather(() => messages.forEach(ack));
    }
    // Any that are left could not be acked: the connection has closed, or the consumer was reset.
    for (const message of this.applySettlements(messages)) held.finish(message);
  }

  postponed(messages: WorkerMessage[], delay: number): void {
    const { held, outages, settings, stats } = this.runner;
    stats.add("postponed");
    const left = this.applySettlements(messages);
    for (const message of left) {
      const { history } = message.retry;
      history.batchLimit = Math.min(history.batchLimit, messages.length);
      outages.endTurn(message);
    }
    // Without keys, any other message would meet the same fault.
    held.waitForRetry(left, delay, !settings.keyed);
  }

  /** `delay` is that of a receiver, whose application says when a batch should come again. */
  failed(messages: WorkerMessage[], cause: unknown, delay?: number): void {
    const { held, stats, policy, outages } = this.runner;
    stats.add("failed", messages.length);
    let left = this.applySettlements(messages);
    const thrower = WorkerMessage.thatThrew(cause);
    const unparsable = left.find((message) => message === thrower);
    if (unparsable && policy.deadLetter) {
      left = left.filter((message) => message !== unparsable);
      void this.giveUp(unparsable, { reason: "failed", cause, attempts: unparsable.retry.history.spent + 1 });
    } else if (messages.length === 1) {
      return left.forEach((message) => this.failedAlone(message, cause, unparsable !== undefined, delay));
    } else if (unparsable) {
      Object.assign(unparsable.retry.history, { batchLimit: 1, limitedByOutage: false });
    } else {
      for (const message of left) {
        const { history } = message.retry;
        // A receiver's batch comes again whole once, since each halving costs it a delay.
        const whole = delay !== undefined && history.batchLimit === Infinity;
        history.batchLimit = whole ? messages.length : Math.ceil(messages.length / 2);
        history.limitedByOutage = outages.failsOnlyInOutage(history) && delay !== undefined;
      }
    }
    stats.add("retried", left.length);
    if (delay === undefined) held.requeue(left);
    else this.scheduleRetry(left, delay);
  }

  /** Acts on, and counts, those running messages that are settled. Returns the others. */
  applySettlements(messages: WorkerMessage[]): WorkerMessage[] {
    const { held, outages, stats } = this.runner;
    const left: WorkerMessage[] = [];
    let completed = 0;
    for (const message of messages) {
      const { state, settlement } = message;
      if (state !== "running") continue;
      if (settlement === undefined) {
        left.push(message);
      } else if (settlement === "ack") {
        completed++;
        held.finish(message);
      } else {
        this.applyRefusal(message);
      }
    }
    if (completed > 0) {
      stats.add("completed", completed);
      outages.onSuccess();
      this.outageReported = false;
    }
    return left;
  }

  /** Gives up a message whose `term()` is withheld. */
  reject(message: WorkerMessage): void {
    const cause = termReasonOf(message) || "terminated by the handler";
    void this.giveUp(message, { reason: "rejected", cause, attempts: message.attempt });
  }

  /** Resolves when the message has been terminated, or that has failed for now. Never rejects. */
  async giveUp(message: WorkerMessage, cause: DeadLetterCause): Promise<void> {
    const { held, outages, stats, driver, policy } = this.runner;
    const { deadLetter, terminates } = policy;
    if (message.state === "giving-up" || message.state === "done" || !message.unsettled) return;
    if (!deadLetter && !terminates && cause.reason !== "rejected") return this.exhaust(message, cause.cause);
    outages.endTurn(message);
    const signal = held.beginGivingUp(message);
    const stored = deadLetter === undefined || (await this.store(message, cause, deadLetter, signal));
    if (signal.aborted) return;
    if (stored) {
      message.sendTerm(termReasonOf(message).slice(0, MAX_TERM_REASON));
      this.givenUp.add(message);
      stats.add(deadLetter ? "deadLettered" : "terminated");
      driver.report(new MessageTerminatedError(message.seq, cause.reason, deadLetter, cause.cause), message);
    }
    // The report may have closed the connection.
    if (signal.aborted) return;
    // Back to `running` if its handler has yet to return, or if the letter was too large. That has left a withheld nak,
    // which `applySettlements` turns into a retry.
    if (message.task || (message.settlement === "nak" && message.lane)) held.endGivingUp(message);
    else held.finish(message);
    if (!message.task) this.applySettlements([message]);
    // Not at once, since the caller may be in the middle of a batch's outcome.
    queueMicrotask(() => this.runner.advance());
  }

  /** Lets go of a message that the server will not deliver again, with a dead letter if there can be one. */
  async abandon(message: WorkerMessage, cause: string): Promise<void> {
    const { core, policy } = this.runner;
    message.restore();
    if (!policy.deadLetter || core.isClosed() || message.retry.history.tooLarge)
      return this.exhaust(message, cause);
    await this.giveUp(message, { reason: "unsettled", cause, attempts: message.attempt });
  }

  /** Leaves a message in its stream, and uses up its deliveries: nothing else makes the server pass it over. */
  exhaust(message: WorkerMessage, cause: unknown): void {
    const { driver, held, outages } = this.runner;
    const { history } = message.retry;
    if (!history.exhausted) driver.report(new MessageExhaustedError(message.seq, cause), message);
    history.exhausted = true;
    outages.endTurn(message);
    message.sendNak(0);
    held.finish(message);
  }

  /** Returns messages that have not started to the server, unless it would not deliver one of them again. */
  tryHandBack(messages: WorkerMessage[]): boolean {
    if (messages.some((message) => this.isLastDelivery(message))) return false;
    this.runner.stats.add("handedBack", messages.length);
    for (const message of messages) {
      message.sendNak(0);
      this.runner.held.finish(message);
    }
    return true;
  }

  isLastDelivery({ deliveries }: WorkerMessage): boolean {
    return deliveries >= this.runner.policy.maxDeliveries;
  }

  /** Whether the server would drop this message after a nak, and a dead letter can be stored instead. */
  needsLetterAtNak(message: WorkerMessage): boolean {
    const { deadLetter } = this.runner.policy;
    return deadLetter !== undefined && this.isLastDelivery(message) && !message.ownRetry?.history.tooLarge;
  }

  /** What follows a nak'd message of its key in a batch runs again after it, so that the key ends on its newest. */
  private putOffBehindNaks(messages: WorkerMessage[]): void {
    const naks = new Map<Lane, WorkerMessage>();
    const behind: WorkerMessage[] = [];
    for (const message of messages) {
      const lane = message.lane!;
      if (message.state !== "running" || lane.key === undefined) continue;
      if (message.settlement === "nak") naks.set(lane, message);
      const nak = naks.size > 0 && message.settlement === undefined && naks.get(lane);
      if (!nak) continue;
      // Alone from now on, or each of its retries would repeat the others.
      nak.retry.history.batchLimit = 1;
      behind.push(message);
    }
    this.runner.held.requeue(behind);
  }

  /** Acts on a nak or a term. */
  private applyRefusal(message: WorkerMessage): void {
    const { held, outages, policy, settings, stats } = this.runner;
    const { withheld } = message.retry;
    if (message.settlement === "term") {
      if (withheld) return this.reject(message);
      if (!this.givenUp.has(message)) stats.add("terminated");
      return held.finish(message);
    }
    stats.add("postponed");
    outages.endTurn(message);
    if (!withheld || !("nakDelay" in withheld)) return held.finish(message);
    const delay = Math.min(withheld.nakDelay, MAX_TIMEOUT);
    // Without an order, any other withheld nak is left by a letter that was too large.
    if (!settings.keyOf && !this.needsLetterAtNak(message)) return this.scheduleRetry([message], delay);
    if (message.deliveryCount >= policy.maxDeliveries)
      return void this.abandon(message, "nak'd by the handler");
    message.retry.naks++;
    held.waitForRetry([message], delay);
  }

  /** `proven`: the message's own `json()` threw. */
  private failedAlone(
    message: WorkerMessage,
    cause: unknown,
    proven: boolean,
    delay: number | undefined,
  ): void {
    const { outages, policy, stats, driver } = this.runner;
    const { history } = message.retry;
    const stays = !this.mayRedeliver(message);
    const counts = proven || policy.countsEveryFailure || outages.countsFailure(history, stays);
    history.failures++;
    if (counts) history.spent++;
    history.batchLimit = 1;
    history.limitedByOutage = outages.failsOnlyInOutage(history) && !counts;
    if (counts && history.spent >= policy.maxAttempts)
      return void this.giveUp(message, { reason: "failed", cause, attempts: history.failures });

    stats.add("retried");
    this.scheduleRetry(
      [message],
      delay ?? driver.backoff(stays ? history.failures : message.attempt, cause, message),
    );
    if (counts || history.failures < 2 || policy.maxAttempts === Infinity || this.outageReported) return;
    this.outageReported = true;
    driver.report(new StalledError(cause), message);
  }

  /** The server keeps no order, and a failure must be counted by one worker to lead anywhere. */
  private mayRedeliver({ deliveries, retry }: WorkerMessage): boolean {
    const { policy, settings } = this.runner;
    return (
      !settings.keyOf &&
      deliveries + retry.retries < policy.maxAttempts &&
      deliveries + 1 < policy.maxDeliveries
    );
  }

  /** Retries through the server where that is possible, and otherwise here. */
  private scheduleRetry(messages: WorkerMessage[], delay: number): void {
    const { consumer, held } = this.runner;
    const kept: WorkerMessage[] = [];
    for (const message of messages) {
      if (message.state === "done") continue;
      if (this.mayRedeliver(message) && !message.stale) {
        message.retry.history.expectedDelivery = message.deliveries + 1;
        message.sendNak(nakDelay(consumer.cached.config, message.deliveries, delay));
        held.finish(message);
      } else {
        message.retry.retries++;
        kept.push(message);
      }
    }
    held.waitForRetry(kept, delay);
  }

  /** Whether a stream has confirmed the copy. Tries until one does, unless the copy can never fit. */
  private async store(
    message: WorkerMessage,
    cause: DeadLetterCause,
    subject: string,
    signal: AbortSignal,
  ): Promise<boolean> {
    const { consumer, core, driver } = this.runner;
    const cancelled = (): boolean => signal.aborted || core.isClosed() || !message.unsettled;
    const retryIf = (thrown: unknown): boolean => {
      if (cancelled()) return false;
      const error = new DeadLetterError(message.seq, subject, isTooLarge(thrown), asError(thrown));
      message.retry.history.tooLarge = error.tooLarge;
      if (error.tooLarge) message.withhold({ nakDelay: TOO_LARGE_DELAY_MS });
      driver.report(error, message);
      return !error.tooLarge;
    };
    const publish = async (): Promise<unknown> =>
      cancelled() || storeLetter(consumer, message, cause, subject);
    // The connection keeps the process alive for as long as this can succeed.
    const backoff = new Backoff({ maxDelay: MAX_LETTER_DELAY_MS, ref: false });
    return retry(publish, { backoff, signal, retryIf }).then(
      () => !cancelled(),
      () => false,
    );
  }
}

/** After a reset, an ack could settle the replayed message before that has run. */
function ack(message: WorkerMessage): void {
  if (message.state === "running" && message.stale !== "reset") message.ack();
}

function termReasonOf({ ownRetry }: WorkerMessage): string {
  const withheld = ownRetry?.withheld;
  return withheld && "termReason" in withheld ? withheld.termReason : "";
}
