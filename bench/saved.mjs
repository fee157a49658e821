// The raw results behind the published figures, and the pages that are written from them.
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { fullReport, headlineTable, MANUAL_ROWS, README_ROWS, setups } from "./report.mjs";
import { SCENARIOS } from "./scenarios.mjs";

/** @typedef {import("./report.mjs").Result} Result */

/** A line of JSON for each scenario. */
const FILE = new URL("results.jsonl", import.meta.url);

/**
 * Leaves out a scenario whose work or clients have changed since it was measured.
 * @returns {Result[]}
 */
function load() {
  const lines = existsSync(FILE) ? readFileSync(FILE, "utf8").split("\n") : [];
  const saved = lines.filter((line) => line.trim()).map((line) => JSON.parse(line));
  /** @type {(scenario: Result["scenario"]) => string} */
  const identity = ({ name, work, clients }) => JSON.stringify([name, work, clients]);
  return SCENARIOS.flatMap((scenario) =>
    saved
      .filter((line) => identity(line) === identity(scenario))
      .map(({ setup, runs }) => ({ scenario, setup, runs })),
  );
}

/**
 * Replaces what was saved for the result's scenario.
 * @param {Result} result
 */
export function save(result) {
  const results = [result, ...load()];
  /** @type {(key: string, value: unknown) => unknown} */
  const rounded = (_, value) =>
    typeof value === "number" && !Number.isInteger(value) ? Number(value.toPrecision(5)) : value;
  const lines = SCENARIOS.flatMap((scenario) => results.find((each) => each.scenario === scenario) ?? []).map(
    ({ scenario: { name, work, clients }, setup, runs }) =>
      `${JSON.stringify({ name, work, clients, setup, runs }, rounded)}\n`,
  );
  writeFileSync(FILE, lines.join(""));
}

/**
 * Writes the figures of every page, unless a scenario has no saved result.
 * @returns {string[]} The names of those scenarios.
 */
export function writePages() {
  const results = load();
  const missing = SCENARIOS.filter((scenario) => !results.some((result) => result.scenario === scenario));
  if (missing.length > 0) return missing.map(({ name }) => name);
  writeFigures("../README.md", headlineTable(results, README_ROWS));
  writeFigures("../docs/performance.md", `${headlineTable(results, MANUAL_ROWS)}\n\n${setups(results)}`);
  writeFigures("README.md", fullReport(results));
  return [];
}

/**
 * @param {string} path
 * @param {string} figures
 */
function writeFigures(path, figures) {
  const page = new URL(path, import.meta.url);
  const place = /(?<=<!-- figures -->)[^]*(?=<!-- end of figures -->)/;
  const text = readFileSync(page, "utf8");
  if (!place.test(text))
    throw new Error(`${page.pathname} lacks <!-- figures --> and <!-- end of figures -->`);
  writeFileSync(
    page,
    text.replace(place, () => `\n${figures}\n`),
  );
}
