// Forked by run.mjs: runs a nats-server, sends its URL, and stops it when the parent lets go or dies.
import { NatsServer } from "./nats-server.mjs";

const starting = NatsServer.start();
process.once("disconnect", () => void starting.then((server) => server.dispose()));
process.send?.((await starting).url);
