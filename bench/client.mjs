// One run of one client, in a process of its own. It prints its figures as JSON.
import { createRequire } from "node:module";
import { join } from "node:path";
import { BARE_SOCKET, BASELINE, libraryOf, NATIVE, OFFICIAL } from "./clients.mjs";
import { bareSocket } from "./workloads/bare-socket.mjs";
import { busyService } from "./workloads/busy-service.mjs";
import { consume, kvWatch } from "./workloads/consume.mjs";
import { connections, jsPublish, pipelined, publish, respond, subscribe } from "./workloads/core.mjs";
import { latency, offered, request } from "./workloads/latency.mjs";

/**
 * @typedef {object} Run
 * @property {string} client
 * @property {import("./work.mjs").Work} work
 * @property {import("nats-native").NatsConnection} nc
 * @property {() => Promise<import("nats-native").NatsConnection>} open Makes another connection.
 * @property {import("nats-native").JetStreamClient} js
 */

/** @type {{ client: string, work: Run["work"], url: string, ca?: string, baseline: string }} */
const { client, work, url, ca, baseline } = JSON.parse(process.argv[2]);
console.log(JSON.stringify(client === BARE_SOCKET ? await bareSocket(work, url) : await runLibrary()));

async function runLibrary() {
  const library = libraryOf(client);
  /** @type {(name: string) => typeof import("nats-native")} */
  const load = createRequire(library === BASELINE ? join(baseline, "package.json") : import.meta.url);
  const { connect, wsconnect } = load(library === OFFICIAL ? "@nats-io/transport-node" : "nats-native");
  const { jetstream } = load([NATIVE, BASELINE].includes(library) ? "nats-native" : "@nats-io/jetstream");

  // Node 20 has no WebSocket for nats.js to find.
  if (work.webSocket) Object.assign(globalThis, { WebSocket: (await import("ws")).WebSocket });
  const open = () => (work.webSocket ? wsconnect : connect)({ servers: url, tls: ca ? { ca } : undefined });
  const nc = await open();
  const workloads = {
    ...{ consume, kvWatch, busyService, latency, offered, request },
    ...{ subscribe, publish, jsPublish, pipelined, respond, connections },
  };
  const figures = await workloads[work.kind]({
    client,
    work,
    nc,
    open,
    js: jetstream(nc, { timeout: 60_000 }),
  });
  await nc.flush();
  await nc.close();
  return figures;
}
