import { addon, type DialSettings, INLINE_IO, type NativeConnection, type NativeSettings } from "./addon";
import { type PreparedAck, returnedAck } from "./acks";
import type { Batch } from "./batch";
import { type Command, command, decodeCommand } from "./command";
import { EventFloat, Kind, Op, RecordFloat } from "./layout";
import { Dispatcher } from "./dispatcher";
import { LookAhead } from "./look-ahead";
import { Relay } from "./relay";
import { Ring, ringMemory } from "./ring";
import type { NatsStatus } from "./errors/codes";
import { socketError } from "./errors/socket";
import { asError, errorFor, statusName } from "./errors/status";

/** What the TLS handshake found. */
export interface Peer {
  /** PEM: the leaf, then its issuers. */
  certificate: Buffer;
  /** OpenSSL's result of verifying the chain: zero if it holds. */
  verifyResult: number;
  reason: string;
}

/** With `SocketEvents`, all that decides how bytes reach a server. Nothing else in lib/ depends on that. */
export interface SocketControl extends Pick<NativeConnection, "dial" | "secure" | "introduce" | "hangUp"> {
  /** Like `dial`, over a byte stream that the caller opens and gives to the relay. */
  dialRelayed(settings: Pick<DialSettings, "inboxPrefix" | "timeout">): Relay;
}

/** The records about the current socket. */
export interface SocketEvents {
  onGreeting(json: string): void;
  onChallenge(peer: Peer): void;
  onUp(): void;
  onDown(status: NatsStatus, text: string, streamFailure?: Error): void;
  onInfo(json: string): void;
  onServerError(text: string): void;
  onPing(pending: number): void;
  onStale(): void;
  /** The lowest `max_payload` that may hold for the socket, from the handshake on. */
  frameLimit(): number;
}

/** All other records. Both kinds come in the order in which things happened. */
export interface BridgeEvents {
  onMessage(sid: number, batch: Batch, at: number): void;
  /** Whether a subscription takes the replies to requests. */
  isInbox(sid: number): boolean;
  /** The addon has ended a subscription whose line of `length` bytes the server refuses. */
  onTooLong(sid: number, length: number): void;
  /** An ack found no connection. */
  onReturned(ack: PreparedAck, guard: number): void;
  /** A socket was lost with this many acks and publishes written, but not confirmed. */
  onUnconfirmed(count: number): void;
  onRefused(status: NatsStatus, text: string): void;
  onLeaseExpired(sequence: number, ackSubject: string): void;
  onClosed(acks: number, publishes: number, unconfirmed: number): void;
  /** One of the others threw, as a user's callback may. */
  onThrow(thrown: unknown): void;
}

type Answer = (batch: Batch, at: number) => void;

/** Both directions of the boundary with the addon, for one connection. */
export class NativeBridge {
  readonly native: NativeConnection;
  readonly ring: Ring;
  readonly control: SocketControl;
  /** Set from the dial of a stream that JS owns until its `Down`. */
  private relay: Relay | undefined;
  private readonly lookAhead: LookAhead;
  private readonly answers = new Map<number, Answer>();
  private readonly markers: (() => void)[] = [];
  private calls = 0;

  constructor(
    settings: NativeSettings,
    private readonly events: BridgeEvents,
    private readonly socket: SocketEvents,
  ) {
    const memory = ringMemory();
    const onWake = (forRelay?: boolean): void => (forRelay ? this.relay?.onWake() : dispatcher.run());
    const { NativeConnection } = addon();
    try {
      this.native = new NativeConnection({ ...settings, inlineIo: INLINE_IO }, memory, onWake);
    } catch (error) {
      // The process is out of descriptors or threads.
      throw socketError("NATS_SYS_ERROR", asError(error).message, "");
    }
    const { native } = this;
    this.ring = new Ring(memory, {
      wake: (cork) => (this.relay ? this.relay.ring() : native.wake(cork)),
      spill: (head, body) => native.spill(head, body),
    });
    this.control = {
      dial: (dial) => native.dial(dial),
      dialRelayed: (dial) => {
        native.dial({ ...dial, url: "nats://relay", tlsFirst: undefined, relayed: true });
        return (this.relay = new Relay(native, dispatcher.run, () => socket.frameLimit()));
      },
      secure: (tls) => native.secure(tls),
      introduce: (line) => native.introduce(line),
      hangUp: (patience) => native.hangUp(patience),
    };
    const dispatcher = new Dispatcher(this.native, this);
    this.lookAhead = new LookAhead(dispatcher, (sid) => events.isInbox(sid));
  }

