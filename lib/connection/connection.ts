import {
  ClosedConnectionError,
  createInbox,
  DrainingConnectionError,
  InvalidArgumentError,
  type Msg,
  type MsgHdrs,
  type NatsConnection as OfficialNatsConnection,
  type Payload,
  type PublishOptions,
  type RequestManyOptions,
  type RequestOptions,
  type SlowConsumerStatus as OfficialSlowConsumerStatus,
  type Status as OfficialStatus,
  type Subscription,
  type SubscriptionOptions,
} from "@nats-io/nats-core";
import { checkDuration, checkOptions, checkSubject, invalid, timeoutOr } from "../errors/arguments";
import { asError } from "../errors/status";
import { command } from "../bridge/command";
import { Op } from "../bridge/layout";
import { OfficialConnection, QueuedIteratorImpl, withOfficialDefaults } from "../compat/core";
import { isTraced, publishChannel, publishContext } from "./diagnostics";
import { Drain } from "./drain";
import { copyHeaders } from "./headers";
import { type ConnectionOptions, parseSettings, type Settings } from "./options";
import { Protocol } from "./protocol";
import { type Inbox, PrivateInbox } from "./replies";
import { checkEnding, ManyReplies } from "./request-many";
import { checkSubscriptionOptions, NativeSubscription } from "./subscription";

/** A subscription has more pending than its `slow` option allows, or has lost messages to a limit. */
export type SlowConsumerStatus = OfficialSlowConsumerStatus & {
  /** How many messages were dropped since the last such status, if any were. */
  dropped?: number;
};

/** An event of a connection. */
export type Status = Exclude<OfficialStatus, OfficialSlowConsumerStatus> | SlowConsumerStatus;

/** Options of {@link NatsConnection.drain}. */
export interface DrainOptions {
  /** Milliseconds for the whole drain; 30,000 by default. */
  timeout?: number;
}

/** The connection of nats.js. */
export interface NatsConnection extends OfficialNatsConnection {
  /**
   * Stops workers, ends consume loops and subscriptions once they have handled what they hold, sends all that is
   * queued, and closes. Without a `timeout`, a loop that takes no message for a second is not waited for.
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
  status(): AsyncIterable<Status>;
}

export class Connection extends OfficialConnection implements NatsConnection {
  declare protocol: Protocol;
  private drainage: Drain | undefined;

  constructor(settings: Settings) {
    super({ resolve: false });
    this.options = withOfficialDefaults(settings.official);
    this.protocol = new Protocol(this.options, this, settings);
  }

  override _check(subject: string, subscribing: boolean, publishing: boolean): void {
    if (this.protocol._closed) throw new ClosedConnectionError();
    if (this.draining) {
      const refused = publishing
        ? this.protocol.noMorePublishing || (subscribing && !this.drainage?.finishingWork)
        : subscribing;
      if (refused) throw new DrainingConnectionError();
    }
    checkSubject("subject", subject);
  }

  override publish(subject: string, payload?: Payload, given?: PublishOptions): void {
    this._check(subject, false, true);
    if (given === undefined && !isTraced(undefined))
      return this.protocol.send(command(Op.Publish, subject), payload);

    const options = checkOptions("options", given);
    const { reply } = options;
    if (reply) checkSubject("reply", reply);
    const headers = headersOf(options);
    if (!isTraced(headers))
      return this.protocol.send(command(Op.Publish, subject), payload, reply || "", headers);
    this.announce(subject, payload, headers, (traced) =>
      this.protocol.publish(subject, payload, { reply, headers: traced }),
    );
  }

  /** Calls `send` by way of the tracing channel, if anyone listens there. */
  private announce(
    subject: string,
    payload: Payload | undefined,
    headers: MsgHdrs | undefined,
    send: (headers: MsgHdrs | undefined) => void,
  ): void {
    if (!isTraced(headers)) return send(headers);
    const context = publishContext({ kind: "core", subject, payload, server: this.getServer() }, headers);
    publishChannel.traceSync(() => send(context.headers), context);
  }

