// The KV buckets that the client keeps for itself: of groups, trials and the duplicate filter.
import { DiscardPolicy, type StreamConfig, type StreamInfo } from "@nats-io/jetstream";
import { nanos } from "@nats-io/nats-core";
import { JsErrCode } from "../binding/errors/codes";
import {
  apiRequest,
  classify,
  findMessage,
  hasCode,
  type JetStreamContext,
  streamInfo,
} from "../client/jetstream/api";
import { retry } from "../util/retry";
import { explain, isTransient, persist } from "./persist";
import { warn } from "./warn";

export interface BucketSpec {
  name: string;
  /** What the bucket is for. It completes "which …" in errors and warnings. */
  purpose: string;
  /** The stream whose storage, replicas and placement a new bucket takes. */
  stream: string;
  /** Milliseconds after which a key expires. By default none does. */
  ttl?: number;
  /** The size limit, on an account that requires one. It is halved, down to `min`, until the account has room. */
  bytes: { min: number; max: number };
  /** The bucket has its size limit on every account, and drops its oldest keys when it is full. */
  evicts?: boolean;
}

const NO_ROOM = [
  JsErrCode.JSAccountResourcesExceededErr,
  JsErrCode.JSInsufficientResourcesErr,
  JsErrCode.JSMemoryResourcesExceededErr,
  JsErrCode.JSStorageResourcesExceededErr,
  JsErrCode.JSStreamMaxStreamBytesExceededErr,
  JsErrCode.JSClusterNoPeersErr,
];

/**
 * Reads and writes go through the API and not the KV client, which would trace each of them and buffer it while
 * disconnected. Every error names the bucket, and keeps the class and codes that `classify` reads.
 */
export class Bucket {
  readonly name: string;
  /** The name of the bucket's own stream. */
  readonly stream: string;
  private readonly title: string;
  private warnedOfReplicas = false;

  constructor(
    private readonly context: JetStreamContext,
    private readonly spec: BucketSpec,
  ) {
    this.name = spec.name;
    this.stream = `KV_${spec.name}`;
    this.title = `the KV bucket ${spec.name}, which ${spec.purpose}`;
  }

  /** Creates the bucket if it is missing, retrying through elections. One that exists is left as it is. */
  open(): Promise<void> {
    const open = async (timeout: number): Promise<void> => {
      const { config } = await this.infoOrCreate(timeout, undefined);
      this.checkReplicas(config, await this.streamConfig(timeout));
    };
    return this.attempt("open", () => persist(this.context, open));
  }

  /** Creates the bucket, unless another client has, retrying through elections. */
  create(): Promise<void> {
    return this.attempt("create", () => persist(this.context, (timeout) => this.add(timeout)));
  }

  /** The keys, and the bucket's config. Creates the bucket if it is missing. */
  async list(timeout: number): Promise<{ keys: string[]; config: StreamConfig }> {
    const { config, state } = await this.attempt("read", () => this.infoOrCreate(timeout, ">"));
    const start = this.subjectOf("").length;
    return { keys: Object.keys(state.subjects ?? {}).map((subject) => subject.slice(start)), config };
  }

  /** A key's value, which is empty if there is no such key. @throws StreamNotFoundError if the bucket is missing. */
  async get(key: string, timeout: number): Promise<string> {
    const query = { last_by_subj: this.subjectOf(key) };
    const found = await this.attempt("read", () => findMessage(this.context, this.stream, query, timeout));
    return Buffer.from(found?.data ?? "", "base64").toString();
  }

  /** Stores `value` as JSON, or an empty value. */
  async put(key: string, value: object | undefined, timeout: number): Promise<void> {
    const { context } = this;
    // A bucket in another domain or account is written through the API's prefix.
    const prefix = context.prefix === "$JS.API" ? "$KV" : `${context.prefix}.$KV`;
    const path = `${this.name}.${key}`;
    await this.attempt("write to", () => apiRequest({ ...context, prefix }, path, value, timeout));
  }

