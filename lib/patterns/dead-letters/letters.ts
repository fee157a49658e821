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
import { MAX_TIMEOUT } from "../../binding/errors/arguments";
import type { Delivery } from "../../client/jetstream/acks/message";
import {
  apiRequest,
  attemptTimeout,
  classify,
  findMessage,
  type JetStreamContext,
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
    const { context, stream } = this;
    const info = await this.request<StreamInfo>(`STREAM.INFO.${stream}`);
    if (removing && info.config.deny_delete)
      throw new StreamConfigError(
        stream,
        "deny_delete",
        "denies deletes, so a redrive cannot remove its letters",
      );
    if (info.state.messages === 0) return;
    const consumer = await this.createConsumer(info, filter).catch((error: unknown) => {
      // A work queue takes no second consumer of a subject. A reply in base64 can close the link of a leaf node.
      const isNear =
        context.prefix === "$JS.API" && (info.cluster?.name ?? "") === (context.core.info?.cluster ?? "");
      if (!isNear || classify(error) === "transient") throw error;
    });
    for await (const letter of consumer ? this.consume(consumer) : this.getEach(filter)) {
      if (letter.seq <= info.state.last_seq) yield letter;
      if (letter.seq >= info.state.last_seq) return;
    }
  }

  async remove({ seq, time }: StoredLetter): Promise<void> {
    const { stream } = this;
    // In a stream that was recreated, its sequence is another letter's.
    const now = identityOf(await this.request<StreamInfo>(`STREAM.INFO.${stream}`));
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

  step<T>(attempt: (timeout: number) => Promise<T>): Promise<T> {
    let failures = 0;
    return retry(() => attempt(attemptTimeout(this.context, failures++)), {
      deadline: performance.now() + this.stepTimeout,
      retryIf: (error) => classify(error) === "transient",
    });
  }

  private async createConsumer({ config }: StreamInfo, filter: string): Promise<PullHandle> {
    const { context, api, stream } = this;
    // A work queue insists on acks. None is sent, since that would remove the letter.
    const isQueue = config.retention === RetentionPolicy.Workqueue;
    const threshold = Math.min(
      nanos(INACTIVE_THRESHOLD_MS),
      config.consumer_limits?.inactive_threshold || Infinity,
    );
    const name = READER_PREFIX + nuid.next();
    const info = await this.request<ConsumerInfo>(`CONSUMER.CREATE.${stream}.${name}`, {
      stream_name: stream,
      config: {
        name,
        filter_subject: filter,
        deliver_policy: DeliverPolicy.All,
        inactive_threshold: threshold,
        mem_storage: true,
        num_replicas: config.retention === RetentionPolicy.Limits ? 1 : 0,
        ...(isQueue
          ? { ack_policy: AckPolicy.Explicit, max_ack_pending: -1, ack_wait: nanos(MAX_TIMEOUT) }
          : { ack_policy: AckPolicy.None }),
      },
    });
    const ordered = isQueue ? undefined : { namePrefix: name, deliverPrefix: undefined };
    return new PullHandle(context, { api, info, bound: false, ordered });
  }

  private async *consume(consumer: PullHandle): AsyncGenerator<StoredLetter> {
    const { context, stream } = this;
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
      const path = `CONSUMER.DELETE.${stream}.${consumer.name}`;
      // If this fails, the server removes it once it has been idle.
      await apiRequest(context, path, undefined, attemptTimeout(context, 0)).catch(() => undefined);
    }
  }

  private async *getEach(filter: string): AsyncGenerator<StoredLetter> {
    for (let next = 1; ;) {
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
