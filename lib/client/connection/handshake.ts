import { lookup } from "node:dns/promises";
import { isIPv6 } from "node:net";
import {
  ConnectionError,
  deferred,
  ProtocolError,
  type Server,
  type ServerInfo,
  TimeoutError,
  type TokenAuth,
  type UserPass,
} from "@nats-io/nats-core";
import { ensureError } from "../../binding/errors/callback";
import type { NatsStatus } from "../../binding/errors/codes";
import { socketError } from "../../binding/errors/socket";
import { asError, withStatus } from "../../binding/errors/status";
import type { Peer, SocketControl } from "../../binding/native-bridge";
import { parseSemVer } from "../compat/core";
import { debugFrame, stripTrailingDot } from "../compat/transport-helpers";
import type { Address } from "./addresses";
import type { FullOptions } from "./options";
import { verifyPeer } from "./peer";
import { openStream, type Stream, type StreamDial } from "./stream/open";
import { loadTls, needsNodeTls, type TlsOptions } from "./tls";
import { VERSION } from "../../util/version";

/** Everything that decides how one server is dialled. */
export interface Dial extends Pick<StreamDial, "webSocket"> {
  server: Server;
  options: FullOptions;
  /** Set where TLS is required, `null` where it is declined. */
  tls: TlsOptions | null | undefined;
  /** From the server's URL. */
  credentials: Address["credentials"];
  /** Whether a verified server gave this address, which its certificate may then have in place of a name. */
  announced: boolean;
}

export function connectTimeout(options: FullOptions): number {
  return options.timeout || 20_000;
}

/** The JS side of one attempt to connect. It settles when the addon reports `Up` or `Down`. */
export class Handshake {
  readonly done = deferred<void>();
  info: ServerInfo | undefined;
  encrypted = false;
  /** Set if the user's authenticator threw, in which case no further attempt is made. */
  fatal: Error | undefined;
  failure: Error | undefined;
  /** Set while an authenticator is at work. */
  private authenticating: { since: number; controller: AbortController } | undefined;
  /** Set if JS owns the byte stream. */
  private stream: Stream | undefined;
  /** Set while the addon gives up a socket on which it cannot do the TLS that the server has asked for. */
  private redialling = false;
  private dialled = false;
  private finished = false;
  private readonly timer: NodeJS.Timeout;

  constructor(
    private readonly socket: SocketControl,
    private readonly dial: Dial,
  ) {
    const timeout = connectTimeout(dial.options);
    this.timer = setTimeout(() => this.abort(new TimeoutError()), timeout);
    // Only JS can show the bytes to a `debug` function.
    const inJs =
      dial.webSocket || typeof dial.options.debug === "function" || (dial.tls && needsNodeTls(dial.tls));
    if (inJs) this.dialStream();
    else this.dialSocket(timeout);
  }

  private dialStream(): void {
    const { dial } = this;
    this.step(async () => {
      const relay = this.socket.dialRelayed({
        inboxPrefix: dial.options.inboxPrefix ?? "",
        timeout: connectTimeout(dial.options),
      });
      this.dialled = true;
      if (typeof dial.options.debug === "function")
        relay.onFrame = (direction, bytes) => debugFrame(dial.options, direction, bytes);
      this.stream = await openStream(relay, { ...dial, tlsName: this.tlsName });
      return () => (this.encrypted = this.stream!.encrypted);
    });
  }

  private dialSocket(timeout: number): void {
    const { socket, dial } = this;
    this.step(async () => {
      const { hostname, port } = dial.server;
      const { address } = await lookup(hostname);
      this.encrypted = dial.tls?.handshakeFirst === true;
      const tlsFirst = this.encrypted ? await loadTls(dial.tls ?? {}, this.tlsName) : undefined;
      return () => {
        const url = `nats://${isIPv6(address) ? `[${address}]` : address}:${port}`;
        socket.dial({ url, inboxPrefix: dial.options.inboxPrefix ?? "", timeout, tlsFirst });
        this.dialled = true;
      };
    });
  }

  /** Fails the attempt. The first reason is the one reported. */
  abort(reason: Error): void {
    if (this.finished) return;
    this.failure ??= reason;
    this.authenticating?.controller.abort();
    if (this.dialled) this.socket.hangUp(0);
    else this.finish(reason);
  }

  onGreeting(json: string): void {
    this.step(async () => {
      const { options, tls } = this.dial;
      const info = (this.info = parseInfo(json));
      if (!this.encrypted) {
        if (options.noEcho && !(info.proto >= 1))
          throw new ConnectionError("server does not support 'noEcho'");
        if (tls && !info.tls_required && !info.tls_available)
          throw new ConnectionError("server does not support 'tls'");
      }
      const upgrade = !this.encrypted && (info.tls_required || (info.tls_available && tls !== null));
      if (this.stream) {
        await this.stream.proceed?.(upgrade === true);
        this.encrypted ||= upgrade === true && this.stream.proceed !== undefined;
        return () => this.socket.secure(undefined);
      }
      this.redialling = upgrade === true && needsNodeTls({});
      if (this.redialling) return () => this.socket.hangUp(0);
      this.encrypted ||= upgrade === true;
      const settings = upgrade ? await loadTls(tls ?? {}, this.tlsName) : undefined;
      return () => this.socket.secure(settings);
    });
  }

