import { JetStreamApiError, JetStreamError, type StreamInfo } from "@nats-io/jetstream";
import { type Msg, RequestError, TimeoutError } from "@nats-io/nats-core";
import type { AckKeeper, Participant } from "../../connection/participant";
import type { Protocol } from "../../connection/protocol";
import { retryDelay, within } from "../../util/waiting";
import { JsErrCode } from "../../errors/codes";
import type { NativeErrorDetails } from "../../errors/status";
import { type Command, command } from "../../bridge/command";
import { Op } from "../../bridge/layout";
import { apiRequest, apiRequestSync, classify, type JetStreamContext } from "../api";
import { identityOf, type StreamIdentity, wasRecreated } from "../stream-identity";

const LOOKUP_TIMEOUT = 2000;
/** How long acks wait for JetStream to be ready after a reconnect. */
const LOOKUP_PATIENCE = 10_000;

/**
 * Decides what becomes of acks for one stream that were issued across a disconnect.
 *
 * An ack names its message only by stream and sequence, so if the stream has been made again it settles another
 * message, which is then lost. Such acks wait here until the stream's creation time is known, and are dropped if
 * their message is older than that.
 */
export class StaleAckGuard {
  /** Changes whenever the stream may have. An ack of a message from the current epoch goes straight out. */
  epoch = 0;
  readonly kept: Command[] = [];
  releasing: Promise<void> | undefined;
  private checkedEpoch = 0;
  private stream: StreamIdentity | undefined;

  /** Without an `infoSubject`, acks only wait for the connection. */
  constructor(
    private readonly context: JetStreamContext,
    readonly id: number,
    private readonly infoSubject: string | undefined,
  ) {}

  private get protocol(): Protocol {
    return this.context.protocol;
  }

  invalidate(): void {
    this.epoch = (this.epoch + 1) & 0x3fffffff;
  }

  /** Sends an ack from an earlier epoch, now or when that is known to be safe. */
  admit(ack: Command): void {
    if (this.protocol.connected && this.checkedEpoch === this.epoch) return this.pass(ack);
    this.kept.push(ack);
    this.release();
  }

  /** Whether an ack is known to be for an earlier stream of this name. */
  outdates(ackSubject: string): boolean {
    const tokens = ackSubject.split(".");
    const stored = tokens.at(tokens.length === 9 ? 7 : 9) ?? "";
    return (
      /^\d+$/.test(stored) && this.stream !== undefined && wasRecreated(this.stream, { time: BigInt(stored) })
    );
  }

  release(): void {
    if (this.releasing || this.kept.length === 0 || !this.protocol.connected || this.protocol.sealed) return;
    this.releasing = this.check().then(() => {
      this.releasing = undefined;
      this.release();
    });
  }

  private async check(): Promise<void> {
    const { protocol, epoch } = this;
    const deadline = performance.now() + LOOKUP_PATIENCE;
    const current = (): boolean => this.epoch === epoch && protocol.connected && !protocol.sealed;
    let found: boolean | undefined;
    for (let attempt = 1; current() && found === undefined && performance.now() < deadline; attempt++) {
      found = await this.findStream();
      if (found === undefined) await within(protocol.closed, performance.now() + retryDelay(attempt, 500));
    }
    if (!current()) return;
    // A stream that is missing or out of reach may yet come back as another, so later acks ask again.
    if (found) this.checkedEpoch = epoch;
    for (const ack of this.kept.splice(0)) this.pass(ack);
  }

  /** Makes the check on this thread, for `ackSync`. False if JetStream was not ready to answer in time. */
  checkSync(timeout: number): boolean {
    if (this.checkedEpoch === this.epoch || this.infoSubject === undefined) return true;
    try {
      this.learn(apiRequestSync(this.context, this.infoSubject, Math.min(timeout, LOOKUP_TIMEOUT)));
      this.checkedEpoch = this.epoch;
      return true;
    } catch (error) {
      const lost = (error as Partial<NativeErrorDetails>).natsStatus === "NATS_CONNECTION_DISCONNECTED";
      return !lost && verdictOn(error) !== undefined;
    }
  }

  private async findStream(): Promise<boolean | undefined> {
    if (this.infoSubject === undefined) return true;
    try {
      this.learn(await apiRequest(this.context, this.infoSubject, undefined, LOOKUP_TIMEOUT));
      return true;
    } catch (error) {
      return verdictOn(error);
    }
  }

  private learn(stream: StreamInfo): void {
    // A mirror's messages keep the times of their origin, and its sequences too.
    if (!stream.config.mirror) this.stream = identityOf(stream);
  }

  private pass(ack: Command): void {
    const { protocol } = this;
    if (!this.outdates(ack.subject)) return protocol.wire.ring.write(ack);
    protocol.log.info?.(`dropped the ack ${ack.subject}: its stream has been made again`);
    if (ack.lease !== 0) protocol.wire.ring.write({ ...command(Op.Release), lease: ack.lease });
    const confirmation = protocol.muxSubscriptions.get(ack.reply.slice(ack.reply.lastIndexOf(".") + 1));
    confirmation?.resolver(streamRemade(), {} as Msg);
  }
}

/** Nothing if JetStream is not ready, false if there is no stream for now, and true if it cannot be known. */
function verdictOn(failure: unknown): boolean | undefined {
  if (classify(failure) === "missing" || (failure instanceof RequestError && failure.isNoResponders()))
    return false;
  const unready = failure instanceof JetStreamApiError && failure.code === JsErrCode.JSClusterNotAvailErr;
  return unready || failure instanceof TimeoutError ? undefined : true;
}

export function streamRemade(): Error {
  return new JetStreamError("the message's stream has been deleted and made again");
}

/** The guards of one connection: one for each stream that it has consumed from. */
export class StaleAckGuards implements AckKeeper, Participant {
  private readonly byId: StaleAckGuard[] = [];
  private readonly bySubject = new Map<string | undefined, StaleAckGuard>();

  private constructor(private readonly protocol: Protocol) {
    protocol.participants.add(this);
  }

  /** `stream` is left out where the JetStream API must not be asked. */
  static of(context: JetStreamContext, stream: string | undefined): StaleAckGuard {
    const { protocol, prefix } = context;
    const guards = (protocol.ackKeeper ??= new StaleAckGuards(protocol)) as StaleAckGuards;
    const subject = stream && `${prefix}.STREAM.INFO.${stream}`;
    let guard = guards.bySubject.get(subject);
    if (!guard) {
      guard = new StaleAckGuard(context, guards.byId.length, stream && `STREAM.INFO.${stream}`);
      guards.byId.push(guard);
      guards.bySubject.set(subject, guard);
    }
    return guard;
  }

  keep(ack: Command): void {
    // Its caller has been told that there is no confirmation.
    if (ack.op === Op.AckSync) Object.assign(ack, { op: Op.Ack, extra: 0, value: 0 });
    this.byId[ack.id].kept.push(ack);
  }

  held(): Command[] {
    return this.byId.flatMap(({ kept }) => kept);
  }

  released(): Promise<unknown> | undefined {
    const releasing = this.byId.flatMap((guard) => guard.releasing ?? []);
    if (releasing.length === 0 || !this.protocol.connected || this.protocol.sealed) return undefined;
    return Promise.all(releasing).then(() => this.released());
  }

  onDisconnect(): void {
    for (const guard of this.byId) guard.invalidate();
  }

  onReconnect(): void {
    for (const guard of this.byId) guard.release();
  }
}