  /** Whether JS owns the current byte stream, so that no answer can come while it blocks. */
  get relayed(): boolean {
    return this.relay !== undefined;
  }

  /** Sends a command that is answered by a record. Returns the call's number, for `forget`. */
  call(request: Command, answer: Answer): number {
    request.call = this.nextCall();
    this.answers.set(request.call, answer);
    this.ring.write(request);
    return request.call;
  }

  /** Sends a command whose `duration` is its timeout, and blocks until it is answered. Throws if it fails. */
  callSync(request: Command): string {
    request.call = this.nextCall();
    this.ring.write(request);
    const { status, text } = this.native.awaitAck(request.call, request.duration);
    if (status === 0) return text;
    // To cnats, a connection that is lost is closed.
    const name = statusName(status);
    throw errorFor(
      name === "NATS_CONNECTION_CLOSED" ? "NATS_CONNECTION_DISCONNECTED" : name,
      text,
      request.subject,
    );
  }

  ping(onPong: () => void): number {
    return this.call(command(Op.Ping), onPong);
  }

  forget(call: number): void {
    this.answers.delete(call);
  }

  /** Calls back once everything that has arrived by now has been dispatched, unless the connection closes. */
  afterArrivals(callback: () => void): void {
    this.markers.push(callback);
    // After a stall, timers run before the event loop has read its sockets.
    if (this.relay) setImmediate(() => this.native.mark());
    else this.native.mark();
  }

  /** Dispatches now the replies on a subject that wait behind other records. */
  expedite(subject: string): void {
    for (const reply of this.lookAhead.takeReplies(subject)) this.onRecord(reply, 0);
  }

  onRecord(batch: Batch, at: number): boolean {
    const kind = batch.kind(at);
    try {
      if (kind <= Kind.Delivery) this.events.onMessage(batch.float(at, RecordFloat.Id), batch, at);
      else this.onEvent(kind, batch, at);
    } catch (thrown) {
      this.events.onThrow(thrown);
    }
    // The reconnect loop is a chain of promises, which must have taken in one change before the next.
    return kind !== Kind.Up && kind !== Kind.Down;
  }

  private nextCall(): number {
    return (this.calls = (this.calls + 1) >>> 0 || 1);
  }

  private onEvent(kind: Kind, batch: Batch, at: number): void {
    const { events, socket } = this;
    const id = batch.float(at, RecordFloat.Id);
    const first = batch.float(at, EventFloat.First);
    const second = batch.float(at, EventFloat.Second);
    switch (kind) {
      case Kind.Pong:
      case Kind.Stored: {
        const answer = this.answers.get(id);
        this.forget(id);
        return answer?.(batch, at);
      }
      case Kind.Marker:
        return this.markers.shift()?.();
      case Kind.Greeting:
        return socket.onGreeting(batch.text(at));
      case Kind.Challenge:
        return socket.onChallenge({
          certificate: batch.data(at),
          verifyResult: first,
          reason: batch.text(at),
        });
      case Kind.Up:
        return socket.onUp();
      case Kind.Down: {
        const { relay } = this;
        this.relay = undefined;
        relay?.close();
        events.onUnconfirmed(batch.float(at, EventFloat.Third));
        return socket.onDown(statusName(first), batch.text(at), relay?.failure);
      }
      case Kind.Info:
        return socket.onInfo(batch.text(at));
      case Kind.ServerError:
        return socket.onServerError(batch.text(at));
      case Kind.Ping:
        return socket.onPing(first);
      case Kind.Stale:
        return socket.onStale();
      case Kind.TooLong:
        return events.onTooLong(id, first);
      case Kind.Returned:
        return events.onReturned(...returnedAck(decodeCommand(batch.data(at))));
      case Kind.Refused:
        return events.onRefused(statusName(first), batch.text(at));
      case Kind.LeaseExpired:
        return events.onLeaseExpired(first, batch.text(at));
      case Kind.Closed:
        this.native.dispose();
        return events.onClosed(first, second, batch.float(at, EventFloat.Third));
      case Kind.Message:
      case Kind.Delivery:
        return undefined;
    }
  }
}
