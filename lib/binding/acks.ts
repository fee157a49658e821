import type { Batch } from "./batch";
import { type Command, command } from "./command";
import { Op } from "./layout";
import type { Ring } from "./ring";

export type AckKind = "ack" | "nak" | "working" | "term";

/** How often the addon tells the server that unsettled messages are in progress, and for how long. */
export interface KeepAliveTerms {
  interval: number;
  max: number;
  /** Any number above zero. `max` then counts from its last `extendKeepAlive`, and no expiry is reported. */
  owner?: number;
  /** The number that its acks are sent with. After a disconnect it is not renewed until `reviewKeepAlive`. */
  guard?: number;
}

/** An ack that can be sent later. It keeps no batch alive. `reply` is the inbox for its confirmation, or empty. */
export type PreparedAck = Readonly<Pick<Command, "subject" | "reply">>;

/**
 * Acknowledges the record at `at` of a batch. `guard` is any number: an ack that finds no connection is given
 * back with it. `delay` is that of a nak, in milliseconds.
 */
export interface AckWriter {
  /** `cumulative`, if not zero, names a consumer whose acks are cumulative, so that a run of them can collapse. */
  send(kind: AckKind, batch: Batch, at: number, guard: number, delay: number, cumulative: number): void;
  /** The acks that `action` sends may wait until it ends, which makes them cheaper. It must not take long. */
  gather<T>(action: () => T): T;
  /** Blocks the thread until the server confirms, or throws. */
  sendSync(batch: Batch, at: number, guard: number, timeout: number): void;
  prepare(kind: AckKind, batch: Batch, at: number, guard: number, delay: number): PreparedAck;
  /** A final ack with a body of the caller's, such as `+TERM reason`. */
  prepareText(body: string, reply: string, batch: Batch, at: number, guard: number): PreparedAck;
  sendPrepared(ack: PreparedAck): void;
  /** Ends the keep-alive of an ack's message, and sends nothing. */
  discard(ack: PreparedAck): void;
  /** Ends the keep-alive of a message that will not be settled. */
  releaseKeepAlive(batch: Batch, at: number): void;
  /** Gives an owner's keep-alives this interval, and starts their `max` again. */
  extendKeepAlive(terms: KeepAliveTerms): void;
  /** Ends the keep-alives of messages that were stored before this time, and renews the others. */
  reviewKeepAlive(guard: number, storedSince: bigint): void;
}

/** The bytes of `+ACK`, `-NAK` and `+WPI`. `+TERM` has one more. */
const ACK_LENGTH = 4;

export class RingAckWriter implements AckWriter {
  constructor(
    private readonly bridge: { readonly ring: Ring; callSync(request: Command): string },
    private readonly stats: { outMsgs: number; outBytes: number },
  ) {}

  send(kind: AckKind, batch: Batch, at: number, guard: number, delay: number, cumulative: number): void {
    const { ring } = this.bridge;
    const op = cumulative === 0 ? opOf(kind) : Op.AckCumulative;
    this.count(op === Op.Term ? ACK_LENGTH + 1 : ACK_LENGTH);
    if (ring.acknowledge(op, batch, at, guard, delay, cumulative)) return;
    ring.write({
      ...ackCommand(op, batch, at, guard, delay),
      sequence: batch.streamSequence(at),
      consumer: cumulative,
    });
  }

  gather<T>(action: () => T): T {
    return this.bridge.ring.gather(action);
  }

  sendSync(batch: Batch, at: number, guard: number, timeout: number): void {
    this.count(ACK_LENGTH);
    this.bridge.callSync(ackCommand(Op.AckSync, batch, at, guard, timeout));
  }

  prepare(kind: AckKind, batch: Batch, at: number, guard: number, delay: number): PreparedAck {
    this.count(kind === "term" ? ACK_LENGTH + 1 : ACK_LENGTH);
    return ackCommand(opOf(kind), batch, at, guard, delay);
  }

  prepareText(body: string, reply: string, batch: Batch, at: number, guard: number): PreparedAck {
    const ack = ackCommand(Op.AckText, batch, at, guard, 0);
    ack.body = body;
    ack.reply = reply;
    this.count(body.length);
    return ack;
  }

  sendPrepared(ack: PreparedAck): void {
    this.bridge.ring.write(ack as Command);
  }

  discard(ack: PreparedAck): void {
    this.release((ack as Command).lease);
  }

  releaseKeepAlive(batch: Batch, at: number): void {
    const lease = batch.lease(at);
    // Written as an ack is, which makes no object and rings no doorbell.
    if (lease !== 0 && !this.bridge.ring.acknowledge(Op.EndKeepAlive, batch, at, 0, 0, 0))
      this.release(lease);
  }

  extendKeepAlive({ interval, max, owner = 0 }: KeepAliveTerms): void {
    this.bridge.ring.write({ ...command(Op.ExtendKeepAlive, "", 0, interval), limit: max, consumer: owner });
  }

  reviewKeepAlive(guard: number, storedSince: bigint): void {
    this.bridge.ring.write(command(Op.ReviewKeepAlive, String(storedSince), guard));
  }

  private release(lease: number): void {
    if (lease !== 0) this.bridge.ring.write({ ...command(Op.EndKeepAlive), lease });
  }

  private count(bytes: number): void {
    this.stats.outMsgs++;
    this.stats.outBytes += bytes;
  }
}

/** Whether an ack settles its message. */
export function isFinal(ack: PreparedAck): boolean {
  return (ack as Command).op !== Op.Working;
}

/** An ack that the addon gave back. The caller of a blocking one has already been told that it failed. */
export function returnedAck(ack: Command): [ack: PreparedAck, guard: number] {
  return [ack.op === Op.AckSync ? Object.assign(ack, { op: Op.Ack }) : ack, ack.id];
}

function opOf(kind: AckKind): Op {
  return kind === "ack" ? Op.Ack : kind === "nak" ? Op.Nak : kind === "term" ? Op.Term : Op.Working;
}

function ackCommand(op: Op, batch: Batch, at: number, guard: number, duration: number): Command {
  const ack = command(op, batch.reply(at), guard, duration);
  ack.lease = batch.lease(at);
  return ack;
}
