import { lookup } from "node:dns/promises";
import {
  AuthorizationError,
  ClosedConnectionError,
  type ConnectionOptions,
  deferred,
  type Deferred,
  type Publisher,
  RequestError,
  type Server,
  type ServerInfo,
  UserAuthenticationExpiredError,
} from "@nats-io/nats-core";
import type { NatsStatus } from "../errors/codes";
import { asError, errorFor, withStatus } from "../errors/status";
import { listenOf, OfficialProtocol, parseSemVer, type PoolServer } from "../compat/core";
import { type Address, parseAddresses } from "./addresses";
import { Handshake, parseInfo } from "./handshake";
import type { Log } from "./log";
import { checkSchemes, type Settings } from "./options";
import type { Participant } from "./participant";
import type { Peer } from "./peer";
import type { NativeBridge } from "../bridge/native-bridge";

/** How long a forced reconnect waits for the server to confirm what was sent. */
const HANG_UP_PATIENCE = 1000;

/**
 * The half of the protocol handler that gets and keeps a connection. The inherited loop chooses which server to
 * dial and when; the addon does the dialling.
 */
export abstract class Transport extends OfficialProtocol {
  abstract readonly wire: NativeBridge;
  readonly log: Log;
  readonly participants = new Set<Participant>();
  /** That of the last server, so that publishes are checked while disconnected too. */
  maxPayload = 0;
  /** Once a tls:// address has required TLS, every server does. */
  private tls: Settings["tls"];
  /** From the servers' URLs, by host and port. */
  private readonly credentials = new Map<string, Address["credentials"]>();
  private handshake: Handshake | undefined;
  private readonly flushes = new Map<number, Deferred<void>>();

  constructor(
    options: ConnectionOptions,
    publisher: Publisher,
    readonly settings: Settings,
  ) {
    super(options, publisher);
    this.log = settings.log;
    this.tls = settings.tls;
    this.remember(settings.addresses);
  }

  setServers(servers: string[]): void {
    const addresses = parseAddresses(servers);
    checkSchemes(addresses, this.settings.tls);
    this.servers.setServers(addresses.map(({ source }) => source));
    this.remember(addresses);
  }

  private remember(addresses: Address[]): void {
    for (const { source, secure, credentials } of addresses) {
      if (secure) this.tls ??= {};
      if (credentials) this.credentials.set(listenOf(source), credentials);
    }
  }

  override async _doDial(server: PoolServer): Promise<void> {
    const fn = async (host: string): Promise<string[]> =>
      (await lookup(host, { all: true })).map(({ address }) => address);
    const { resolve, noRandomize } = this.options;
    // A server that the cluster announced has no URL, and takes the first credentials that any had.
    const [first] = this.credentials.values();
    const credentials = this.credentials.get(server.listen) ?? (server.gossiped ? first : undefined);

    let failure: unknown;
    try {
      // Without `resolve` a name counts as one server, but as in node:net all of its addresses are tried in order.
      if (!resolve) this.dispatchStatus({ type: "reconnecting" });
      for (const resolved of await server.resolve({
        fn,
        resolve: true,
        randomize: resolve && !noRandomize,
      })) {
        if (this.isClosed()) throw new ClosedConnectionError();
        if (resolve) this.dispatchStatus({ type: "reconnecting" });
        failure = await this.attempt(resolved, credentials);
        if (!failure) return;
      }
    } catch (error) {
      failure = error;
    }
    this.failFlushes();
    throw failure;
  }

  /** Resolves with the failure, if there is one. */
  private async attempt(server: Server, credentials: Address["credentials"]): Promise<Error | undefined> {
    this.log.debug?.(`connecting to ${server.listen}`);
    this.info = undefined;
    const { tls } = this;
    const handshake = new Handshake(this.wire.link, { server, options: this.options, tls, credentials });
    this.handshake = handshake;
    this.connectError = (error) => handshake.abort(withStatus(asError(error), "NATS_CONNECTION_AUTH_FAILED"));
    try {
      await handshake.done;
      return undefined;
    } catch (error) {
      this.handshake = this.connectError = undefined;
      this.log.info?.(`could not connect to ${server.listen}: ${asError(error).message}`);
      if (handshake.fatal) void this.close(handshake.fatal);
      return asError(error);
    }
  }

  onGreeting(json: string): void {
    this.handshake?.onGreeting(json);
  }

