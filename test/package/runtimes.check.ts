// The same installed package on each version of Node, on Bun and on Deno.
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { condaPrefix } from "../../scripts/lib/tools.mjs";
import { hostChecks, OFFLINE } from "./hosts.js";
import { HOST_PREBUILD, INSTALLED, installedProject, toolFile } from "./project.js";

const check = hostChecks();

describe(`this Node, ${process.versions.node}`, () => {
  check(() => ({ command: [process.execPath], identity: ["process.version", process.version] }));
});

describe.each([22, 24, 26])("Node %i", (major) => {
  check(async () => ({
    command: [join(await condaPrefix(`nodejs=${major}`), "bin/node")],
    identity: ["parseInt(process.versions.node)", major],
  }));
});

test.each([20, 24, 26])(
  "runs under the permission model of Node %i, or names the flag that it lacks",
  async (major) => {
    const project = await installedProject();
    const own = parseInt(process.versions.node) === major;
    const node = [
      own ? process.execPath : join(await condaPrefix(`nodejs=${major}`), "bin/node"),
      major === 20 ? "--experimental-permission" : "--permission",
      `--allow-fs-read=${project.dir}/`,
      ...(major >= 26 ? ["--allow-net"] : []),
    ];
    const addon = await project.consume([...node, "--allow-addons", "commonjs.cjs"]);
    expect(addon).toBe(project.path(INSTALLED, HOST_PREBUILD));
    const { stderr } = await project.attempt([
      ...node,
      "-e",
      'require("./node_modules/nats-native").liveObjects()',
    ]);
    expect(stderr).toContain("Start Node with --allow-addons");
  },
);

describe("Bun", () => {
  check(() => ({
    command: [...OFFLINE, toolFile("@oven/bun-linux-x64/bin/bun"), "--no-install"],
    identity: ["typeof Bun", "object"],
  }));
});

describe("Deno", () => {
  // The permissions that docs/platforms.md asks for.
  const permissions = ["ffi", "read", "env", "sys", "net"].map((name) => `--allow-${name}`);
  check(() => ({
    command: [...OFFLINE, toolFile("@deno/linux-x64-glibc/deno"), "run", "--cached-only", ...permissions],
    identity: ["typeof Deno", "object"],
  }));
});
