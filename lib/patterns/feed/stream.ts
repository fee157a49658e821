// What a feed asks the server about its stream.
import { RetentionPolicy, type StreamInfo } from "@nats-io/jetstream";
import { InvalidArgumentError } from "@nats-io/nats-core";
import { identityOf, type StoredAt, wasRecreated } from "../../client/jetstream/stream-identity";
import { nanosOf } from "../../client/jetstream/time";
import { StreamConfigError } from "../errors";
import {
  apiRequest,
  classify,
  findMessage,
  type JetStreamContext,
  streamsOf,
  streamInfo,
} from "../../client/jetstream/api";
import { movesAway, transformsInto } from "./config";

/** The server lists deleted sequences one by one. With more than this, messages are taken to be missing. */
const MAX_DELETED = 100_000;

interface StreamPage {
  total: number;
  streams?: StreamInfo[] | null;
}

/** The requests of one attempt to follow a subject. */
export class StreamQueries {
  constructor(
    private readonly context: JetStreamContext,
    private readonly subject: string,
    private readonly timeout: number,
  ) {}

  /**
   * The stream that stores the subject. `before` is the one that did when the feed last looked.
   *
   * @throws StreamNotFoundError, StreamConfigError, or InvalidArgumentError if there are several.
   */
  async find(before: StreamInfo | undefined): Promise<StreamInfo> {
    const info = await this.findListener().catch(async (error: unknown) => {
      const elsewhere = classify(error) === "missing" || error instanceof StreamConfigError;
      const found = elsewhere ? await this.findTransformer(before) : undefined;
      if (found) return found;
      throw error;
    });
    if (info.config.retention !== RetentionPolicy.Workqueue) return info;
    throw new StreamConfigError(
      info.config.name,
      "retention",
      "is a work queue, whose messages go to one consumer only: use js.receiver(), or a stream with limits retention",
    );
  }

  info(stream: string): Promise<StreamInfo> {
    return streamInfo(this.context, stream, this.timeout);
  }

  /** The stream that takes the subject in. */
  private async findListener(): Promise<StreamInfo> {
    const names = await streamsOf(this.context, this.subject, this.timeout);
    this.checkSingle(names);
    const info = await this.info(names[0]);
    if (!movesAway(info.config, this.subject)) return info;
    const { dest } = info.config.subject_transform!;
    const text = `has a 'subject_transform' that stores ${this.subject} as ${dest}: open the feed on that subject`;
    throw new StreamConfigError(names[0], "subject_transform", text);
  }

  /** The stream that transforms other subjects into this one. The server has no query for that. */
  private async findTransformer(before: StreamInfo | undefined): Promise<StreamInfo | undefined> {
    const fits = ({ config }: StreamInfo): boolean => transformsInto(config, this.subject);
    if (before && !fits(before)) return undefined;
    const unlessRefused = (error: unknown): undefined => {
      if (classify(error) !== "missing" && classify(error) !== "forbidden") throw error;
    };
    const same = before && (await this.info(before.config.name).catch(unlessRefused));
    if (same && fits(same)) return same;

    const names: string[] = [];
    for (let offset = 0, total = 1; offset < total;) {
      const page = await this.ask<StreamPage>("STREAM.LIST", { offset }).catch(unlessRefused);
      if (!page?.streams?.length) break;
      names.push(...page.streams.filter(fits).map(({ config }) => config.name));
      [offset, total] = [offset + page.streams.length, page.total];
    }
    this.checkSingle(names);
    return names.length > 0 ? this.info(names[0]) : undefined;
  }

  private checkSingle(names: string[]): void {
    if (names.length <= 1) return;
    throw InvalidArgumentError.format(
      "subject",
      `${this.subject} spans the streams ${names.join(", ")}: open a feed for each`,
    );
  }

  /**
   * Whether `now` is the same stream as `before`, and still has every message after `position`. Messages of all
   * subjects count, since the subject of a removed message cannot be known.
   */
  async isIntact(
    before: StreamInfo,
    now: StreamInfo,
    position: number,
    message: StoredAt | undefined,
  ): Promise<boolean> {
    const seen = { time: nanosOf(before.created), sequence: position, message };
    if (now.config.name !== before.config.name || wasRecreated(identityOf(now), seen)) return false;
    return this.hasAllAfter(now, position);
  }

  async hasAllAfter({ config, state }: StreamInfo, position: number): Promise<boolean> {
    if (state.last_seq <= position) return true;
    if (state.first_seq > position + 1) return false;
    if (!state.num_deleted) return true;
    if (state.num_deleted > MAX_DELETED) return false;
    const detailed = await streamInfo(this.context, config.name, this.timeout, { deleted_details: true });
    const { first_seq, deleted = [] } = detailed.state as Partial<StreamInfo["state"]>;
    return Number(first_seq) <= position + 1 && deleted.every((seq) => seq <= position);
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
