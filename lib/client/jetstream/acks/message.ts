import { type DeliveryInfo, JetStreamError, type PullOptions } from "@nats-io/jetstream";
import {
  ClosedConnectionError,
  InvalidOperationError,
  millis,
  nanos,
  RequestError,
} from "@nats-io/nats-core";
import type { AckKind, Batch, CoreConnection } from "../../connection/core";
import { MessageView } from "../../connection/message";
import {
  checkCount,
  checkDuration,
  checkOptions,
  checkSubject,
  invalid,
  timeoutOr,
} from "../../../util/arguments";
import { errorFor } from "../../../binding/errors/status";
import { settleChannel, type SettleEvent } from "../diagnostics";
import { type StaleAckGuard, streamRecreatedError } from "./stale-ack-guard";
import { type JsMsg, MAX_NAK_DELAY, type Settlement } from "./types";

export type { JsMsg, Settlement };

/** What the messages of one consume or fetch have in common. */
export interface Origin {
  readonly core: CoreConnection;
  readonly guard: StaleAckGuard;
  readonly ackTimeout: number;
  /** Names the consumer if its acks are cumulative, so that a run of them can collapse. Zero otherwise. */
  cumulative: number;
  /** The number of messages that have had a final ack. */
  settled: number;
  /** Whether the consumer is durable. The name of any other may be a generated one. */
  readonly durable: boolean;
  onWorking: ((message: Delivery) => void) | undefined;
  onSettled: ((message: Delivery, settlement: Settlement) => void) | undefined;
}

/** A message from a consumer. It holds nothing native: an ack carries a copy of the reply subject. */
export class Delivery extends MessageView implements JsMsg {
  declare settlement: Settlement | undefined;
  declare private readonly origin: Origin;
  declare private readonly epoch: number;
  declare protected decodedInfo: DeliveryInfo | undefined;

  constructor(batch: Batch, at: number, origin: Origin) {
    super(batch, at);
    this.settlement = undefined;
    this.origin = origin;
    this.epoch = origin.guard.epoch;
    this.decodedInfo = undefined;
  }

  /** False for a stray message on the consumer's subject, whose metadata getters throw. */
  get hasMetadata(): boolean {
    return this.batch.hasMetadata(this.at);
  }

  get fromDurable(): boolean {
    return this.origin.durable;
  }

  get seq(): number {
    this.requireMetadata();
    return this.batch.streamSequence(this.at);
  }

  get deliveryCount(): number {
    this.requireMetadata();
    return this.batch.deliveryCount(this.at);
  }

  get redelivered(): boolean {
    return this.deliveryCount > 1;
  }

  get info(): DeliveryInfo {
    if (this.decodedInfo) return this.decodedInfo;
    const { deliveryCount, batch, at } = this;
    const { domain, stream, consumer } = batch.names(at);
    return (this.decodedInfo = {
      domain,
      account_hash: batch.accountHash(at),
      stream,
      consumer,
      deliveryCount,
      redelivered: deliveryCount > 1,
      streamSequence: this.seq,
      deliverySequence: batch.deliverySequence(at),
      timestampNanos: batch.roundedTime(at),
      pending: batch.pending(at),
    });
  }

  get timestampNanos(): bigint {
    this.requireMetadata();
    return this.batch.time(this.at);
  }

  get time(): Date {
    this.requireMetadata();
    return new Date(millis(this.batch.roundedTime(this.at)));
  }

  get timestamp(): string {
    return this.time.toISOString();
  }

  ack(): void {
    if (!this.settle("ack")) return;
    this.send("ack", 0, this.origin.cumulative);
    this.announce("ack");
  }

  nak(millis?: number): void {
    const delay = Math.ceil(checkDuration("millis", millis ?? 0, 0, MAX_NAK_DELAY));
    if (!this.settle("nak")) return;
    this.send("nak", delay, 0);
    this.announce("nak");
  }

  working(): void {
    if (!this.isOpen()) return;
    this.send("working", 0, 0);
    this.origin.onWorking?.(this);
  }

  term(given?: string): void {
    const reason: unknown = given ?? "";
    if (typeof reason !== "string") throw invalid("reason", "must be a string", reason);
    const body = `+TERM ${reason}`;
    this.origin.core.checkSize("reason", Buffer.byteLength(body));
    if (!this.settle("term")) return;
    if (reason === "") this.send("term", 0, 0);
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
    const { core } = this.origin;
    if (core.isClosed()) return Promise.reject(new ClosedConnectionError());
    const pending = core.expectReply(this.reply, timeout);
    this.sendText("+ACK", pending.inbox);
    return pending.reply();
  }

  ackSync(options?: { timeout?: number }): boolean {
    if (this.origin.core.relayed) {
      throw new InvalidOperationError(
        "ackSync() cannot block a connection over WebSocket or node:tls, and sent nothing: await ackAck() instead",
      );
    }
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
    this.origin.core.acks.releaseKeepAlive(this.batch, this.at);
  }

  protected describe(): [string, object] {
    return ["JsMsg", this.hasMetadata ? { info: this.info } : { reply: this.reply }];
  }

  private awaitConfirmation(timeout: number): void {
    const { core, guard } = this.origin;
    const deadline = performance.now() + timeout;
    const old = this.epoch !== guard.epoch;
    if (!core.connected || (old && !guard.checkSync(timeout))) {
      this.send("ack", 0, 0);
      throw errorFor(core.connected ? "NATS_TIMEOUT" : "NATS_CONNECTION_DISCONNECTED", "");
    }
    if (old && guard.isStale(this.reply)) {
      this.release();
      const cause = streamRecreatedError();
      throw new RequestError(cause.message, { cause });
    }
    core.acks.sendSync(this.batch, this.at, guard.id, Math.max(1, Math.ceil(deadline - performance.now())));
  }

  /** The timeout, or nothing if there is no ack to send. */
  private beginConfirmed(options: { timeout?: number } | undefined): number | undefined {
    const timeout = timeoutOr(this.origin.ackTimeout, checkOptions("options", options).timeout);
    if (this.settlement === undefined && this.origin.core.isClosed()) throw new ClosedConnectionError();
    return this.settle("ack") ? timeout : undefined;
  }

  private isOpen(): boolean {
    return this.settlement === undefined && this.origin.core.writable && this.batch.hasReply(this.at);
  }

  private settle(settlement: Settlement): boolean {
    if (!this.isOpen()) return false;
    this.settlement = settlement;
    this.origin.settled++;
    return true;
  }

  private announce(settlement: Settlement): void {
    const { onSettled, core } = this.origin;
    onSettled?.(this, settlement);
    if (!settleChannel.hasSubscribers) return;
    settleChannel.publish({
      message: this,
      settlement,
      server: core.serverAddress,
    } satisfies SettleEvent);
  }

  private send(kind: AckKind, delay: number, cumulative: number): void {
    const { core, guard } = this.origin;
    if (this.epoch === guard.epoch) core.acks.send(kind, this.batch, this.at, guard.id, delay, cumulative);
    else guard.submit(core.acks.prepare(kind, this.batch, this.at, guard.id, delay));
  }

  private sendText(body: string, reply: string): void {
    const { core, guard } = this.origin;
    const ack = core.acks.prepareText(body, reply, this.batch, this.at, guard.id);
    if (this.epoch === guard.epoch) core.acks.sendPrepared(ack);
    else guard.submit(ack);
  }

  private requireMetadata(): void {
    if (!this.hasMetadata)
      throw new JetStreamError("unable to parse delivery info - not a jetstream message");
  }
}
