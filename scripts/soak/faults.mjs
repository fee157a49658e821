import { setTimeout as sleep } from "node:timers/promises";
import { until } from "./cluster.mjs";
import { STREAM } from "./load.mjs";

/**
 * @typedef {import("../lib/nats-server.mjs").NatsServer} NatsServer
 * @typedef {{ info(): Promise<import("nats-native").ConsumerInfo> }} Handle
 * @typedef {object} Fault
 * @property {string} name
 * @property {() => Promise<NatsServer>} [target] A node that has ended is restarted once messages flow again.
 * @property {(node: NatsServer) => unknown} strike
 */

/**
 * @param {import("nats-native").NatsConnection} nc
 * @param {NatsServer[]} nodes
 * @param {Record<string, Handle>} handles
 * @returns {Fault[]}
 */
export function faultsFor(nc, nodes, handles) {
  /** @param {string | undefined} name */
  const named = (name) => nodes.find((node) => node.name === name);
  /** @param {string} kind */
  const leader = (kind) => () =>
    until("a leader", async () => named((await handles[kind].info()).cluster?.leader));
  const own = () => until("a connection", () => named(nc.info?.server_name));
  /** @param {string} subject */
  const stepDown = (subject) => () => nc.request(`$JS.API.${subject}`, "", { timeout: 10_000 });
  /** @param {NatsServer} node */
  const kill = (node) => node.kill();

  return [
    { name: "kill the pull consumer's leader", target: leader("pull"), strike: kill },
    { name: "kill the ordered consumer's node", target: leader("ordered"), strike: kill },
    { name: "kill the connection's node", target: own, strike: kill },
    { name: "step down the pull consumer", strike: stepDown(`CONSUMER.LEADER.STEPDOWN.${STREAM}.pull`) },
    { name: "kill the ordered push consumer's node", target: leader("ordered push"), strike: kill },
    { name: "step down the stream", strike: stepDown(`STREAM.LEADER.STEPDOWN.${STREAM}`) },
    {
      name: "lame duck on the connection's node",
      target: own,
      strike: (node) => node.lameDuck().then(() => node.exited()),
    },
    { name: "stop the pull consumer's leader", target: leader("pull"), strike: (node) => node.stop() },
    { name: "force a reconnect", strike: () => nc.reconnect() },
    {
      name: "freeze the connection's node for 3 s",
      target: own,
      strike: async (node) => {
        await node.pause();
        await sleep(3000);
        node.resume();
      },
    },
    {
      name: "block the JS thread for 3 s",
      strike: () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 3000),
    },
  ];
}
