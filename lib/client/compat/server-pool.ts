import { lookup } from "node:dns/promises";
import { isIP } from "node:net";
import type { Server, ServerInfo, ServersChanged } from "@nats-io/nats-core";
import { Servers } from "@nats-io/nats-core/internal";

/** An entry of the pool. Whoever dials it keeps these fields up to date. */
export type PoolServer = Server & { reconnects: number; lastConnect: number; didConnect: boolean };

/** nats.js's list of servers: how it reads addresses, orders them, and follows what a cluster announces. */
export class ServerPool {
  private readonly servers: Servers;

  constructor(addresses: string[], randomize: boolean) {
    this.servers = new Servers({ randomize });
    this.replace(addresses);
  }

  get current(): PoolServer {
    return this.servers.getCurrentServer();
  }

  replace(addresses: string[]): void {
    this.servers.setServers(addresses);
    for (const server of this.servers.getServers()) {
      server.tlsName = "";
      // A server that stays keeps its old URL, whose path or token may have been replaced.
      if (addresses.includes(server.src)) continue;
      server.src = addresses.find((each) => each.includes(`//${server.listen}/`)) ?? server.src;
    }
  }

  /** Makes the next server the current one. Nothing if the pool is empty. */
  next(): PoolServer | undefined {
    return this.servers.selectServer();
  }

  /** Makes this server the current one. Nothing if it is not in the pool. */
  select(server: Server): PoolServer | undefined {
    const found = this.servers.find(server);
    if (found) this.servers.setCurrent(found);
    return found;
  }

  removeCurrent(): void {
    this.servers.removeCurrentServer();
  }

  /** Frozen copies. */
  list(currentFirst = false): readonly Server[] {
    return currentFirst ? this.servers.snapshotForHandler() : this.servers.snapshot();
  }

  /**
   * Adds the servers that an INFO announces, and removes those that are no longer announced. One that is announced
   * by its address gets the name under which the current server's certificate was checked.
   */
  update(info: ServerInfo, encrypted: boolean, webSocket = false): ServersChanged {
    const changes = this.servers.update(info, encrypted);
    for (const server of webSocket ? this.servers.getServers() : []) {
      // Announced with no scheme, it is reached as the current server is. It never goes back from wss to ws.
      if (server.gossiped && !server.src.startsWith("wss:"))
        server.src = `${encrypted ? "wss" : "ws"}://${server.listen}/`;
    }
    const name = this.current.tlsName || this.current.hostname;
    if (!encrypted || isIP(name)) return changes;
    for (const server of this.servers.getServers()) {
      if (server.gossiped && isIP(server.hostname)) server.tlsName ||= name;
    }
    return changes;
  }
}

/** One entry for each IP address of a server of the pool. */
export function resolveServer(server: PoolServer, randomize: boolean): Promise<Server[]> {
  const fn = async (host: string): Promise<string[]> =>
    (await lookup(host, { all: true })).map(({ address }) => address);
  return (server as ReturnType<Servers["getCurrentServer"]>).resolve({ fn, resolve: true, randomize });
}
