// Programs that only the prebuilds and their checks need. Each is installed on first use, into .cache/tools/.
import { existsSync, mkdirSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { unpackDebianPackages } from "../../deps/debian.mjs";
import { root, run } from "./command.mjs";

/**
 * @param {string} name
 * @param {(dir: string) => unknown} install
 */
async function installed(name, install) {
  const dir = join(root, ".cache", "tools", name.replace(/[^\w.]+/g, "-"));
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
    const args = ["create", "-q", "-y", "-p", dir, "--override-channels", "-c", "conda-forge", ...specs];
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
