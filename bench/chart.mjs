// The main scenario, as bars.
import { NATIVE } from "./clients.mjs";
import { median } from "./meter.mjs";
import { figure } from "./report.mjs";
import { METRICS } from "./scenarios.mjs";

const PANELS = [
  ["jsThread", "lower is better"],
  ["rate", "higher is better"],
];
const [LABELS, PANEL, BAR, ROW, TOP] = [140, 310, 240, 26, 40];

/** @param {import("./report.mjs").Result} result */
export function chart({ runs }) {
  const clients = Object.keys(runs);
  /** @type {(x: number, y: number, words: string, style?: string) => string} */
  const text = (x, y, words, style = "") => `<text x="${x}" y="${y}"${style}>${words}</text>`;
  const parts = clients.map((client, row) =>
    text(LABELS - 10, TOP + row * ROW + 13, client, ' text-anchor="end"'),
  );

  PANELS.forEach(([metric, better], panel) => {
    const left = LABELS + panel * PANEL;
    const values = clients.map((client) => median(runs[client].map((run) => run[metric])));
    const longest = Math.max(...values.filter(Number.isFinite));
    parts.push(text(left, 24, `${METRICS[metric]} (${better})`, ' font-weight="bold"'));
    values.forEach((value, row) => {
      if (!Number.isFinite(value)) return;
      const [top, width] = [TOP + row * ROW, Math.round((value / longest) * BAR)];
      const fill = clients[row].startsWith(NATIVE) ? "#1f6feb" : "#9aa4af";
      parts.push(`<rect x="${left}" y="${top}" width="${width}" height="18" fill="${fill}"/>`);
      parts.push(text(left + width + 6, top + 13, figure(value)));
    });
  });

  const size = `width="${LABELS + PANELS.length * PANEL}" height="${TOP + clients.length * ROW + 8}"`;
  return `<svg xmlns="http://www.w3.org/2000/svg" ${size} font-family="sans-serif" font-size="12">
<rect ${size} fill="white"/>
${parts.join("\n")}
</svg>
`;
}
