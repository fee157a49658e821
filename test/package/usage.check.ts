import { cpSync, existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { root } from "../../scripts/lib/command.mjs";
import { startServer, unusedPort } from "../support/index.js";
import {
  expectAllAcked,
  HOST_PREBUILD,
  INSTALLED,
  installedProject,
  MESSAGES,
  Project,
  tool,
} from "./project.js";

let project: Project;
let prebuild: string;

/** Compiles NAME.mts as it is and as CommonJS, and gives the two programs. */
async function compile(within: Project, name: string): Promise<string[]> {
  cpSync(within.path(`${name}.mts`), within.path(`${name}.cts`));
  await within.run([
    ...["node", join(root, "node_modules/typescript/bin/tsc"), `${name}.mts`, `${name}.cts`],
    ...["--strict", "--module", "nodenext", "--target", "es2022", "--types", "node"],
  ]);
  return [`${name}.mjs`, `${name}.cjs`];
}

beforeAll(async () => {
  project = await installedProject("@types/node@20");
  prebuild = project.path(INSTALLED, HOST_PREBUILD);
});

test.each(["commonjs.cjs", "esm.mjs"])(
  "runs from %s after an install with --ignore-scripts",
  async (file) => {
    expect(await project.consume(["node", file], { PREBUILDS_ONLY: "1" })).toBe(prebuild);
  },
);

test("gives import every name that require has", async () => {
  const { count, missing } = JSON.parse(await project.run(["node", "named-exports.mjs", "nats-native"]));
  expect(count).toBeGreaterThan(100);
  expect(missing).toEqual([]);
});

test("compiles under strict TypeScript, its declarations included, as ESM and as CommonJS", async () => {
  for (const program of await compile(project, "strict")) {
    expect(await project.consume(["node", program])).toBe(prebuild);
  }
});

test("traces through nats-native/otel, whose peer is installed only by those who want it", async () => {
  expect(existsSync(project.path("node_modules/@opentelemetry"))).toBe(false);
  const traced = await installedProject(
    "@types/node@20",
    "@opentelemetry/api@1",
    "@opentelemetry/sdk-trace-base@2",
  );
  for (const program of await compile(traced, "traced")) {
    const operations: string[] = JSON.parse(await traced.consume(["node", program]));
    expect(operations).toContain("publish");
    expect(operations.filter((name) => name === "ack")).toHaveLength(MESSAGES);
  }
});

test.each(["--runInBand", "--maxWorkers=2"])("passes a Jest suite of three files with %s", async (mode) => {
  for (const name of ["a", "b", "c"]) {
    writeFileSync(project.path(`jest/${name}.test.js`), 'require("./suite.cjs");\n');
  }
  const server = await startServer();
  const env = { NATS_URL: server.url, CLOSED_URL: `127.0.0.1:${await unusedPort()}` };
  const printed = await project.run([tool("jest"), mode, "--json", "--no-cache", "--testTimeout=60000"], env);
  expect(JSON.parse(printed)).toMatchObject({ numPassedTestSuites: 3, numPassedTests: 9 });
  await expectAllAcked(server, 3);
});

describe("when the addon cannot load", () => {
  const CONNECT = 'require("nats-native").connect({ servers: process.env.NATS_URL })';
  const REPORT = ".catch((error) => console.log(error.code, error.message))";
  const failure = async (env: NodeJS.ProcessEnv) =>
    project.run(["node", "-e", CONNECT + REPORT], { NATS_URL: (await startServer()).url, ...env });

  test("connect rejects with the platform, the libc, the runtime and a remedy", async () => {
    project.write("elsewhere.cjs", 'Object.defineProperty(process, "arch", { value: "s390x" });');
    const printed = await failure({ NODE_OPTIONS: "--require=./elsewhere.cjs" });
    expect(printed).toMatch(
      /^ERR_NATS_NATIVE_LOAD nats-native cannot load its native addon on linux-\w+ \(glibc 2\./,
    );
    expect(printed).toContain(`Node.js ${process.versions.node}`);
    expect(printed).toContain("npm run compile --prefix");
  });

  test("a wrong NATS_NATIVE_ADDON is named, and no other build takes its place", async () => {
    expect(await failure({ NATS_NATIVE_ADDON: "absent.node" })).toMatch(
      /absent\.node[^]*Correct NATS_NATIVE_ADDON/,
    );
  });

  test("an addon of another version is refused", async () => {
    const newer = await installedProject();
    const manifest = newer.path(INSTALLED, "package.json");
    writeFileSync(
      manifest,
      JSON.stringify({ ...JSON.parse(readFileSync(manifest, "utf8")), version: "99.0.0" }),
    );
    const printed = await newer.run(["node", "-e", CONNECT + REPORT], {
      NATS_URL: (await startServer()).url,
    });
    expect(printed).toMatch(/^ERR_NATS_NATIVE_LOAD [^]*glibc\.node was not built for version 99\.0\.0/);
  });
});
