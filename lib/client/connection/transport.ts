import {
  AuthorizationError,
  ClosedConnectionError,
  deadline,
  PermissionViolationError,
  ProtocolError,
  type Server,
  type ServerInfo,
  UserAuthenticationExpiredError,
} from "@nats-io/nats-core";
import type { Peer, SocketControl, SocketEvents } from "../../binding/native-bridge";
import { noFeatures } from "../compat/core";
import { type PoolServer, resolveServer, ServerPool } from "../compat/server-pool";
import type { NatsStatus } from "../../binding/errors/codes";
import { socketError } from "../../binding/errors/socket";
import { asError, errorFor, NatsStatusError, withStatus } from "../../binding/errors/status";
import { type Address, parseAddresses } from "./addresses";
import { connectTimeout, Handshake, parseInfo } from "./handshake";
import type { Log } from "./log";
import { checkSchemes, type Settings } from "./options";
import { type Dialer, ReconnectLoop } from "./reconnect";
import type { Status } from "./types";

/** How long a forced reconnect waits for the server to confirm what was sent. */
const HANG_UP_TIMEOUT_MS = 1000;

export interface TransportOwner {
  readonly socket: SocketControl;
  readonly flushes: { failAll(): void };
  isClosed(): boolean;
  isDraining(): boolean;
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
  private hangingUp = false;
  /** The servers that were announced over TLS, so that their addresses are no forgery. */
  private readonly announced = new Set<string>();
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
    const addresses = parseAddresses(servers, this.settings.webSocket);
    checkSchemes(addresses, this.settings);
    this.pool.replace(addresses.map(({ source }) => source));
    this.remember(addresses);
    if (this.pool.current !== this.loop.server && !this.owner.isDraining()) this.forceReconnect();
  }

  private remember(addresses: Address[]): void {
    for (const { source, secure, credentials } of addresses) {
      if (secure && !this.settings.webSocket) this.tls ??= {};
      // The pool normalises the spelling of a host and port.
      if (credentials) this.credentials.set(new ServerPool([source], false).current.listen, credentials);
    }
  }

  forceReconnect(): void {
    if (!this.connected || this.hangingUp) return;
    this.hangingUp = true;
    this.owner.emit({ type: "forceReconnect" });
    this.owner.socket.hangUp(HANG_UP_TIMEOUT_MS);
  }

  stopDialling(reason: Error): void {
    this.handshake?.abort(reason);
    this.loop.stop();
  }

  async dial(server: PoolServer): Promise<Error | undefined> {
    const { owner } = this;
    const { options, webSocket } = this.settings;
    const resolve = options.resolve && !webSocket;
    // A server that the cluster announced has no URL, and takes the first credentials that any had.
    const [first] = this.credentials.values();
    const credentials = this.credentials.get(server.listen) ?? (server.gossiped ? first : undefined);

    const failures: DialFailure[] = [];
    let failure: Error | undefined;
    try {
      // Without `resolve` a name counts as one server, but as in node:net all of its addresses are tried in order.
      if (!resolve) owner.emit({ type: "reconnecting" });
      // A WebSocket's request names the host, so its library looks that up.
      const lookup = webSocket
        ? Promise.resolve([server])
        : resolveServer(server, !!resolve && !options.noRandomize);
      const addresses = await deadline(lookup, connectTimeout(this.settings.options)).catch(
        (error: Error) => {
          this.loop.goesOnAfter(server, error);
          throw error;
        },
      );
      for (const resolved of addresses) {
        if (owner.isClosed()) throw new ClosedConnectionError();
        if (resolve) owner.emit({ type: "reconnecting" });
        const error = await this.attempt(resolved, credentials);
        if (!error) return undefined;
        failures.push({ server: resolved.listen, error });
        if (!this.loop.goesOnAfter(resolved, error)) break;
      }
      failure = mostTelling(failures);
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
    const dial = {
      server,
      options: this.settings.options,
      tls: this.tls,
      webSocket: this.settings.webSocket,
      credentials,
      announced: this.announced.has(server.listen),
    };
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

  frameLimit(): number {
    // An account's own limit is announced only after the handshake, when held publishes are already leaving.
    const limits = [this.maxPayload, Number(this.handshake?.info?.max_payload)];
    return Math.min(...limits.filter((limit) => limit >= 1));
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
    this.features.update(handshake.info.version);
    this.applyInfo(handshake.info);
    this.log.info?.(`connected to ${this.loop.server.listen}${this.encrypted ? " with TLS" : ""}`);
    this.owner.notify("onReconnect");
  }

  onDown(status: NatsStatus, text: string, streamFailure?: Error): void {
    const { owner, pool } = this;
    if (this.handshake) return this.handshake.onDown(status, text, streamFailure);
    if (!this.connected) return;
    this.connected = this.hangingUp = false;
    owner.flushes.failAll();
    owner.notify("onDisconnect");
    if (owner.isClosed()) return;

    this.log.info?.(`disconnected from ${this.loop.server.listen}${text && `: ${text}`}`);
    const orderly = status === "NATS_OK" || status === "NATS_CONNECTION_CLOSED";
    const silent = orderly || status === "NATS_STALE_CONNECTION";
    const cause = silent ? undefined : socketError(status, text, this.loop.server.listen);
    if (streamFailure instanceof NatsStatusError && streamFailure.natsStatus === "NATS_SLOW_CONSUMER")
      owner.report(streamFailure);
    if (cause && status !== "NATS_IO_ERROR") owner.report(cause);
    owner.emit({ type: "disconnect", server: pool.current.listen });
    if (!this.settings.options.reconnect) return void owner.close(this.serverError ?? cause ?? streamFailure);
    this.loop.run().then(
      () => owner.emit({ type: "reconnect", server: pool.current.listen }),
      (error: Error) => owner.close(error),
    );
  }

  onInfo(json: string): void {
    if (this.handshake?.failure) return;
    try {
      const info = parseInfo(json);
      const someLeft = this.info?.connect_urls?.some((url) => !info.connect_urls?.includes(url));
      if (this.handshake?.encrypted ?? this.encrypted)
        info.connect_urls?.forEach((url) => this.announced.add(url));
      if (this.handshake) this.handshake.info = info;
      else this.applyInfo(info);
      if (someLeft) this.owner.notify("onServerLeft");
      if (info.ldm) this.log.info?.(`${this.loop.server.listen} is in lame-duck mode`);
    } catch (error) {
      this.owner.report(asError(error));
      if (this.handshake) this.handshake.abort(asError(error));
      else this.owner.socket.hangUp(0);
    }
  }

  private applyInfo(info: ServerInfo): void {
    const { owner, pool } = this;
    this.info = info;
    this.maxPayload = typeof info.max_payload === "number" ? info.max_payload : Infinity;
    if (!this.settings.options.ignoreClusterUpdates)
      owner.emit({ type: "update", ...pool.update(info, this.encrypted, !!this.settings.webSocket) });
    if (info.ldm) owner.emit({ type: "ldm", server: pool.current.listen });
  }

  onServerError(text: string): void {
    if (this.handshake?.failure) return;
    this.log.error?.(`the server reported: ${text}`);
    const error = parseServerError(text.replace(/^'(.*)'$/s, "$1"));
    if (error instanceof PermissionViolationError) this.owner.onPermissionViolation(error);
    const pending = this.handshake?.authenticatorTime();
    if (pending !== undefined && error instanceof AuthorizationError)
      this.owner.emit({ type: "authenticatorPending", server: this.loop.server.listen, pending });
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

interface DialFailure {
  server: string;
  error: Error;
}

/** Of the failures at a name's addresses, the first that is no mere refusal. It lists the others in `errors`. */
function mostTelling(failures: DialFailure[]): Error | undefined {
  const isRefusal = (error: NodeJS.ErrnoException): boolean => error.code === "ECONNREFUSED";
  const chosen = failures.find(({ error }) => !isRefusal(error)) ?? failures.at(-1);
  if (chosen && failures.length > 1)
    Reflect.set(
      chosen.error,
      "errors",
      failures.filter((each) => each !== chosen),
    );
  return chosen?.error;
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
