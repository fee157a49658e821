import { expect, test } from "vitest";
import { stalePackages } from "../../scripts/lib/packages.mjs";
import { tempDir } from "../support/index.js";
import { writeFiles } from "./downloads.js";

test("a package is stale when it is missing or in another version, unless it is for another system", () => {
  const packages = {
    "": { version: "0.1.0" },
    "node_modules/current": { version: "1.0.0" },
    "node_modules/old": { version: "2.0.0" },
    "node_modules/missing": { version: "1.0.0" },
    "node_modules/other-system": { version: "1.0.0", optional: true },
  };
  const dir = writeFiles(tempDir(), {
    "package-lock.json": JSON.stringify({ packages }),
    "node_modules/current/package.json": '{ "version": "1.0.0" }',
    "node_modules/old/package.json": '{ "version": "1.0.0" }',
  });
  expect(stalePackages(dir)).toEqual(["node_modules/old", "node_modules/missing"]);
});
