// The cmake-js build. It stays out of build/, where node-gyp-build would load it as the release addon.
import { availableParallelism } from "node:os";
import { join } from "node:path";
import { localNodeDir } from "../../deps/build-inputs.mjs";
import { SetupError } from "../../deps/download.mjs";
import { obtainCnats } from "../../deps/obtain-cnats.mjs";
import { root, runTool } from "./command.mjs";

/**
 * Configures afresh, so that new source files are seen, and compiles unless told not to.
 * @param {{ sanitize?: string, compile?: boolean }} [options] `sanitize` is a value for -fsanitize.
 * @returns {Promise<{ dir: string, addon: string }>} `dir` holds compile_commands.json.
 */
export async function cmakeBuild({ sanitize = "", compile = true } = {}) {
  const nodeDir = localNodeDir();
  if (!nodeDir) {
    throw new SetupError("Node's headers are not installed. Set npm_config_nodedir to a copy of them.");
  }
  await obtainCnats();
  const dir = join(root, "build-cmake", sanitize.replaceAll(",", "-") || "plain");
  const config = sanitize ? "Debug" : "Release";
  const args = [
    ...["--directory", join(root, "native"), "--out", dir, "--config", config, "--log-level", "warn"],
    `--CDNODE_DIR=${nodeDir}`,
    `--CDNODE_EXECUTABLE=${process.execPath}`,
    ...(sanitize ? [`--CDSANITIZE=${sanitize}`] : []),
  ];
  runTool("cmake-js/bin/cmake-js", ["configure", ...args]);
  if (compile) runTool("cmake-js/bin/cmake-js", ["build", ...args, `--parallel=${availableParallelism()}`]);
  return { dir, addon: join(dir, config, "nats_native.node") };
}
