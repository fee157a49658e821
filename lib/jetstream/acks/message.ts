import {
  type DeliveryInfo,
  JetStreamError,
  type JsMsg as OfficialJsMsg,
  type PullOptions,
} from "@nats-io/jetstream";
import { ClosedConnectionError, millis, nanos, RequestError } from "@nats-io/nats-core";
import { MessageView } from "../../connection/message";
import type { Protocol } from "../../connection/protocol";
import {
  checkCount,
  checkDuration,
  checkOptions,
  checkSubject,
  invalid,
  timeoutOr,
} from "../../errors/arguments";
import { errorFor } from "../../errors/status";
import type { Batch } from "../../bridge/batch";
import { type Command, command } from "../../bridge/command";
import { Kind, Op, RecordFloat, RecordWord } from "../../bridge/layout";
import { settleChannel, type SettleEvent } from "../diagnostics";
import { type StaleAckGuard, streamRemade } from "./stale-ack-guard";

/**
 * The JetStream message of nats.js. Its data and metadata stay valid for as long as it is held. The first final
 * ack (`ack`, `ackAck`, `ackSync`, `nak`, `term` or `next`) wins, and later ones send nothing.
 */
export interface JsMsg extends OfficialJsMsg {
  /** Shares its memory with the messages that arrived with it, 64 KiB at most. Copy what you keep for long. */
  data: Buffer;
  /** The subject to which its acks go. */
  readonly reply: string;
  /**
   * `ackAck()` that blocks the thread until the server confirms, after every command issued before it.
   *
   * @returns false if the message was settled already.
   * @throws TimeoutError; RequestError, at once if disconnected (the ack is still sent after the reconnect);
   * ClosedConnectionError.
   */
  ackSync(options?: { timeout?: number }): boolean;
}

/** The kind of a message's final ack. */
export type Settlement = "ack" | "nak" | "term";

/** What the messages of one consume loop or fetch have in common. */
export interface Origin {
  readonly protocol: Protocol;
  readonly guard: StaleAckGuard;
  readonly ackTimeout: number;
  /** Names the consumer if its acks are cumulative, so that a run of them can collapse. Zero otherwise. */
  cumulative: number;
  onSettled: ((message: Delivery, settlement: Settlement) => void) | undefined;
}

/** The longest delay whose nanoseconds the server can hold, give or take: a century. */
const MAX_DELAY = 100 * 365 * 24 * 3600 * 1000;

const ACK_LENGTH = 4;

/** A message from a consumer. It holds nothing native: an ack carries a copy of the reply subject. */
export class Delivery extends MessageView implements JsMsg {
  declare settlement: Settlement | undefined;
  declare private readonly origin: Origin;
  declare private readonly epoch: number;
  declare private decodedInfo: DeliveryInfo | undefined;

  constructor(batch: Batch, at: number, origin: Origin) {
    super(batch, at);
    this.settlement = undefined;
    this.origin = origin;
    this.epoch = origin.guard.epoch;
    this.decodedInfo = undefined;
  }

  /** False for a stray message on the consumer's subject, whose metadata getters throw. */
  get hasMetadata(): boolean {
    return this.batch.kind(this.at) === Kind.Delivery;
  }

  get seq(): number {
    return this.metadata(RecordFloat.StreamSequence);
  }

  get deliveryCount(): number {
    return this.metadata(RecordFloat.DeliveryCount);
  }

  get redelivered(): boolean {
    return this.deliveryCount > 1;
  }

  get info(): DeliveryInfo {
    if (this.decodedInfo) return this.decodedInfo;
    const { deliveryCount } = this;
    const { domain, stream, consumer } = this.batch.names(this.at);
    // cnats leaves out the account hash, which only the longer form of the subject has.
    const tokens = this.reply.split(".");
    return (this.decodedInfo = {
      domain,
      account_hash: tokens.length > 9 ? tokens[3] : "",
      stream,
      consumer,
      deliveryCount,
      redelivered: deliveryCount > 1,
      streamSequence: this.seq,
      deliverySequence: this.metadata(RecordFloat.DeliverySequence),
      timestampNanos: Number(this.timestampNanos),
      pending: this.metadata(RecordFloat.Pending),
    });
  }

  get timestampNanos(): bigint {
    this.requireMetadata();
    return this.batch.time(this.at);
  }

  get time(): Date {
    return new Date(millis(Number(this.timestampNanos)));
  }

  get timestamp(): string {
    return this.time.toISOString();
  }

  ack(): void {
    if (!this.settle("ack")) return;
    const { cumulative } = this.origin;
    this.send(Op.Ack, cumulative && this.batch.float(this.at, RecordFloat.StreamSequence), cumulative);
    this.announce("ack");
  }

  nak(millis?: number): void {
    const delay = Math.ceil(checkDuration("millis", millis ?? 0, 0, MAX_DELAY));
    if (!this.settle("nak")) return;
    this.send(Op.Nak, delay, 0);
    this.announce("nak");
  }

  working(): void {
    if (this.isOpen()) this.send(Op.Working, 0, 0);
  }

  term(given?: string): void {
    const reason: unknown = given ?? "";
    if (typeof reason !== "string") throw invalid("reason", "must be a string", reason);
    const body = `+TERM ${reason}`;
    this.origin.protocol.checkSize("reason", Buffer.byteLength(body));
    if (!this.settle("term")) return;
    if (reason === "") this.send(Op.Term, 0, 0);
    else this.sendText(body, "");
    this.announce("term");
  }

