import { type ConsumerConfig, type ConsumerInfo, RetentionPolicy, type StreamInfo } from "@nats-io/jetstream";
import { nanos, nuid } from "@nats-io/nats-core";
import { JsErrCode } from "../binding/errors/codes";
import { apiRequest, classify, hasCode, type JetStreamContext } from "../client/jetstream/api";
import { persist } from "./persist";

/** How long a deletion is waited for. */
export const DELETE_TIMEOUT_MS = 1000;
/** After this many unanswered placements on a single node, a consumer gets as many replicas as its stream. */
const MAX_PLACEMENTS = 2;

type ConsumerName = Pick<ConsumerInfo, "stream_name" | "name">;

/** Creates and deletes the in-memory consumers through which a feed or a reader of dead letters reads a stream. */
export class TemporaryConsumers {
  /** Consumers whose deletion waits for a connection. */
  private readonly obsolete: ConsumerName[] = [];

  /** `idleTimeout`: the milliseconds without a pull after which the server removes a consumer. */
  constructor(
    private readonly context: JetStreamContext,
    private readonly namePrefix: string,
    private readonly idleTimeout: number,
  ) {}

  /**
   * Creates a consumer that fits the stream's limits, through elections and while a node is down.
   *
   * @throws as `persist` does, or the signal's reason. A consumer that may have been created all the same is deleted.
   */
  async create(
    { config: stream }: StreamInfo,
    filter: string,
    settings: Partial<ConsumerConfig>,
    signal?: AbortSignal,
  ): Promise<ConsumerInfo> {
    const stream_name = stream.name;
    const threshold = Math.min(
      nanos(this.idleTimeout),
      stream.consumer_limits?.inactive_threshold || Infinity,
    );
    // One replica is the cheapest, but interest and work-queue retention require as many as the stream has.
    let placements =
      stream.retention === RetentionPolicy.Limits && stream.num_replicas > 1 ? MAX_PLACEMENTS : 0;
    let name = this.namePrefix + nuid.next();
    let unanswered = false;

    const attempt = async (timeout: number): Promise<ConsumerInfo> => {
      signal?.throwIfAborted();
      const config: Partial<ConsumerConfig> = {
        ...settings,
        name,
        filter_subject: filter,
        inactive_threshold: threshold,
        mem_storage: true,
        num_replicas: placements > 0 ? 1 : stream.num_replicas,
      };
      const path = `CONSUMER.CREATE.${stream_name}.${name}${filter === ">" ? "" : `.${filter}`}`;
      try {
        return await apiRequest(this.context, path, { stream_name, config }, timeout);
      } catch (error) {
        // An account that has only a tier for three replicas refuses a consumer with one.
        if (placements > 0 && hasCode(error, JsErrCode.JSNoLimitsErr)) {
          placements = 0;
          return attempt(timeout);
        }
        if (classify(error) !== "transient") throw error;
        unanswered = placements === 0;
        if (placements > 0) {
          // A cluster may place a consumer on a node that has died. Only a new name gets a new placement.
          placements--;
          void this.delete({ stream_name, name });
          name = this.namePrefix + nuid.next();
        }
        throw error;
      }
    };
    return persist(this.context, attempt).catch((error: unknown) => {
      if (unanswered) void this.delete({ stream_name, name });
      throw error;
    });
  }

  /**
   * Deletes a consumer, and those that had to wait for a connection. Never rejects, since the server removes an
   * idle consumer by itself.
   */
  async delete(consumer?: ConsumerName): Promise<void> {
    const { context } = this;
    if (consumer) this.obsolete.push(consumer);
    if (!context.core.connected || context.core.isClosed()) return;
    const request = ({ stream_name, name }: ConsumerName): Promise<unknown> =>
      apiRequest(context, `CONSUMER.DELETE.${stream_name}.${name}`, undefined, DELETE_TIMEOUT_MS);
    await Promise.allSettled(this.obsolete.splice(0).map(request));
  }
}
