// All that JetStream and the features above it may ask of a connection.
import type {
  Msg,
  MsgCallback,
  MsgHdrs,
  Payload,
  Publisher,
  ServerInfo,
  Subscription,
} from "@nats-io/nats-core";
import type { AckWriter, KeepAliveTerms, PreparedAck } from "../../binding/acks";
import type { Batch } from "../../binding/batch";
import type { StoredQuery, StoredRecord } from "../../binding/stored";
import type { ServerFeatures } from "../compat/core";
import type { Log } from "./log";
import type { Settings } from "./options";

export type { AckKind, AckWriter, KeepAliveTerms, PreparedAck } from "../../binding/acks";
export { type Batch, RECORD_OVERHEAD } from "../../binding/batch";
export { HeldRecords } from "../../binding/held-records";
export type { StoredRecord } from "../../binding/stored";

/** A core NATS connection, as the layers above see it. Only the `check` methods look at its state. */
export interface CoreConnection extends Publisher {
  /** Whether a server has accepted the current socket. This can stay true while the connection closes. */
  readonly connected: boolean;
  /** False from the point in a close after which nothing is sent, not even an ack. */
  readonly writable: boolean;
  /** Whether JS reads the socket, as with WebSocket, so that no blocking call can be answered. */
  readonly relayed: boolean;
  /** True once a drain has begun. */
  isDraining(): boolean;
  /** True once a close has begun. */
  isClosed(): boolean;
  /** Resolves when the close is complete. */
  readonly closed: Promise<void | Error>;
  addListener(listener: ConnectionListener): void;
  removeListener(listener: ConnectionListener): void;

  /** Host and port of the server that was last dialled. */
  readonly serverAddress: string;
  readonly info: ServerInfo | undefined;
  /** The last -ERR of a server, other than a permission violation. */
  readonly serverError: Error | undefined;
  readonly features: ServerFeatures;
  /** The last server's `max_payload`, so that publishes are checked while disconnected too. */
  readonly maxPayload: number;
  readonly options: { inboxPrefix?: string };
  readonly limits: Settings["limits"];
  readonly log: Log;
  /** Milliseconds since the server last sent anything, or nothing without a socket. */
  silence(): number | undefined;
  /** Logs a failure that no call is waiting for, and emits it as an `error` status. */
  report(error: Error): void;
  /** Emits a `slowConsumer` status for messages that a limit made the caller drop. */
  reportDropped(subscription: Subscription, count: number): void;

  /** Throws if the subject is invalid, or the state allows no publish by the user. */
  checkCanPublish(subject: string): void;
  /** Throws if the subject is invalid, or the connection is closed, or a drain has no work left in hand. */
  checkCanSubscribe(subject: string): void;
  /** Throws if `size` bytes exceed `maxPayload`. `name` is that of the argument. */
  checkSize(name: string, size: number): void;
  /** Throws if the payload and headers could not be published. Returns the bytes of the payload. */
  checkContent(payload: Payload, headers?: MsgHdrs): number;

  /** Counts bytes that the caller keeps towards `limits.outboundBytes`, or if negative frees them. Throws past it. */
  reserveOutbound(bytes: number): void;

  /** A publish that is discarded, not buffered, if the connection is lost before it leaves. */
  publishUnbuffered(subject: string, payload?: Payload, reply?: string, headers?: MsgHdrs): void;
  /** An unbuffered publish of a user's message: it is bound by `limits.outboundBytes`, and a close waits for it. */
  publishAtMostOnce(subject: string, payload: Payload, headers?: MsgHdrs): void;
  /** A request that waits for a connection until its timeout. Bad input throws at the call. */
  requestBuffered(subject: string, payload: Payload, timeout: number, headers?: MsgHdrs): Promise<Msg>;
  /** An empty request that blocks the thread, and returns the reply's text. */
  requestSync(subject: string, timeout: number): string;
  /** Awaits one reply to a request that the caller sends to `subject` itself, perhaps more than once. */
  expectReply(subject: string, timeout: number): ExpectedReply;
  /** For a caller that sorts a request's replies itself. */
  readonly sharedInbox: ReplyInbox;
  /** Fails the reply that is awaited on this inbox, if one is. */
  failReply(inbox: string, cause: Error): void;
  /**
   * Reads a stored message through cnats, by sequence or else the last on a subject. Returns nothing if that is
   * not possible now, because of the state or of too many such reads at once.
   */
  readStored(query: StoredQuery): Promise<StoredRecord> | undefined;
  /** A round trip behind everything sent so far, including the acks that `ackKeeper` holds. */
  flush(): Promise<void>;
  /** Calls back once everything that has arrived by now has been dispatched, unless the connection closes. */
  afterArrivals(callback: () => void): void;

