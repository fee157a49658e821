// The steps of the build. Each does next to nothing when its output is current.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { buildInputs, localNodeDir } from "../../deps/build-inputs.mjs";
import { SetupError, sha256 } from "../../deps/download.mjs";
import { obtainCnats } from "../../deps/obtain-cnats.mjs";
import { listFiles } from "../../deps/source-tree.mjs";
import { root, run, runTool } from "./command.mjs";

/**
 * binding.gyp as the package carries it. Under its own name, `npm ci` would compile at every install: the lock
 * file does not record `"gypfile": false`.
 */
export const PACKED_GYP_FILE = join(root, "deps/addon.gyp");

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

/**
 * @param {string[]} args
 * @returns {[command: string, args: string[], options: import("node:child_process").SpawnOptionsWithoutStdio]}
 */
function nodeGyp(args) {
  const options = { cwd: root, env: compilerEnv() };
  const script = process.env.npm_config_node_gyp;
  const all = [...args, "--loglevel=error"];
  if (script?.endsWith(".js")) return [process.execPath, [script, ...all], options];
  return ["node-gyp", all, { ...options, shell: process.platform === "win32" }];
}

/** Shows one line with a dot for each file, and the compiler's output only if it fails. */
async function compile() {
  const child = spawn(...nodeGyp(["build", "--jobs=max"]));
  let printed = "";
  let files = 0;
  for (const input of [child.stdout, child.stderr]) {
    createInterface({ input }).on("line", (line) => {
      // make announces each object file, and MSBuild each source.
      if (/^ +((CC|CXX)\(target\) .*\.o|\w+\.(c|cc|cpp))$/.test(line))
        process.stderr.write(files++ === 0 ? "Compiling the addon ." : ".");
      else printed += `${line}\n`;
    });
  }
  const [status, signal] = await once(child, "close").catch((/** @type {Error} */ error) => {
    throw new SetupError(`Cannot run node-gyp: ${error.message}. Is it installed and on PATH?`);
  });
  if (files > 0) process.stderr.write("\n");
  if (status === 0) return;
  process.stderr.write(printed);
  throw new SetupError(`node-gyp failed (${signal ?? `exit status ${status}`}).`);
}

/** Obtains cnats, and compiles it and native/ into build/Release/nats_native.node. */
export async function buildAddon() {
  await obtainCnats();
  // The generated makefiles hold absolute paths, and do not notice a source file being added.
  const configuration = [root, process.version, localNodeDir(), read("binding.gyp"), buildInputs("linux")];
  whenChanged("build/.stamp", configuration, () => run(...nodeGyp(["configure"])));
  await compile();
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
