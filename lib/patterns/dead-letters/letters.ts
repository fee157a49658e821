import {
  AckPolicy,
  type ConsumerAPI,
  type ConsumerInfo,
  DeliverPolicy,
  JetStreamError,
  RetentionPolicy,
  type StreamInfo,
} from "@nats-io/jetstream";
import { ClosedConnectionError, nanos, TimeoutError } from "@nats-io/nats-core";
import { MAX_TIMEOUT } from "../../util/arguments";
import type { Delivery } from "../../client/jetstream/acks/message";
import {
  apiRequest,
  classify,
  findMessage,
  type JetStreamContext,
  retryTimeout,
  streamInfo,
} from "../../client/jetstream/api";
import { PullHandle } from "../../client/jetstream/consumer/consumers";
import { identityOf, wasRecreated } from "../../client/jetstream/stream-identity";
import { nanosOf } from "../../client/jetstream/time";
import { within } from "../../util/waiting";
import { StreamConfigError } from "../errors";
import { persist } from "../persist";
import { TemporaryConsumers } from "../temporary-consumers";
import type { StoredLetter } from "./letter";

/** After this long without a pull the server removes a reader's consumer. */
const IDLE_TIMEOUT_MS = 300_000;
/** After this long without a letter, the reader asks whether any is left. */
const QUIET_MS = 500;
/** The start of the names of the consumers that read letters. */
export const READER_PREFIX = "letters_";

/** The dead-letter stream. */
export class Letters {
  private readonly consumers: TemporaryConsumers;

  constructor(
    readonly context: JetStreamContext,
    private readonly api: ConsumerAPI,
    readonly stream: string,
  ) {
    this.consumers = new TemporaryConsumers(context, READER_PREFIX, IDLE_TIMEOUT_MS);
  }

  /**
   * The messages that the stream holds now, oldest first. Later ones are left out, so that a message that fails
   * again is not redriven for ever.
   *
   * @throws StreamConfigError with `removing` if letters cannot be removed, since every run would then repeat them.
   */
  async *read(filter: string, removing: boolean): AsyncGenerator<StoredLetter> {
    const { stream } = this;
    const info = await this.streamInfo(stream);
    if (removing && info.config.deny_delete)
      throw new StreamConfigError(
        stream,
        "deny_delete",
        "denies deletes, so a redrive cannot remove its letters",
      );
    if (info.state.messages === 0) return;
    for await (const letter of this.fetchAll(info, filter)) {
      if (letter.seq <= info.state.last_seq) yield letter;
      if (letter.seq >= info.state.last_seq) return;
    }
  }

  async remove({ seq, time }: StoredLetter): Promise<void> {
    const { context, stream } = this;
    // In a stream that was recreated, the sequence is another letter's.
    const now = identityOf(await this.streamInfo(stream));
    if (wasRecreated(now, { message: { sequence: seq, time } })) return;
    const request = (timeout: number): Promise<unknown> =>
      apiRequest(context, `STREAM.MSG.DELETE.${stream}`, { seq, no_erase: true }, timeout);
    await persist(context, request).catch((error: unknown) => {
      // The letter has expired, or another redrive has removed it.
      if (classify(error) !== "permanent" || !/no message|not found|EOF/.test((error as Error).message))
        throw error;
    });
  }

  streamInfo(stream: string): Promise<StreamInfo> {
    return persist(this.context, (timeout) => streamInfo(this.context, stream, timeout));
  }

  /**
   * Reads through a consumer, and then by one request for each letter that is left, which needs only the stream's
   * leader. Letters are left if the consumer cannot be created, is lost, or is on a replica that lags.
   */
  private async *fetchAll(info: StreamInfo, filter: string): AsyncGenerator<StoredLetter> {
    const { core, prefix } = this.context;
    // A reply in base64 can close the link of a leaf node.
    const mayRequest = prefix === "$JS.API" && (info.cluster?.name ?? "") === (core.info?.cluster ?? "");
    let next = 1;
    try {
      for await (const letter of this.consume(await this.createConsumer(info, filter))) {
        next = letter.seq + 1;
        yield letter;
      }
    } catch (error) {
      if (!mayRequest) throw error;
    }
    if (mayRequest) yield* this.getEach(filter, next);
  }

  private async createConsumer(stream: StreamInfo, filter: string): Promise<PullHandle> {
    // A work queue insists on acks. None is sent, since that would remove the letter.
    const isQueue = stream.config.retention === RetentionPolicy.Workqueue;
    const info = await this.consumers.create(stream, filter, {
      deliver_policy: DeliverPolicy.All,
      ...(isQueue
        ? { ack_policy: AckPolicy.Explicit, max_ack_pending: -1, ack_wait: nanos(MAX_TIMEOUT) }
        : { ack_policy: AckPolicy.None }),
    });
    const ordered = isQueue ? undefined : { namePrefix: info.name, deliverPrefix: undefined };
    return new PullHandle(this.context, { api: this.api, info, bound: false, ordered });
  }

  private async *consume(consumer: PullHandle): AsyncGenerator<StoredLetter> {
    const { stream } = this;
    const session = consumer.startConsume(undefined);
    const messages: AsyncIterator<Delivery, undefined> = session.iterator();
    let received = 0;
    const isDone = ({ num_pending, delivered }: ConsumerInfo): boolean =>
      num_pending === 0 && delivered.consumer_seq === (consumer.cursor?.deliverySequence ?? received);
    try {
      for (let left = consumer.cached.num_pending; left > 0;) {
        const next = messages.next();
        const deadline = performance.now() + retryTimeout(this.context);
        while (!(await within(next, performance.now() + QUIET_MS))) {
          // The letters that were left may have been removed since.
          const info = await consumer.probe().catch(() => undefined);
          if (await within(next, 0)) break;
          if (info && isDone(info)) return;
          if (performance.now() > deadline) throw new TimeoutError();
        }
        const { value: message } = await next;
        if (!message) throw new ClosedConnectionError();
        // An ordered consumer recovers what is lost on the way, but a work queue allows no ordered consumer.
        if (!consumer.cursor && message.info.deliverySequence !== ++received)
          throw new JetStreamError(`letters of ${stream} were lost on their way here: run it again`);
        left = message.info.pending;
        const { subject, seq, timestampNanos: time, data, batch, at } = message;
        yield { subject, seq, time, data, headers: batch.headers(at) };
      }
    } finally {
      session.stop();
      void messages.return?.();
      await this.consumers.delete(consumer.cached);
    }
  }

  private async *getEach(filter: string, from: number): AsyncGenerator<StoredLetter> {
    const { context, stream } = this;
    for (let next = from; ;) {
      const query = { seq: next, next_by_subj: filter };
      const found = await persist(context, (timeout) => findMessage(context, stream, query, timeout));
      if (!found) return;
      const { subject, seq, time, hdrs, data = "" } = found;
      const headers = hdrs ? Buffer.from(hdrs, "base64") : undefined;
      yield { subject, seq, time: nanosOf(time), headers, data: Buffer.from(data, "base64") };
      next = seq + 1;
    }
  }
}
