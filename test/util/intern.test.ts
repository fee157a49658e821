import { expect, it } from "vitest";
import { internName } from "../../lib/util/intern.js";

const intern = (name: string) => internName(Buffer.from(`<${name}>`), 1, 1 + Buffer.byteLength(name));

it("gives each name back, among more names than it remembers", () => {
  const names = [
    "",
    "Ã©",
    "é",
    "x".repeat(129),
    ...Array.from({ length: 5000 }, (_, index) => `name-${index}`),
  ];
  expect([...names, ...names].map(intern)).toEqual([...names, ...names]);
});
