// What this package uses of @nats-io/nats-core beyond its public interface. The dependency is pinned to one
// version; when it moves, read these classes again.
import type { ConnectionOptions, Publisher, ServerInfo } from "@nats-io/nats-core";
import { NatsConnectionImpl, parseOptions, ProtocolHandler, Servers } from "@nats-io/nats-core/internal";

export {
  checkOptions as checkServerOffers,
  Connect,
  parseSemVer,
  QueuedIteratorImpl,
  SubscriptionImpl,
} from "@nats-io/nats-core/internal";
export type { Features as ServerFeatures, MuxSubscription, Request } from "@nats-io/nats-core/internal";

/** An entry of the server pool. */
export type PoolServer = ProtocolHandler["server"];

/** The connection, whose constructor the typings hide. It delegates to its `protocol`. */
export const OfficialConnection = NatsConnectionImpl as unknown as new (
  options: ConnectionOptions,
) => NatsConnectionImpl;

/**
 * The protocol handler, kept for its policy: the server pool, the reconnect loop, the subscription table and
 * the meaning of each -ERR. A subclass replaces every method that touches a transport.
 */
export abstract class OfficialProtocol extends ProtocolHandler {
  protected encrypted = false;

  constructor(options: ConnectionOptions, publisher: Publisher) {
    super(options, publisher);
    // With these, the inherited handling of INFO asks nothing else of a transport and sends no CONNECT.
    this.transport = { isEncrypted: () => this.encrypted } as ProtocolHandler["transport"];
    this.infoReceived = true;
  }

  /** Takes in an INFO: the pool, and the `update` and `ldm` statuses. */
  learn(info: ServerInfo): void {
    this.processInfo(Buffer.from(JSON.stringify(info)));
  }
}

/** The `listen` that the pool gives to an address: its host and port, however they were spelled. */
export function listenOf(address: string): string {
  const pool = new Servers();
  pool.setServers([address]);
  return pool.getCurrentServer().listen;
}

/** nats.js's defaults and checks. Its check of `resolve` asks a global transport, which this package lacks. */
export function withOfficialDefaults(options: ConnectionOptions): ConnectionOptions {
  return Object.assign(parseOptions({ ...options, resolve: false }), { resolve: options.resolve ?? true });
}
