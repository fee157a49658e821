// npm's `install` step: compiles the addon unless a prebuilt one loads. In a clone it runs before
// `prepare`, so it cannot count on deps/cnats/ being there.
import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { buildAddon } from "./lib/build.mjs";
import { main, root } from "./lib/command.mjs";

/** Tried in another process, since a binary for the wrong system may crash the one that loads it. */
function prebuildLoads() {
  const env = { ...process.env, PREBUILDS_ONLY: "1" };
  const load = 'require("node-gyp-build")(process.cwd())';
  return spawnSync(process.execPath, ["-e", load], { cwd: root, env, stdio: "ignore" }).status === 0;
}

/** For a git URL, npm installs in a clone only to pack it, and then runs this again in what it packed. */
function isOnlyBeingPacked() {
  return process.env._PACOTE_NO_PREPARE_ !== undefined && existsSync(join(root, "lib"));
}

await main(async () => {
  if (isOnlyBeingPacked()) return;
  if (process.env.npm_config_build_from_source === "true" || !prebuildLoads()) await buildAddon();
});
