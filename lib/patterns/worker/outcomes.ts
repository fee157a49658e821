import { MAX_TIMEOUT } from "../../util/arguments";
import { asError } from "../../binding/errors/status";
import { Backoff, retry } from "../../util/retry";
import type { DeadLetterCause } from "../dead-letters/format";
import { isTooLarge, storeLetter } from "../dead-letters/store";
import { DeadLetterError, MessageExhaustedError, MessageTerminatedError, StalledError } from "../errors";
import { Held } from "./held";
import type { RunnerParts } from "./parts";
import { nakDelay } from "./policy";

const MAX_LETTER_DELAY_MS = 5000;
const TOO_LARGE_DELAY_MS = 60_000;
/** How many messages beyond its window a stalled worker takes, in search of one that succeeds. */
const MAX_PROBES = 64;

/** The failure policy: what becomes of the messages of a run that has ended. */
export class Outcomes {
  /** The places of `concurrency` that runs keep while they wait after `retryLater`. */
  reserved = 0;
  private readonly timers = new Set<NodeJS.Timeout>();
  private probes = 0;
  private stallReported = false;

  constructor(private readonly runner: RunnerParts) {}

  succeeded(messages: Held[]): void {
    const { runner } = this;
    let completed = 0;
    const ack = (): void => {
      for (const message of messages) {
        if (!message.ownDetour?.givingUp && message.stage !== "done") message.ack();
        if (message.settlement === "ack") completed++;
      }
    };
    if (messages.length > 1) runner.core.acks.gather(ack);
    else ack();
    // Those that are left could not be acked, because the connection has closed.
    for (const message of this.undecided(messages)) runner.finish(message);
    if (completed === 0) return;
    runner.stats.add("completed", completed);
    runner.blame.onSuccess();
    if (this.probes > 0) runner.intake.askFor((this.probes = 0));
    this.stallReported = false;
  }

  postponed(messages: Held[], delay: number): void {
    const left = this.undecided(messages);
    this.runner.stats.add("postponed");
    if (left.length === 0) return;
    for (const { detour } of left) detour.history.limit = Math.min(detour.history.limit, messages.length);
    this.reserved++;
    this.retryInPlace(left, delay, () => this.reserved--);
  }

  /** `delay` is that of a receiver, whose application says when a batch should come again. */
  failed(messages: Held[], cause: unknown, delay?: number): void {
    const { stats, policy, blame, settings } = this.runner;
    stats.add("failed", messages.length);
    let left = this.undecided(messages);
    const unparsable = left.find((message) => message === Held.thatThrew(cause));
    if (unparsable && policy.deadLetter) {
      left = left.filter((message) => message !== unparsable);
      void this.giveUp(unparsable, {
        reason: "failed",
        cause,
        attempts: unparsable.detour.history.spent + 1,
      });
    } else if (messages.length === 1) {
      return left.forEach((message) => this.failedAlone(message, cause, unparsable !== undefined, delay));
    } else if (unparsable) {
      Object.assign(unparsable.detour.history, { limit: 1, excused: false });
    } else {
      // In an order, no other message could succeed before the bad one is given up.
      if (!settings.keyOf) blame.onBatchFailure();
      for (const { detour } of left) {
        const { history } = detour;
        // A receiver's batch comes again whole once, since each halving costs it a delay.
        const whole = delay !== undefined && history.limit === Infinity;
        history.limit = whole ? messages.length : Math.ceil(messages.length / 2);
        history.excused = blame.onlyInOutage(history) && delay !== undefined;
      }
    }
    stats.add("retried", left.length);
    if (delay === undefined) this.retryInPlace(left, undefined);
    else this.retry(left, delay);
  }

  /** Resolves when the message has been terminated, or that has failed for now. Never rejects. */
  async giveUp(message: Held, cause: DeadLetterCause): Promise<void> {
    const { runner } = this;
    const { detour } = message;
    const { deadLetter, terminates } = runner.policy;
    if (detour.givingUp || message.settlement !== undefined) return;
    if (!deadLetter && !terminates && cause.reason !== "rejected") return this.exhaust(message, cause.cause);
    const { signal } = (detour.givingUp = new AbortController());
    const stored = deadLetter === undefined || (await this.store(message, cause, deadLetter, signal));
    detour.givingUp = undefined;
    if (stored && message.settlement === undefined) {
      message.term();
      if (deadLetter) runner.stats.add("deadLettered");
      runner.driver.report(
        new MessageTerminatedError(message.seq, cause.reason, deadLetter, cause.cause),
        message,
      );
    }
    if (!message.task) for (const left of this.undecided([message])) runner.finish(left);
    runner.advance();
  }

  /** Leaves a message in its stream, and uses up its deliveries: nothing else makes the server pass it over. */
  exhaust(message: Held, cause: unknown): void {
    const { runner } = this;
    const { history } = message.detour;
    if (!history.exhausted) runner.driver.report(new MessageExhaustedError(message.seq, cause), message);
    history.exhausted = true;
    message.sendNak(0);
    runner.finish(message);
  }

