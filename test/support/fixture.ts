import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { once } from "node:events";
import { fileURLToPath } from "node:url";
import { killWithThisProcess } from "../../scripts/lib/reaper.mjs";
import { cleanup } from "./cleanup.js";
import { until } from "./until.js";

export interface FixtureOptions {
  args?: string[];
  /** Added to this process's environment. */
  env?: NodeJS.ProcessEnv;
  /** Options for Node, beyond --expose-gc. */
  nodeArgs?: string[];
  cwd?: string;
}

export interface FixtureResult {
  status: number | null;
  signal: NodeJS.Signals | null;
  stdout: string;
  stderr: string;
}

/** A Node script in a child process. */
export class Fixture {
  stdout = "";
  stderr = "";
  #closed = false;

  constructor(readonly child: ChildProcessWithoutNullStreams) {
    child.stdout.setEncoding("utf8").on("data", (text) => (this.stdout += text));
    child.stderr.setEncoding("utf8").on("data", (text) => (this.stderr += text));
    child.once("close", () => (this.#closed = true));
  }

  /** Waits for this on standard output, and fails at once if the process ends without it. */
  async printed(expected: string | RegExp, timeout?: number): Promise<void> {
    const seen = () =>
      typeof expected === "string" ? this.stdout.includes(expected) : this.stdout.search(expected) >= 0;
    const what = () => `the fixture to print ${expected}.${this.#output()}`;
    await until(() => seen() || this.#closed, { timeout, what });
    if (!seen()) throw new Error(`The fixture ended without printing ${expected}.${this.#output()}`);
  }

  /** Waits for the end of the process. If it hangs, fails with its output so far. */
  async result(timeout?: number): Promise<FixtureResult> {
    await until(() => this.#closed, { timeout, what: () => `the fixture to exit.${this.#output()}` });
    const { exitCode: status, signalCode: signal } = this.child;
    return { status, signal, stdout: this.stdout, stderr: this.stderr };
  }

  #output(): string {
    return `\nstdout: ${this.stdout}\nstderr: ${this.stderr}`;
  }
}

/** Starts a script. If it is inside this repository, "nats-native" there means the build in dist/. */
export function startFixture(script: string | URL, options: FixtureOptions = {}): Fixture {
  const { args = [], env, nodeArgs = [], cwd } = options;
  const path = script instanceof URL ? fileURLToPath(script) : script;
  const child = spawn(process.execPath, ["--expose-gc", ...nodeArgs, path, ...args], {
    cwd,
    env: { ...process.env, ...env },
  });
  killWithThisProcess(child);
  cleanup(() => child.kill("SIGKILL") && once(child, "exit"));
  return new Fixture(child);
}

/** Runs a script to its end. */
export function runFixture(
  script: string | URL,
  options: FixtureOptions & { timeout?: number } = {},
): Promise<FixtureResult> {
  return startFixture(script, options).result(options.timeout);
}
