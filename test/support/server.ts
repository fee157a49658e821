import { NatsServer, serverBinary, type ServerOptions } from "../../scripts/lib/nats-server.mjs";
import { cleanup } from "./cleanup.js";

export type { NatsServer, ServerOptions };

/** A real nats-server with JetStream, ready for clients. */
export async function startServer(options?: ServerOptions): Promise<NatsServer> {
  const server = await NatsServer.start(options);
  cleanup(() => server.dispose());
  return server;
}

/** Whether the server under test has this version or a later one, for features that 2.10 lacks. */
export async function serverIsAtLeast(version: string): Promise<boolean> {
  return (await serverBinary()).version.localeCompare(version, "en", { numeric: true }) >= 0;
}
