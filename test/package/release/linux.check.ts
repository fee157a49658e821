// Other kinds of Linux: the oldest glibc, musl, and another processor.
import { existsSync, mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { describe } from "vitest";
import { output, run } from "../../../scripts/lib/command.mjs";
import { GLIBC_FLOOR } from "../../../scripts/lib/targets.mjs";
import { condaPrefix, debianRoot, installed } from "../../../scripts/lib/tools.mjs";
import { tempDir } from "../../support/index.js";
import { hostChecks, OFFLINE } from "../hosts.js";
import { toolFile } from "../project.js";

const check = hostChecks();
const here = import.meta.dirname;
const GLIBC_VERSION = "process.report.getReport().header.glibcVersionRuntime";

describe(`glibc ${GLIBC_FLOOR}`, () => {
  check(async () => {
    const prefix = await condaPrefix("nodejs=22", `sysroot_linux-64=${GLIBC_FLOOR}`);
    const libraries = join(prefix, "x86_64-conda-linux-gnu/sysroot/lib64");
    const loader = [join(libraries, "ld-linux-x86-64.so.2"), "--library-path", libraries];
    return { command: [...loader, join(prefix, "bin/node")], identity: [GLIBC_VERSION, GLIBC_FLOOR] };
  });
});

// Bun is the host, since neither Debian nor conda-forge has a Node for musl.
describe("musl, in Bun", () => {
  check(async () => {
    const libc = join(await debianRoot("x64", "musl"), "usr/lib/x86_64-linux-musl/libc.so");
    const { version } = JSON.parse(readFileSync(toolFile("@oven/bun-linux-x64/package.json"), "utf8"));
    const dir = await installed(`bun-musl ${version}`, (cwd) => {
      mkdirSync(cwd);
      // npm refuses to install it on a glibc system.
      const archive = output("npm", ["pack", "--silent", `@oven/bun-linux-x64-musl@${version}`], {
        cwd,
      }).trim();
      run("tar", ["-xzf", archive], { cwd });
      // Bun needs a libstdc++ for musl, which is linked here from this machine's static one.
      const imports =
        output("nm", ["-Duj", "package/bin/bun"], { cwd }).match(/^(_Z|__cxa_|__once).*/gm) ?? [];
      const inputs = [join(here, "glibc-names.c"), ...imports.map((name) => `-Wl,-u,${name}`)];
      const libraries = ["-l:libstdc++.a", "-lgcc_eh", "-lgcc", libc];
      run("gcc", ["-shared", "-fPIC", "-nostdlib", "-o", "libstdc++.so.6", ...inputs, ...libraries], { cwd });
    });
    return {
      command: [
        ...OFFLINE,
        "LIBC=musl",
        libc,
        "--library-path",
        dir,
        join(dir, "package/bin/bun"),
        "--no-install",
      ],
      prebuild: "prebuilds/linux-x64/nats-native.musl.node",
      identity: ['require("fs").readFileSync("/proc/self/maps", "utf8").includes("libc.so.6")', false],
    };
  });
});

// Unlike Bun, Node runs TLS on the addon's threads, which is what needs the most stack.
describe("Node with thread stacks as small as musl's", () => {
  check(() => {
    const library = join(tempDir(), "small-stacks.so");
    run("cc", ["-shared", "-fPIC", "-o", library, join(here, "small-stacks.c")]);
    return {
      command: ["env", `LD_PRELOAD=${library}`, process.execPath],
      identity: [`process.report.getReport().sharedObjects.includes("${library}")`, true],
    };
  });
});

describe("arm64, under qemu", () => {
  check(async () => {
    const system = await debianRoot("arm64", "nodejs");
    if (!existsSync(join(system, "lib"))) symlinkSync("usr/lib", join(system, "lib"));
    return {
      command: ["qemu-aarch64-static", "-L", system, join(system, "usr/bin/node")],
      prebuild: "prebuilds/linux-arm64/nats-native.glibc.node",
      identity: ["process.arch", "arm64"],
    };
  });
});
