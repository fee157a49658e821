import { expect, it } from "vitest";
import { internName } from "../../lib/util/intern.js";

const intern = (name: string) => internName(Buffer.from(`<${name}>`), 1, 1 + Buffer.byteLength(name));

it("gives each name back, among more names than it remembers", () => {
  const names = ["", "x".repeat(129), ...Array.from({ length: 5000 }, (_, index) => `name-${index}`)];
  expect([...names, ...names].map(intern)).toEqual([...names, ...names]);
});

it("does not take a name's bytes for another name's characters", () => {
  // "Ã©" has the character codes of the bytes of "é". Some of these pairs share a hash.
  const wide = Array.from({ length: 4096 }, (_, index) => `${index}é${index}€${index}ü€`);
  const names = wide.flatMap((name) => [Buffer.from(name).toString("latin1"), name]);
  expect(names.map(intern)).toEqual(names);
});
