import { getHeapStatistics } from "node:v8";
import { type ConnectionOptions as OfficialOptions, InvalidArgumentError } from "@nats-io/nats-core";
import {
  checkCount,
  checkDuration,
  checkFunction,
  checkKnownOptions,
  checkOptions,
  checkToken,
  invalid,
} from "../../util/arguments";
import { type OfficialDefaults, withOfficialDefaults } from "../compat/core";
import type { DebugFn } from "../compat/transport-helpers";
import { type Address, parseAddresses } from "./addresses";
import { buildAuthenticator } from "./credentials";
import { createLog, type Log, type LogOptions } from "./log";
import { checkWebSocket, type WebSocketSettings } from "./stream/options";
import { checkTlsOptions, type TlsOptions } from "./tls";
import type { Authenticator, FirstConnectFn } from "./types";

/**
 * Bounds on what a connection queues. Each default is a share of V8's heap limit, which Node derives from the memory
 * of the machine or container, but at least 48 MiB and at most 512.
 */
export interface Limits {
  /**
   * Bytes that have arrived and wait for the JS thread; an eighth of the heap limit by default. At this limit the
   * connection stops reading until there is room, and drops nothing.
   */
  inboundBytes: number;
  /**
   * Bytes that wait in one core subscription's iterator; a quarter of the heap limit by default. Past it, messages
   * are dropped and counted in a `slowConsumer` status, and in the log or else a process warning.
   */
  subscriptionBytes: number;
  /**
   * Bytes that wait to be sent, also while disconnected; half of the heap limit by default. Past it, a publish throws
   * a `NatsStatusError` with `NATS_INSUFFICIENT_BUFFER`. Acks are never refused.
   */
  outboundBytes: number;
}

/** The options that take more in nats.js 3.5 than in nats-core 3.4. */
type Widened = "authenticator" | "debug" | "waitOnFirstConnect";

/** The options of nats.js, and this package's own. */
export interface ConnectionOptions extends Omit<OfficialOptions, "tls" | Widened>, WebSocketSettings {
  /** Asked at each attempt to connect. The results of several are merged. */
  authenticator?: Authenticator | Authenticator[];
  /** `true` is `log: { level: "trace" }`. A function is given the bytes on the wire. */
  debug?: boolean | DebugFn;
  /** Whether to keep trying until the first connection is made. */
  waitOnFirstConnect?: boolean | FirstConnectFn;
  /** `{}` requires TLS, and `null` declines it where the server only offers it. */
  tls?: TlsOptions | null;
  /** Nothing is logged without this. */
  log?: LogOptions;
  limits?: Partial<Limits>;
  /** How many milliseconds `close()` may spend sending what is queued; 5,000 by default. */
  closeTimeout?: number;
}

/** The options of nats.js once its defaults are filled in. */
export interface FullOptions
  extends Omit<OfficialDefaults, "tls" | Widened>, Pick<ConnectionOptions, "tls" | Widened> {
  authenticator: Authenticator;
}

/** The options, checked. */
export interface Settings {
  /** Those of nats.js, with its defaults. */
  options: FullOptions;
  addresses: Address[];
  tls: TlsOptions | null | undefined;
  /** Set if the servers are reached over WebSocket. */
  webSocket: WebSocketSettings | undefined;
  log: Log;
  limits: Limits;
  closeTimeout: number;
}

/** The least has room for all that a connection's pulls may have asked for. */
const MIN_DEFAULT_LIMIT = 48 * 2 ** 20;
const MAX_DEFAULT_LIMIT = 512 * 2 ** 20;
const DURATIONS = ["pingInterval", "reconnectJitter", "reconnectJitterTLS", "reconnectTimeWait", "timeout"];
const COUNTS = { maxPingOut: [0], maxReconnectAttempts: [-1], port: [0, 65535] };
const TEXTS = ["name", "user", "pass", "token"];
const FUNCTIONS = ["reconnectDelayHandler", "reconnectToServer"];

