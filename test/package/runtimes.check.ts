// The same installed package on each version of Node, on Bun and on Deno.
import { join } from "node:path";
import { describe } from "vitest";
import { condaPrefix } from "../../scripts/lib/tools.mjs";
import { hostChecks, OFFLINE } from "./hosts.js";
import { toolFile } from "./project.js";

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
