import { NatsServer, serverBinary, type ServerOptions } from "../../scripts/lib/nats-server.mjs";
import { type Identity, tlsConfig } from "./certificates.js";
import { cleanup, unusedPort } from "./cleanup.js";

export type { NatsServer, ServerOptions };

/** A real nats-server with JetStream, ready for clients. */
export async function startServer(options?: ServerOptions): Promise<NatsServer> {
  const server = await NatsServer.start(options);
  cleanup(() => server.dispose());
  return server;
}

/** A server that also takes WebSocket, at `ws`: wss with an `identity`. `settings` go into its `websocket` block. */
export async function startWebSocketServer({
  identity,
  clientCa,
  settings = "",
  ...options
}: ServerOptions & { identity?: Identity; clientCa?: Identity; settings?: string } = {}) {
  const port = await unusedPort();
  const tls = identity ? tlsConfig(identity, { clientCa }) : "no_tls: true\n";
  const config = `websocket {\nlisten: "127.0.0.1:${port}"\n${tls}${settings}\n}\n${options.config ?? ""}`;
  const server = await startServer({ ...options, config });
  return Object.assign(server, { ws: { port, url: `${identity ? "wss" : "ws"}://127.0.0.1:${port}` } });
}

/** Whether the server under test has this version or a later one, for features that 2.10 lacks. */
export async function serverIsAtLeast(version: string): Promise<boolean> {
  return (await serverBinary()).version.localeCompare(version, "en", { numeric: true }) >= 0;
}
