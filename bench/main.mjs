// `npm run bench [-- scenario... --rounds=5 --clients=a,b --scale=1 --baseline=DIR --write]`
// docs/performance.md has the method.
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { availableParallelism, cpus } from "node:os";
import { join, resolve } from "node:path";
import { parseArgs } from "node:util";
import { chart } from "./chart.mjs";
import { baselineOf, libraryOf, NATIVE } from "./clients.mjs";
import { baselineTable, figureTables, headlineTable, targetTable } from "./report.mjs";
import { SCENARIOS } from "./scenarios.mjs";
import { Stage } from "./stage.mjs";

const { values: flags, positionals: names } = parseArgs({
  allowPositionals: true,
  options: {
    rounds: { type: "string", default: "5" },
    clients: { type: "string" },
    scale: { type: "string", default: "1" },
    baseline: { type: "string" },
    write: { type: "boolean", default: false },
  },
});
const [rounds, scale] = [Number(flags.rounds), Number(flags.scale)];
/** @type {(scenario: { name: string }, name: string) => boolean} */
const matches = (scenario, name) => `${scenario.name}-`.startsWith(`${name}-`);
if (!names.every((name) => SCENARIOS.some((scenario) => matches(scenario, name))))
  fail(`The scenarios are: ${SCENARIOS.map(({ name }) => name).join(", ")}.`);
if (!(rounds >= 1 && scale > 0)) fail("--rounds and --scale take positive numbers.");
if (
  flags.write &&
  (names.length > 0 ||
    flags.clients ||
    flags.baseline ||
    rounds < 5 ||
    scale !== 1 ||
    process.platform !== "linux")
)
  fail("--write takes a full run on Linux, without a baseline.");
const baseline = flags.baseline && resolve(process.env.INIT_CWD ?? "", flags.baseline);
if (baseline && !existsSync(join(baseline, "dist", "index.js")))
  fail(`--baseline takes a checkout that is built: run "npm run build" in ${baseline}.`);

/** @type {import("./report.mjs").Result[]} */
const results = [];
let serverVersion = "";
for (const scenario of SCENARIOS) {
  if (names.length > 0 && !names.some((name) => matches(scenario, name))) continue;
  if ((scenario.work.oneCore || scenario.work.rate || scenario.work.bun) && process.platform !== "linux")
    continue;
  const clients = scenario.clients
    .filter((client) => flags.clients?.split(",").includes(client) ?? true)
    .flatMap((client) => (baseline && libraryOf(client) === NATIVE ? [client, baselineOf(client)] : client));
  if (clients.length === 0) continue;
  const stage = await Stage.open({
    ...scenario.work,
    count: scale === 1 ? scenario.work.count : Math.ceil((scenario.work.count * scale) / 1000) * 1000,
  });
  serverVersion = stage.server.version;
  /** @type {import("./report.mjs").Result["runs"]} */
  const runs = Object.fromEntries(clients.map((client) => [client, []]));
  try {
    for (let round = 0; round < rounds; round++) {
      console.error(`${scenario.name}: round ${round + 1} of ${rounds}`);
      // Neither client always goes first.
      for (const client of round % 2 ? clients.toReversed() : clients)
        runs[client].push(await stage.run(client, baseline));
    }
  } finally {
    await stage.close();
  }
  results.push({ scenario, runs });
}
if (results.length === 0) fail("No chosen scenario has one of those clients and runs on this platform.");

const tables = [targetTable(results), baselineTable(results), figureTables(results)];
const report = `${availableParallelism()} cores (${cpus()[0].model}), shared with the server; ${process.platform} \
${process.arch}, Node ${process.versions.node}, nats-server ${serverVersion}, nats.js 3.4.0.
Medians of ${rounds} rounds, with the lowest and the highest.

${tables.filter(Boolean).join("\n\n")}
`;
console.log(report);

if (flags.write) {
  const page = new URL("../docs/performance.md", import.meta.url);
  const figures = /(?<=<!-- figures -->\n)[^]*(?=<!-- end of figures -->)/;
  const headline = /(?<=<!-- headline -->\n)[^]*(?=<!-- end of headline -->)/;
  const text = readFileSync(page, "utf8").replace(figures, report);
  writeFileSync(page, text.replace(headline, `${headlineTable(results)}\n`));
  const offered = results.filter(({ scenario }) => scenario.work.kind === "offered");
  writeFileSync(new URL("performance.svg", page), chart(offered));
}

/** @param {string} message */
function fail(message) {
  console.error(message);
  process.exit(2);
}
