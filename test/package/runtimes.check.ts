// The same installed package on other versions of Node, on the oldest glibc and on another processor.
import { existsSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { GLIBC_FLOOR } from "../../scripts/lib/targets.mjs";
import { condaPrefix, debianRoot } from "../../scripts/lib/tools.mjs";
import { makeCertificates, startServer, tempDir, tlsConfig } from "../support/index.js";
import { expectAllAcked, HOST_PREBUILD, installedProject, type Project } from "./project.js";

let project: Project;

beforeAll(async () => {
  project = await installedProject();
});

/** Consumes in clear and over mutual TLS, and gives what the runtime said of itself. */
async function exercise(node: string[], prebuild = HOST_PREBUILD): Promise<{ node: string; arch: string }> {
  const addon = project.path("node_modules/nats-native", prebuild);
  expect(await project.consume([...node, "commonjs.cjs"], { PREBUILDS_ONLY: "1" })).toBe(addon);

  const { ca, otherCa, client, server: identity } = await makeCertificates();
  const server = await startServer({ config: tlsConfig(identity, { clientCa: ca }) });
  const tls = { ca: ca.cert, cert: client.cert, key: client.key };
  const env = { NATS_URL: server.url, TLS: JSON.stringify({ tls, otherCa: otherCa.cert }) };
  const report = JSON.parse(await project.run([...node, "tls.cjs"], env));
  expect(report.addon).toBe(addon);
  await expectAllAcked(server, 2);
  return report;
}

test(`runs on this Node, ${process.versions.node}`, async () => {
  expect(await exercise([process.execPath])).toMatchObject({ node: process.versions.node });
});

test.each([22, 24, 26])("runs on Node %i", async (major) => {
  const { node } = await exercise([join(await condaPrefix(`nodejs=${major}`), "bin/node")]);
  expect(parseInt(node)).toBe(major);
});

test(`runs on glibc ${GLIBC_FLOOR}`, async () => {
  const prefix = await condaPrefix("nodejs=22", `sysroot_linux-64=${GLIBC_FLOOR}`);
  const libraries = join(prefix, "x86_64-conda-linux-gnu/sysroot/lib64");
  const node = [
    join(libraries, "ld-linux-x86-64.so.2"),
    "--library-path",
    libraries,
    join(prefix, "bin/node"),
  ];
  const version = await project.run([...node, "-p", "process.report.getReport().header.glibcVersionRuntime"]);
  expect(version.trim()).toBe(GLIBC_FLOOR);
  await exercise(node);
});

test("runs with threads whose stacks are as small as on musl", async () => {
  const library = join(tempDir(), "small-stacks.so");
  await project.run(["cc", "-shared", "-fPIC", "-o", library, "small-stacks.c"]);
  await exercise(["env", `LD_PRELOAD=${library}`, process.execPath]);
});

test("runs on arm64, under qemu", async () => {
  const system = await debianRoot("arm64", "nodejs");
  if (!existsSync(join(system, "lib"))) symlinkSync("usr/lib", join(system, "lib"));
  const node = ["qemu-aarch64-static", "-L", system, join(system, "usr/bin/node")];
  expect(await exercise(node, "prebuilds/linux-arm64/nats-native.glibc.node")).toMatchObject({
    arch: "arm64",
  });
});
