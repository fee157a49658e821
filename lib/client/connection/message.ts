import { isUtf8 } from "node:buffer";
import { inspect, type InspectOptionsStylized } from "node:util";
import {
  InvalidArgumentError,
  type MsgHdrs,
  type Payload,
  type Publisher,
  type PublishOptions,
  type RequestOptions,
  type ReviverFn,
} from "@nats-io/nats-core";
import type { Batch } from "../../binding/batch";
import type { OfficialPublisher } from "../compat/publisher";
import { checkOptions } from "../../util/arguments";
import { decodeHeaders } from "./headers";
import type { Msg } from "./types";

/**
 * A view of one record, decoded on first use. A message keeps its batch alive: 64 KiB at most, or just itself if it is
 * larger. Fields are declared and not initialised, which keeps construction to a few stores.
 */
export abstract class MessageView {
  /** @internal */
  declare batch: Batch;
  /** @internal */
  declare at: number;
  declare protected payload: Buffer | undefined;
  declare protected decodedHeaders: MsgHdrs | undefined;

  constructor(batch: Batch, at: number) {
    this.batch = batch;
    this.at = at;
    this.payload = undefined;
    this.decodedHeaders = undefined;
  }

  get subject(): string {
    return this.batch.subject(this.at);
  }

  get reply(): string {
    return this.batch.reply(this.at);
  }

  get sid(): number {
    return this.batch.sid(this.at);
  }

  get data(): Buffer {
    return (this.payload ??= this.batch.data(this.at));
  }

  get headers(): MsgHdrs | undefined {
    return (this.decodedHeaders ??= this.batch.readHeaders(this.at, decodeHeaders));
  }

  string(): string {
    return this.batch.string(this.at);
  }

  json<T>(reviver?: ReviverFn): T {
    return JSON.parse(this.string(), reviver) as T;
  }

  /** Bytes of subject, reply, headers and payload. */
  size(): number {
    return this.batch.size(this.at);
  }

  protected abstract describe(): [name: string, fields: object];

  [inspect.custom](_depth: number, options: InspectOptionsStylized): string {
    const [name, fields] = this.describe();
    const headers = this.batch.headers(this.at)?.toString().trim().split("\r\n");
    const data = isUtf8(this.data) ? this.string() : this.data;
    const shown = { subject: this.subject, ...fields, ...(headers && { headers }), data };
    return `${name} ${inspect(shown, { ...options, maxStringLength: 200 })}`;
  }
}

/** A core NATS message. */
export class Message extends MessageView implements Msg {
  /** The official JetStream client acks through this. */
  declare readonly publisher: Publisher;
  declare private decodedReply: string | undefined;

  constructor(batch: Batch, at: number, publisher: Publisher) {
    super(batch, at);
    this.publisher = publisher;
    this.decodedReply = undefined;
  }

  /** Kept, because a responder and the official JetStream client each read it several times. */
  override get reply(): string {
    return (this.decodedReply ??= this.batch.reply(this.at));
  }

  respond(payload: Payload = "", options?: PublishOptions): boolean {
    const { reply } = this;
    if (reply === "") return false;
    this.publisher.publish(reply, payload, options);
    return true;
  }

  async respondRequest(payload?: Payload, options?: Partial<RequestOptions>): Promise<Msg> {
    if (this.reply === "") throw InvalidArgumentError.format("reply", "is required");
    const { timeout, headers, traceDestination, traceOnly } = checkOptions("options", options);
    const passed = { timeout: timeout || 2000, headers, traceDestination, traceOnly };
    // Every message that reaches a user has this publisher.
    return (await (this.publisher as OfficialPublisher).pubRequest(this.reply, payload, passed)) as Msg;
  }

  /** Who made a request that came through a service import. */
  requestInfo(): unknown {
    const json = this.headers?.get("Nats-Request-Info");
    const dated: ReviverFn = (key, value: unknown) =>
      (key === "start" || key === "stop") && typeof value === "string" && value ? new Date(value) : value;
    return json ? JSON.parse(json, dated) : null;
  }

  protected describe(): [string, object] {
    return ["Msg", { sid: this.sid, ...(this.reply && { reply: this.reply }) }];
  }
}
