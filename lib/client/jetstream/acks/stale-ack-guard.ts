import { JetStreamError, type StreamInfo } from "@nats-io/jetstream";
import { RequestError, TimeoutError } from "@nats-io/nats-core";
import type { AckKeeper, ConnectionListener, CoreConnection, PreparedAck } from "../../connection/core";
import { JsErrCode } from "../../../binding/errors/codes";
import type { NativeErrorDetails } from "../../../binding/errors/status";
import { Backoff, retry } from "../../../util/retry";
import { streamInfoSync, classify, hasCode, type JetStreamContext, streamInfo } from "../api";
import { identityOf, type StreamIdentity, wasRecreated } from "../stream-identity";
import { nanosOf } from "../time";

const LOOKUP_TIMEOUT_MS = 2000;
/** How long acks wait for JetStream to be ready after a reconnect. */
const CHECK_TIMEOUT_MS = 10_000;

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
  readonly held: PreparedAck[] = [];
  releasing: Promise<void> | undefined;
  /** Whether its messages may be under keep-alive, whose renewals are acks too. */
  keepsAlive = false;
  private reviewDue = false;
  /** No message that the stream has was stored before this. */
  private storedSince = 0n;
  private checkedEpoch = 0;
  private identity: StreamIdentity | undefined;
  private check: AbortController | undefined;

  /** Without a `stream`, acks only wait for the connection. */
  constructor(
    private readonly context: JetStreamContext,
    readonly id: number,
    private readonly stream: string | undefined,
  ) {}

  /** The stream may have been made again, so the acks of all messages received so far need a check. */
  invalidate(): void {
    this.epoch = (this.epoch + 1) & 0x3fffffff;
    this.reviewDue = this.keepsAlive;
    this.check?.abort();
  }

  /** Sends an ack from an earlier epoch, now or when that is known to be safe. */
  submit(ack: PreparedAck): void {
    if (this.context.core.connected && this.checkedEpoch === this.epoch) return this.sendOrDrop(ack);
    this.held.push(ack);
    this.release();
  }

  /** Whether an ack is known to be for an earlier stream of this name. */
  isStale(ackSubject: string): boolean {
    const tokens = ackSubject.split(".");
    const [sequence, , time = ""] = tokens.slice(tokens.length === 9 ? 5 : 7);
    if (!this.identity || !/^\d+$/.test(time)) return false;
    return wasRecreated(this.identity, { message: { sequence: Number(sequence), time: BigInt(time) } });
  }

  /** Checks the stream, if there is a connection, and then sends or drops the acks that are held. */
  release(): void {
    if (this.releasing || (this.held.length === 0 && !this.reviewDue) || !canSend(this.context.core)) return;
    const { signal } = (this.check = new AbortController());
    this.releasing = this.checkStream(signal).then((conclusive) => {
      this.releasing = undefined;
      if (signal.aborted || !canSend(this.context.core)) return this.release();
      if (conclusive) this.checkedEpoch = this.epoch;
      for (const ack of this.held.splice(0)) this.sendOrDrop(ack);
      if (this.reviewDue) this.context.core.acks.reviewKeepAlive(this.id, this.storedSince);
      this.reviewDue = false;
    });
  }

  /** Makes the check on this thread, for `ackSync`. False if JetStream was not ready to answer in time. */
  checkSync(timeout: number): boolean {
    const { context, stream } = this;
    if (this.checkedEpoch === this.epoch || stream === undefined) return true;
    try {
      this.learn(streamInfoSync(context, stream, Math.min(timeout, LOOKUP_TIMEOUT_MS)));
      this.checkedEpoch = this.epoch;
      return true;
    } catch (error) {
      const lost = (error as Partial<NativeErrorDetails>).natsStatus === "NATS_CONNECTION_DISCONNECTED";
      return !lost && !isNotReady(error);
    }
  }

  /** False if later acks must ask again: a stream that is missing or out of reach may yet come back as another. */
  private async checkStream(signal: AbortSignal): Promise<boolean> {
    const { context, stream } = this;
    if (stream === undefined) return true;
    const lookUp = (): Promise<StreamInfo> => streamInfo(context, stream, LOOKUP_TIMEOUT_MS);
    const backoff = new Backoff({ maxDelay: 500, ref: false });
    const deadline = performance.now() + CHECK_TIMEOUT_MS;
    try {
      this.learn(await retry(lookUp, { backoff, deadline, signal, retryIf: isNotReady }));
      return true;
    } catch (error) {
      const absent =
        classify(error) === "missing" || (error instanceof RequestError && error.isNoResponders());
      return !absent && !isNotReady(error);
    }
  }

  private learn(info: StreamInfo): void {
    // A mirror's messages keep the times of their origin, and its sequences too.
    if (info.config.mirror) return;
    this.identity = identityOf(info);
    this.storedSince = this.identity.first?.time ?? (info.ts ? nanosOf(info.ts) : 0n);
  }

  private sendOrDrop(ack: PreparedAck): void {
    const { core } = this.context;
    if (!this.isStale(ack.subject)) return core.acks.sendPrepared(ack);
    core.log.info?.(`dropped the ack ${ack.subject}: its stream has been made again`);
    core.acks.discard(ack);
    core.failReply(ack.reply, streamRecreatedError());
  }
}

function canSend(core: CoreConnection): boolean {
  return core.connected && core.writable;
}

/** Narrower than a transient error: only these are worth holding acks back for. */
function isNotReady(error: unknown): boolean {
  return error instanceof TimeoutError || hasCode(error, JsErrCode.JSClusterNotAvailErr);
}

export function streamRecreatedError(): Error {
  return new JetStreamError("the message's stream has been deleted and made again");
}

/** The guards of one connection: one for each stream that it has consumed from. */
export class StaleAckGuards implements AckKeeper, ConnectionListener {
  private readonly byId: StaleAckGuard[] = [];
  private readonly byStream = new Map<string | undefined, StaleAckGuard>();

  private constructor(private readonly core: CoreConnection) {
    core.addListener(this);
  }

  /** `stream` is left out where the JetStream API must not be asked. */
  static of(context: JetStreamContext, stream: string | undefined): StaleAckGuard {
    const guards = (context.core.ackKeeper ??= new StaleAckGuards(context.core)) as StaleAckGuards;
    const key = stream && `${context.prefix} ${stream}`;
    let guard = guards.byStream.get(key);
    if (!guard) {
      guard = new StaleAckGuard(context, guards.byId.length, stream);
      guards.byId.push(guard);
      guards.byStream.set(key, guard);
    }
    return guard;
  }

  keep(ack: PreparedAck, guard: number): void {
    this.byId[guard].held.push(ack);
  }

  held(): PreparedAck[] {
    return this.byId.flatMap(({ held }) => held);
  }

  released(): Promise<unknown> | undefined {
    const releasing = this.byId.flatMap(({ held, releasing }) => (held.length > 0 && releasing) || []);
    if (releasing.length === 0 || !canSend(this.core)) return undefined;
    return Promise.all(releasing).then(() => this.released());
  }

  onDisconnect(): void {
    for (const guard of this.byId) guard.invalidate();
  }

  onReconnect(): void {
    for (const guard of this.byId) guard.release();
  }
}
