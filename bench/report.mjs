// Runs, as Markdown tables.
import { baselineOf, libraryOf, NATIVE, OFFICIAL } from "./clients.mjs";
import { median } from "./meter.mjs";
import { METRICS } from "./scenarios.mjs";

/**
 * @typedef {object} Result
 * @property {import("./scenarios.mjs").Scenario} scenario
 * @property {Record<string, Record<string, number>[]>} runs Each client's figures, round by round.
 */

/** @param {number} value */
export function figure(value) {
  return value >= 10_000 ? `${Math.round(value / 1000)}k` : String(Number(value.toPrecision(3)));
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
export function figureTables(results) {
  const kinds = new Set(results.map(({ scenario }) => scenario.metrics.join()));
  const tables = [...kinds].map((kind) => {
    const metrics = kind.split(",");
    const rows = results
      .filter(({ scenario }) => scenario.metrics.join() === kind)
      .flatMap(({ scenario, runs }) =>
        Object.entries(runs).map(([client, figures], index) => [
          index === 0 ? scenario.title : "",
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

/** The scenario, the measure, and the form of delivery unless that is a callback. */
const HEADLINES = [
  ["network-2ms", "rate"],
  ["network-20ms", "rate"],
  ["network-2ms-ordered", "rate"],
  ["network-2ms", "jsThread"],
  ["defaults", "rate"],
  ["defaults", "jsThread", "for-await"],
  ["http", "httpP99"],
  ["timers", "gap"],
  ["latency", "p50"],
  ["request", "p50"],
  ["megabyte", "rate"],
  ["network-2ms", "rss"],
];

/**
 * The medians that a user would decide by.
 * @param {Result[]} results Of a full run.
 */
export function headlineTable(results) {
  const rows = HEADLINES.map(([name, metric, form]) => {
    const [{ scenario, runs }] = results.filter((result) => result.scenario.name === name);
    const clients = [NATIVE, OFFICIAL].map((library) => (form ? `${library} ${form}` : library));
    const medians = clients.map((client) => figure(median(runs[client].map((run) => run[metric]))));
    return [scenario.title + (form ? `, ${form}` : ""), METRICS[metric], ...medians];
  });
  return table([["Work", "Measure", "nats-native", "nats.js"], ...rows]);
}

const COMPARISON = ["Work", "Measure", "Clients", "Ratio"];
const SIGNS = { "at most": "≤", "at least": "≥", below: "<", "no worse": "≲" };

/**
 * @param {number[]} ratios
 * @param {import("./scenarios.mjs").Bound} bound
 * @param {number} target
 */
function verdict(ratios, bound, target) {
  const ratio = median(ratios);
  if (bound === "at least" ? ratio >= target : bound === "below" ? ratio < target : ratio <= target)
    return "met";
  return bound === "no worse" && Math.min(...ratios) <= target ? "within the spread" : "**missed**";
}

/** @param {Result[]} results */
export function targetTable(results) {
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
export function baselineTable(results) {
  const rows = results.flatMap((result) =>
    Object.keys(result.runs)
      .filter((client) => libraryOf(client) === NATIVE && baselineOf(client) in result.runs)
      .flatMap((ours) =>
        result.scenario.metrics.map((metric) => compare(result, metric, ours, baselineOf(ours)).cells),
      ),
  );
  return rows.length > 0 ? table([COMPARISON, ...rows]) : "";
}
