// Latency and JS-thread time against offered load, as an SVG. Both axes are logarithmic.
import { NATIVE } from "./clients.mjs";
import { median } from "./meter.mjs";
import { figure } from "./report.mjs";

const PANELS = { p50: "Latency p50, µs", p99: "Latency p99, µs", jsThread: "JS thread, µs a message" };
const PANEL_WIDTH = 290;
const HEIGHT = 310;
/** The plot's edges within a panel. */
const [LEFT, RIGHT, TOP, BOTTOM] = [55, 275, 66, 262];

/** @param {string} client */
const colorOf = (client) => (client === NATIVE ? "#1f6feb" : "#c2570c");

/** @type {(x: number, y: number, words: string, anchor?: string, style?: string) => string} */
const text = (x, y, words, anchor = "start", style = "") =>
  `<text x="${x}" y="${y}" text-anchor="${anchor}"${style}>${words}</text>`;

/** @type {(x1: number, y1: number, x2: number, y2: number, color: string, width?: number) => string} */
const line = (x1, y1, x2, y2, color, width = 1) =>
  `<line x1="${x1}" y1="${y1}" x2="${x2}" y2="${y2}" stroke="${color}" stroke-width="${width}"/>`;

/** @type {(values: number[], from: number, to: number) => (value: number) => number} */
function logScale(values, from, to) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  return (value) => Math.round(from + ((to - from) * Math.log(value / low)) / Math.log(high / low));
}

/**
 * The steps of 1, 2, 5, 10 and so on that enclose the values.
 * @param {number[]} values
 */
function ticksAround(values) {
  const steps = [-2, -1, 0, 1, 2, 3, 4, 5, 6, 7].flatMap((power) =>
    [1, 2, 5].map((step) => step * 10 ** power),
  );
  const first = steps.findLastIndex((step) => step <= Math.min(...values));
  return steps.slice(first, steps.findIndex((step) => step > Math.max(...values)) + 1);
}

/**
 * @param {import("./report.mjs").Result[]} results
 * @param {string} metric
 */
function plot(results, metric) {
  const rates = results.map(({ scenario }) => Number(scenario.work.rate));
  const series = Object.keys(results[0].runs).map((client) => ({
    color: colorOf(client),
    rounds: results.map(({ runs }) => runs[client].map((run) => run[metric])),
  }));
  const ticks = ticksAround(series.flatMap(({ rounds }) => rounds.flat()));
  const [x, y] = [logScale(rates, LEFT + 14, RIGHT - 14), logScale(ticks, BOTTOM, TOP)];

  const parts = [
    ...ticks.map((tick) => line(LEFT, y(tick), RIGHT, y(tick), "#e1e4e8")),
    ...ticks.map((tick) => text(LEFT - 6, y(tick) + 4, figure(tick), "end")),
    ...rates.map((rate) => text(x(rate), BOTTOM + 18, `${rate / 1000}k`, "middle")),
    text((LEFT + RIGHT) / 2, BOTTOM + 37, "messages offered a second", "middle"),
  ];
  series.forEach(({ color, rounds }, index) => {
    // Side by side, so that one client's range does not hide the other's.
    const points = rounds.map((values, at) => [x(rates[at]) + index * 4 - 2, y(median(values))]);
    parts.push(`<polyline points="${points.join(" ")}" fill="none" stroke="${color}" stroke-width="2"/>`);
    points.forEach(([left, top], at) => {
      parts.push(line(left, y(Math.min(...rounds[at])), left, y(Math.max(...rounds[at])), color));
      parts.push(`<circle cx="${left}" cy="${top}" r="3.5" fill="${color}"/>`);
    });
  });
  return parts;
}

/** @param {import("./report.mjs").Result[]} results One for each offered rate, in rising order. */
export function chart(results) {
  const width = Object.keys(PANELS).length * PANEL_WIDTH;
  const legend = Object.keys(results[0].runs).flatMap((client, index) => [
    line(LEFT + index * 100, 16, LEFT + index * 100 + 22, 16, colorOf(client), 3),
    text(LEFT + index * 100 + 28, 20, client),
  ]);
  const panels = Object.entries(PANELS).flatMap(([metric, title], index) => [
    `<g transform="translate(${index * PANEL_WIDTH} 0)">`,
    text(LEFT, TOP - 14, title, "start", ' font-weight="bold"'),
    ...plot(results, metric),
    "</g>",
  ]);
  const note = "Lower is better. Medians, with the lowest and the highest round; logarithmic axes.";
  const size = `width="${width}" height="${HEIGHT}"`;
  return `<svg xmlns="http://www.w3.org/2000/svg" ${size} font-family="sans-serif" font-size="12">
<rect ${size} fill="white"/>
${[...legend, text(width - PANEL_WIDTH + RIGHT, 20, note, "end"), ...panels].join("\n")}
</svg>
`;
}
