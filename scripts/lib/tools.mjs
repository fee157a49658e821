// Programs that only the prebuilds and their checks need. Each is installed on first use, into the user's
// cache directory, which all checkouts share.
import { existsSync, mkdirSync, rmSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { unpackDebianPackages } from "../../deps/debian.mjs";
import { SetupError } from "../../deps/download.mjs";
import { output, run } from "./command.mjs";

const TOOLS = join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "nats-native", "tools");
const CONDA_FORGE = ["--override-channels", "-c", "conda-forge"];

/**
 * The directory that `install` has filled, in this run or an earlier one.
 * @param {string} name
 * @param {(dir: string) => unknown} install
 */
export async function installed(name, install) {
  const dir = join(TOOLS, name.replace(/[^\w.]+/g, "-"));
  const done = join(dir, ".complete");
  if (!existsSync(done)) {
    console.error(`Installing ${name}`);
    rmSync(dir, { recursive: true, force: true });
    mkdirSync(dirname(dir), { recursive: true });
    await install(dir);
    writeFileSync(done, "");
  }
  return dir;
}

/**
 * Needs micromamba on PATH.
 * @param {...string} specs Packages of conda-forge, such as "nodejs=22".
 * @returns {Promise<string>} The prefix that they are installed in.
 */
export function condaPrefix(...specs) {
  return installed(specs.join(" "), (dir) => {
    const args = ["create", "-q", "-y", "-p", dir, ...CONDA_FORGE, ...specs];
    run("micromamba", args, { stdio: ["ignore", 2, 2] });
  });
}

/**
 * Needs apt, with a Debian mirror.
 * @param {"x64" | "arm64"} arch
 * @param {...string} names Packages of Debian 13.
 * @returns {Promise<string>} A directory tree with these and their dependencies.
 */
export function debianRoot(arch, ...names) {
  const architecture = arch === "x64" ? "amd64" : arch;
  return installed(`debian ${arch} ${names.join(" ")}`, (dir) =>
    unpackDebianPackages({ suite: "trixie", architecture, names, dir }, process.env),
  );
}

/**
 * One package of conda-forge for another system, without its dependencies, which need not resolve here.
 * @param {"win-64" | "osx-64" | "osx-arm64"} platform
 * @param {string} spec
 */
export function foreignCondaPackage(platform, spec) {
  return installed(`${platform} ${spec}`, (dir) => {
    const found = output("micromamba", ["search", "--json", "--platform", platform, ...CONDA_FORGE, spec]);
    const [match] = JSON.parse(found).result.pkgs;
    if (!match) throw new SetupError(`conda-forge has no ${spec} for ${platform}.`);
    run("micromamba", ["create", "-q", "-y", "-p", dir, match.url], { stdio: ["ignore", 2, 2] });
  });
}