  newInbox(): string;
  subscribeCallback(subject: string, callback: MsgCallback<Msg>): Subscription;
  subscribeRecords(subject: string, queue: string | undefined, sink: RecordSink): RecordSubscription;

  readonly acks: AckWriter;
  /** Set by the JetStream layer before its first ack. */
  ackKeeper: AckKeeper | undefined;
}

/** Follows the state of a connection. Each call is synchronous with the change. */
export interface ConnectionListener {
  onDisconnect?(): void;
  onReconnect?(): void;
  /** The server has announced that another has left its cluster. */
  onServerLeft?(): void;
  /** Stops taking work and finishes what it has, by the deadline. Called once. Publishes and requests still work. */
  onDrain?(limits: DrainLimits): Promise<unknown> | undefined;
  /** Set by a reader that acks nothing. A handler may be using it, so it is drained after all other listeners. */
  readonly drainsLast?: boolean;
  /** `close()` was called, or the connection has given up. Acks issued in this call are still sent. */
  onClose?(): void;
}

/** How long a drain waits for a listener. */
export interface DrainLimits {
  /** When to be done, on the clock of `performance.now()`. */
  deadline: number;
  /** Milliseconds to wait for a `for await` loop that takes no message: it may be awaiting the drain itself. */
  idleTimeout: number;
}

/** A request that waits for replies. */
export interface ReplyListener {
  /** Unique on the connection: the last token of its reply subject. */
  readonly token: string;
  readonly requestSubject: string;
  onReply(outcome: Msg | Error): void;
}

/** Hands a request its replies, a refusal by the server or the connection's close, until it is cancelled. */
export interface ReplyInbox {
  /** Returns the reply subject. */
  add(request: ReplyListener): string;
  cancel(request: ReplyListener): void;
  /** Hands over now the replies that have arrived, but wait behind a backlog. */
  expedite(request: ReplyListener): void;
}

export interface ExpectedReply {
  /** The reply subject to send with the request. */
  readonly inbox: string;
  /** Rejects with a TimeoutError or a RequestError. */
  reply(): Promise<Msg>;
  /** Forgets the request. `reply()` then never settles. */
  cancel(): void;
}

/** Takes a subscription's records as they are, in place of a callback. */
export interface RecordSink {
  onRecord(batch: Batch, at: number): void;
  /** The server refused the subscription, or one of its pulls. */
  onError(error: Error): void;
  readonly keepAlive: KeepAliveTerms | undefined;
}

export interface RecordSubscription extends Subscription {
  /**
   * Sends a pull request, unbuffered. `expected` is how many messages will now come without another pull, or zero
   * if that is not known: the addon reads a backlog in larger pieces when it knows.
   *
   * If the sink has no keep-alive of its own, whatever arrives from now on gets `keepAlive`, whose `owner` is ignored,
   * or none without it. Messages that are already kept alive stay so until they are settled or released.
   */
  pull(subject: string, body: Uint8Array, reply: string, expected: number, keepAlive?: KeepAliveTerms): void;
  /** Subscribes to another subject instead. Nothing more arrives from the old one. */
  moveTo(subject: string): void;
}

/** Holds the acks that could not be sent, until they can. */
export interface AckKeeper {
  /** An ack found no connection. `guard` is the number that it was sent with. */
  keep(ack: PreparedAck, guard: number): void;
  held(): PreparedAck[];
  /** Resolves when no ack is held or the connection is down. Returns nothing if that is so already. */
  released(): Promise<unknown> | undefined;
}
