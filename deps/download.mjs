// What every download route shares: fetching, checksums, and falling back to the next route.
import { createHash } from "node:crypto";

const DOWNLOAD_TIMEOUT_MS = 300_000;

/** A failure whose message tells the user all there is to know, so it is shown without a stack. */
export class SetupError extends Error {}

/** The bytes are not the expected ones. No other route is tried: someone has to look at this. */
export class ChecksumError extends SetupError {}

/** @param {string | Uint8Array} data */
export function sha256(data) {
  return createHash("sha256").update(data).digest("hex");
}

/**
 * @param {Buffer} data
 * @param {string} expected SHA-256, in hex.
 * @param {string} origin Where the data came from, for the error.
 * @returns {Buffer} `data`
 */
export function verified(data, expected, origin) {
  const actual = sha256(data);
  if (actual !== expected) {
    throw new ChecksumError(`Wrong checksum for ${origin}: expected SHA-256 ${expected}, got ${actual}.`);
  }
  return data;
}

/**
 * The message of an error, with that of its cause, which is where `fetch` keeps the useful part.
 * @param {unknown} error
 * @returns {string}
 */
export function reason(error) {
  if (!(error instanceof Error)) return String(error);
  return error.cause && !(error instanceof SetupError) ? reason(error.cause) : error.message;
}

/** @param {string} url */
export async function download(url) {
  try {
    const response = await fetch(url, { signal: AbortSignal.timeout(DOWNLOAD_TIMEOUT_MS) });
    const body = Buffer.from(await response.arrayBuffer());
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    return body;
  } catch (cause) {
    throw new SetupError(`cannot download ${url}: ${reason(cause)}`, { cause });
  }
}

/**
 * Gives the result of the first route that works, or says why each one failed.
 * @template T
 * @param {string} what
 * @param {Record<string, () => Promise<T>>} routes By name, in the order to try them.
 * @param {{ advice: string, log: (text: string) => void }} options
 * @returns {Promise<T>}
 */
export async function firstRoute(what, routes, { advice, log }) {
  const failures = [];
  for (const [name, route] of Object.entries(routes)) {
    log(`Looking for ${what} in ${name}`);
    try {
      return await route();
    } catch (error) {
      if (error instanceof ChecksumError) throw error;
      failures.push(`  ${name}: ${reason(error)}`);
    }
  }
  throw new SetupError([`Cannot obtain ${what}.`, ...failures, advice].join("\n"));
}
