import type { MsgHdrs, ReviverFn } from "@nats-io/nats-core";
import { decodeHeaders } from "../../client/connection/headers";
import type { MessageView } from "../../client/connection/message";
import { Delivery } from "../../client/jetstream/acks/message";
import { dateOf } from "../../client/jetstream/time";
import type { FeedMessage, FeedMessageType } from "./types";
import { textOf } from "../../util/text";

export class Item implements FeedMessage {
  type: FeedMessageType = "update";
  readonly subject: string;
  seq: number | undefined;
  data: Buffer;
  #nanos: bigint | undefined;
  #rawHeaders: Buffer | undefined;
  #headers: MsgHdrs | undefined;

  constructor(message: MessageView) {
    const stored = message instanceof Delivery ? message : undefined;
    this.subject = message.subject;
    this.seq = stored?.seq;
    this.data = message.data;
    this.#nanos = stored?.timestampNanos;
    this.#rawHeaders = message.batch.headers(message.at);
  }

  get headers(): MsgHdrs | undefined {
    return (this.#headers ??= decodeHeaders(this.#rawHeaders));
  }

  get removed(): boolean {
    const headers = this.seq !== undefined && this.data.length === 0 ? this.headers : undefined;
    if (!headers) return false;
    return headers.has("Nats-Marker-Reason") || ["DEL", "PURGE"].includes(headers.get("KV-Operation"));
  }

  get time(): Date | undefined {
    return this.#nanos === undefined ? undefined : dateOf(this.#nanos);
  }

  string(): string {
    return textOf(this.data);
  }

  json<T>(reviver?: ReviverFn): T {
    return JSON.parse(this.string(), reviver) as T;
  }

  /** Becomes a later message of its subject. Only for one that the reader has not seen. */
  replaceWith(later: Item): void {
    this.type = later.type;
    this.seq = later.seq;
    this.data = later.data;
    this.#nanos = later.#nanos;
    this.#rawHeaders = later.#rawHeaders;
  }

  /** Copies its bytes out of their batch, which one message that is kept would otherwise hold in memory whole. */
  detach(): this {
    this.data = Buffer.from(new Uint8Array(this.data).buffer);
    this.#rawHeaders &&= Buffer.from(new Uint8Array(this.#rawHeaders).buffer);
    return this;
  }
}
