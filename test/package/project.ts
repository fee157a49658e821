// A user's project outside the checkout, and the proof that the client works in it.
import { spawn } from "node:child_process";
import { cpSync, mkdirSync, realpathSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, inject } from "vitest";
import { output, root } from "../../scripts/lib/command.mjs";
import { killWithThisProcess } from "../../scripts/lib/reaper.mjs";
import { cleanup, Fixture, type NatsServer, startServer, tempDir } from "../support/index.js";

const TIMEOUT_MS = 540_000;
/** As many as project/scenario.cjs publishes. */
export const MESSAGES = 50;

export const tarball = inject("tarball");
export const NPM_INSTALL = ["npm", "install", "--prefer-offline", "--no-audit", "--no-fund"];
export const HOST_PREBUILD = `prebuilds/linux-${process.arch}/nats-native.glibc.node`;
export const INSTALLED = "node_modules/nats-native";
export const COMPILED = `${INSTALLED}/build/Release/nats_native.node`;

/** A path among the packages of tools/package.json. */
export function toolFile(...parts: string[]): string {
  return join(root, "test/package/tools/node_modules", ...parts);
}

/** The path of a program from tools/package.json. */
export function tool(name: string): string {
  return toolFile(".bin", name);
}

/** The paths of the files in the tarball. */
export function packedFiles(): string[] {
  const listed = output("tar", ["-tzf", tarball]).trim().split("\n");
  return listed.map((path) => path.replace("package/", ""));
}

/** This environment without what `npm run` and the test runner added, as in a user's shell. */
function userEnv(): NodeJS.ProcessEnv {
  const added =
    /^(npm_(package|lifecycle)_|npm_config_(local_prefix|loglevel)$|NODE_PATH$|NATS_NATIVE_|VITEST)/;
  return Object.fromEntries(Object.entries(process.env).filter(([name]) => !added.test(name)));
}

export class Project {
  readonly dir = join(realpathSync(tempDir()), "my service");

  /** Holds the files of project/, and this package.json. */
  constructor(manifest: object = {}) {
    cpSync(join(root, "test/package/project"), this.dir, { recursive: true });
    this.write("package.json", JSON.stringify({ name: "service", private: true, ...manifest }));
  }

  path(...parts: string[]): string {
    return join(this.dir, ...parts);
  }

  write(path: string, text: string): void {
    mkdirSync(dirname(this.path(path)), { recursive: true });
    writeFileSync(this.path(path), text);
  }

  /** Starts a command here. It is killed when the test ends. */
  start([command, ...args]: string[], env: NodeJS.ProcessEnv = {}): Fixture {
    const child = spawn(command, args, { cwd: this.dir, env: { ...userEnv(), ...env } });
    killWithThisProcess(child);
    cleanup(() => child.kill("SIGKILL"));
    return new Fixture(child);
  }

  /** Runs a command here, to whatever end. */
  attempt(command: string[], env?: NodeJS.ProcessEnv) {
    return this.start(command, env).result(TIMEOUT_MS);
  }

  /** Runs a command that must succeed, and gives its output. */
  async run(command: string[], env?: NodeJS.ProcessEnv): Promise<string> {
    const { status, signal, stdout, stderr } = await this.attempt(command, env);
    expect({ status, signal }, `${command.join(" ")}\n${stdout}\n${stderr}`).toEqual({
      status: 0,
      signal: null,
    });
    return stdout;
  }

  /** Runs a program that plays the scenario, asks the server what came of it, and gives the addon it loaded. */
  async consume(command: string[], env?: NodeJS.ProcessEnv): Promise<string> {
    const server = await startServer();
    const printed = await this.run(command, { NATS_URL: server.url, ...env });
    await expectAllAcked(server, 1);
    return printed.trim();
  }
}

/** Each run of the scenario leaves one stream, with every message acknowledged at its first delivery. */
export async function expectAllAcked(server: NatsServer, runs: number): Promise<void> {
  const consumers = async () => {
    const { account_details } = await server.jsz({ consumers: true });
    return account_details[0].stream_detail.flatMap((stream: any) => stream.consumer_detail);
  };
  const settled = { ack_floor: { stream_seq: MESSAGES, consumer_seq: MESSAGES }, num_ack_pending: 0 };
  // The server applies an unconfirmed ack a moment after it has read it.
  await expect.poll(consumers, { timeout: 30_000 }).toMatchObject(Array(runs).fill(settled));
}

/** A project with the tarball installed by npm, which has run no script. */
export async function installedProject(...others: string[]): Promise<Project> {
  const project = new Project();
  await project.run([...NPM_INSTALL, "--ignore-scripts", tarball, ...others]);
  return project;
}
