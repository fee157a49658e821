// The options and addresses of a WebSocket connection, read as `wsconnect` of nats.js 3.5 reads them.
import { type ConnectionOptions, InvalidArgumentError } from "@nats-io/nats-core";
import { checkFunction, invalid } from "../../../binding/errors/arguments";
import type { WebSocketLike } from "./websocket";

/** Makes the socket for one attempt to connect to `url`. */
export type WsSocketFactory = (
  url: string,
  options: ConnectionOptions,
) => Promise<{ socket: WebSocketLike; encrypted?: boolean }>;

/** The options of a connection over WebSocket. */
export interface WebSocketSettings {
  /** Makes the socket for each attempt, such as one with HTTP headers or a proxy agent. */
  wsFactory?: WsSocketFactory;
  /** `true` allows only wss, and `null` only ws, which an address without a scheme then means. */
  wssOnly?: boolean | null;
}

const SECURE: Partial<Record<string, boolean>> = {
  ...{ ws: false, http: false, nats: false },
  ...{ wss: true, https: true, tls: true },
};

/** Nothing unless the connection is one of `wsconnect`, or each of its addresses is ws:// or wss://. */
export function checkWebSocket(
  { wsFactory, wssOnly, servers, tls }: WebSocketSettings & { servers?: unknown; tls?: unknown },
  byWsconnect: boolean,
): WebSocketSettings | undefined {
  const list = [servers].flat();
  if (!byWsconnect && !(list.length > 0 && list.every(isWebSocketUrl))) {
    if (!wsFactory && !wssOnly) return undefined;
    throw InvalidArgumentError.format(
      wsFactory ? "wsFactory" : "wssOnly",
      "needs a ws:// or wss:// address, or 'wsconnect'",
    );
  }
  if (wssOnly != null && typeof wssOnly !== "boolean")
    throw invalid("wssOnly", "must be true, false or null", wssOnly);
  if (wsFactory != null) checkFunction("wsFactory", wsFactory);
  if (wsFactory && tls)
    throw InvalidArgumentError.format("tls", "cannot be set with 'wsFactory', which makes the socket");
  return { wsFactory, wssOnly };
}

function isWebSocketUrl(address: unknown): boolean {
  return typeof address === "string" && /^\s*wss?:\/\//i.test(address);
}

/**
 * A ws:// or wss:// URL, or nothing if the address is none. One without a scheme is wss, unless `wssOnly` is null.
 * Throws if `wssOnly` forbids it.
 */
export function parseWebSocketUrl(address: string, wssOnly: boolean | null | undefined): URL | undefined {
  const [, scheme, rest] = /^(?:([a-z][\w+.-]*):\/\/)?(.*)$/is.exec(address) as (string | undefined)[];
  const secure = scheme === undefined ? wssOnly !== null : SECURE[scheme.toLowerCase()];
  const text = `${secure ? "wss" : "ws"}://${rest}`;
  if (secure === undefined || !URL.canParse(text)) return undefined;
  const url = new URL(text);
  if (wssOnly === (secure ? null : true)) {
    const demand = secure ? "is null, requires ws" : "requires wss";
    throw InvalidArgumentError.format("wssOnly", `${demand}: an address maps to "${url.origin}"`);
  }
  return url.port === "0" ? undefined : url;
}

/** With its port, which the pool would otherwise take for 4222, and without its credentials. */
export function formatWebSocketUrl({ protocol, hostname, port, pathname, search }: URL): string {
  return `${protocol}//${hostname}:${port || (protocol === "wss:" ? 443 : 80)}${pathname}${search}`;
}