  /** Warns, once, if the bucket would not survive the loss of a node that its stream survives. */
  checkReplicas(bucket: StreamConfig, { name, num_replicas = 1 }: Partial<StreamConfig>): void {
    if (this.warnedOfReplicas || bucket.num_replicas >= num_replicas) return;
    this.warnedOfReplicas = true;
    warn(
      this.context.core.log,
      `${this.title}, has fewer replicas (${bucket.num_replicas}) than the stream ${name} (${num_replicas}), ` +
        `so the loss of one node can stop it: run jsm.streams.update("${this.stream}", { num_replicas: ${num_replicas} })`,
    );
  }

  /** Runs an operation on the bucket, so that its error names the bucket. */
  attempt<T>(verb: string, operation: () => Promise<T>): Promise<T> {
    return operation().catch((error: unknown) => {
      if (this.context.core.isClosed()) throw error;
      throw explain(`cannot ${verb} ${this.title}`, error);
    });
  }

  private subjectOf(key: string): string {
    return `$KV.${this.name}.${key}`;
  }

  private async infoOrCreate(timeout: number, subjects_filter: string | undefined): Promise<StreamInfo> {
    const read = (): Promise<StreamInfo> =>
      streamInfo(this.context, this.stream, timeout, subjects_filter ? { subjects_filter } : undefined);
    try {
      return await read();
    } catch (error) {
      if (classify(error) !== "missing") throw error;
    }
    await this.add(timeout);
    // While a cluster is still creating a stream, one of its nodes may answer that there is none.
    const retryIf = (error: unknown): boolean => classify(error) === "missing";
    return retry(read, { deadline: performance.now() + timeout, retryIf });
  }

  /** Empty for a user who may not read it, whose bucket then has the server's defaults. */
  private async streamConfig(timeout: number): Promise<Partial<StreamConfig>> {
    try {
      return (await streamInfo(this.context, this.spec.stream, timeout)).config;
    } catch (error) {
      if (classify(error) === "forbidden") return {};
      throw error;
    }
  }

  /** The server decides what fits: each refusal leads to a config that asks for less, until none is left. */
  private async add(timeout: number): Promise<void> {
    const { context, spec, stream: name } = this;
    const like = await this.streamConfig(timeout);
    const config = {
      name,
      description: `A bucket of nats-native, which ${spec.purpose}`,
      subjects: [this.subjectOf(">")],
      max_msgs_per_subject: 1,
      max_age: nanos(spec.ttl ?? 0),
      max_bytes: spec.evicts ? spec.bytes.max : -1,
      discard: spec.evicts ? DiscardPolicy.Old : DiscardPolicy.New,
      allow_rollup_hdrs: true,
      allow_direct: true,
      storage: like.storage,
      num_replicas: like.num_replicas ?? 1,
      placement: like.placement,
    };
    for (;;) {
      try {
        return void (await apiRequest(context, `STREAM.CREATE.${name}`, config, timeout));
      } catch (error) {
        if (hasCode(error, JsErrCode.JSStreamNameExistErr)) return;
        if (isTransient(error)) throw error;
        if (hasCode(error, JsErrCode.JSStreamMaxBytesRequiredErr) && config.max_bytes < 0)
          config.max_bytes = spec.bytes.max;
        else if (isPeerOffline(error) && config.num_replicas > 1) config.num_replicas--;
        else if (hasCode(error, ...NO_ROOM) && config.max_bytes > spec.bytes.min)
          config.max_bytes = Math.max(spec.bytes.min, Math.floor(config.max_bytes / 2));
        else throw error;
      }
    }
  }
}

/** nats-server 2.10 places no replica on a node that has shut down. Only the text tells this from a lack of room. */
function isPeerOffline(error: unknown): boolean {
  return hasCode(error, JsErrCode.JSClusterNoPeersErr) && (error as Error).message.includes("offline");
}
