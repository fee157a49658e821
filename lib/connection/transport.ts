import {
  AuthorizationError,
  ClosedConnectionError,
  PermissionViolationError,
  ProtocolError,
  type Server,
  type ServerInfo,
  type Status,
  UserAuthenticationExpiredError,
} from "@nats-io/nats-core";
import type { Peer, SocketControl, SocketEvents } from "../bridge/native-bridge";
import { noFeatures } from "../compat/core";
import { type PoolServer, resolveServer, ServerPool } from "../compat/server-pool";
import type { NatsStatus } from "../errors/codes";
import { asError, errorFor, withStatus } from "../errors/status";
import { type Address, parseAddresses } from "./addresses";
import { Handshake, parseInfo } from "./handshake";
import type { Log } from "./log";
import { checkSchemes, type Settings } from "./options";
import { type Dialer, ReconnectLoop } from "./reconnect";

/** How long a forced reconnect waits for the server to confirm what was sent. */
const HANG_UP_TIMEOUT_MS = 1000;

export interface TransportOwner {
  readonly socket: SocketControl;
  readonly flushes: { failAll(): void };
  isClosed(): boolean;
  close(cause?: Error): Promise<void>;
  emit(status: Status): void;
  report(error: Error): void;
  notify(event: "onReconnect" | "onDisconnect" | "onServerLeft"): void;
  onPermissionViolation(error: PermissionViolationError): void;
}

/** Gets and keeps a socket to a server: the handshake, INFO, -ERR and reconnects. It sees no messages. */
export class Transport implements SocketEvents, Dialer {
  readonly pool: ServerPool;
  readonly loop: ReconnectLoop;
  readonly features = noFeatures();
  connected = false;
  info: ServerInfo | undefined;
  maxPayload = 0;
  serverError: Error | undefined;
  private readonly log: Log;
  /** Once a tls:// address has required TLS, every server does. */
  private tls: Settings["tls"];
  private encrypted = false;
  /** From the servers' URLs, by host and port. */
  private readonly credentials = new Map<string, Address["credentials"]>();
  private handshake: Handshake | undefined;

  constructor(
    private readonly settings: Settings,
    private readonly owner: TransportOwner,
  ) {
    const { options } = settings;
    this.pool = new ServerPool(options.servers, !options.noRandomize);
    this.loop = new ReconnectLoop(options, this);
    this.log = settings.log;
    this.tls = settings.tls;
    this.remember(settings.addresses);
  }

  setServers(servers: string[]): void {
    const addresses = parseAddresses(servers);
    checkSchemes(addresses, this.settings.tls);
    this.pool.replace(addresses.map(({ source }) => source));
    this.remember(addresses);
  }

  private remember(addresses: Address[]): void {
    for (const { source, secure, credentials } of addresses) {
      if (secure) this.tls ??= {};
      // The pool normalises the spelling of a host and port.
      if (credentials) this.credentials.set(new ServerPool([source], false).current.listen, credentials);
    }
  }

  forceReconnect(): void {
    if (!this.connected) return;
    this.owner.emit({ type: "forceReconnect" });
    this.owner.socket.hangUp(HANG_UP_TIMEOUT_MS);
  }

  stopDialling(reason: Error): void {
    this.handshake?.abort(reason);
    this.loop.stop();
  }

  async dial(server: PoolServer): Promise<Error | undefined> {
    const { owner } = this;
    const { resolve = false, noRandomize } = this.settings.options;
    // A server that the cluster announced has no URL, and takes the first credentials that any had.
    const [first] = this.credentials.values();
    const credentials = this.credentials.get(server.listen) ?? (server.gossiped ? first : undefined);

    let failure: Error | undefined;
    try {
      // Without `resolve` a name counts as one server, but as in node:net all of its addresses are tried in order.
      if (!resolve) owner.emit({ type: "reconnecting" });
      for (const resolved of await resolveServer(server, resolve && !noRandomize)) {
        if (owner.isClosed()) throw new ClosedConnectionError();
        if (resolve) owner.emit({ type: "reconnecting" });
        failure = await this.attempt(resolved, credentials);
        if (!failure) return undefined;
      }
    } catch (error) {
      failure = asError(error);
    }
    owner.flushes.failAll();
    return failure ?? errorFor("NATS_NO_SERVER", `${server.hostname} has no address`);
  }