  onChallenge(peer: Peer): void {
    this.handshake?.onChallenge(peer);
  }

  onUp(): void {
    const { handshake } = this;
    if (!handshake?.info || !handshake.onUp()) return;
    this.handshake = this.connectError = undefined;
    this.connected = this.connectedOnce = this.server.didConnect = true;
    this.server.reconnects = 0;
    // Only failures in a row give up on credentials, not one now and another next week.
    if (isAuthError(this.lastError)) this.lastError = undefined;
    this.encrypted = handshake.encrypted;
    this.maxPayload = handshake.info.max_payload;
    this.features.update(parseSemVer(handshake.info.version));
    this.learn(handshake.info);
    if (this.encrypted) this.servers.updateTLSName();
    this.log.info?.(`connected to ${this.server.listen}${this.encrypted ? " with TLS" : ""}`);
    for (const participant of [...this.participants]) participant.onReconnect?.();
  }

  onDown(status: NatsStatus, errno: number, text: string): void {
    if (this.handshake) return this.handshake.onDown(status, errno, text);
    if (!this.connected) return;
    this.connected = false;
    this.failFlushes();
    for (const participant of [...this.participants]) participant.onDisconnect?.();
    if (this.isClosed()) return;

    this.log.info?.(`disconnected from ${this.server.listen}${text && `: ${text}`}`);
    const orderly = status === "NATS_OK" || status === "NATS_CONNECTION_CLOSED";
    const cause = orderly || status === "NATS_STALE_CONNECTION" ? undefined : errorFor(status, text);
    if (cause && status !== "NATS_IO_ERROR") this.report(cause);
    void this.disconnected(this.lastError ?? cause);
  }

  onInfo(json: string): void {
    try {
      const info = parseInfo(json);
      this.maxPayload = info.max_payload;
      if (this.handshake) this.handshake.info = info;
      else this.follow(info);
      if (info.ldm) this.log.info?.(`${this.server.listen} is in lame-duck mode`);
    } catch (error) {
      this.report(asError(error));
    }
  }

  private follow(info: ServerInfo): void {
    const someLeft = this.info?.connect_urls?.some((url) => !info.connect_urls?.includes(url));
    this.learn(info);
    if (someLeft) for (const participant of [...this.participants]) participant.onServerLeft?.();
  }

  onServerError(text: string): void {
    this.log.error?.(`the server reported: ${text}`);
    this.processError(Buffer.from(text));
    if (this.lastError) this.handshake?.abort(this.lastError);
  }

  onPing(pendingPings: number): void {
    this.log.debug?.(`ping, with ${pendingPings} unanswered`);
    this.dispatchStatus({ type: "ping", pendingPings });
  }

  onStale(): void {
    this.dispatchStatus({ type: "staleConnection" });
  }

  /** Tells the user of a failure that no call of theirs is waiting for. */
  report(error: Error): void {
    this.log.error?.(error.message);
    this.dispatchStatus({ type: "error", error });
  }

  override disconnect(): void {
    this.onStale();
    this.wire.link.hangUp(0);
  }

  override reconnect(): Promise<void> {
    if (this.connected) {
      this.dispatchStatus({ type: "forceReconnect" });
      this.wire.link.hangUp(HANG_UP_PATIENCE);
    }
    return Promise.resolve();
  }

  /** Settles `flushed` by a round trip behind every command so far. */
  protected roundTrip(flushed: Deferred<void> = deferred()): Promise<void> {
    const call = this.wire.ping(() => {
      this.flushes.delete(call);
      flushed.resolve();
    });
    this.flushes.set(call, flushed);
    return flushed;
  }

  protected abandonDialling(reason: Error): void {
    this.handshake?.abort(reason);
    this.dialDelay?.cancel();
  }

  protected failFlushes(): void {
    for (const [call, flushed] of this.flushes) {
      this.wire.forget(call);
      // In nats.js a flush that is cut short by close() never settles, so no one need be listening.
      if (this.isClosed()) flushed.catch(() => undefined);
      flushed.reject(
        this.isClosed() ? new ClosedConnectionError() : new RequestError("connection disconnected"),
      );
    }
    this.flushes.clear();
  }
}

function isAuthError(error: Error | undefined): boolean {
  return error instanceof AuthorizationError || error instanceof UserAuthenticationExpiredError;
}
