import {
  AckPolicy,
  type ConsumerAPI,
  type ConsumerInfo,
  type ConsumerNotification,
} from "@nats-io/jetstream";
import { InvalidOperationError } from "@nats-io/nats-core";
import type { ConsumerParts } from "../../compat/jetstream";
import { OrderedCursor } from "./cursor";
import { StaleAckGuards } from "../acks/stale-ack-guard";
import { apiRequest, classify, type JetStreamContext, streamInfo } from "../api";
import type { Origin } from "../acks/message";

/** Short, because a consumer or stream without a leader never answers. */
const PROBE_TIMEOUT_MS = 1000;
/** For this long, an info that shows no backlog is trusted to be right. */
const FRESH_MS = 100;

let handles = 0;

/** What pull and push consumers share: one consumer on the server, or an ordered one and its replacements. */
export abstract class ConsumerHandle {
  readonly cursor: OrderedCursor | undefined;
  /** As last fetched. A bound push consumer has only a part of `config`. */
  cached: ConsumerInfo;
  /** When `cached` arrived, on the clock of `performance.now()`. */
  cachedAt = performance.now();
  readonly api: ConsumerAPI;
  private readonly id = (handles = (handles % 0x3fffffff) + 1);
  private serial = 1;
  /** The connection on which the consumer was last known to exist. */
  private seenOn: string;
  /** The name of a replacement whose creation was not confirmed. */
  private unconfirmed: string | undefined;

  constructor(
    readonly context: JetStreamContext,
    private readonly parts: ConsumerParts,
  ) {
    this.api = parts.api;
    this.cached = parts.info;
    this.cursor = parts.ordered && new OrderedCursor(parts.info);
    this.seenOn = this.connection;
  }

  /** The info, if it has only just been fetched. */
  get freshInfo(): ConsumerInfo | undefined {
    return performance.now() - this.cachedAt < FRESH_MS ? this.cached : undefined;
  }

  remember(info: ConsumerInfo): void {
    this.cached = info;
    this.cachedAt = performance.now();
  }

  get stream(): string {
    return this.cached.stream_name;
  }

  get name(): string {
    return this.cached.name;
  }

  /** Whether the server waits for acks, as far as is known. */
  get expectsAcks(): boolean {
    const policy = this.cached.config.ack_policy as AckPolicy | undefined;
    return !this.cursor && (policy === AckPolicy.Explicit || policy === AckPolicy.All);
  }

  /** A number that identifies the consumer if its acks are cumulative, and zero otherwise. */
  get cumulative(): number {
    return this.cached.config.ack_policy === AckPolicy.All ? this.id : 0;
  }

  get isDurable(): boolean {
    return Boolean(this.cached.config.durable_name);
  }

  /** Whether the consumer delivers to one client at a time. */
  get pins(): boolean {
    return String(this.cached.config.priority_policy) === "pinned_client";
  }

  /** Whether the consumer is beyond a gateway or a leaf node. */
  get isRemote(): boolean {
    return (this.cached.cluster?.name || "") !== (this.context.core.info?.cluster || "");
  }

  /** Whether the consumer is on the very server that the connection is to, as far as that is certain. */
  get isLocal(): boolean {
    return !this.context.core.info?.cluster && !this.isRemote && this.context.prefix === "$JS.API";
  }

  /** Whether the consumer is in another account, going by a prefix that is neither the default nor a domain's. */
  get isImported(): boolean {
    return !/^\$JS\.([^.]+\.)?API$/.test(this.context.prefix);
  }

  /** Whether the consumer is ordered, and has a gap or may have gone with a server since it was last used. */
  get needsRecovery(): boolean {
    return this.cursor !== undefined && (this.cursor.broken || this.seenOn !== this.connection);
  }

  /** Records that the consumer exists, as of the current connection. */
  markFound(): void {
    this.seenOn = this.connection;
  }

  private get connection(): string {
    const { info } = this.context.core;
    return `${info?.server_id} ${info?.client_id}`;
  }

  abstract isPullConsumer(): boolean;

  isPushConsumer(): boolean {
    return !this.isPullConsumer();
  }

  async info(cached = false): Promise<ConsumerInfo> {
    if (this.parts.bound) throw new InvalidOperationError("bound consumers cannot info");
    if (cached) return this.cached;
    const { name } = this;
    const info = await this.api.info(this.stream, name);
    if (name === this.name) this.remember(info);
    return info;
  }

  /** `info()` for a caller that suspects a fault, and cannot wait long. */
  async probe(): Promise<ConsumerInfo> {
    const { name } = this;
    const info = await apiRequest<ConsumerInfo>(
      this.context,
      `CONSUMER.INFO.${this.stream}.${name}`,
      undefined,
      PROBE_TIMEOUT_MS,
    );
    if (name === this.name) this.remember(info);
    return info;
  }

  async delete(): Promise<boolean> {
    if (this.parts.bound) throw new InvalidOperationError("bound consumers cannot delete");
    return this.api.delete(this.stream, this.name);
  }

  log(notification: ConsumerNotification): void {
    this.context.core.log[notification.type === "next" ? "trace" : "debug"]?.(
      `consumer ${this.name}: ${JSON.stringify(notification)}`,
    );
  }

  /** With `bind`, the JetStream API is never asked about the stream. */
  origin(bind: boolean, owner: Partial<Pick<Origin, "onSettled" | "onWorking">>): Origin {
    const { core, timeout } = this.context;
    return {
      core,
      guard: StaleAckGuards.of(this.context, bind || this.parts.bound ? undefined : this.stream),
      ackTimeout: timeout,
      cumulative: this.cumulative,
      settled: 0,
      onWorking: owner.onWorking?.bind(owner),
      onSettled: owner.onSettled?.bind(owner),
      durable: this.isDurable,
    };
  }

  /**
   * Tells the cursor of a stream that has been recreated, as far as that can be found out.
   *
   * @throws StreamNotFoundError
   */
  async checkStream(cursor: OrderedCursor): Promise<void> {
    const { created } = this.cached;
    try {
      const stream = await streamInfo(this.context, this.stream, PROBE_TIMEOUT_MS);
      if (created === this.cached.created) cursor.follow(stream, created);
    } catch (error) {
      if (classify(error) === "missing") throw error;
    }
  }

  /**
   * Replaces an ordered consumer with one that starts at the cursor. `listen` is called first, with the deliver
   * subject of a push consumer, which starts to send as soon as it exists.
   */
  async replace(cursor: OrderedCursor, listen: (deliverSubject: string | undefined) => void): Promise<void> {
    const { namePrefix = "", deliverPrefix } = this.parts.ordered ?? {};
    const serial = ++this.serial;
    const deliver_subject = deliverPrefix && `${deliverPrefix}.${serial}`;
    const config = { ...cursor.resumption(), name: `${namePrefix}_${serial}`, deliver_subject };
    // If this fails, the server removes it once it has been idle.
    this.api.delete(this.stream, this.unconfirmed ?? this.name).catch(() => undefined);
    this.unconfirmed = config.name;
    cursor.restart();
    listen(deliver_subject);
    const info = await this.api.add(this.stream, config);
    if (serial !== this.serial) return;
    this.remember(info);
    this.unconfirmed = undefined;
  }
}