export function parseSettings(given: ConnectionOptions | undefined, byWsconnect = false): Settings {
  const { tls, log, limits, closeTimeout = 5000, servers, ...rest } = checkOptions("options", given);
  const official = checkOfficial(rest);
  const webSocket = checkWebSocket({ ...rest, servers, tls }, byWsconnect);
  const addresses = parseAddresses(servers || [], webSocket);
  if (addresses.length === 0 && servers?.length) throw invalid("servers", "must name a server", servers);
  if (webSocket && addresses.length === 0) {
    addresses.push(...parseAddresses(official.port ? `127.0.0.1:${official.port}` : "127.0.0.1", webSocket));
    delete official.port;
  }
  const checkedTls = checkTlsOptions(tls);
  checkSchemes(addresses, { tls: checkedTls, webSocket });

  return {
    addresses,
    tls: checkedTls,
    webSocket,
    log: createLog(
      log ?? (official.debug && typeof official.debug !== "function" ? { level: "trace" } : undefined),
    ),
    limits: checkLimits(limits),
    closeTimeout: checkDuration("closeTimeout", closeTimeout),
    options: {
      ...withOfficialDefaults({
        ...official,
        servers: addresses.map(({ source }) => source),
        tls: tls && {},
      }),
      tls,
      authenticator: buildAuthenticator(official),
    },
  };
}

function checkLimits(given: Partial<Limits> | undefined): Limits {
  const chosen = checkKnownOptions(given, ["inboundBytes", "subscriptionBytes", "outboundBytes"], "limits");
  const heapLimit = getHeapStatistics().heap_size_limit;
  const limit = (name: keyof Limits, share: number): number => {
    const byDefault = Math.min(Math.max(Math.floor(heapLimit * share), MIN_DEFAULT_LIMIT), MAX_DEFAULT_LIMIT);
    return checkCount(`limits.${name}`, chosen[name] ?? byDefault, 1, 2 ** 31 - 1);
  };
  return {
    inboundBytes: limit("inboundBytes", 1 / 8),
    subscriptionBytes: limit("subscriptionBytes", 1 / 4),
    outboundBytes: limit("outboundBytes", 1 / 2),
  };
}

export function checkSchemes(
  addresses: Address[],
  { tls, webSocket }: Pick<Settings, "tls" | "webSocket">,
): void {
  if (webSocket) {
    if (!tls || addresses.every(({ secure }) => secure)) return;
    throw InvalidArgumentError.format("tls", "cannot be set with a ws:// address; use wss://");
  }
  if (tls === null && addresses.some(({ secure }) => secure)) {
    throw InvalidArgumentError.format(
      "tls",
      "cannot be null with a tls:// address; use nats:// or leave it out",
    );
  }
}

function checkOfficial(given: object): OfficialOptions {
  // An option that is undefined is one that was left out.
  const options: Record<string, unknown> = Object.fromEntries(
    Object.entries(given).filter(([, value]) => value !== undefined && value !== null),
  );
  // Numbers often come from the environment as text, which nats.js lets pass.
  const numeric = (name: string): unknown => {
    const value = options[name];
    return typeof value === "string" && value.trim() !== "" && !Number.isNaN(+value) ? +value : value;
  };
  for (const name of DURATIONS) {
    if (name in options) options[name] = checkDuration(name, numeric(name));
  }
  for (const [name, range] of Object.entries(COUNTS)) {
    if (name in options && (name === "port" || options[name] !== Infinity))
      options[name] = checkCount(name, numeric(name), ...range);
  }
  for (const name of TEXTS) {
    // The value may be a secret, so it is not shown. The authenticators also take functions.
    if (
      name in options &&
      typeof options[name] !== "string" &&
      (name === "name" || typeof options[name] !== "function")
    ) {
      throw InvalidArgumentError.format(name, `must be a string, not a ${typeof options[name]}`);
    }
  }
  for (const name of FUNCTIONS) if (name in options) checkFunction(name, options[name]);
  for (const authenticator of [options.authenticator ?? []].flat()) {
    if (typeof authenticator !== "function") {
      throw invalid("authenticator", "must be a function or an array of them", typeof authenticator);
    }
  }
  if (options.inboxPrefix) checkInboxPrefix(options.inboxPrefix);
  return options;
}

function checkInboxPrefix(prefix: unknown): void {
  checkToken("inboxPrefix", prefix);
  if (prefix.split(".").includes("")) throw invalid("inboxPrefix", "must have no empty token", prefix);
}
