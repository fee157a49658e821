// `npm run soak`: faults, one after another, on a three-node cluster under load. It fails if a message is lost, a
// reader does not resume, or one gets what its kind rules out. soak/options.mjs has the arguments.
import { setTimeout as sleep } from "node:timers/promises";
import { connect, jetstreamManager } from "nats-native";
import { startNodes, until, untilHealthy } from "./soak/cluster.mjs";
import { faultsFor } from "./soak/faults.mjs";
import { parseOptions } from "./soak/options.mjs";
import { Publisher } from "./soak/publisher.mjs";
import { startReaders } from "./soak/readers.mjs";
import { printRow, printSummary } from "./soak/report.mjs";

/** @typedef {import("./soak/ledger.mjs").Ledger} Ledger */

const options = parseOptions(process.argv.slice(2));
const nodes = await startNodes();
const nc = await connect({ servers: nodes.map(({ url }) => url), maxReconnectAttempts: -1 });
try {
  await untilHealthy(nodes);
  const jsm = await jetstreamManager(nc, { checkAPI: false });
  const readers = await startReaders(jsm);
  const ledgers = Object.values(readers).map(({ ledger }) => ledger);
  const publisher = new Publisher(jsm.jetstream(), ledgers);
  void publisher.run(options.rate);

  const started = performance.now();
  /** @type {number[][]} */
  const recoveries = [];
  try {
    for await (const delays of applyFaults(faultsFor(nc, nodes, readers), ledgers)) recoveries.push(delays);
  } catch (error) {
    console.error(error);
    process.exitCode = 1;
  }
  await publisher.stop();
  // What was on its way at a fault comes again after ack_wait. If it does not, the summary says so.
  await until("the last messages", () => ledgers.every(({ outstanding }) => outstanding === 0)).catch(
    () => {},
  );
  printSummary(ledgers, recoveries, performance.now() - started);
  if (ledgers.some(({ outstanding, forbidden }) => outstanding + forbidden.length > 0)) process.exitCode = 1;
} finally {
  await nc.close();
  await Promise.all(nodes.map((node) => node.dispose()));
}

/**
 * Yields, for each fault, the seconds that each reader took to resume.
 * @param {import("./soak/faults.mjs").Fault[]} faults
 * @param {Ledger[]} ledgers
 */
async function* applyFaults(faults, ledgers) {
  console.log(`nats-server ${nodes[0].version}. Seconds from each fault until a later message gets through:`);
  printRow("", ["publish", ...ledgers.map(({ name }) => name), "sent so far"]);
  const sent = () => ledgers.reduce((sum, ledger) => sum + ledger.sent, 0);
  const end = performance.now() + options.seconds * 1000;
  for (let turn = 0; performance.now() < end || turn < options.faults || sent() < options.messages; turn++) {
    const { name, target, strike } = faults[turn % faults.length];
    await sleep(1000);
    const node = (await target?.()) ?? nodes[0];
    await strike(node);
    const [later, struck] = [ledgers.map(({ issued }) => issued), performance.now()];
    /** @type {(party: string, resumed: () => boolean) => Promise<number>} */
    const delayOf = async (party, resumed) => {
      await until(`${party} to resume after "${name}"`, resumed);
      return (performance.now() - struck) / 1000;
    };
    const delays = await Promise.all([
      delayOf("publish", () => ledgers.some(({ latestSent }, index) => latestSent >= later[index])),
      ...ledgers.map((ledger, index) => delayOf(ledger.name, () => ledger.latestReceived >= later[index])),
    ]);
    printRow(name, [...delays.map((delay) => delay.toFixed(1)), sent()]);
    yield delays.slice(1);
    if (!node.running) await node.restart();
    await untilHealthy(nodes);
  }
}
