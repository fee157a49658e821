import { existsSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { tempDir, unusedPort } from "../support/index.js";
import {
  COMPILED,
  HOST_PREBUILD,
  INSTALLED,
  installedProject,
  NPM_INSTALL,
  Project,
  tarball,
  toolFile,
} from "./project.js";

const NO_COMPILER = { CC: "false", CXX: "false" };

test("npm installs the tarball without compiling", async () => {
  const project = new Project();
  const printed = await project.run([...NPM_INSTALL, "--foreground-scripts", tarball], NO_COMPILER);
  expect(printed).not.toMatch(/^> nats-native/m);
  // The lock file has less of package.json than an install reads.
  await project.run(["npm", "ci", "--prefer-offline", "--no-audit"], NO_COMPILER);
  expect(existsSync(project.path(INSTALLED, "build"))).toBe(false);
  expect(await project.consume(["node", "commonjs.cjs"])).toBe(project.path(INSTALLED, HOST_PREBUILD));
});

test("pnpm installs the tarball", async () => {
  const project = new Project();
  await project.run(
    [toolFile("@pnpm/exe.linux-x64/pnpm"), "add", "--store-dir", tempDir(), tarball],
    NO_COMPILER,
  );
  const addon = await project.consume(["node", "esm.mjs"], { PREBUILDS_ONLY: "1" });
  expect(addon).toContain(project.path("node_modules/.pnpm"));
  expect(addon).toContain(HOST_PREBUILD);
});

test("without a prebuild it says what to do, and that compiles it with no network", async () => {
  const project = await installedProject();
  rmSync(project.path(INSTALLED, "prebuilds"), { recursive: true });
  const { stderr } = await project.attempt(["node", "-e", 'require("nats-native").liveObjects()']);
  expect(stderr).toContain(`npm run compile --prefix "${project.path(INSTALLED)}"`);

  const headerCache = tempDir();
  const noSettings = project.path("empty.npmrc");
  writeFileSync(noSettings, "");
  await project.run(["npm", "run", "compile", "--offline", "--prefix", project.path(INSTALLED)], {
    npm_config_userconfig: noSettings,
    npm_config_nodedir: undefined,
    npm_config_devdir: headerCache,
    // Downloading headers would fail, and so would obtaining cnats again.
    NODEJS_ORG_MIRROR: `http://127.0.0.1:${await unusedPort()}`,
    CNATS_ARCHIVE: project.path("absent.tar.gz"),
  });
  expect(readdirSync(headerCache)).toEqual([]);
  expect(await project.consume(["node", "commonjs.cjs"])).toBe(project.path(COMPILED));
});
