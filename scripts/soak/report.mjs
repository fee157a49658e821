const EXAMPLES = 10;

/**
 * @param {string} label
 * @param {(string | number)[]} cells
 */
export function printRow(label, cells) {
  console.log(label.padEnd(38) + cells.map((cell) => String(cell).padStart(13)).join(""));
}

/**
 * @param {import("./ledger.mjs").Ledger[]} ledgers
 * @param {number[][]} recoveries For each fault, the seconds that each reader took to resume.
 * @param {number} elapsed Milliseconds.
 */
export function printSummary(ledgers, recoveries, elapsed) {
  console.log();
  printRow("", ["sent", "received", "duplicated", "lost", "forbidden", "median s", "longest s"]);
  for (const [index, { name, sent, received, duplicated, outstanding, forbidden }] of ledgers.entries()) {
    const delays = recoveries.map((row) => row[index]).sort((a, b) => a - b);
    const times = [delays.at(delays.length >> 1), delays.at(-1)].map((delay) => delay?.toFixed(1) ?? "");
    printRow(name, [sent, received, duplicated, outstanding, forbidden.length, ...times]);
  }
  const sent = ledgers.reduce((sum, ledger) => sum + ledger.sent, 0);
  const peak = Math.round(process.resourceUsage().maxRSS / 1024);
  console.log(
    `\n${sent} messages and ${recoveries.length} faults in ${(elapsed / 60_000).toFixed(1)} minutes. ` +
      `Peak RSS: ${peak} MiB.\nSent: acknowledged by the server. ` +
      "Forbidden: after a confirmed ack, out of order, stored twice, a needless resync, or a reader that ended.",
  );
  for (const ledger of ledgers) {
    if (ledger.outstanding > 0)
      console.log(`${ledger.name}: lost ${ledger.missing().slice(0, EXAMPLES).join(", ")}`);
    for (const event of ledger.forbidden.slice(0, EXAMPLES)) console.log(`${ledger.name}: ${event}`);
  }
}
