// `npm run bench [-- scenario... --rounds=5 --clients=a,b --scale=1 --baseline=DIR --write --rewrite]`
// README.md in this folder has the method.
import { existsSync } from "node:fs";
import { availableParallelism, cpus } from "node:os";
import { join, resolve } from "node:path";
import { parseArgs } from "node:util";
import { baselineOf, libraryOf, NATIVE } from "./clients.mjs";
import { fullReport } from "./report.mjs";
import { save, writePages } from "./saved.mjs";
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
    rewrite: { type: "boolean", default: false },
  },
});
const [rounds, scale] = [Number(flags.rounds), Number(flags.scale)];
/** @type {(scenario: { name: string }, name: string) => boolean} */
const matches = (scenario, name) => `${scenario.name}-`.startsWith(`${name}-`);
if (!names.every((name) => SCENARIOS.some((scenario) => matches(scenario, name))))
  fail(`The scenarios are: ${SCENARIOS.map(({ name }) => name).join(", ")}.`);
if (!(rounds >= 1 && scale > 0)) fail("--rounds and --scale take positive numbers.");
if (flags.write && (flags.clients || flags.baseline || process.platform !== "linux"))
  fail("--write needs Linux, and takes neither --clients nor --baseline.");
if (flags.rewrite && process.argv.length > 3)
  fail("--rewrite measures nothing, and takes no other argument.");
const baseline = flags.baseline && resolve(process.env.INIT_CWD ?? "", flags.baseline);
if (baseline && !existsSync(join(baseline, "dist", "index.js")))
  fail(`--baseline takes a checkout that is built: run "npm run build" in ${baseline}.`);

if (!flags.rewrite) await measureAll();
if (flags.write || flags.rewrite) {
  const missing = writePages();
  if (missing.length > 0)
    fail(`The pages were not written. Measure the rest: npm run bench -- --write ${missing.join(" ")}`);
}

async function measureAll() {
  const chosen = SCENARIOS.filter(
    (scenario) =>
      (names.length === 0 || names.some((name) => matches(scenario, name))) &&
      (process.platform === "linux" || !(scenario.work.rate || scenario.work.bun)) &&
      clientsOf(scenario).length > 0,
  );
  if (chosen.length === 0) fail("No chosen scenario has one of those clients and runs on this platform.");
  const results = [];
  const failed = [];
  for (const scenario of chosen) {
    const start = performance.now();
    const result = await measure(scenario).catch((error) => console.error(error));
    const seconds = ((performance.now() - start) / 1000).toFixed(1);
    console.error(`${scenario.name}: ${result ? "measured in" : "failed after"} ${seconds} s`);
    if (result) results.push(result);
    else failed.push(scenario.name);
    if (result && flags.write) save(result);
  }
  console.log(fullReport(results));
  if (failed.length > 0) fail(`These failed, and no page was written: ${failed.join(" ")}`);
}

/** @param {import("./scenarios.mjs").Scenario} scenario */
function clientsOf(scenario) {
  return scenario.clients
    .filter((client) => flags.clients?.split(",").includes(client) ?? true)
    .flatMap((client) => (baseline && libraryOf(client) === NATIVE ? [client, baselineOf(client)] : client));
}

/**
 * @param {import("./scenarios.mjs").Scenario} scenario
 * @returns {Promise<import("./report.mjs").Result>}
 */
async function measure(scenario) {
  const clients = clientsOf(scenario);
  const { count } = scenario.work;
  // Workloads count in thousands, or in the whole of a smaller count.
  const unit = Math.min(count, 1000) || 1;
  const stage = await Stage.open({ ...scenario.work, count: Math.ceil((count * scale) / unit) * unit });
  /** @type {import("./report.mjs").Result["runs"]} */
  const runs = Object.fromEntries(clients.map((client) => [client, []]));
  try {
    for (let round = 0; round < rounds; round++) {
      // Neither client always goes first.
      for (const client of round % 2 ? clients.toReversed() : clients)
        runs[client].push(await stage.run(client, baseline));
    }
  } finally {
    await stage.close();
  }
  const setup = `${availableParallelism()} cores (${cpus()[0].model}), shared with the server; ${process.platform} \
${process.arch}, Node ${process.versions.node}, nats-server ${stage.server.version}, nats.js 3.4.0. \
Medians of ${rounds} rounds${scale === 1 ? "" : `, at ${scale} times the usual length`}.`;
  return { scenario, setup, runs };
}

/** @param {string} message */
function fail(message) {
  console.error(message);
  process.exit(2);
}
