import {
  RequestError,
  type Server,
  type ServerInfo,
  type Stats,
  ClosedConnectionError,
  InvalidArgumentError,
  type Msg as OfficialMsg,
  type MsgHdrs,
  type NatsConnection as OfficialNatsConnection,
  type Payload,
  type PublishOptions,
  type RequestOptions,
} from "@nats-io/nats-core";
import { checkDuration, checkOptions, checkSubject, invalid, timeoutOr } from "../../util/arguments";
import { asError } from "../../binding/errors/status";
import { buffered } from "../../binding/commands";
import { ConnectionInternals } from "../compat/connection";
import { linkErrorClasses } from "../compat/copies";
import { isTraced, publishChannel, publishContext } from "./diagnostics";
import { drain } from "./drain";
import { copyHeaders } from "./headers";
import { type ConnectionOptions, parseSettings } from "./options";
import { ConnectionCore } from "./connection-core";
import { withPemAdvice } from "./pem";
import { type Inbox, PrivateInbox } from "./replies";
import { checkStopRule, ManyReplies } from "./request-many";
import { State } from "./state";
import { NativeSubscription } from "./subscription";
import type {
  AuthenticatorPendingStatus,
  Msg,
  RequestManyOptions,
  Status,
  Subscription,
  SubscriptionOptions,
} from "./types";

/** Options of {@link NatsConnection.drain}. */
export interface DrainOptions {
  /** Milliseconds for the whole drain; 30,000 by default. */
  timeout?: number;
}

/** The connection of nats.js. */
export interface NatsConnection extends OfficialNatsConnection {
  /**
   * Stops workers, ends consume loops and subscriptions once they have handled what they hold, sends all that is
   * queued, and closes. Workers and consumers that ack end first, and their handlers can use the whole connection until
   * then. Without a `timeout`, a loop that takes no message for a second is not waited for.
   *
   * @throws UnsentError if acks or publishes were left when the time ran out; TimeoutError if only the server's
   * confirmation was missing. The connection is closed either way.
   */
  drain(options?: DrainOptions): Promise<void>;
  /**
   * Sends what is queued, for at most `closeTimeout`, and closes. Never rejects: if something was left, `closed()`
   * resolves with an `UnsentError`.
   */
  close(): Promise<void>;
  /** The events from now on, until the connection has closed. */
  status(): AsyncIterable<Status>;
  /** @hidden An overload that no call selects, so that packages typed against nats-core 3.4 accept this connection. */
  status(): AsyncIterable<Exclude<Status, AuthenticatorPendingStatus>>;
  /** Subscribes. The result is an iterator of the messages, unless `options.callback` takes them. */
  subscribe(subject: string, options?: SubscriptionOptions): Subscription;
  /** Resolves with the first reply. Rejects with a TimeoutError or a RequestError. */
  request(subject: string, payload?: Payload, options?: RequestOptions): Promise<Msg>;
  /** Yields replies until `options.strategy` or a timer ends the request. */
  requestMany(
    subject: string,
    payload?: Payload,
    options?: Partial<RequestManyOptions>,
  ): Promise<AsyncIterable<Msg>>;
}

export class Connection extends ConnectionInternals implements NatsConnection {
  constructor(readonly protocol: ConnectionCore) {
    super(protocol);
    protocol.publisher.pubRequest = (...given) => this.request(...given);
  }

  get info(): ServerInfo | undefined {
    return this.isClosed() ? undefined : this.protocol.info;
  }

  publish(subject: string, payload?: Payload, given?: PublishOptions): void {
    this.protocol.checkCanPublish(subject);
    if (given === undefined && !isTraced(undefined)) return this.protocol.publishBuffered(subject, payload);

    const options = checkOptions("options", given);
    const { reply } = options;
    if (reply) checkSubject("reply", reply);
    const headers = headersOf(options);
    if (!isTraced(headers)) return this.protocol.publishBuffered(subject, payload, reply || "", headers);
    this.trace(subject, payload, headers, (traced) =>
      this.protocol.publishBuffered(subject, payload, reply || "", traced),
    );
  }

  /** Calls `send` by way of the tracing channel, if anyone listens there. */
  private trace(
    subject: string,
    payload: Payload | undefined,
    headers: MsgHdrs | undefined,
    send: (headers: MsgHdrs | undefined) => void,
  ): void {
    if (!isTraced(headers)) return send(headers);
    const context = publishContext(this.protocol, { kind: "core", subject, payload }, headers);
    publishChannel.traceSync(() => send(context.headers), context);
  }

  publishMessage(message: OfficialMsg): void {
    const { subject, data, reply, headers } = checkMessage(message);
    this.publish(subject, data, { reply, headers });
  }

  respondMessage(message: OfficialMsg): boolean {
    const { data, reply, headers } = checkMessage(message);
    if (reply) this.publish(reply, data, { reply, headers });
    return Boolean(reply);
  }

  request(subject: string, payload?: Payload, given?: RequestOptions): Promise<Msg> {
    try {
      this.protocol.refuseFrom(State.Draining);
      checkSubject("subject", subject);
      const options = checkOptions("options", given);
      const timeout = timeoutOr(1000, options.timeout);
      const { reply, noMux } = options;
      if (reply && !noMux) throw InvalidArgumentError.format(["reply", "noMux"], "are mutually exclusive");
      if (reply) checkSubject("reply", reply);
      const send = (headers: MsgHdrs | undefined): Promise<Msg> =>
        this.protocol.requestBuffered(
          subject,
          payload,
          timeout,
          headers,
          this.inboxFor(noMux, reply),
        ) as Promise<Msg>;

      const headers = headersOf(options);
      if (!isTraced(headers)) return send(headers);
      const context = publishContext(this.protocol, { kind: "request", subject, payload }, headers);
      return publishChannel.tracePromise(async () => send(context.headers), context);
    } catch (error) {
      return Promise.reject(asError(error));
    }
  }

