import { setMaxListeners } from "node:events";
import { asError } from "../errors/status";
import type { ConsumerHandle } from "../jetstream/consumer/handle";
import type { Delivery } from "../jetstream/acks/message";
import type { IdBucket } from "../dedupe/bucket";
import type { DuplicateFilter } from "../dedupe/filter";
import { type FailurePolicy, nakDelay } from "../processing/attempts";
import type { DeadLetterReason } from "../processing/dead-letter-format";
import { DeadLetters } from "../processing/dead-letters";
import { confirmAcks, persist } from "./persist";

export interface SettlerParts {
  consumer: ConsumerHandle;
  policy: FailurePolicy;
  filter: DuplicateFilter | undefined;
  bucket: IdBucket | undefined;
}

/** Tells the server, and the dedupe bucket, what has become of a receiver's batches. */
export class Settler {
  private readonly deadLetters: DeadLetters;
  private readonly disposals = new Map<Delivery, Promise<unknown>>();
  private readonly stopping = new AbortController();

  constructor(
    private readonly parts: SettlerParts,
    private readonly report: (error: Error) => void,
  ) {
    this.deadLetters = new DeadLetters(parts.consumer, parts.policy.deadLetter, report);
    // Each dead letter that waits to be retried listens to it.
    setMaxListeners(0, this.stopping.signal);
  }

  async acknowledge(batch: Delivery[], timeout: number): Promise<void> {
    const { consumer, filter, bucket } = this.parts;
    const started = performance.now();
    // An ack by hand was not confirmed, and repeating it is harmless.
    const acked = batch.filter(({ settlement }) => settlement === undefined || settlement === "ack");
    let unsaved: Error | undefined;
    if (bucket) {
      // The ids go first: a crash between the two then leaves redeliveries that the filter knows.
      for (const message of acked) filter?.onSettled(message, "ack");
      unsaved = await this.saveIds(started + timeout / 2);
    }
    // The application has stored the batch, so it is acked even if its ids could not be saved yet.
    await confirmAcks(consumer.context.protocol, acked, started + timeout);
    if (unsaved) unsaved = await this.saveIds(started + timeout);
    if (unsaved) throw unsaved;
  }

  async reject(batch: Delivery[], delay: number, cause: unknown): Promise<void> {
    const { consumer, policy, bucket } = this.parts;
    for (const message of batch) {
      if (message.settlement !== undefined) continue;
      if (batch.length === 1 && message.deliveryCount >= policy.maxAttempts)
        this.giveUp(message, "failed", cause);
      else message.nak(nakDelay(consumer.cached.config, message, delay));
    }
    // Those of the messages that were acked by hand.
    const unsaved = bucket && (await this.saveIds(performance.now() + consumer.context.timeout));
    if (unsaved) this.report(unsaved);
  }

  /** In the background and under keep-alive, so that a dead-letter stream that is down holds nothing else up. */
  giveUp(message: Delivery, reason: DeadLetterReason, cause: unknown): void {
    const verdict = { reason, cause, attempts: message.deliveryCount };
    const disposal = this.deadLetters.dispose(message, verdict, this.stopping.signal);
    this.disposals.set(
      message,
      disposal.then(() => this.disposals.delete(message)),
    );
  }

  disposed(): Promise<unknown> {
    return Promise.all(this.disposals.values());
  }

  /** Resolves when the dead letters and ids so far are stored. Never rejects. */
  async finish(deadline: number): Promise<void> {
    const [unsaved] = await Promise.all([this.saveIds(deadline), this.disposed()]);
    if (unsaved) this.report(unsaved);
  }

  /** Hands back the messages whose dead letters are not stored yet. */
  stop(): void {
    this.stopping.abort();
    for (const message of this.disposals.keys()) message.nak();
  }

  /** Resolves with the failure, if there is one. */
  private async saveIds(deadline: number): Promise<Error | undefined> {
    const { consumer, bucket } = this.parts;
    if (!bucket?.dirty) return undefined;
    const save = (timeout: number): Promise<void> => bucket.save(timeout);
    return persist(consumer.context.protocol, save, deadline).then(() => undefined, asError);
  }
}
