import {
  AckPolicy,
  type ConsumerConfig,
  type ConsumerInfo,
  JetStreamApiCodes,
  JetStreamApiError,
  type JetStreamManager,
} from "@nats-io/jetstream";
import { InvalidArgumentError, RequestError } from "@nats-io/nats-core";
import { isDeepStrictEqual } from "node:util";
import { invalid } from "../../../util/arguments";
import { identityOf, wasRecreated } from "../../../client/jetstream/stream-identity";
import { nanosOf } from "../../../client/jetstream/time";
import { checkFilterSubject, checkName } from "../../../util/names";
import { apiRequest, classify, hasCode, type Host, streamInfo } from "../../../client/jetstream/api";
import { persist, withTimeout } from "../../persist";

/** The server's code for a consumer that exists with another config. cnats has no name for it. */
export const CONSUMER_EXISTS = 10148;

/** A receiver's consumer on the server. */
export class Destination {
  readonly name: string;
  /** Absent for a receiver that was opened by name, and so does not own its consumer. */
  readonly config: Partial<ConsumerConfig> | undefined;

  /** @throws InvalidArgumentError */
  constructor(
    private readonly host: Host,
    private readonly manager: JetStreamManager,
    readonly stream: string,
    consumer: unknown,
  ) {
    checkName("stream", stream);
    if (typeof consumer === "string") {
      checkName("consumer", consumer);
      this.name = consumer;
      return;
    }
    if (typeof consumer !== "object" || consumer === null) {
      throw invalid("consumer", "must be a name or a consumer config", consumer);
    }
    const config = consumer as Partial<ConsumerConfig>;
    const name = config.durable_name ?? config.name;
    checkName("durable_name", name);
    if (config.filter_subject) checkFilterSubject(config.filter_subject);
    checkPulls(config);
    this.name = name;
    this.config = { ...config, durable_name: name, ack_policy: config.ack_policy ?? AckPolicy.Explicit };
  }

  /** Creates or finds the consumer, retrying through elections. */
  async open(): Promise<ConsumerInfo> {
    const { host, manager, stream, name, config } = this;
    const attempt = (timeout: number): Promise<ConsumerInfo> =>
      withTimeout(config ? this.create(config) : manager.consumers.info(stream, name), timeout);
    const info = await persist(host.context, attempt, isTemporary);
    checkPulls(info.config);
    return info;
  }

  /**
   * Finds the consumer again. A consumer that was deleted with its stream is recreated from the config. One that was
   * deleted alone is not, since that would undo another process's `remove()` and deliver the whole stream again.
   */
  async refresh(known: ConsumerInfo, timeout: number): Promise<ConsumerInfo> {
    const { host, stream, name, config } = this;
    try {
      return await apiRequest(host.context, `CONSUMER.INFO.${stream}.${name}`, undefined, timeout);
    } catch (error) {
      if (!config || !hasCode(error, JetStreamApiCodes.ConsumerNotFound)) throw error;
      const info = await streamInfo(host.context, stream, timeout);
      if (!wasRecreated(identityOf(info), { time: nanosOf(known.created) })) throw error;
      return this.create(config);
    }
  }

  delete(timeout: number): Promise<unknown> {
    return apiRequest(this.host.context, `CONSUMER.DELETE.${this.stream}.${this.name}`, undefined, timeout);
  }

  /** The server compares the configs, with its own defaults filled in, and never updates on this request. */
  private async create(config: Partial<ConsumerConfig>): Promise<ConsumerInfo> {
    const { consumers } = this.manager;
    try {
      return await consumers.add(this.stream, config);
    } catch (error) {
      if (!(error instanceof JetStreamApiError) || error.code !== CONSUMER_EXISTS) throw error;
      const existing: Record<string, unknown> = { ...(await consumers.info(this.stream, this.name)).config };
      const differing = Object.entries(config)
        .filter(([key, value]) => value && key !== "metadata" && !isDeepStrictEqual(value, existing[key]))
        .map(([key]) => `'${key}'`);
      const description =
        `consumer ${this.name} of ${this.stream} already exists, and differs in ` +
        `${differing.join(", ") || "its metadata or a setting that this config leaves out"}: ` +
        "update it with jsm.consumers.update(), or open it by name";
      throw new JetStreamApiError({ ...error.apiError(), description }, { cause: error });
    }
  }
}

/** A server without JetStream is reported at once. */
function isTemporary(error: unknown): boolean {
  const { cause } = error as Error;
  return classify(error) === "transient" && !(cause instanceof RequestError && cause.isNoResponders());
}

function checkPulls({ deliver_subject }: Partial<ConsumerConfig>): void {
  if (!deliver_subject) return;
  throw InvalidArgumentError.format(
    "deliver_subject",
    "makes a push consumer, and a receiver needs a pull one",
  );
}
