// The steps of the build. Each does next to nothing when its output is current.
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { buildInputs, localNodeDir } from "../../deps/build-inputs.mjs";
import { sha256 } from "../../deps/download.mjs";
import { obtainCnats } from "../../deps/obtain-cnats.mjs";
import { listFiles } from "../../deps/source-tree.mjs";
import { root, run, runTool } from "./command.mjs";

/** @param {string} path */
const read = (path) => readFileSync(join(root, path), "utf8");

/**
 * Runs a step unless it last succeeded with the same inputs.
 * @param {string} stampPath Inside the step's output, so that deleting the output repeats the step.
 * @param {unknown} inputs
 * @param {() => void} step
 */
function whenChanged(stampPath, inputs, step) {
  const file = join(root, stampPath);
  const stamp = sha256(JSON.stringify(inputs));
  if (existsSync(file) && read(stampPath) === stamp) return;
  rmSync(file, { force: true });
  step();
  writeFileSync(file, stamp);
}

/** The environment for node-gyp and cmake-js, which without nodedir download even headers that are here. */
export function compilerEnv() {
  return { GNUMAKEFLAGS: "--no-print-directory", ...process.env, npm_config_nodedir: localNodeDir() };
}

/** @param {string[]} args */
function nodeGyp(args) {
  const env = compilerEnv();
  const script = process.env.npm_config_node_gyp;
  const all = [...args, "--loglevel=error"];
  if (script?.endsWith(".js")) run(process.execPath, [script, ...all], { env });
  else run("node-gyp", all, { env, shell: process.platform === "win32" });
}

/** Obtains cnats, and compiles it and native/ into build/Release/nats_native.node. */
export async function buildAddon() {
  await obtainCnats();
  // The generated makefiles hold absolute paths, and do not notice a source file being added.
  const configuration = [root, process.version, localNodeDir(), read("binding.gyp"), buildInputs("linux")];
  whenChanged("build/.stamp", configuration, () => nodeGyp(["configure"]));
  nodeGyp(["build", "--jobs=max"]);
}

/** Compiles lib/ into dist/. */
export function buildLib() {
  const sources = listFiles(join(root, "lib")).map((path) => `lib/${path}`);
  const inputs = ["tsconfig.json", "package-lock.json", ...sources].map((path) => [path, read(path)]);
  whenChanged("dist/.stamp", inputs, () => {
    console.error("Compiling lib/");
    rmSync(join(root, "dist"), { recursive: true, force: true });
    runTool("typescript/bin/tsc", ["-p", "tsconfig.json"]);
  });
}
