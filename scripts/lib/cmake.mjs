// The cmake-js build. It stays out of build/, where the loader would take it for the release addon.
import { availableParallelism } from "node:os";
import { join } from "node:path";
import { obtainCnats } from "../../deps/obtain-cnats.mjs";
import { compilerEnv } from "./build.mjs";
import { root, runTool } from "./command.mjs";

const CMAKE_JS = "cmake-js/bin/cmake-js";

/**
 * Configures afresh, so that new source files are seen, and compiles unless told not to.
 * @param {{ sanitize?: string, compile?: boolean }} [options] `sanitize` is a value for -fsanitize.
 * @returns {Promise<{ dir: string, addon: string }>} `dir` holds compile_commands.json.
 */
export async function cmakeBuild({ sanitize = "", compile = true } = {}) {
  await obtainCnats();
  const dir = join(root, "build-cmake", sanitize.replaceAll(",", "-") || "plain");
  const config = sanitize ? "Debug" : "Release";
  const args = [
    ...["--directory", join(root, "native"), "--out", dir, "--config", config, "--log-level", "warn"],
    `--CDNODE_EXECUTABLE=${process.execPath}`,
    ...(sanitize ? [`--CDSANITIZE=${sanitize}`] : []),
  ];
  const options = { env: compilerEnv() };
  runTool(CMAKE_JS, ["configure", ...args], options);
  if (compile) runTool(CMAKE_JS, ["build", ...args, `--parallel=${availableParallelism()}`], options);
  return { dir, addon: join(dir, config, "nats_native.node") };
}
