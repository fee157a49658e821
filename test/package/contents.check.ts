import { expect, test } from "vitest";
import { brokenLinks } from "../../scripts/lib/pages.mjs";
import { startServer } from "../support/index.js";
import {
  HOST_PREBUILD,
  INSTALLED,
  installedProject,
  packedFiles,
  Project,
  tarball,
  tool,
} from "./project.js";

const files = packedFiles();

test("holds the licences, the patched source and the prebuild", () => {
  const wanted = ["LICENSE", "NOTICE", "README.md", "deps/cnats/LICENSE", "deps/cnats/src/conn.c"];
  expect(files).toEqual(expect.arrayContaining([...wanted, HOST_PREBUILD]));
});

test("holds nothing but what runs, compiles, explains or gives notice", () => {
  const needed = [
    /^(package\.json|[A-Z]+\.md|LICENSE|NOTICE)$/,
    /^dist\/.*\.(js|d\.ts)$/,
    /^docs\/[\w-]+\.md$/,
    /^examples\//,
    /^prebuilds\/.*\.node$/,
    /^native\/(?!test\/).*\.(cc|h|map)$/,
    /^deps\/([\w-]+\.mjs|addon\.gyp|cnats\.json|patches\/.*\.patch|cnats\/(LICENSE|stamp|src\/.*\.[ch]))$/,
    /^scripts\/(compile|lib\/[\w-]+)\.mjs$/,
  ];
  expect(files.filter((path) => !needed.some((pattern) => pattern.test(path)))).toEqual([]);
});

test("holds whatever its pages link to, and an example runs from it", async () => {
  const project = await installedProject();
  const pages = files.filter((path) => path.endsWith(".md")).map((path) => project.path(INSTALLED, path));
  expect(pages.length).toBeGreaterThan(10);
  expect(pages.flatMap(brokenLinks)).toEqual([]);

  const server = await startServer();
  await project.run(["node", `${INSTALLED}/examples/send.mjs`], { NATS_URL: server.url });
  expect((await server.varz()).in_msgs).toBeGreaterThan(0);
});

test("passes publint", async () => {
  await new Project().run([tool("publint"), "run", "--strict", tarball]);
});

test("passes arethetypeswrong", async () => {
  await new Project().run([tool("attw"), "--no-definitely-typed", tarball]);
});