  onChallenge(peer: Peer): void {
    if (this.failure) return;
    const { tls, server, announced } = this.dial;
    try {
      if (!this.stream && (this.encrypted || tls))
        verifyPeer(peer, this.tlsName, tls ?? {}, announced ? server.hostname : undefined);
    } catch (error) {
      // At once, so that nothing more is taken from this peer.
      return this.abort(asError(error));
    }
    this.step(async () => {
      const line = this.connectLine(await this.authenticate());
      return () => this.socket.introduce(line);
    });
  }

  /** For how many milliseconds the authenticator has been at work, if it is. */
  authenticatorTime(): number | undefined {
    return this.authenticating && Math.round(performance.now() - this.authenticating.since);
  }

  /** False if the attempt had been given up by then: `Down` follows. */
  onUp(): boolean {
    if (!this.failure) this.finish(undefined);
    return !this.failure;
  }

  onDown(status: NatsStatus, text: string, streamFailure?: Error): void {
    if (this.redialling && !this.failure) {
      this.redialling = false;
      return this.dialStream();
    }
    this.finish(this.failure ?? streamFailure ?? this.explain(status, text));
  }

  private get tlsName(): string {
    return stripTrailingDot(this.dial.server.tlsName || this.dial.server.hostname);
  }

  private async authenticate(): Promise<Partial<UserPass & TokenAuth>> {
    const controller = new AbortController();
    this.authenticating = { since: performance.now(), controller };
    try {
      const auth = await this.dial.options.authenticator(this.info?.nonce, controller.signal);
      this.authenticating = undefined;
      return { ...(auth as object) };
    } catch (thrown) {
      const error = ensureError("authenticator", thrown);
      // After an abort it may only be reporting that abort.
      if (!controller.signal.aborted) this.fatal = error;
      throw error;
    }
  }

  private connectLine(auth: Partial<UserPass & TokenAuth>): string {
    const { options, tls, credentials } = this.dial;
    const { noEcho, verbose, pedantic, name } = options;
    const fields = {
      protocol: 1,
      lang: "nats-native",
      version: VERSION,
      verbose,
      pedantic,
      name,
      ...(noEcho && { echo: false }),
      ...(tls && { tls_required: true }),
      ...auth,
      ...(!auth.user && !auth.auth_token && credentials),
      ...(this.info?.headers && { headers: true, no_responders: true }),
    };
    // The addon adds a PING, and awaits a PONG for each. What follows the first PONG thus comes before `Up`.
    // Under TLS it is always awaited, since the first INFO may have come in clear.
    const ping = this.encrypted || (this.info && sendsSecondInfo(this.info)) ? "PING\r\n" : "";
    return `CONNECT ${JSON.stringify(fields)}\r\n${ping}`;
  }

  /** Prepares something for the addon, and tells it unless the attempt has failed meanwhile. */
  private step(prepare: () => Promise<() => void>): void {
    prepare()
      .then((tell) => {
        if (!this.failure && !this.finished) tell();
      })
      .catch((error: unknown) => this.abort(asError(error)));
  }

  private finish(failure: Error | undefined): void {
    this.finished = true;
    this.authenticating?.controller.abort();
    clearTimeout(this.timer);
    if (failure) this.done.reject(failure);
    else this.done.resolve();
  }

  private explain(status: NatsStatus, text: string): Error {
    const { listen } = this.dial.server;
    if (status === "NATS_CONNECTION_CLOSED") {
      return withStatus(new ConnectionError(`${listen} closed the connection during the handshake`), status);
    }
    return socketError(status, text, listen);
  }
}

/** Behind the first PONG, a server tells of the user's account: from 2.12 always, and before if it has limits. */
function sendsSecondInfo({ version, auth_required }: ServerInfo): boolean {
  const { major, minor } = parseSemVer(version);
  return auth_required === true || major > 2 || (major === 2 && minor >= 12);
}

export function parseInfo(json: string): ServerInfo {
  try {
    const info = JSON.parse(json) as ServerInfo;
    parseSemVer(info.version);
    const urls: unknown = info.connect_urls;
    if (urls == null) return info;
    if (!Array.isArray(urls)) throw new Error("connect_urls is not an array");
    return { ...info, connect_urls: urls.filter(isAnnouncedAddress) };
  } catch (cause) {
    const error = new ProtocolError(`the server sent a malformed INFO: ${asError(cause).message}`, { cause });
    throw withStatus(error, "NATS_PROTOCOL_ERROR");
  }
}

function isAnnouncedAddress(url: unknown): url is string {
  return typeof url === "string" && (isIPv6(url) || URL.canParse(`http://${url.replace(/^\w+:\/\//, "")}`));
}
