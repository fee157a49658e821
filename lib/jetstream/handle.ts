import { AckPolicy, type ConsumerAPI, type ConsumerInfo } from "@nats-io/jetstream";
import { InvalidOperationError } from "@nats-io/nats-core";
import type { Protocol } from "../core/protocol";
import type { ConsumerParts } from "../official/jetstream";
import { OrderedCursor } from "./cursor";
import { Gates } from "./gate";
import type { Origin } from "./message";

/** The connection and the options of a JetStream client. */
export interface JetStreamContext {
  readonly protocol: Protocol;
  readonly prefix: string;
  readonly timeout: number;
}

let handles = 0;

/** What pull and push consumers share: one consumer on the server, or an ordered one and its replacements. */
export abstract class ConsumerHandle {
  readonly cursor: OrderedCursor | undefined;
  /** As last fetched. A bound push consumer has only a part of `config`. */
  cached: ConsumerInfo;
  private readonly api: ConsumerAPI;
  private readonly id = (handles = (handles % 0x3fffffff) + 1);
  private serial = 1;

  constructor(
    readonly context: JetStreamContext,
    private readonly parts: ConsumerParts,
  ) {
    this.api = parts.api;
    this.cached = parts.info;
    this.cursor = parts.ordered && new OrderedCursor(parts.info);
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

  abstract isPullConsumer(): boolean;

  isPushConsumer(): boolean {
    return !this.isPullConsumer();
  }

  async info(cached = false): Promise<ConsumerInfo> {
    if (this.parts.bound) throw new InvalidOperationError("bound consumers cannot info");
    if (cached) return this.cached;
    const { name } = this;
    const info = await this.api.info(this.stream, name);
    if (name === this.name) this.cached = info;
    return info;
  }

  async delete(): Promise<boolean> {
    if (this.parts.bound) throw new InvalidOperationError("bound consumers cannot delete");
    return this.api.delete(this.stream, this.name);
  }

  /** With `bind`, the JetStream API is never asked about the stream. */
  origin(bind: boolean): Origin {
    const { protocol, prefix, timeout } = this.context;
    return {
      protocol,
      gate: Gates.of(protocol, prefix, bind || this.parts.bound ? undefined : this.stream),
      ackTimeout: timeout,
      cumulative: this.cached.config.ack_policy === AckPolicy.All ? this.id : 0,
      onSettled: undefined,
    };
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
    this.api.delete(this.stream, this.name).catch(() => undefined);
    cursor.restart();
    listen(deliver_subject);
    try {
      const info = await this.api.add(this.stream, config);
      if (serial === this.serial) this.cached = info;
    } catch (error) {
      if (serial === this.serial) cursor.broken = true;
      throw error;
    }
  }
}