  next(subject: string, options?: Partial<PullOptions>): void {
    if (subject) checkSubject("subject", subject);
    const { batch, no_wait = false, expires = 0 } = checkOptions("options", options);
    const request = {
      batch: checkCount("batch", batch ?? 1) || 1,
      no_wait: no_wait === true,
      expires: Math.ceil(nanos(checkDuration("expires", expires))) || undefined,
    };
    if (!this.settle("ack")) return;
    this.sendText(`+NXT ${JSON.stringify(request)}`, subject || "");
    this.announce("ack");
  }

  async ackAck(options?: { timeout?: number }): Promise<boolean> {
    const timeout = this.beginConfirmed(options);
    if (timeout === undefined) return false;
    const confirmed = this.confirm(timeout);
    this.announce("ack");
    await confirmed;
    return true;
  }

  /** Sends a confirmed ack whether or not one was sent before: the server answers each. */
  confirm(timeout: number): Promise<unknown> {
    const { protocol } = this.origin;
    if (protocol.isClosed()) return Promise.reject(new ClosedConnectionError());
    const pending = protocol.expectReply(this.reply, timeout);
    this.sendText("+ACK", pending.inbox);
    return pending.reply();
  }

  ackSync(options?: { timeout?: number }): boolean {
    const timeout = this.beginConfirmed(options);
    if (timeout === undefined) return false;
    try {
      this.awaitConfirmation(Math.ceil(timeout));
    } finally {
      this.announce("ack");
    }
    return true;
  }

  /** Ends keep-alive for a message that will not be settled. */
  release(): void {
    const lease = this.batch.word(this.at, RecordWord.Lease);
    if (lease !== 0) this.origin.protocol.wire.ring.write({ ...command(Op.Release), lease });
  }

  protected describe(): [string, object] {
    return ["JsMsg", this.hasMetadata ? { info: this.info } : { reply: this.reply }];
  }

  private awaitConfirmation(timeout: number): void {
    const { protocol, guard } = this.origin;
    const deadline = performance.now() + timeout;
    const old = this.epoch !== guard.epoch;
    if (!protocol.connected || (old && !guard.checkSync(timeout))) {
      this.send(Op.Ack, 0, 0);
      throw errorFor(protocol.connected ? "NATS_TIMEOUT" : "NATS_CONNECTION_DISCONNECTED", "");
    }
    if (old && guard.outdates(this.reply)) {
      this.release();
      const cause = streamRemade();
      throw new RequestError(cause.message, { cause });
    }
    this.count(ACK_LENGTH);
    protocol.wire.callSync(this.command(Op.AckSync, Math.max(1, Math.ceil(deadline - performance.now())), 0));
  }

  /** The timeout, or nothing if there is no ack to send. */
  private beginConfirmed(options: { timeout?: number } | undefined): number | undefined {
    const timeout = timeoutOr(this.origin.ackTimeout, checkOptions("options", options).timeout);
    if (this.settlement === undefined && this.origin.protocol.isClosed()) throw new ClosedConnectionError();
    return this.settle("ack") ? timeout : undefined;
  }

  private isOpen(): boolean {
    return (
      this.settlement === undefined &&
      !this.origin.protocol.sealed &&
      this.batch.word(this.at, RecordWord.ReplyLength) > 0
    );
  }

  private settle(settlement: Settlement): boolean {
    if (!this.isOpen()) return false;
    this.settlement = settlement;
    return true;
  }

  private announce(settlement: Settlement): void {
    const { onSettled, protocol } = this.origin;
    onSettled?.(this, settlement);
    if (!settleChannel.hasSubscribers) return;
    settleChannel.publish({
      message: this,
      settlement,
      server: protocol.server.listen,
    } satisfies SettleEvent);
  }

  private send(op: Op, value: number, extra: number): void {
    const { protocol, guard } = this.origin;
    this.count(op === Op.Term ? ACK_LENGTH + 1 : ACK_LENGTH);
    if (this.epoch !== guard.epoch) guard.admit(this.command(op, value, 0));
    else if (!protocol.wire.ring.acknowledge(op, this.batch, this.at, guard.id, value, extra)) {
      protocol.wire.ring.write(this.command(op, value, extra));
    }
  }

  private sendText(body: string, reply: string): void {
    const { protocol, guard } = this.origin;
    const ack = this.command(Op.AckText, 0, 0);
    ack.body = body;
    ack.reply = reply;
    this.count(body.length);
    if (this.epoch === guard.epoch) protocol.wire.ring.write(ack);
    else guard.admit(ack);
  }

  private command(op: Op, value: number, extra: number): Command {
    const ack = command(op, this.reply, this.origin.guard.id, value);
    ack.lease = this.batch.word(this.at, RecordWord.Lease);
    ack.extra = extra;
    return ack;
  }

  private count(bytes: number): void {
    const { protocol } = this.origin;
    protocol.outMsgs++;
    protocol.outBytes += bytes;
  }

  private metadata(field: RecordFloat): number {
    this.requireMetadata();
    return this.batch.float(this.at, field);
  }

  private requireMetadata(): void {
    if (!this.hasMetadata)
      throw new JetStreamError("unable to parse delivery info - not a jetstream message");
  }
}
