import { statSync } from "node:fs";
import { pathToFileURL } from "node:url";
import { expect, test } from "vitest";
import { root } from "../../../scripts/lib/command.mjs";
import { prebuildFile, TARGETS } from "../../../scripts/lib/targets.mjs";
import { INSTALLED, NPM_INSTALL, packedFiles, Project, tarball } from "../project.js";

test("the tarball holds all eight prebuilds, in under 5 MB", () => {
  const prebuilds = packedFiles().filter((path) => path.endsWith(".node"));
  expect(prebuilds.sort()).toEqual(TARGETS.map(prebuildFile).sort());
  expect(prebuilds).toHaveLength(8);
  expect(statSync(tarball).size).toBeLessThan(5_000_000);
});

test("npm installs the last commit from a git URL", async () => {
  const project = new Project();
  await project.run([...NPM_INSTALL, `git+${pathToFileURL(root).href}`]);
  expect(await project.consume(["node", "esm.mjs"])).toBe(
    project.path(INSTALLED, "prebuilds/linux-x64+local/nats-native.node"),
  );
});
