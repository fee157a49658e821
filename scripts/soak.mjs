// `npm run soak -- [seconds]`: faults, one after another, on a three-node cluster under load. It starts none
// after the given time (300 s by default), and fails if a message is lost or a consumer does not resume.
import { setTimeout as sleep } from "node:timers/promises";
import { connect } from "nats-native";
import { startNodes, until, untilHealthy } from "./soak/cluster.mjs";
import { faultsFor } from "./soak/faults.mjs";
import { Publisher, startConsumers } from "./soak/load.mjs";

const seconds = Number(process.argv[2] ?? 300);
if (!(seconds > 0 && seconds < Infinity)) {
  console.error(`Expected a number of seconds, not "${process.argv[2]}".`);
  process.exit(2);
}

const nodes = await startNodes();
const nc = await connect({ servers: nodes.map(({ url }) => url) });
const publisher = new Publisher();
try {
  await untilHealthy(nodes);
  const { handles, ledgers } = await startConsumers(nc);
  void publisher.run(nc);
  const faults = faultsFor(nc, nodes, handles);
  const columns = ["publish", ...ledgers.map(({ name }) => name)];
  console.log(`nats-server ${nodes[0].version}. Seconds from each fault until a later message gets through:`);
  printRow("", columns);

  for (let turn = 0, end = performance.now() + seconds * 1000; performance.now() < end; turn++) {
    const { name, target, strike } = faults[turn % faults.length];
    await sleep(1000);
    const node = (await target?.()) ?? nodes[0];
    await strike(node);
    const [first, struck] = [publisher.next, performance.now()];
    const delays = [publisher, ...ledgers].map(async (party, index) => {
      await until(`${columns[index]} to resume after "${name}"`, () => party.latest >= first);
      return ((performance.now() - struck) / 1000).toFixed(1);
    });
    printRow(name, await Promise.all(delays));
    if (!node.running) await node.restart();
    await untilHealthy(nodes);
  }

  await publisher.stop();
  const { sent } = publisher;
  // What was on its way at a fault comes again after ack_wait. If it does not, the table says so.
  await until("the last messages", () => ledgers.every((ledger) => ledger.lost(sent) === 0)).catch(() => {});
  console.log();
  printRow("", ["sent", "received", "duplicated", "lost", "forbidden"]);
  for (const ledger of ledgers) {
    const lost = ledger.lost(sent);
    printRow(ledger.name, [sent.length, ledger.received, ledger.duplicated, lost, ledger.forbidden]);
    if (lost > 0 || ledger.forbidden > 0) process.exitCode = 1;
  }
  console.log("\nSent: acknowledged by the server. Forbidden: after a confirmed ack, or out of order.");
} finally {
  await publisher.stop();
  await nc.close();
  await Promise.all(nodes.map((node) => node.dispose()));
}

/**
 * @param {string} label
 * @param {(string | number)[]} cells
 */
function printRow(label, cells) {
  console.log(label.padEnd(38) + cells.map((cell) => String(cell).padStart(13)).join(""));
}
