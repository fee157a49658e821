// What a feed asks the server about its stream.
import {
  AckPolicy,
  type ConsumerConfig,
  type ConsumerInfo,
  DeliverPolicy,
  RetentionPolicy,
  type StreamInfo,
} from "@nats-io/jetstream";
import { InvalidArgumentError, nanos, nuid } from "@nats-io/nats-core";
import { identityOf, type StoredAt, wasRecreated } from "../../client/jetstream/stream-identity";
import { nanosOf } from "../../client/jetstream/time";
import { StreamConfigError } from "../errors";
import {
  apiRequest,
  classify,
  findMessage,
  type JetStreamContext,
  streamsOf,
} from "../../client/jetstream/api";
import { filtersOverlap, subjectMatches } from "../../util/subjects";
import type { Start } from "./timeline";

/** The server lists deleted sequences one by one. With more than this, messages are taken to be missing. */
const MAX_DELETED = 100_000;
/** After this long without a pull the server removes the consumer. The feed makes another if it is still there. */
const INACTIVE_THRESHOLD_MS = 60_000;

export type ConsumerName = Pick<ConsumerInfo, "stream_name" | "name">;

/** The requests of one attempt to follow a subject. */
export class StreamQueries {
  constructor(
    private readonly context: JetStreamContext,
    private readonly subject: string,
    private readonly timeout: number,
  ) {}

  /** @throws StreamNotFoundError, StreamConfigError, or InvalidArgumentError if there are several. */
  async find(): Promise<StreamInfo> {
    const names = await streamsOf(this.context, this.subject, this.timeout);
    if (names.length > 1) {
      throw InvalidArgumentError.format(
        "subject",
        `${this.subject} spans the streams ${names.join(", ")}: open a feed for each`,
      );
    }
    const info = await this.info(names[0]);
    this.checkTransform(info);
    if (info.config.retention !== RetentionPolicy.Workqueue) return info;
    throw new StreamConfigError(
      names[0],
      "retention",
      "is a work queue, whose messages go to one consumer only: use js.receiver(), or a stream with limits retention",
    );
  }

  info(stream: string): Promise<StreamInfo> {
    return this.ask(`STREAM.INFO.${stream}`, {});
  }

  /** A feed would wait for ever on a subject that the stream takes in, but stores under another. */
  private checkTransform({ config }: StreamInfo): void {
    const { src, dest } = config.subject_transform ?? {};
    if (!dest || !subjectMatches(src || ">", this.subject)) return;
    // Some functions give several tokens.
    if (filtersOverlap(dest.replace(/(\{\{|\$\d).*/, ">").replace(/[^.]+>$/, ">"), this.subject)) return;
    const text = `has a 'subject_transform' that stores ${this.subject} as ${dest}: use a consumer with that filter`;
    throw new StreamConfigError(config.name, "subject_transform", text);
  }

  /** Whether every message after `position` is still there. The subject of one that is not cannot be known. */
  async isIntact(
    before: StreamInfo,
    now: StreamInfo,
    position: number,
    message: StoredAt | undefined,
  ): Promise<boolean> {
    const { config, state } = now;
    const seen = { time: nanosOf(before.created), sequence: position, message };
    if (config.name !== before.config.name || wasRecreated(identityOf(now), seen)) return false;
    if (state.last_seq <= position) return true;
    if (state.first_seq > position + 1) return false;
    if (!state.num_deleted) return true;
    if (state.num_deleted > MAX_DELETED) return false;
    const detailed = await this.ask<StreamInfo>(`STREAM.INFO.${config.name}`, { deleted_details: true });
    const { first_seq, deleted = [] } = detailed.state as Partial<StreamInfo["state"]>;
    return Number(first_seq) <= position + 1 && deleted.every((seq) => seq <= position);
  }

  /** `onUnanswered` gets a consumer that may exist although this rejects. */
  async createConsumer(
    on: StreamInfo,
    start: Start,
    headersOnly: boolean,
    onUnanswered: (consumer: ConsumerName) => void,
  ): Promise<ConsumerInfo> {
    const { name: stream, retention, consumer_limits } = on.config;
    const name = `feed_${nuid.next()}`;
    const config: Partial<ConsumerConfig> = {
      name,
      filter_subject: this.subject,
      ack_policy: AckPolicy.None,
      inactive_threshold: Math.min(
        nanos(INACTIVE_THRESHOLD_MS),
        consumer_limits?.inactive_threshold || Infinity,
      ),
      // Zero is as many as the stream has, on which one with interest retention insists.
      num_replicas: retention === RetentionPolicy.Limits ? 1 : 0,
      headers_only: headersOnly,
      mem_storage: true,
      ...(start === "latest"
        ? { deliver_policy: DeliverPolicy.LastPerSubject }
        : { deliver_policy: DeliverPolicy.StartSequence, opt_start_seq: start }),
    };
    const filter = this.subject === ">" ? "" : `.${this.subject}`;
    try {
      return await this.ask(`CONSUMER.CREATE.${stream}.${name}${filter}`, { stream_name: stream, config });
    } catch (error) {
      if (classify(error) === "transient") onUnanswered({ stream_name: stream, name });
      throw error;
    }
  }

  /** Never rejects: the server removes an idle consumer by itself. */
  async deleteConsumer({ stream_name, name }: ConsumerName): Promise<void> {
    await this.ask(`CONSUMER.DELETE.${stream_name}.${name}`).catch(() => undefined);
  }

  /** The sequence of the subject's first message after `sequence`. If there is one, its payload comes along. */
  async nextMatch(stream: string, sequence: number): Promise<number> {
    const query = { seq: sequence + 1, next_by_subj: this.subject };
    return (await findMessage(this.context, stream, query, this.timeout))?.seq ?? Infinity;
  }

  private ask<T>(path: string, body?: object): Promise<T> {
    return apiRequest(this.context, path, body, this.timeout);
  }
}
