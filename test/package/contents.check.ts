import { expect, test } from "vitest";
import { output } from "../../scripts/lib/command.mjs";
import { Project, tarball, tool } from "./project.js";

const files = output("tar", ["-tzf", tarball])
  .trim()
  .split("\n")
  .map((path) => path.replace("package/", ""));

test("holds the licences, the patched source and a prebuild for each Linux target", () => {
  const prebuilds = ["x64", "arm64"].flatMap((arch) =>
    ["glibc", "musl"].map((libc) => `prebuilds/linux-${arch}/nats-native.${libc}.node`),
  );
  const wanted = ["LICENSE", "NOTICE", "README.md", "deps/cnats/LICENSE", "deps/cnats/src/conn.c"];
  expect(files).toEqual(expect.arrayContaining([...wanted, ...prebuilds]));
});

test("holds nothing but what runs, compiles or gives notice", () => {
  const needed = [
    /^(package\.json|binding\.gyp|README\.md|LICENSE|NOTICE)$/,
    /^dist\/.*\.(js|d\.ts)$/,
    /^prebuilds\/.*\.node$/,
    /^native\/(?!test\/).*\.(cc|h|map)$/,
    /^deps\/([\w-]+\.mjs|cnats\.json|patches\/.*\.patch|cnats\/(LICENSE|stamp|src\/.*\.[ch]))$/,
    /^scripts\/(install|lib\/build|lib\/command)\.mjs$/,
  ];
  expect(files.filter((path) => !needed.some((pattern) => pattern.test(path)))).toEqual([]);
});

test("passes publint", async () => {
  await new Project().run([tool("publint"), "run", "--strict", tarball]);
});

test("passes arethetypeswrong", async () => {
  await new Project().run([tool("attw"), "--no-definitely-typed", tarball]);
});