  /** Resolves with the failure, if there is one. */
  private async attempt(server: Server, credentials: Address["credentials"]): Promise<Error | undefined> {
    this.log.debug?.(`connecting to ${server.listen}`);
    this.info = undefined;
    const dial = { server, options: this.settings.options, tls: this.tls, credentials };
    const handshake = (this.handshake = new Handshake(this.owner.socket, dial));
    try {
      await handshake.done;
      return undefined;
    } catch (error) {
      this.handshake = undefined;
      this.log.info?.(`could not connect to ${server.listen}: ${asError(error).message}`);
      if (handshake.fatal) void this.owner.close(handshake.fatal);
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
    this.handshake = undefined;
    this.connected = true;
    this.loop.onConnected();
    // Only failures in a row give up on credentials, not one now and another next week.
    if (isAuthError(this.serverError)) this.serverError = undefined;
    this.encrypted = handshake.encrypted;
    this.maxPayload = handshake.info.max_payload;
    this.features.update(handshake.info.version);
    this.applyInfo(handshake.info);
    if (this.encrypted) this.pool.shareTlsName();
    this.log.info?.(`connected to ${this.loop.server.listen}${this.encrypted ? " with TLS" : ""}`);
    this.owner.notify("onReconnect");
  }

  onDown(status: NatsStatus, errno: number, text: string): void {
    const { owner, pool } = this;
    if (this.handshake) return this.handshake.onDown(status, errno, text);
    if (!this.connected) return;
    this.connected = false;
    owner.flushes.failAll();
    owner.notify("onDisconnect");
    if (owner.isClosed()) return;

    this.log.info?.(`disconnected from ${this.loop.server.listen}${text && `: ${text}`}`);
    const orderly = status === "NATS_OK" || status === "NATS_CONNECTION_CLOSED";
    const cause = orderly || status === "NATS_STALE_CONNECTION" ? undefined : errorFor(status, text);
    if (cause && status !== "NATS_IO_ERROR") owner.report(cause);
    owner.emit({ type: "disconnect", server: pool.current.listen });
    if (!this.settings.options.reconnect) return void owner.close(this.serverError ?? cause);
    this.loop.run().then(
      () => owner.emit({ type: "reconnect", server: pool.current.listen }),
      (error: Error) => owner.close(error),
    );
  }

  onInfo(json: string): void {
    try {
      const info = parseInfo(json);
      const someLeft = this.info?.connect_urls?.some((url) => !info.connect_urls?.includes(url));
      this.maxPayload = info.max_payload;
      if (this.handshake) this.handshake.info = info;
      else this.applyInfo(info);
      if (someLeft) this.owner.notify("onServerLeft");
      if (info.ldm) this.log.info?.(`${this.loop.server.listen} is in lame-duck mode`);
    } catch (error) {
      this.owner.report(asError(error));
    }
  }

  private applyInfo(info: ServerInfo): void {
    const { owner, pool } = this;
    this.info = info;
    if (!this.settings.options.ignoreClusterUpdates)
      owner.emit({ type: "update", ...pool.update(info, this.encrypted) });
    if (info.ldm) owner.emit({ type: "ldm", server: pool.current.listen });
  }

  onServerError(text: string): void {
    this.log.error?.(`the server reported: ${text}`);
    const error = parseServerError(text.replace(/^'(.*)'$/s, "$1"));
    if (error instanceof PermissionViolationError) this.owner.onPermissionViolation(error);
    this.owner.emit({ type: "error", error });
    if (isAuthError(error)) this.onAuthError(error);
    if (!(error instanceof PermissionViolationError)) this.serverError = error;
    if (this.serverError) this.handshake?.abort(this.serverError);
  }

  private onAuthError(error: Error): void {
    if (isAuthError(this.serverError) && this.settings.options.ignoreAuthErrorAbort === false)
      this.loop.stop();
    if (this.handshake) return this.handshake.abort(withStatus(error, "NATS_CONNECTION_AUTH_FAILED"));
    this.onStale();
    this.owner.socket.hangUp(0);
  }

  onPing(pendingPings: number): void {
    this.log.debug?.(`ping, with ${pendingPings} unanswered`);
    this.owner.emit({ type: "ping", pendingPings });
  }

  onStale(): void {
    this.owner.emit({ type: "staleConnection" });
  }
}

function parseServerError(text: string): Error {
  return (
    PermissionViolationError.parse(text) ??
    UserAuthenticationExpiredError.parse(text) ??
    AuthorizationError.parse(text) ??
    new ProtocolError(text)
  );
}

function isAuthError(error: Error | undefined): boolean {
  return error instanceof AuthorizationError || error instanceof UserAuthenticationExpiredError;
}
