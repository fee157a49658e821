import { parseArgs } from "node:util";

const USAGE = `Usage: npm run soak -- [seconds] [--minutes N] [--messages N] [--faults N] [--rate N]

  seconds, --minutes   Go on for at least this long. Five minutes, if no other minimum is given
  --messages           Go on until at least this many have been sent
  --faults             Go on until there have been at least this many
  --rate               Messages a second to publish, at most. 2,000 by default`;

/**
 * @param {string} unit
 * @param {string | undefined} text
 */
function positive(unit, text) {
  if (text === undefined) return undefined;
  const value = Number(text);
  if (value > 0 && value < Infinity) return value;
  throw new Error(`Expected a number of ${unit}, not "${text}".`);
}

/**
 * Exits with status 2 if the arguments are wrong.
 * @param {string[]} args
 * @returns {{ seconds: number, messages: number, faults: number, rate: number }}
 */
export function parseOptions(args) {
  try {
    const text = /** @type {const} */ ({ type: "string" });
    const options = { minutes: text, messages: text, faults: text, rate: text };
    const { values, positionals } = parseArgs({ args, options, allowPositionals: true });
    const minutes = positive("minutes", values.minutes);
    const seconds = positive("seconds", positionals[0]);
    if (minutes && seconds) throw new Error("Give either seconds or --minutes.");
    const messages = positive("messages", values.messages) ?? 0;
    const faults = positive("faults", values.faults) ?? 0;
    return {
      seconds: minutes ? minutes * 60 : (seconds ?? (messages || faults ? 0 : 300)),
      messages,
      faults,
      rate: positive("messages a second", values.rate) ?? 2000,
    };
  } catch (error) {
    console.error(`${/** @type {Error} */ (error).message}\n\n${USAGE}`);
    process.exit(2);
  }
}
