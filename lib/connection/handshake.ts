import { lookup } from "node:dns/promises";
import { isIPv6 } from "node:net";
import { getSystemErrorName } from "node:util";
import {
  ConnectionError,
  type ConnectionOptions,
  deferred,
  InvalidArgumentError,
  ProtocolError,
  type Server,
  type ServerInfo,
  TimeoutError,
} from "@nats-io/nats-core";
import type { NatsStatus } from "../errors/codes";
import { asError, errorFor, withStatus } from "../errors/status";
import type { NativeConnection } from "../bridge/addon";
import { checkServerOffers, Connect, parseSemVer } from "../compat/core";
import type { Address } from "./addresses";
import { type Peer, verifyPeer } from "./peer";
import { loadTls, type TlsOptions } from "./tls";
import { CLIENT } from "./version";

/** Everything that decides how one server is dialled. */
export interface Dial {
  server: Server;
  options: ConnectionOptions;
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
  /** Set if the user's authenticator threw, which no further attempt would mend. */
  fatal: Error | undefined;
  private failure: Error | undefined;
  private dialled = false;
  private over = false;
  private readonly timer: NodeJS.Timeout;

  constructor(
    private readonly link: NativeConnection,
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
        link.dial({ url, inboxPrefix: dial.options.inboxPrefix ?? "", timeout, tlsFirst });
        this.dialled = true;
      };
    });
  }

  /** Fails the attempt. The first reason is the one reported. */
  abort(reason: Error): void {
    if (this.over) return;
    this.failure ??= reason;
    if (this.dialled) this.link.hangUp(0);
    else this.finish(reason);
  }

  onGreeting(json: string): void {
    this.step(async () => {
      const { options, tls } = this.dial;
      const info = (this.info = parseInfo(json));
      if (!this.encrypted) checkServerOffers(info, { ...options, tls: tls });
      const upgrade = !this.encrypted && (info.tls_required || (info.tls_available && tls !== null));
      this.encrypted ||= upgrade === true;
      const settings = upgrade ? await loadTls(tls ?? {}, this.tlsName) : undefined;
      return () => this.link.secure(settings);
    });
  }

  onChallenge(peer: Peer): void {
    if (this.failure) return;
    try {
      if (this.encrypted || this.dial.tls) verifyPeer(peer, this.tlsName, this.dial.tls ?? {});
      this.link.introduce(this.connectLine());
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
      const fields = new Connect(CLIENT, { ...options, tls: tls }, this.info?.nonce);
      if (!fields.user && !fields.auth_token) Object.assign(fields, credentials);
      if (this.info?.headers) fields.headers = fields.no_responders = true;
      return `CONNECT ${JSON.stringify(fields)}\r\n`;
    } catch (error) {
      throw (this.fatal = asError(error));
    }
  }

  /** Prepares something for the addon, and tells it unless the attempt has failed meanwhile. */
  private step(prepare: () => Promise<() => void>): void {
    prepare()
      .then((tell) => {
        if (!this.failure && !this.over) tell();
      })
      .catch((error: unknown) => this.abort(asError(error)));
  }

  private finish(failure: Error | undefined): void {
    this.over = true;
    clearTimeout(this.timer);
    if (failure) this.done.reject(failure);
    else this.done.resolve();
  }

  private explain(status: NatsStatus, errno: number, text: string): Error {
    const { listen } = this.dial.server;
    if (status === "NATS_NO_SERVER") {
      const code = errno > 0 && process.platform !== "win32" ? getSystemErrorName(-errno) : "ECONNREFUSED";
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
