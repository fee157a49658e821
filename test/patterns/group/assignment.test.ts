import fc from "fast-check";
import { expect, test } from "vitest";
import { assign } from "../../../lib/patterns/group/assignment.js";

const names = (prefix: string, count: number) => Array.from({ length: count }, (_, n) => `${prefix}${n}`);
const ids = (maxLength: number) => fc.uniqueArray(fc.uuid(), { minLength: 1, maxLength, size: "max" });
const SEEDED = { seed: 23, numRuns: 200 };

test("every partition has one owner and shares differ by one at most, whatever the order of the lists", () => {
  const property = fc.property(ids(64), ids(40), (partitions, members) => {
    const owners = assign(partitions, members);
    expect([...owners.keys()].sort()).toEqual(partitions.toSorted());
    const shares = members.map((id) => [...owners.values()].filter((owner) => owner === id).length);
    expect(Math.max(...shares) - Math.min(...shares)).toBeLessThanOrEqual(1);
    expect(assign(partitions.toReversed(), members.toReversed())).toEqual(owners);
  });
  fc.assert(property, SEEDED);
});

test.each([
  [12, 3],
  [64, 7],
  [256, 31],
])("with %i partitions and %i members, one more or less moves few besides its own", (count, size) => {
  const partitions = names("p", count);
  const groups = fc.sample(fc.uniqueArray(fc.uuid(), { minLength: size + 1, maxLength: size + 1 }), SEEDED);
  let moved = 0;
  for (const members of groups) {
    const [fewer, more] = [assign(partitions, members.slice(1)), assign(partitions, members)];
    moved += partitions.filter((name) => fewer.get(name) !== more.get(name)).length;
  }
  expect(moved / groups.length).toBeLessThan((3 * count) / (size + 1));
});

test("a newcomer beyond the partitions takes none", () => {
  expect(assign(["a", "b"], ["1", "2", "3"])).toEqual(assign(["a", "b"], ["1", "2"]));
});

test("format 1 gives these shares, in every release", () => {
  const owners = assign(names("p", 8), ["x", "y", "z"]);
  expect(
    names("p", 8)
      .map((name) => owners.get(name))
      .join(""),
  ).toMatchInlineSnapshot(`"xzyxyxzy"`);
});
