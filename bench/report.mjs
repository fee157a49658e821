// Runs, as Markdown tables.
import { METRICS } from "./scenarios.mjs";

/**
 * @typedef {object} Result
 * @property {import("./scenarios.mjs").Scenario} scenario
 * @property {Record<string, Record<string, number>[]>} runs Each client's figures, round by round.
 */

/** @param {number[]} values */
export function median(values) {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[Math.floor((sorted.length - 1) / 2)] + sorted[Math.floor(sorted.length / 2)]) / 2;
}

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
 * @param {Result[]} results
 */
export function targetTable(results) {
  const rows = results.flatMap(({ scenario, runs }) =>
    scenario.targets
      .filter(([, ours, peer]) => ours in runs && peer in runs)
      .map(([metric, ours, peer, bound, target]) => {
        const ratios = runs[ours].map((run, round) => run[metric] / runs[peer][round][metric]);
        const met = bound === "at most" ? median(ratios) <= target : median(ratios) >= target;
        const measure = METRICS[metric].split(",")[0];
        const aim = `${bound === "at most" ? "≤" : "≥"} ${figure(target)}`;
        return [
          scenario.title,
          measure,
          `${ours} ÷ ${peer}`,
          withSpread(ratios),
          aim,
          met ? "met" : "**missed**",
        ];
      }),
  );
  return rows.length > 0 ? table([["Work", "Measure", "Clients", "Ratio", "Target", ""], ...rows]) : "";
}
