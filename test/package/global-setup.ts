import { existsSync } from "node:fs";
import { join } from "node:path";
import type { TestProject } from "vitest/node";
import { output, root, run } from "../../scripts/lib/command.mjs";
import { stalePackages } from "../../scripts/lib/packages.mjs";
import { temporaryDirectory } from "../../scripts/lib/reaper.mjs";

declare module "vitest" {
  interface ProvidedContext {
    tarball: string;
  }
}

/** Installs the checking tools and packs the package, once for all files. */
export function setup(project: TestProject): () => void {
  if (!existsSync(join(root, "prebuilds/linux-x64/nats-native.glibc.node"))) {
    throw new Error('These checks run on Linux x64, after "npm run prebuilds".');
  }
  const tools = join(root, "test/package/tools");
  if (stalePackages(tools).length > 0) {
    run("npm", ["ci", "--ignore-scripts", "--include=dev", "--loglevel=error"], { cwd: tools });
  }
  const { path, remove } = temporaryDirectory();
  const name = output("npm", ["pack", "--silent", "--pack-destination", path]).trim();
  project.provide("tarball", join(path, name));
  return remove;
}
