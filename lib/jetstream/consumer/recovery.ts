import {
  type ConsumerInfo,
  type ConsumerNotification,
  JetStreamApiCodes,
  JetStreamApiError,
} from "@nats-io/jetstream";
import { retryDelay } from "../../util/waiting";
import { asError } from "../../errors/status";
import type { ConsumerHandle } from "./handle";
import { classify } from "../api";

const MAX_RETRY_DELAY = 2000;
/** After this many failures, an ordered consumer that never delivered gives up. */
const MAX_CREATE_FAILURES = 30;

/** The loop that a recovery works for. */
export interface RecoveryTarget {
  notify(notification: ConsumerNotification): void;
  /** Whether it ends when this is missing. */
  abortsWithout(resource: "stream" | "consumer"): boolean;
  getReceived(): number;
  /** Move to a fresh subscription, so that nothing more is heard from the consumer being replaced. */
  listen(deliverSubject: string | undefined): void;
  /** The consumer is there, or cannot be asked about. */
  resume(): void;
  /** Messages are known to have been lost on the way. */
  onGap(): void;
  /** The cure, if the info of a silent consumer, or the lack of any, shows that it will stay silent. */
  diagnose(info: ConsumerInfo | undefined): (() => void) | undefined;
  stop(error: Error): void;
}

/** Finds out what has become of a consumer, and waits for it to come back or, if it is ordered, replaces it. */
export class Recovery {
  active = false;
  private run = 0;
  private timer: NodeJS.Timeout | undefined;
  private notFound = 0;
  private createFailures = 0;
  private replacing = false;
  /** Replacements since the last message, and how many messages there had been by then. */
  private fruitless = 0;
  private received = 0;

  constructor(
    private readonly consumer: ConsumerHandle,
    private readonly patient: RecoveryTarget,
  ) {}

  start(): void {
    if (this.active) return;
    this.active = true;
    this.notFound = 0;
    this.proceed(++this.run, 0);
  }

  cancel(): void {
    // Whether the replacement will exist is unknown, and the old consumer is no longer listened to.
    if (this.replacing && this.consumer.cursor) this.consumer.cursor.broken = true;
    this.active = this.replacing = false;
    this.run++;
    clearTimeout(this.timer);
  }

  /** Asks about a consumer that is silent, perhaps for good reason. Resolves with the cure, if it needs one. */
  async examine(): Promise<(() => void) | undefined> {
    const { cursor } = this.consumer;
    const info = await this.consumer.probe().catch(() => undefined);
    if (!cursor || (info && cursor.covers(info.delivered.consumer_seq))) return this.patient.diagnose(info);
    return () => {
      cursor.broken = true;
      this.patient.onGap();
    };
  }

  /** Replacements that bring no message slow down like failures, so that a gap that recurs is no busy loop. */
  private proceed(run: number, failures: number): void {
    const received = this.patient.getReceived();
    if (received !== this.received) this.fruitless = 0;
    this.received = received;
    const setbacks = this.consumer.cursor?.broken ? this.fruitless : failures;
    if (setbacks === 0) void this.attempt(run, failures);
    else
      this.timer = setTimeout(() => void this.attempt(run, failures), retryDelay(setbacks, MAX_RETRY_DELAY));
  }

  private async attempt(run: number, failures: number): Promise<void> {
    const { consumer, patient } = this;
    const { cursor } = consumer;
    const replacing = cursor?.broken === true;
    try {
      if (cursor?.broken) {
        this.fruitless++;
        if (consumer.isPullConsumer()) patient.notify({ type: "reset", name: consumer.name });
        await consumer.checkStream(cursor);
        if (run !== this.run) return;
        this.replacing = true;
        await consumer.replace(cursor, (subject) => patient.listen(subject));
        if (run !== this.run) return;
        this.replacing = false;
        this.createFailures = 0;
        patient.notify({ type: "ordered_consumer_recreated", name: consumer.name });
      } else {
        const { delivered } = await consumer.probe();
        if (run !== this.run) return;
        cursor?.confirm(delivered.consumer_seq);
      }
      if (!cursor?.broken) return this.finish();
    } catch (thrown) {
      if (run !== this.run) return;
      this.replacing = false;
      const next = this.consider(asError(thrown), replacing);
      if (next === "stop") return patient.stop(asError(thrown));
      if (next === "resume") return this.finish();
    }
    this.proceed(run, failures + 1);
  }

  private consider(error: Error, replacing: boolean): "stop" | "retry" | "resume" {
    const { consumer, patient } = this;
    const { stream, name, cursor } = consumer;
    const code = error instanceof JetStreamApiError ? error.code : undefined;
    if (replacing) this.createFailures++;

    if (code === JetStreamApiCodes.StreamNotFound) {
      const fails = replacing ? { consumerCreateFails: this.createFailures } : {};
      patient.notify({ type: "stream_not_found", name: stream, ...fails });
    } else if (code === JetStreamApiCodes.ConsumerNotFound) {
      patient.notify({ type: "consumer_not_found", name, stream, count: ++this.notFound });
    } else if (!cursor) {
      // No answer, or no permission to ask. Pulling may still work, and its silence leads back here.
      return "resume";
    }

    // An ordered consumer lives on one server: if that does not answer, another must take over.
    if (cursor) cursor.broken = true;
    const hopeless = this.createFailures >= MAX_CREATE_FAILURES && patient.getReceived() === 0;
    const resource = code === JetStreamApiCodes.StreamNotFound ? "stream" : "consumer";
    return (classify(error) === "missing" && patient.abortsWithout(resource)) || hopeless ? "stop" : "retry";
  }

  private finish(): void {
    this.active = false;
    this.patient.resume();
  }
}
