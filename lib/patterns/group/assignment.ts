// Members of different releases must derive the same shares, so a change here needs a new version of the bucket.
import { createHash } from "node:crypto";

/**
 * Maps each partition to a member, whatever the order of either list. Shares differ by one at most.
 *
 * This is rendezvous hashing with bounded load: every pair of a partition and a member has a score that depends on
 * nothing else, and pairs are taken from the lowest score up while the member has room. Members that sort first get
 * the larger shares, and those that sort last stand by.
 */
export function assign(partitions: readonly string[], members: readonly string[]): Map<string, string> {
  const names = [...partitions].sort();
  const active = [...members].sort().slice(0, names.length);
  const room = active.map((_, index) => Math.ceil((names.length - index) / active.length));
  const [rows, columns] = [names.map(hash), active.map(hash)];
  // A pair's index is the remainder of its score, so that a native sort of plain numbers orders the pairs.
  const count = rows.length * columns.length;
  const split = (pair: number): number[] => [Math.floor(pair / columns.length), pair % columns.length];
  const scores = new Float64Array(count).map((_, pair) => {
    const [row, column] = split(pair);
    return (mix(rows[row] ^ columns[column]) >>> 8) * count + pair;
  });
  const owners = new Map<string, string>();
  for (const score of scores.sort()) {
    const [row, column] = split(score % count);
    if (room[column] === 0 || owners.has(names[row])) continue;
    room[column]--;
    owners.set(names[row], active[column]);
  }
  return owners;
}

function hash(text: string): number {
  return createHash("sha256").update(text).digest().readUInt32BE();
}

/** Lets every bit of the input affect the high bits of the result. */
function mix(value: number): number {
  const once = Math.imul(value ^ (value >>> 16), 0x9e3779b1);
  return Math.imul(once ^ (once >>> 15), 0x9e3779b1);
}
