// A delivery count does not tell a crash from a graceful stop, and too many crashes give a message up. So a stop that
// hands back a message with a high count records that on the server, in the metadata of a consumer that reads nothing.
// The record also names suspects that wait behind another on their last trial, whose crash is not their doing.
// Later releases read the record: only add to it.
import { AckPolicy, type ConsumerInfo } from "@nats-io/jetstream";
import { nanos } from "@nats-io/nats-core";
import { asError } from "../../binding/errors/status";
import { apiRequest, classify, hasCode, INACTIVE_THRESHOLD_TOO_LONG } from "../../client/jetstream/api";
import type { ConsumerHandle } from "../../client/jetstream/consumer/handle";
import { retry } from "../../util/retry";
import type { Job } from "./job";

const REQUEST_TIMEOUT_MS = 1000;
/** Longer than an election. */
const LOOKUP_TIMEOUT_MS = 10_000;
const LIFETIME_MS = 7 * 24 * 3600 * 1000;
/** How many trials the record names. One that it has dropped costs another crash at worst. */
const MAX_TRIALS = 100;

/** How many deliveries of a consumer's messages graceful stops account for. */
export class HandBacks {
  /** It holds for the messages that were stored up to `until`, in nanoseconds since 1970. */
  private deliveries = 0;
  private until = 0n;
  /** Messages up to `sequence` may have waited, on a delivery up to `deliveries`, but for those in `tried`. */
  private readonly waiting = { sequence: 0, deliveries: 0 };
  /** Each is `sequence:delivery`. */
  private tried: string[] = [];
  private forbidden = false;
  private readonly name: string;

  /** `stream` holds the record. A work queue cannot, since it takes no second consumer beside an unfiltered one. */
  constructor(
    private readonly consumer: ConsumerHandle,
    private readonly stream: string,
  ) {
    this.name = `${consumer.stream}_${consumer.name}_handbacks`;
  }

  /** The message's deliveries since the last recorded hand-back, this one included. */
  deliveriesOf({ message, deliveries }: Job): number {
    return message.timestampNanos > this.until ? deliveries : Math.max(1, deliveries - this.deliveries);
  }

  /** Never rejects. */
  async refresh(): Promise<void> {
    const deadline = performance.now() + LOOKUP_TIMEOUT_MS;
    const retryIf = (error: unknown): boolean => classify(error) === "transient";
    await retry(() => this.read(), { deadline, retryIf }).catch((error: unknown) => this.onFailure(error));
  }

  /** Whether the message may have spent its last delivery waiting behind another. */
  mayHaveWaited({ message: { seq }, deliveries }: Job): boolean {
    const { waiting, tried } = this;
    const last = deliveries - 1;
    return seq <= waiting.sequence && last <= waiting.deliveries && !tried.includes(`${seq}:${last}`);
  }

  /** For the next `recordRun`. */
  noteWaiting(job: Job): void {
    this.includeWaiting(job.message.seq, job.deliveries);
  }

  /** Records that a crash from now on is this message's doing, and not of those that wait. Never rejects. */
  recordRun(job: Job): Promise<void> {
    return this.update(`${job.message.seq}:${job.deliveries}`);
  }

  /** Never rejects. */
  record(jobs: Job[]): Promise<void> {
    for (const { message, deliveries } of jobs) this.include(deliveries, message.timestampNanos);
    return this.update();
  }

  private async update(trial?: string): Promise<void> {
    try {
      await this.read();
      if (this.forbidden) return;
      if (trial) this.tried = [...this.tried, trial].slice(-MAX_TRIALS);
      await this.write(nanos(LIFETIME_MS)).catch((error: unknown) => {
        if (!hasCode(error, INACTIVE_THRESHOLD_TOO_LONG)) throw error;
        // The stream's limit then applies.
        return this.write(undefined);
      });
    } catch (error) {
      this.onFailure(error);
    }
  }

  private async read(): Promise<void> {
    if (this.forbidden) return;
    try {
      const { metadata = {} } = (await this.ask("INFO")).config;
      this.include(Number(metadata.deliveries) || 0, BigInt(metadata.stored_until ?? 0));
      this.includeWaiting(Number(metadata.waiting_until) || 0, Number(metadata.waiting_deliveries) || 0);
      this.tried = metadata.tried ? metadata.tried.split(" ") : [];
    } catch (error) {
      if (classify(error) !== "missing") throw error;
    }
  }

  private write(inactive_threshold: number | undefined): Promise<unknown> {
    const { waiting } = this;
    const metadata = {
      deliveries: String(this.deliveries),
      stored_until: String(this.until),
      waiting_until: String(waiting.sequence),
      waiting_deliveries: String(waiting.deliveries),
      tried: this.tried.join(" "),
    };
    const config = {
      durable_name: this.name,
      description: `Hand-backs by nats-native workers of ${this.consumer.stream} > ${this.consumer.name}`,
      filter_subject: `_HANDBACKS.${this.name}`,
      ack_policy: AckPolicy.Explicit,
      inactive_threshold,
      metadata,
    };
    return this.ask("CREATE", { stream_name: this.stream, config });
  }

  private include(deliveries: number, until: bigint): void {
    this.deliveries = Math.max(this.deliveries, deliveries);
    if (until > this.until) this.until = until;
  }

  private includeWaiting(sequence: number, deliveries: number): void {
    this.waiting.sequence = Math.max(this.waiting.sequence, sequence);
    this.waiting.deliveries = Math.max(this.waiting.deliveries, deliveries);
  }

  private ask(verb: "INFO" | "CREATE", body?: object): Promise<ConsumerInfo> {
    return apiRequest(
      this.consumer.context,
      `CONSUMER.${verb}.${this.stream}.${this.name}`,
      body,
      REQUEST_TIMEOUT_MS,
    );
  }

  private onFailure(error: unknown): void {
    this.forbidden ||= classify(error) === "forbidden";
    this.consumer.context.core.log.info?.(
      `warning: without the record ${this.name}, restarts count as crashes: ${asError(error).message}`,
    );
  }
}