  override publishMessage(message: Msg): void {
    super.publishMessage(checkMessage(message));
  }

  override respondMessage(message: Msg): boolean {
    return super.respondMessage(checkMessage(message));
  }

  override request(subject: string, payload?: Payload, given?: RequestOptions): Promise<Msg> {
    try {
      this._check(subject, true, true);
      const options = checkOptions("options", given);
      const timeout = timeoutOr(1000, options.timeout);
      const { reply, noMux } = options;
      if (reply && !noMux) throw InvalidArgumentError.format(["reply", "noMux"], "are mutually exclusive");
      if (reply) checkSubject("reply", reply);
      const send = (headers: MsgHdrs | undefined): Promise<Msg> =>
        this.protocol.ask(subject, payload, timeout, headers, this.inboxFor(noMux, reply));

      const headers = headersOf(options);
      if (!isTraced(headers)) return send(headers);
      const context = publishContext(
        { kind: "request", subject, payload, server: this.getServer() },
        headers,
      );
      return publishChannel.tracePromise(async () => send(context.headers), context);
    } catch (error) {
      return Promise.reject(asError(error));
    }
  }

  override requestMany(
    subject: string,
    payload?: Payload,
    given?: Partial<RequestManyOptions>,
  ): Promise<QueuedIteratorImpl<Msg>> {
    try {
      this._check(subject, true, true);
      const options = checkOptions("options", given);
      const ending = checkEnding(options);
      const request = new ManyReplies(this.inboxFor(options.noMux), subject, ending, this.protocol.withdraw);
      try {
        const message = command(Op.Publish, subject, request.serial, ending.maxWait);
        this.announce(subject, payload, headersOf(options), (headers) => {
          const length = this.protocol.complete(message, payload, "", headers);
          message.reply = request.start();
          this.protocol.write(message, length);
        });
      } catch (error) {
        // As in nats.js, it is the iterator that tells of a request that could not be sent.
        request.cancel(asError(error));
      }
      return Promise.resolve(request.replies);
    } catch (error) {
      return Promise.reject(asError(error));
    }
  }

  private inboxFor(noMux: boolean | undefined, reply?: string): Inbox {
    const { protocol, options } = this;
    return noMux
      ? new PrivateInbox(protocol, reply || createInbox(options.inboxPrefix))
      : protocol.sharedInbox;
  }

  override subscribe(subject: string, given?: SubscriptionOptions): Subscription {
    this.protocol.checkCanSubscribe(subject);
    const sub = new NativeSubscription(this.protocol, subject, checkSubscriptionOptions(given));
    if (!sub.noIterator && typeof given?.slow === "number") {
      sub.setSlowNotificationFn(given.slow, (pending) => {
        this.protocol.dispatchStatus({ type: "slowConsumer", sub, pending });
      });
    }
    return this.protocol.subscribe(sub);
  }

  override async drain(options?: DrainOptions): Promise<void> {
    const { timeout } = checkOptions("options", options);
    if (timeout !== undefined) checkDuration("timeout", timeout);
    if (this.isClosed()) throw new ClosedConnectionError();
    if (this.draining) throw new DrainingConnectionError();
    this.draining = this.protocol.draining = true;
    this.drainage = new Drain(this.protocol, timeout);
    await this.drainage.run();
  }

  override status(): AsyncIterable<Status> {
    if (!this.protocol.finished) return super.status();
    // The official iterator would wait for ever.
    const events = new QueuedIteratorImpl<Status>();
    events.stop();
    return events;
  }

  override setServers(servers: string[]): void {
    this.protocol.setServers(servers);
  }
}

function checkMessage(message: Msg): Msg {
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
export async function connect(options?: ConnectionOptions): Promise<NatsConnection> {
  const connection = new Connection(parseSettings(options));
  try {
    await connection.protocol.dialLoop();
  } catch (error) {
    await connection.protocol.close(asError(error));
    throw error;
  }
  return connection;
}
