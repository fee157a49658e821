// Running other programs from a script, and ending the script when one fails.
import { spawnSync } from "node:child_process";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";
import { SetupError } from "../../deps/download.mjs";

/** The package's directory. */
export const root = fileURLToPath(new URL("../..", import.meta.url));

/**
 * Runs a program in the package's directory, on this process's terminal, and throws unless it exits 0.
 * @param {string} command
 * @param {string[]} args
 * @param {import("node:child_process").SpawnSyncOptions} [options]
 */
export function run(command, args, options) {
  const { error, status, signal, stdout } = spawnSync(command, args, {
    cwd: root,
    stdio: "inherit",
    ...options,
  });
  const name = basename(command === process.execPath ? args[0] : command);
  if (error) throw new SetupError(`Cannot run ${name}: ${error.message}. Is it installed and on PATH?`);
  if (status !== 0) throw new SetupError(`${name} failed (${signal ?? `exit status ${status}`}).`);
  return stdout;
}

/**
 * Like `run`, but gives what the program printed.
 * @param {string} command
 * @param {string[]} args
 * @param {import("node:child_process").SpawnSyncOptions} [options]
 */
export function output(command, args, options) {
  return String(
    run(command, args, { stdio: ["ignore", "pipe", "inherit"], maxBuffer: Infinity, ...options }),
  );
}

/**
 * Runs a script of an installed package with this Node.
 * @param {string} script Its path below node_modules.
 * @param {string[]} args
 * @param {import("node:child_process").SpawnSyncOptions} [options]
 */
export function runTool(script, args, options) {
  run(process.execPath, [join(root, "node_modules", script), ...args], options);
}

/**
 * Runs the body of a script. An expected failure prints its message alone and sets the exit status.
 * @param {() => Promise<void> | void} body
 */
export async function main(body) {
  try {
    await body();
  } catch (error) {
    if (!(error instanceof SetupError)) throw error;
    console.error(`\nnats-native: ${error.message}`);
    process.exitCode = 1;
  }
}