  requestMany(
    subject: string,
    payload?: Payload,
    given?: Partial<RequestManyOptions>,
  ): Promise<AsyncIterable<Msg>> {
    try {
      this.protocol.refuseFrom(State.Draining);
      checkSubject("subject", subject);
      const options = checkOptions("options", given);
      const stopRule = checkStopRule(options);
      const request = new ManyReplies(
        this.inboxFor(options.noMux),
        subject,
        stopRule,
        this.protocol.withdraw,
      );
      try {
        const message = buffered(subject, request.serial, stopRule.maxWait);
        this.trace(subject, payload, headersOf(options), (headers) => {
          const length = this.protocol.fill(message, payload, headers);
          this.protocol.send(message, length, request.start());
        });
      } catch (error) {
        request.cancel();
        throw error;
      }
      return Promise.resolve(request.replies);
    } catch (error) {
      return Promise.reject(asError(error));
    }
  }

  private inboxFor(noMux: boolean | undefined, reply?: string): Inbox {
    const { protocol } = this;
    return noMux ? new PrivateInbox(protocol, reply || protocol.newInbox()) : protocol.sharedInbox;
  }

  subscribe(subject: string, given?: SubscriptionOptions): Subscription {
    this.protocol.checkCanSubscribe(subject);
    return new NativeSubscription(this.protocol, subject, given);
  }

  flush(): Promise<void> {
    return this.isClosed() ? Promise.reject(new ClosedConnectionError()) : this.protocol.flush();
  }

  async rtt(): Promise<number> {
    this.protocol.refuseFrom(State.Closing);
    if (!this.protocol.connected) throw new RequestError("connection disconnected");
    const start = performance.now();
    await this.flush();
    return Math.round(performance.now() - start);
  }

  // eslint-disable-next-line @typescript-eslint/require-await -- async, so that a refusal rejects
  async reconnect(): Promise<void> {
    this.protocol.refuseFrom(State.FinishingWork);
    this.protocol.transport.forceReconnect();
  }

  async drain(options?: DrainOptions): Promise<void> {
    const { timeout } = checkOptions("options", options);
    if (timeout !== undefined) checkDuration("timeout", timeout);
    this.protocol.refuseFrom(State.FinishingWork);
    await drain(this.protocol, timeout);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (!this.isClosed()) await (this.isDraining() ? this.closed() : this.drain());
  }

  close(): Promise<void> {
    return this.protocol.close();
  }

  closed(): Promise<void | Error> {
    return this.protocol.closed;
  }

  isClosed(): boolean {
    return this.protocol.isClosed();
  }

  isDraining(): boolean {
    return this.protocol.isDraining();
  }

  status<Known extends Status>(): AsyncIterable<Known> {
    return this.protocol.statuses() as AsyncIterable<Known>;
  }

  stats(): Stats {
    return { ...this.protocol.stats };
  }

  getServer(): string {
    return this.protocol.serverAddress;
  }

  getServers(): readonly Server[] {
    return this.protocol.transport.pool.list();
  }

  setServers(servers: string[]): void {
    this.protocol.transport.setServers(servers);
  }
}

function checkMessage(message: OfficialMsg): OfficialMsg {
  if (typeof message !== "object" || message === null) throw invalid("msg", "must be a message", message);
  return message;
}

function headersOf({ headers, traceOnly, traceDestination }: PublishOptions): MsgHdrs | undefined {
  if (!traceOnly && traceDestination === undefined) return headers;
  const traced = copyHeaders(headers);
  if (traceOnly) traced.set("Nats-Trace-Only", "true");
  if (traceDestination !== undefined) {
    checkSubject("traceDestination", traceDestination);
    traced.set("Nats-Trace-Dest", traceDestination);
  }
  return traced;
}

/**
 * Connects to a server, as `connect` of `@nats-io/transport-node` does. The first call loads the addon. An open
 * connection keeps the process alive.
 *
 * @throws InvalidArgumentError for an option that is wrong or cannot be honoured; ConnectionError,
 * AuthorizationError or TimeoutError if no server accepts the connection.
 */
export function connect(options?: ConnectionOptions): Promise<NatsConnection> {
  return open(options, false);
}

/**
 * Connects over WebSocket, as `wsconnect` of nats.js does: an address without a scheme is wss. {@link connect} does
 * the same for ws:// and wss:// addresses, and throws the same errors.
 */
export function wsconnect(options?: ConnectionOptions): Promise<NatsConnection> {
  return open(options, true);
}

async function open(options: ConnectionOptions | undefined, byWsconnect: boolean): Promise<NatsConnection> {
  linkErrorClasses();
  const settings = parseSettings(options, byWsconnect);
  const protocol = new ConnectionCore(settings);
  try {
    await protocol.transport.loop.run();
  } catch (error) {
    await protocol.close(withPemAdvice(asError(error), settings.tls));
    throw error;
  }
  return new Connection(protocol);
}
