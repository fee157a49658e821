// Ties child processes and temporary directories to the life of this process. An exit handler would
// miss a crash or a SIGKILL, so another process does the work once its pipe from this one closes.
import { spawn } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

/** @type {import("node:stream").Writable | undefined} */
let pipe;

/**
 * @param {"add" | "delete"} action
 * @param {number | string} item A process id or a directory.
 */
function tell(action, item) {
  if (!pipe) {
    const script = fileURLToPath(new URL("reaper-process.mjs", import.meta.url));
    // Detached, to survive a signal to the process group; and free of NODE_OPTIONS and preloads.
    const reaper = spawn(process.execPath, [script], {
      detached: true,
      env: { ...process.env, NODE_OPTIONS: undefined, LD_PRELOAD: undefined },
      stdio: ["pipe", "ignore", "ignore"],
      windowsHide: true,
    });
    reaper.unref();
    pipe = reaper.stdin;
  }
  pipe.write(`${JSON.stringify([action, item])}\n`);
}

/**
 * Has a child killed if this process ends first.
 * @param {import("node:child_process").ChildProcess} child
 */
export function killWithThisProcess(child) {
  const { pid } = child;
  if (pid === undefined) return;
  tell("add", pid);
  child.once("exit", () => tell("delete", pid));
}

/** Makes a directory that lasts until `remove()` or the end of this process. */
export function temporaryDirectory() {
  const path = mkdtempSync(join(tmpdir(), "nats-native-"));
  tell("add", path);
  const remove = () => {
    rmSync(path, { recursive: true, force: true, maxRetries: 5 });
    tell("delete", path);
  };
  return { path, remove };
}
