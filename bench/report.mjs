// Runs, as Markdown tables.
import { baselineOf, libraryOf, NATIVE, OFFICIAL, OFFICIAL_TUNED } from "./clients.mjs";
import { median } from "./meter.mjs";
import { METRICS } from "./scenarios.mjs";

/**
 * @typedef {object} Result
 * @property {import("./scenarios.mjs").Scenario} scenario
 * @property {string} setup The machine, the versions and the number of rounds.
 * @property {Record<string, Record<string, number>[]>} runs Each client's figures, round by round.
 */

/** @param {number} value */
function figure(value) {
  return value >= 10_000
    ? `${Math.round(value / 1000)}k`
    : Number(value.toPrecision(3)).toLocaleString("en-US");
}

/** @param {number[]} values */
function withSpread(values) {
  if (values.includes(/** @type {never} */ (undefined))) return "";
  return `${figure(median(values))} (${figure(Math.min(...values))}–${figure(Math.max(...values))})`;
}

/** @param {string[][]} rows The first is the head. */
function table([head, ...rows]) {
  return [head, head.map(() => "---"), ...rows].map((cells) => `| ${cells.join(" | ")} |`).join("\n");
}

/**
 * One table for each set of metrics.
 * @param {Result[]} results
 */
function figureTables(results) {
  const kinds = new Set(results.map(({ scenario }) => scenario.metrics.join()));
  const tables = [...kinds].map((kind) => {
    const metrics = kind.split(",");
    const rows = results
      .filter(({ scenario }) => scenario.metrics.join() === kind)
      .flatMap(({ scenario, runs }) =>
        Object.entries(runs).map(([client, figures], index) => [
          index === 0 ? `${scenario.title} (\`${scenario.name}\`)` : "",
          client,
          ...metrics.map((metric) => withSpread(figures.map((run) => run[metric]))),
        ]),
      );
    return table([["Work", "Client", ...metrics.map((metric) => METRICS[metric])], ...rows]);
  });
  return tables.join("\n\n");
}

/**
 * Each ratio is taken within a round, so that a slow spell of the machine falls on both of its sides.
 * @param {Result} result
 * @param {string} metric
 * @param {string} ours
 * @param {string} peer
 */
function compare({ scenario, runs }, metric, ours, peer) {
  const ratios = runs[ours].map((run, round) => run[metric] / runs[peer][round][metric]);
  const measure = METRICS[metric].split(",")[0];
  return { ratios, cells: [scenario.title, measure, `${ours} ÷ ${peer}`, withSpread(ratios)] };
}

/** @typedef {[scenario: string, metric: string, label: string]} Headline */

/** @type {Headline[]} */
export const README_ROWS = [
  ["orders-loopback", "rate", "Messages a second, on loopback"],
  ["orders-2ms", "rate", "Messages a second, 2 ms from the server"],
  ["orders-20ms", "rate", "Messages a second, 20 ms from the server"],
  ["orders-2ms", "jsThread", "JS-thread time per message at 2 ms, µs"],
  ["orders-2ms", "cpu", "Process CPU per message at 2 ms, µs"],
  ["orders-2ms", "rss", "Peak memory at 2 ms, MiB"],
];

/** @type {Headline[]} */
export const MANUAL_ROWS = [
  ...README_ROWS,
  ["ordered-2ms", "rate", "Messages a second to an ordered consumer at 2 ms"],
  ["timers", "gap", "Longest gap of a 1 ms timer beside a backlog, ms"],
  ["pool", "rate", "Other work: 32 async handlers in order by key, messages a second"],
  ["large-256k", "rate", "Other work: 256 KB messages a second"],
  ["large-1m", "rate", "Other work: 1 MB messages a second"],
  ["js-publish", "rate", "Other work: `js.publish()` a second, 1,000 in flight"],
  ["latency", "p50", "Other work: publish to delivery, p50, µs"],
  ["request", "p50", "Other work: request and reply, p50, µs"],
  ["connect", "rate", "Other work: `connect()` and `close()` a second"],
];

/**
 * The medians that a user decides by. Each column shows the first client of its kind that the scenario has.
 * @param {Result[]} results
 * @param {Headline[]} headlines
 */
export function headlineTable(results, headlines) {
  /** @type {((client: string) => boolean)[]} */
  const columns = [
    (client) => libraryOf(client) === NATIVE,
    (client) => libraryOf(client) === OFFICIAL && client !== OFFICIAL_TUNED,
    (client) => client === OFFICIAL_TUNED,
  ];
  const rows = headlines.map(([name, metric, label]) => {
    const [{ scenario, runs }] = results.filter((result) => result.scenario.name === name);
    const clients = columns.map((column) => scenario.clients.find(column));
    return [
      label,
      ...clients.map((client) => (client ? figure(median(runs[client].map((run) => run[metric]))) : "")),
    ];
  });
  return table([["", "nats-native", "nats.js", "nats.js, tuned"], ...rows]);
}

/**
 * A line for each setup. Where they differ, each names its scenarios.
 * @param {Result[]} results
 */
export function setups(results) {
  const distinct = [...new Set(results.map(({ setup }) => setup))];
  if (distinct.length === 1) return distinct[0];
  const namesIn = (/** @type {string} */ setup) =>
    results.filter((result) => result.setup === setup).map(({ scenario }) => `\`${scenario.name}\``);
  return distinct.map((setup) => `- ${namesIn(setup).join(", ")}: ${setup}`).join("\n");
}

/** @param {Result[]} results */
export function fullReport(results) {
  const parts = [setups(results), targetTable(results), baselineTable(results), figureTables(results)];
  return parts.filter(Boolean).join("\n\n");
}

const COMPARISON = ["Work", "Measure", "Clients", "Ratio"];
const SIGNS = { "at most": "≤", "at least": "≥" };

/**
 * @param {number[]} ratios
 * @param {import("./scenarios.mjs").Bound} bound
 * @param {number} target
 */
function verdict(ratios, bound, target) {
  const meets = (/** @type {number} */ ratio) => (bound === "at least" ? ratio >= target : ratio <= target);
  return meets(median(ratios)) ? "met" : ratios.some(meets) ? "within the spread" : "**missed**";
}

/** @param {Result[]} results */
function targetTable(results) {
  const rows = results.flatMap((result) =>
    result.scenario.targets
      .filter(([, ours, peer]) => ours in result.runs && peer in result.runs)
      .map(([metric, ours, peer, bound, target]) => {
        const { ratios, cells } = compare(result, metric, ours, peer);
        return [...cells, `${SIGNS[bound]} ${figure(target)}`, verdict(ratios, bound, target)];
      }),
  );
  return rows.length > 0 ? table([[...COMPARISON, "Target", ""], ...rows]) : "";
}

/**
 * Every figure of this checkout over that of the other.
 * @param {Result[]} results
 */
function baselineTable(results) {
  const rows = results.flatMap((result) =>
    Object.keys(result.runs)
      .filter((client) => libraryOf(client) === NATIVE && baselineOf(client) in result.runs)
      .flatMap((ours) =>
        result.scenario.metrics.map((metric) => compare(result, metric, ours, baselineOf(ours)).cells),
      ),
  );
  return rows.length > 0 ? table([COMPARISON, ...rows]) : "";
}
