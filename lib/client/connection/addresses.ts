import { isIPv6 } from "node:net";
import { unescape } from "node:querystring";
import { InvalidArgumentError, type TokenAuth, type UserPass } from "@nats-io/nats-core";
import { invalid } from "../../binding/errors/arguments";
import { formatWebSocketUrl, parseWebSocketUrl, type WebSocketSettings } from "./stream/options";

export interface Address {
  /** As it was given, less its credentials. */
  source: string;
  secure: boolean;
  credentials: UserPass | TokenAuth | undefined;
}

const ADDRESS = /^(?:(?<scheme>[a-z][\w+.-]*):\/\/)?(?:(?<userinfo>.*)@)?(?<host>[^/@]*)\/?$/is;
const HOST_AND_PORT = /^(?:\[(?<literal>[^\]]+)\]|[^\s:[\]?#\\]+)(?::(?<port>\d+))?$/;

/** A path or query may hold commas of its own. */
const SEPARATOR = /(?<!(?:[^:/]\/|\?).*),|,(?=\s|\w+:\/\/|$)/s;

/** Server addresses as people type them: one or many, in a string with commas or an array. */
export function parseAddresses(servers: unknown, webSocket?: WebSocketSettings): Address[] {
  const list: unknown[] = Array.isArray(servers) ? servers : [servers];
  return list.flatMap((entry) => {
    if (typeof entry !== "string") throw invalid("servers", "must be a string or an array of strings", entry);
    // A comma in a password splits it, so no part of such an entry may reach an error message.
    const secret = entry.includes("@");
    return entry
      .split(webSocket ? SEPARATOR : ",")
      .map((text) => text.trim())
      .filter((text) => text !== "")
      .map((text) => (webSocket ? parseWebSocketAddress(text, webSocket) : parseAddress(text, secret)));
  });
}

function parseAddress(text: string, secret: boolean): Address {
  const groups: Partial<Record<string, string>> = ADDRESS.exec(text)?.groups ?? {};
  const { userinfo, host = "" } = groups;
  const scheme = groups.scheme?.toLowerCase();
  if (scheme === "ws" || scheme === "wss") {
    throw InvalidArgumentError.format(
      "servers",
      "cannot mix WebSocket addresses with others on one connection",
    );
  }
  if (!isHost(host)) {
    const expectation = "must have addresses such as host, host:port or nats://user:password@host:port";
    throw secret
      ? InvalidArgumentError.format("servers", `${expectation}; write a comma in a password as %2C`)
      : invalid("servers", expectation, text);
  }
  return {
    source: (scheme ? `${scheme}://` : "") + host,
    secure: scheme === "tls",
    credentials: userinfo ? parseCredentials(userinfo) : undefined,
  };
}

function parseWebSocketAddress(text: string, { wssOnly }: WebSocketSettings): Address {
  const url = parseWebSocketUrl(text, wssOnly);
  // The address is not shown: its query may hold a token.
  if (!url) throw InvalidArgumentError.format("servers", "must have addresses such as wss://host:port/path");
  const userinfo = url.password ? `${url.username}:${url.password}` : url.username;
  return {
    source: formatWebSocketUrl(url),
    secure: url.protocol === "wss:",
    credentials: userinfo ? parseCredentials(userinfo) : undefined,
  };
}

function isHost(host: string): boolean {
  if (isIPv6(host)) return true;
  const groups: Partial<Record<string, string>> | undefined = HOST_AND_PORT.exec(host)?.groups;
  if (!groups || (groups.literal !== undefined && !isIPv6(groups.literal))) return false;
  return Number(groups.port ?? 1) >= 1 && URL.canParse(`http://${host}`);
}

function parseCredentials(userinfo: string): UserPass | TokenAuth {
  const colon = userinfo.indexOf(":");
  if (colon < 0) return { auth_token: unescape(userinfo) };
  return { user: unescape(userinfo.slice(0, colon)), pass: unescape(userinfo.slice(colon + 1)) };
}
