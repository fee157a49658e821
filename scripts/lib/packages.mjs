// Installs the locked npm packages. This runs before they exist, so it imports none of them.
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { root, run } from "./command.mjs";

/**
 * The locked packages that are absent from node_modules, or there in another version.
 * @param {string} dir The directory of package-lock.json.
 */
export function stalePackages(dir) {
  /** @type {{ packages: Record<string, { version: string, optional?: boolean }> }} */
  const lock = JSON.parse(readFileSync(join(dir, "package-lock.json"), "utf8"));
  return Object.keys(lock.packages).filter((path) => {
    if (path === "") return false;
    const { version, optional } = lock.packages[path];
    const manifest = join(dir, path, "package.json");
    return existsSync(manifest) ? JSON.parse(readFileSync(manifest, "utf8")).version !== version : !optional;
  });
}

/** Runs `npm ci` if node_modules differs from the lock file. */
export function installPackages() {
  if (stalePackages(root).length === 0) return;
  console.error("Installing packages");
  // The only scripts that matter are this package's own, and the caller goes on to do their work.
  run("npm", ["ci", "--ignore-scripts", "--include=dev", "--loglevel=error"], {
    shell: process.platform === "win32",
    stdio: ["ignore", 2, 2],
  });
}
