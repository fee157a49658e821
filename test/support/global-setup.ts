import { obtainNatsServer } from "../../scripts/lib/obtain-nats-server.mjs";

/** Obtains the server once, before the workers, which inherit this environment, would each try to. */
export async function setup(): Promise<void> {
  process.env.NATS_SERVER_BIN = await obtainNatsServer();
}
