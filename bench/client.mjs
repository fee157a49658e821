// One run of one client, in a process of its own. It prints its figures as JSON.
import { NATIVE, OVERRIDE } from "./scenarios.mjs";
import { consume } from "./workloads/consume.mjs";
import { jsPublish, publish, subscribe } from "./workloads/core.mjs";
import { idle, latency, offered, request } from "./workloads/waiting.mjs";

/**
 * @typedef {object} Run
 * @property {string} client
 * @property {import("./scenarios.mjs").Work} work
 * @property {import("nats-native").NatsConnection} nc
 * @property {import("nats-native").JetStreamClient} js
 */

/** @type {{ client: string, work: Run["work"], url: string, ca?: string }} */
const { client, work, url, ca } = JSON.parse(process.argv[2]);
const native = client.startsWith(NATIVE);
/** @type {(name: string) => Promise<typeof import("nats-native")>} */
const load = (name) => import(name);
const { connect } = await load(native || client === OVERRIDE ? "nats-native" : "@nats-io/transport-node");
const { jetstream } = await load(native ? "nats-native" : "@nats-io/jetstream");

const nc = await connect({ servers: url, tls: ca ? { ca } : undefined });
const workloads = { consume, latency, offered, request, subscribe, publish, jsPublish, idle };
const figures = await workloads[work.kind]({ client, work, nc, js: jetstream(nc, { timeout: 60_000 }) });
await nc.flush();
await nc.close();
console.log(JSON.stringify(figures));
