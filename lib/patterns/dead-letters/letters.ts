import {
  AckPolicy,
  type ConsumerAPI,
  type ConsumerInfo,
  DeliverPolicy,
  JetStreamError,
  RetentionPolicy,
  type StreamInfo,
} from "@nats-io/jetstream";
import { ClosedConnectionError, nanos, nuid, TimeoutError } from "@nats-io/nats-core";
import { MAX_TIMEOUT } from "../../util/arguments";
import type { Delivery } from "../../client/jetstream/acks/message";
import {
  apiRequest,
  attemptTimeout,
  classify,
  findMessage,
  type JetStreamContext,
  streamInfo,
} from "../../client/jetstream/api";
import { PullHandle } from "../../client/jetstream/consumer/consumers";
import { identityOf, wasRecreated } from "../../client/jetstream/stream-identity";
import { nanosOf } from "../../client/jetstream/time";
import { retry } from "../../util/retry";
import { within } from "../../util/waiting";
import { StreamConfigError } from "../errors";
import type { StoredLetter } from "./letter";

/** Each step is tried for this many of the client's timeouts, which by default outlasts a leader election. */
const TIMEOUTS_PER_STEP = 4;
const INACTIVE_THRESHOLD_MS = 300_000;
/** After this long without a letter, it asks whether any is left. */
const QUIET_MS = 500;
/** The start of the names of the consumers that read letters. */
export const READER_PREFIX = "letters_";

/** The dead-letter stream. */
export class Letters {
  readonly stepTimeout: number;

  constructor(
    readonly context: JetStreamContext,
    private readonly api: ConsumerAPI,
    readonly stream: string,
  ) {
    this.stepTimeout = Math.min(context.timeout * TIMEOUTS_PER_STEP, MAX_TIMEOUT);
  }

  /**
   * The messages that it holds now, oldest first. Later ones are left, or a message that fails again would go round.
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
    const { stream } = this;
    // In a stream that was recreated, its sequence is another letter's.
    const now = identityOf(await this.streamInfo(stream));
    if (wasRecreated(now, { message: { sequence: seq, time } })) return;
    await this.request(`STREAM.MSG.DELETE.${stream}`, { seq, no_erase: true }).catch((error: unknown) => {
      // It has expired, or another redrive has removed it.
      if (classify(error) !== "permanent" || !/no message|not found|EOF/.test((error as Error).message))
        throw error;
    });
  }

  request<T>(path: string, body?: object): Promise<T> {
    return this.step((timeout) => apiRequest<T>(this.context, path, body, timeout));
  }

  streamInfo(stream: string): Promise<StreamInfo> {
    return this.step((timeout) => streamInfo(this.context, stream, timeout));
  }

  step<T>(attempt: (timeout: number) => Promise<T>): Promise<T> {
    let failures = 0;
    return retry(() => attempt(attemptTimeout(this.context, failures++)), {
      deadline: performance.now() + this.stepTimeout,
      retryIf: (error) => classify(error) === "transient",
    });
  }

  /**
   * Through a consumer for as long as there is one, and then by a request each, which needs only the stream's leader.
   * A work queue takes no second consumer of a subject, and a cluster can keep placing one on a node that has died.
   */
  private async *fetchAll(info: StreamInfo, filter: string): AsyncGenerator<StoredLetter> {
    const { core, prefix } = this.context;
    let next = 1;
    try {
      for await (const letter of this.consume(await this.createConsumer(info, filter))) {
        next = letter.seq + 1;
        yield letter;
      }
    } catch (error) {
      // A reply in base64 can close the link of a leaf node.
      if (prefix !== "$JS.API" || (info.cluster?.name ?? "") !== (core.info?.cluster ?? "")) throw error;
      yield* this.getEach(filter, next);
    }
  }

  private async createConsumer({ config }: StreamInfo, filter: string): Promise<PullHandle> {
    const { context, api, stream } = this;
    // A work queue insists on acks. None is sent, since that would remove the letter.
    const isQueue = config.retention === RetentionPolicy.Workqueue;
    const threshold = Math.min(
      nanos(INACTIVE_THRESHOLD_MS),
      config.consumer_limits?.inactive_threshold || Infinity,
    );
    const isSingle = config.retention === RetentionPolicy.Limits;
    const settings = {
      filter_subject: filter,
      deliver_policy: DeliverPolicy.All,
      inactive_threshold: threshold,
      mem_storage: true,
      num_replicas: isSingle ? 1 : 0,
      ...(isQueue
        ? { ack_policy: AckPolicy.Explicit, max_ack_pending: -1, ack_wait: nanos(MAX_TIMEOUT) }
        : { ack_policy: AckPolicy.None }),
    };
    let name = "";
    const info = await this.step((timeout) => {
      // A name stays with the node that it was placed on, even a dead one.
      if (isSingle && name) void this.deleteConsumer(name);
      if (isSingle || !name) name = READER_PREFIX + nuid.next();
      const body = { stream_name: stream, config: { ...settings, name } };
      return apiRequest<ConsumerInfo>(context, `CONSUMER.CREATE.${stream}.${name}`, body, timeout);
    }).catch((error: unknown) => {
      if (classify(error) === "transient") void this.deleteConsumer(name);
      throw error;
    });
    const ordered = isQueue ? undefined : { namePrefix: name, deliverPrefix: undefined };
    return new PullHandle(context, { api, info, bound: false, ordered });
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
        const deadline = performance.now() + this.stepTimeout;
        while (!(await within(next, performance.now() + QUIET_MS))) {
          // The letters that were left may have been removed since.
          const info = await consumer.probe().catch(() => undefined);
          if (await within(next, 0)) break;
          if (info && isDone(info)) return;
          if (performance.now() > deadline) throw new TimeoutError();
        }
        const { value: message } = await next;
        if (!message) throw new ClosedConnectionError();
        // An ordered consumer makes up for what is lost on the way, but a work queue takes none.
        if (!consumer.cursor && message.info.deliverySequence !== ++received)
          throw new JetStreamError(`letters of ${stream} were lost on their way here: run it again`);
        left = message.info.pending;
        const { subject, seq, timestampNanos: time, data, batch, at } = message;
        yield { subject, seq, time, data, headers: batch.headers(at) };
      }
    } finally {
      session.stop();
      void messages.return?.();
      await this.deleteConsumer(consumer.name);
    }
  }

  /** Never rejects: the server removes an idle consumer by itself. */
  private async deleteConsumer(name: string): Promise<void> {
    const { context, stream } = this;
    const path = `CONSUMER.DELETE.${stream}.${name}`;
    await apiRequest(context, path, undefined, attemptTimeout(context, 0)).catch(() => undefined);
  }

  private async *getEach(filter: string, from: number): AsyncGenerator<StoredLetter> {
    for (let next = from; ;) {
      const query = { seq: next, next_by_subj: filter };
      const found = await this.step((timeout) => findMessage(this.context, this.stream, query, timeout));
      if (!found) return;
      const { subject, seq, time, hdrs, data = "" } = found;
      const headers = hdrs ? Buffer.from(hdrs, "base64") : undefined;
      yield { subject, seq, time: nanosOf(time), headers, data: Buffer.from(data, "base64") };
      next = seq + 1;
    }
  }
}
