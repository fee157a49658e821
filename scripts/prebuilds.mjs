// Usage: npm run prebuilds [-- linux-x64-glibc ...]
// Fills prebuilds/ through prebuildify: for the named targets, or for all that this system can build.
// Linux builds all eight, with Zig. macOS and Windows build their own, with their own compilers.
import { cpSync, mkdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { localNodeDir } from "../deps/build-inputs.mjs";
import { SetupError } from "../deps/download.mjs";
import { obtainCnats } from "../deps/obtain-cnats.mjs";
import { main, root, runTool } from "./lib/command.mjs";
import { installPackages } from "./lib/packages.mjs";
import { prebuildPath, TARGETS } from "./lib/targets.mjs";
import { zigToolchain } from "./lib/zig.mjs";

/** The oldest supported Node, so that the addon uses nothing of N-API or OpenSSL that it lacks. */
const HEADERS = "20.0.0";
const WITH_ZIG = process.platform === "linux";

/** @param {import("./lib/targets.mjs").Target} target */
async function prebuild(target) {
  // In a copy, since prebuildify empties build/, where the tests' addon is.
  const stage = join(root, "build", "prebuild", target.name);
  rmSync(stage, { recursive: true, force: true });
  mkdirSync(stage, { recursive: true });
  for (const path of ["package.json", "binding.gyp", "deps", "native"]) {
    cpSync(join(root, path), join(stage, path), { recursive: true });
  }
  const env = {
    ...process.env,
    ...(WITH_ZIG && (await zigToolchain(target, stage))),
    JOBS: "max",
    GNUMAKEFLAGS: "--no-print-directory",
    npm_config_loglevel: "error",
    // Unset, node-gyp downloads the headers.
    npm_config_nodedir: process.versions.node.startsWith("20.") ? localNodeDir() : undefined,
  };
  const args = ["--napi", "--target", HEADERS, "--arch", target.arch, "--cwd", stage, "--out", root];
  args.push("--platform", target.platform, ...(target.libc ? ["--libc", target.libc, "--tag-libc"] : []));
  if (!WITH_ZIG) args.push("--strip");
  rmSync(prebuildPath(target), { force: true });
  runTool("prebuildify/bin.js", args, { env });
  rmSync(stage, { recursive: true });
}

await main(async () => {
  const possible = TARGETS.filter(({ platform }) => WITH_ZIG || platform === process.platform);
  const names = process.argv.length > 2 ? process.argv.slice(2) : possible.map(({ name }) => name);
  const targets = names.map((name) => {
    const target = possible.find((each) => each.name === name);
    if (target) return target;
    const choices = possible.map((each) => each.name).join(", ");
    throw new SetupError(`This system cannot build "${name}". It builds ${choices}.`);
  });
  installPackages();
  await obtainCnats();
  for (const target of targets) {
    const started = Date.now();
    await prebuild(target);
    console.log(`Built ${prebuildPath(target)} in ${Math.round((Date.now() - started) / 1000)} s`);
  }
});
