import { isIPv6 } from "node:net";
import { unescape } from "node:querystring";
import { InvalidArgumentError, type TokenAuth, type UserPass } from "@nats-io/nats-core";
import { invalid } from "../../util/arguments";
import type { WebSocketSettings } from "./stream/options";

export interface Address {
  /** As it was given, less its credentials. */
  source: string;
  secure: boolean;
  credentials: UserPass | TokenAuth | undefined;
}

const SCHEME = String.raw`(?:(?<scheme>[a-z][\w+.-]*)://)?`;
/** The shortest that leaves a host, since a password and a query may each hold an `@`. */
const USERINFO = String.raw`(?:(?<userinfo>.*?)@)??`;
const HOST = String.raw`(?<host>(?:\[[^\]@]+\]|[^\s:[\]/?#@\\]+)(?::\d+)?|[\da-f]*:[\da-f]*:[\da-f:.]*(?:%\w+)?)`;
const ADDRESS = new RegExp(`^${SCHEME}${USERINFO}${HOST}/?$`, "is");
const ADDRESS_WITH_PATH = new RegExp(`^${SCHEME}${USERINFO}${HOST}(?<path>[/?#].*)?$`, "is");

/** A path or query may hold commas of its own. */
const SEPARATOR = /(?<!(?:[^:/]\/|\?).*),|,(?=\s|\w+:\/\/|$)/s;

/** Whether each scheme that a WebSocket address may have means TLS. */
const SECURE: Partial<Record<string, boolean>> = {
  ...{ ws: false, http: false, nats: false },
  ...{ wss: true, https: true, tls: true },
};

/** Server addresses as people type them: one or many, in a string with commas or an array. */
export function parseAddresses(servers: unknown, webSocket?: WebSocketSettings): Address[] {
  const list: unknown[] = Array.isArray(servers) ? servers : [servers];
  return list.flatMap((entry) => {
    if (typeof entry !== "string") throw invalid("servers", "must be a string or an array of strings", entry);
    return entry
      .split(webSocket ? SEPARATOR : ",")
      .map((text) => text.trim())
      .filter((text) => text !== "")
      .map((text) => parseAddress(text, webSocket) ?? refuse(text, entry));
  });
}

function parseAddress(text: string, webSocket: WebSocketSettings | undefined): Address | undefined {
  if (!webSocket && /^wss?:\/\//i.test(text))
    throw InvalidArgumentError.format(
      "servers",
      "cannot mix WebSocket addresses with others on one connection",
    );
  const groups: Partial<Record<string, string>> =
    (webSocket ? ADDRESS_WITH_PATH : ADDRESS).exec(text)?.groups ?? {};
  const { userinfo, host = "", path = "" } = groups;
  const scheme = groups.scheme?.toLowerCase();
  if (!isHost(host)) return undefined;
  const credentials = userinfo ? parseCredentials(userinfo) : undefined;
  if (!webSocket)
    return { source: (scheme ? `${scheme}://` : "") + host, secure: scheme === "tls", credentials };

  const { wssOnly } = webSocket;
  const secure = scheme === undefined ? wssOnly !== null : SECURE[scheme];
  const full = `${secure ? "wss" : "ws"}://${isIPv6(host) ? `[${host}]` : host}${path}`;
  if (secure === undefined || !URL.canParse(full)) return undefined;
  const { origin, protocol, hostname, port, pathname, search } = new URL(full);
  if (wssOnly === (secure ? null : true)) {
    const demand = secure ? "is null, requires ws" : "requires wss";
    throw InvalidArgumentError.format("wssOnly", `${demand}: an address maps to "${origin}"`);
  }
  // With its port, which the pool would otherwise take for 4222.
  const source = `${protocol}//${hostname}:${port || (secure ? 443 : 80)}${pathname}${search}`;
  return { source, secure, credentials };
}

/** A comma in a password splits the entry, and a query may hold a token, so no part of such an entry is shown. */
function refuse(text: string, entry: string): never {
  const expectation =
    "must have addresses such as host, host:port, nats://user:password@host:port or wss://host:port/path";
  throw /[@?]/.test(entry)
    ? InvalidArgumentError.format("servers", `${expectation}; write a comma in a password as %2C`)
    : invalid("servers", expectation, text);
}

function isHost(host: string): boolean {
  return isIPv6(host) || (URL.canParse(`http://${host}`) && new URL(`http://${host}`).port !== "0");
}

function parseCredentials(userinfo: string): UserPass | TokenAuth {
  const colon = userinfo.indexOf(":");
  if (colon < 0) return { auth_token: unescape(userinfo) };
  return { user: unescape(userinfo.slice(0, colon)), pass: unescape(userinfo.slice(colon + 1)) };
}
