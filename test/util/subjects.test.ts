import { expect, test } from "vitest";
import { filtersOverlap, subjectMatches } from "../../lib/util/subjects.js";

test.for([
  ["a.b", "a.b", true],
  ["a.b", "a.c", false],
  ["a.*", "a.b", true],
  ["a.*", "a.b.c", false],
  ["a.>", "a.b.c", true],
  ["a.>", "a", false],
  ["a.b*", "a.bc", false],
] as const)("whether %s matches %s is %s", ([filter, subject, matches]) => {
  expect(subjectMatches(filter, subject)).toBe(matches);
});

test.each([
  ["a.*", "*.b", true],
  ["a.>", "a.b.c", true],
  ["a.>", "a", false],
  ["a", "a.>", false],
  ["a.b", "a.b.c", false],
  ["in.a", "out.>", false],
])("%s and %s overlap: %s", (a, b, expected) => {
  expect([filtersOverlap(a, b), filtersOverlap(b, a)]).toEqual([expected, expected]);
});
