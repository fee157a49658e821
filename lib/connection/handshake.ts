import { lookup } from "node:dns/promises";
import { isIPv6 } from "node:net";
import { getSystemErrorName } from "node:util";
import {
  ConnectionError,
  deferred,
  InvalidArgumentError,
  ProtocolError,
  type Server,
  type ServerInfo,
  TimeoutError,
  type TokenAuth,
  type UserPass,
} from "@nats-io/nats-core";
import type { NatsStatus } from "../errors/codes";
import { asError, errorFor, withStatus } from "../errors/status";
import type { Peer, SocketControl } from "../bridge/native-bridge";
import { type FullOptions, parseSemVer } from "../compat/core";
import type { Address } from "./addresses";
import { verifyPeer } from "./peer";
import { loadTls, type TlsOptions } from "./tls";
import { CLIENT } from "./version";

/** Everything that decides how one server is dialled. */
export interface Dial {
  server: Server;
  options: FullOptions;
  /** Set where TLS is required, `null` where it is declined. */
  tls: TlsOptions | null | undefined;
  /** From the server's URL. */
  credentials: Address["credentials"];
}

/** The JS side of one attempt to connect. It settles when the addon reports `Up` or `Down`. */
export class Handshake {
  readonly done = deferred<void>();
  info: ServerInfo | undefined;
  encrypted = false;
  /** Set if the user's authenticator threw, in which case no further attempt is made. */
  fatal: Error | undefined;
  private failure: Error | undefined;
  private dialled = false;
  private finished = false;
  private readonly timer: NodeJS.Timeout;

  constructor(
    private readonly socket: SocketControl,
    private readonly dial: Dial,
  ) {
    const timeout = dial.options.timeout || 20_000;
    this.timer = setTimeout(() => this.abort(new TimeoutError()), timeout);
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
      this.encrypted ||= upgrade === true;
      const settings = upgrade ? await loadTls(tls ?? {}, this.tlsName) : undefined;
      return () => this.socket.secure(settings);
    });
  }

  onChallenge(peer: Peer): void {
    if (this.failure) return;
    try {
      if (this.encrypted || this.dial.tls) verifyPeer(peer, this.tlsName, this.dial.tls ?? {});
      this.socket.introduce(this.connectLine());
    } catch (error) {
      this.abort(asError(error));
    }
  }

  /** False if the attempt had been given up by then: `Down` follows. */
  onUp(): boolean {
    if (!this.failure) this.finish(undefined);
    return !this.failure;
  }

  onDown(status: NatsStatus, errno: number, text: string): void {
    this.finish(this.failure ?? this.explain(status, errno, text));
  }

  private get tlsName(): string {
    return this.dial.server.tlsName || this.dial.server.hostname;
  }

  private connectLine(): string {
    const { options, tls, credentials } = this.dial;
    try {
      const { authenticator, noEcho, verbose, pedantic, name } = options;
      const auth: Partial<UserPass & TokenAuth> = { ...(authenticator(this.info?.nonce) as object) };
      const fields = {
        protocol: 1,
        lang: CLIENT.lang,
        version: CLIENT.version,
        verbose,
        pedantic,
        name,
        ...(noEcho && { echo: false }),
        ...(tls && { tls_required: true }),
        ...auth,
        ...(!auth.user && !auth.auth_token && credentials),
        ...(this.info?.headers && { headers: true, no_responders: true }),
      };
      return `CONNECT ${JSON.stringify(fields)}\r\n`;
    } catch (error) {
      throw (this.fatal = asError(error));
    }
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
    clearTimeout(this.timer);
    if (failure) this.done.reject(failure);
    else this.done.resolve();
  }

  private explain(status: NatsStatus, errno: number, text: string): Error {
    const { listen } = this.dial.server;
    if (status === "NATS_NO_SERVER") {
      const code = errno > 0 ? getSystemErrorName(-errno) : "ECONNREFUSED";
      const cause = Object.assign(new Error(`connect ${code} ${listen}`), { code });
      const message = code === "ECONNREFUSED" ? "connection refused" : cause.message;
      return withStatus(new ConnectionError(message, { cause }), status);
    }
    if (status === "NATS_CONNECTION_CLOSED") {
      return withStatus(new ConnectionError(`${listen} closed the connection during the handshake`), status);
    }
    return errorFor(status, text);
  }
}

export function parseInfo(json: string): ServerInfo {
  try {
    const info = JSON.parse(json) as ServerInfo;
    parseSemVer(info.version);
    if (info.max_payload > 0) return info;
    throw InvalidArgumentError.format("max_payload", "is missing");
  } catch (cause) {
    throw new ProtocolError("the server sent a malformed INFO", { cause });
  }
}
