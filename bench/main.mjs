// `npm run bench [-- scenario... --rounds=5 --clients=a,b --scale=1 --write]`; docs/performance.md has the method.
import { readFileSync, writeFileSync } from "node:fs";
import { availableParallelism, cpus } from "node:os";
import { parseArgs } from "node:util";
import { chart } from "./chart.mjs";
import { figureTables, targetTable } from "./report.mjs";
import { SCENARIOS } from "./scenarios.mjs";
import { Stage } from "./stage.mjs";

const { values: flags, positionals: names } = parseArgs({
  allowPositionals: true,
  options: {
    rounds: { type: "string", default: "5" },
    clients: { type: "string" },
    scale: { type: "string", default: "1" },
    write: { type: "boolean", default: false },
  },
});
const [rounds, scale] = [Number(flags.rounds), Number(flags.scale)];
const known = SCENARIOS.map(({ name }) => name);
if (!names.every((name) => known.includes(name))) fail(`The scenarios are: ${known.join(", ")}.`);
if (!(rounds >= 1 && scale > 0)) fail("--rounds and --scale take positive numbers.");
if (flags.write && (names.length > 0 || flags.clients || rounds < 5 || scale !== 1))
  fail("--write takes a full run.");

/** @type {import("./report.mjs").Result[]} */
const results = [];
let serverVersion = "";
for (const scenario of SCENARIOS.filter(({ name }) => names.length === 0 || names.includes(name))) {
  if (scenario.work.oneCore && process.platform !== "linux") continue;
  const stage = await Stage.open({
    ...scenario.work,
    count: Math.ceil((scenario.work.count * scale) / 1000) * 1000,
  });
  serverVersion = stage.server.version;
  const clients = scenario.clients.filter((client) => flags.clients?.split(",").includes(client) ?? true);
  /** @type {import("./report.mjs").Result["runs"]} */
  const runs = Object.fromEntries(clients.map((client) => [client, []]));
  try {
    for (let round = 0; round < rounds; round++) {
      console.error(`${scenario.name}: round ${round + 1} of ${rounds}`);
      // Neither client always goes first.
      for (const client of round % 2 ? clients.toReversed() : clients)
        runs[client].push(await stage.run(client));
    }
  } finally {
    await stage.close();
  }
  results.push({ scenario, runs });
}

const report = `${availableParallelism()} cores (${cpus()[0].model}), shared with the server; ${process.platform} \
${process.arch}, Node ${process.versions.node}, nats-server ${serverVersion}, nats.js 3.4.0.
Medians of ${rounds} rounds, with the lowest and the highest.

${targetTable(results)}

${figureTables(results)}
`;
console.log(report);

if (flags.write) {
  const page = new URL("../docs/performance.md", import.meta.url);
  const figures = /(?<=<!-- figures -->\n)[^]*(?=<!-- end of figures -->)/;
  writeFileSync(page, readFileSync(page, "utf8").replace(figures, report));
  writeFileSync(new URL("performance.svg", page), chart(results[0]));
}

/** @param {string} message */
function fail(message) {
  console.error(message);
  process.exit(2);
}
