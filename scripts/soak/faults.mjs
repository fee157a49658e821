import { setTimeout as sleep } from "node:timers/promises";
import { until } from "./cluster.mjs";
import { STREAM } from "./readers.mjs";

/**
 * @typedef {import("../lib/nats-server.mjs").NatsServer} NatsServer
 * @typedef {object} Fault
 * @property {string} name
 * @property {() => Promise<NatsServer>} [target] A node that has ended is restarted once messages flow again.
 * @property {(node: NatsServer) => unknown} strike
 */

/**
 * @param {import("nats-native").NatsConnection} nc
 * @param {NatsServer[]} nodes
 * @param {Record<string, import("./readers.mjs").Reader>} readers
 * @returns {Fault[]}
 */
export function faultsFor(nc, nodes, readers) {
  /** @param {string | undefined} name */
  const named = (name) => nodes.find((node) => node.name === name);
  /** @param {string} kind */
  const leader = (kind) => () => until("a leader", async () => named(await readers[kind].leader()));
  const own = () => until("a connection", () => named(nc.info?.server_name));
  /** @param {string} subject */
  const stepDown = (subject) => () =>
    until(`an answer to ${subject}`, async () => {
      const reply = await nc.request(`$JS.API.${subject}`, "", { timeout: 2000 });
      return /** @type {{ success?: boolean }} */ (reply.json()).success;
    });
  /** @param {NatsServer} node */
  const kill = (node) => node.kill();
  const restart = async (/** @type {string} */ kind) => {
    await readers[kind].stop();
    await readers[kind].start();
  };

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
      name: "step down the worker's consumer",
      strike: stepDown(`CONSUMER.LEADER.STEPDOWN.${STREAM}.worker`),
    },
    { name: "kill the keyed worker's leader", target: leader("keyed"), strike: kill },
    {
      name: "restart ordered workers in an election",
      strike: () =>
        Promise.all(
          ["keyed", "batch"].flatMap((kind) => [
            stepDown(`CONSUMER.LEADER.STEPDOWN.${STREAM}.${kind}`)(),
            restart(kind),
          ]),
        ),
    },
    { name: "kill the feed's node", target: leader("feed"), strike: kill },
    {
      name: "restart the durable pull readers",
      strike: () => Promise.all(["pull", "worker", "keyed", "batch", "receiver"].map(restart)),
    },
    {
      name: "step down the receiver's consumer",
      strike: stepDown(`CONSUMER.LEADER.STEPDOWN.${STREAM}.receiver`),
    },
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