  /** The messages that wait for a retry have been handed back. */
  cancelRetries(): void {
    for (const timer of this.timers) clearTimeout(timer);
    this.timers.clear();
    this.reserved = 0;
  }

  /** Sees to the messages that were settled by hand, and gives those that await a decision. */
  private undecided(messages: Held[]): Held[] {
    const left: Held[] = [];
    for (const message of messages) {
      if (message.stage === "done" || message.ownDetour?.givingUp) continue;
      if (message.settlement === undefined) left.push(message);
      else if (message.unsettled) this.carryOutNak(message);
      else this.runner.finish(message);
    }
    return left;
  }

  private carryOutNak(message: Held): void {
    const { intake, policy, settings } = this.runner;
    const { detour, lane } = message;
    const delay = Math.min(detour.nakDelay!, MAX_TIMEOUT);
    if (!settings.keyOf) return this.retry([message], delay);
    if (message.deliveryCount >= policy.maxDeliveries) return this.exhaust(message, "nak'd by the handler");
    detour.naks++;
    if (settings.keyed && lane) {
      lane.yields = lane.key !== undefined;
      intake.setAside(message);
      if (lane.yields) for (let next = lane.first; next; next = next.behind) intake.setAside(next);
    }
    this.retryInPlace([message], delay, () => lane && (lane.yields = false));
  }

  private failedAlone(message: Held, cause: unknown, proven: boolean, delay: number | undefined): void {
    const { blame, policy, stats, driver, intake } = this.runner;
    const { history } = message.detour;
    const verdict = proven ? "own" : blame.onFailure(message);
    const own = verdict === "own" || policy.countsEveryFailure;
    if (proven) history.failures++;
    if (own || history.spent === 0) history.spent++;
    history.excused = blame.onlyInOutage(history) && !own;
    history.limit = 1;
    if (own && history.spent >= policy.maxAttempts)
      return void this.giveUp(message, { reason: "failed", cause, attempts: history.failures });

    const inPlace = !this.mayRedeliver(message);
    if (!own && policy.maxAttempts < Infinity) {
      if (verdict === "outage" && !this.stallReported) driver.report(new StalledError(cause), message);
      this.stallReported ||= verdict === "outage";
      // Bad messages may have filled the window, and only a success tells them from an outage.
      if (inPlace && this.probes++ < MAX_PROBES) intake.askFor(1);
    }
    // Or two bad messages that are slow to fail would take turns for ever, with no success to show them up.
    message.detour.goesLast = !own;
    stats.add("retried");
    this.retry(
      [message],
      delay ?? driver.backoff(inPlace ? history.failures : message.attempt, cause, message),
    );
  }

  /** The server keeps no order, and a failure must be counted by one worker to lead anywhere. */
  private mayRedeliver({ deliveries, detour }: Held): boolean {
    const { policy, settings } = this.runner;
    return (
      !settings.keyOf &&
      deliveries + detour.retries < policy.maxAttempts &&
      deliveries + 1 < policy.maxDeliveries
    );
  }

  private retry(messages: Held[], delay: number): void {
    const { runner } = this;
    const kept: Held[] = [];
    for (const message of messages) {
      if (message.stage === "done") continue;
      if (this.mayRedeliver(message)) {
        message.detour.history.expected = message.deliveries + 1;
        message.sendNak(nakDelay(runner.consumer.cached.config, message.deliveries, delay));
        runner.finish(message);
      } else {
        message.detour.retries++;
        kept.push(message);
      }
    }
    this.retryInPlace(kept, delay);
  }

  private retryInPlace(messages: Held[], delay: number | undefined, onDue?: () => unknown): void {
    const { runner } = this;
    const requeue = (): void => runner.schedule.requeue(messages.filter(({ stage }) => stage === "taken"));
    if (messages.length === 0) return;
    for (const { detour } of messages) detour.requeued = true;
    if (delay === undefined) {
      requeue();
    } else {
      const timer = setTimeout(() => {
        this.timers.delete(timer);
        onDue?.();
        requeue();
        runner.advance();
      }, delay);
      this.timers.add(timer);
    }
    if (messages.some(({ detour }) => detour.doubted)) runner.handBackInDoubt();
  }

  /** Whether a stream has confirmed the copy. It tries until one does, unless the copy can never fit. */
  private async store(
    message: Held,
    cause: DeadLetterCause,
    subject: string,
    signal: AbortSignal,
  ): Promise<boolean> {
    const { consumer, core, driver, intake } = this.runner;
    const cancelled = (): boolean => signal.aborted || core.isClosed() || message.settlement !== undefined;
    const retryIf = (thrown: unknown): boolean => {
      if (cancelled()) return false;
      const error = new DeadLetterError(message.seq, subject, isTooLarge(thrown), asError(thrown));
      if (error.tooLarge) message.withhold(TOO_LARGE_DELAY_MS);
      // A dead-letter stream that is down should hold up no other message.
      intake.setAside(message);
      intake.refill();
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
