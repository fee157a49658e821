// The options of a WebSocket connection, read as `wsconnect` of nats.js 3.5 reads them.
import { type ConnectionOptions, InvalidArgumentError } from "@nats-io/nats-core";
import { checkFunction, invalid } from "../../../util/arguments";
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
