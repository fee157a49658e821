// A private nats-server on loopback, for tests, examples and benchmarks. It never outlives this process.
import { spawn } from "node:child_process";
import { closeSync, openSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { get } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { obtainNatsServer, serverVersion } from "./obtain-nats-server.mjs";
import { reservePort } from "./ports.mjs";
import { killWithThisProcess, temporaryDirectory } from "./reaper.mjs";

const WAIT_MS = 30_000;
const POLL_MS = 5;

/**
 * @typedef {object} ServerOptions
 * @property {Record<string, string>} [env] Added to the server's environment.
 * @property {string} [config] Added to the configuration file. A top-level key here replaces the default.
 * @property {boolean} [jetstream] On unless false.
 * @property {string} [name] The server_name.
 */

/** @typedef {{ path: string, version: string }} Binary */
/** @typedef {Awaited<ReturnType<typeof reservePort>>} Reservation */

/** @type {Promise<Binary> | undefined} */
let binary;

/** The nats-server that `NatsServer.start` runs. */
export function serverBinary() {
  binary ??= obtainNatsServer().then((path) => ({ path, version: serverVersion(path) ?? "" }));
  return binary;
}

export class NatsServer {
  /** @type {import("node:child_process").ChildProcess | undefined} Set while the process lives. */
  #child;
  #exited = Promise.resolve();
  #disposed = false;
  #dir = temporaryDirectory();
  #configFile = join(this.#dir.path, "server.conf");
  #logFile = join(this.#dir.path, "server.log");
  #executable;
  #reservations;
  #options;

  /**
   * Resolves once the server accepts clients.
   * @param {ServerOptions} [options]
   */
  static async start(options = {}) {
    const server = new NatsServer(await serverBinary(), [await reservePort(), await reservePort()], options);
    try {
      await server.restart();
    } catch (error) {
      await server.dispose();
      throw error;
    }
    return server;
  }

  /**
   * @private
   * @param {Binary} binary
   * @param {Reservation[]} reservations
   * @param {ServerOptions} options
   */
  constructor({ path, version }, reservations, options) {
    this.#executable = path;
    this.#reservations = reservations;
    this.#options = { ...options };
    this.version = version;
    this.port = reservations[0].port;
    this.monitorPort = reservations[1].port;
    this.url = `nats://127.0.0.1:${this.port}`;
    this.name = options.name ?? `server-${this.port}`;
    this.storeDir = join(this.#dir.path, "store");
  }

  get pid() {
    return this.#child?.pid;
  }

  get running() {
    return this.#child !== undefined;
  }

  /** @param {string} version Such as "2.11". */
  isAtLeast(version) {
    return this.version.localeCompare(version, "en", { numeric: true }) >= 0;
  }

  /** What the server has logged since it last started. */
  log() {
    return readFileSync(this.#logFile, "utf8");
  }

  /**
   * Reads a monitoring endpoint.
   * @param {string} endpoint
   * @param {Record<string, string | number | boolean>} [query]
   * @returns {Promise<any>}
   */
  monitor(endpoint, query = {}) {
    const url = new URL(`http://127.0.0.1:${this.monitorPort}/${endpoint}`);
    for (const [key, value] of Object.entries(query)) url.searchParams.set(key, String(value));
    // No pooled connection, since one from before a restart would fail.
    return new Promise((resolve, reject) => {
      get(url, { agent: false }, (response) => resolve(json(response))).on("error", reject);
    });
  }

  varz() {
    return this.monitor("varz");
  }

  /** @param {Record<string, string | number | boolean>} [query] Such as `{ subs: true }`. */
  connz(query) {
    return this.monitor("connz", query);
  }

  /** @param {Record<string, string | number | boolean>} [query] Such as `{ consumers: true }`. */
  jsz(query) {
    return this.monitor("jsz", query);
  }

  /** Shuts down in good order, keeping the port and the store for `restart`. */
  async stop() {
    this.#child?.kill("SIGINT");
    this.resume();
    await this.#exited;
  }

  /** Ends the process with SIGKILL, keeping the port and the store for `restart`. */
  async kill() {
    this.#child?.kill("SIGKILL");
    await this.#exited;
  }

  /** Resolves when the process has ended, as it does by itself after `lameDuck`. */
  exited() {
    return this.#exited;
  }

  /**
   * Stops the server if it runs, and starts it on the same port and store.
   * @param {string} [config] Replaces the `config` option.
   */
  async restart(config) {
    await this.stop();
    if (this.#disposed) throw new Error(`${this.name} has been disposed of.`);
    this.#writeConfig(config);
    // A file rather than a pipe, which would fill and halt the server while this thread is blocked.
    const log = openSync(this.#logFile, "w");
    const child = spawn(this.#executable, ["--config", this.#configFile], {
      stdio: ["ignore", log, log],
      // A sanitizer's runtime is for this process only.
      env: { ...process.env, ...this.#options.env, LD_PRELOAD: undefined },
    });
    closeSync(log);
    killWithThisProcess(child);
    this.#child = child;
    this.#exited = new Promise((resolve) => {
      child.once("close", () => {
        this.#child = undefined;
        resolve();
      });
    });
    child.on("error", (error) => writeFileSync(this.#logFile, error.message, { flag: "a" }));
    await this.#until("start", () => this.log().includes("Server is ready"));
  }

  /**
   * Has the running server reload its configuration, and throws if it refuses.
   * @param {string} config Replaces the `config` option.
   */
  async reload(config) {
    const seen = this.log().length;
    const outcome = () => /(Reloaded|Failed to reload) server configuration.*\n/.exec(this.log().slice(seen));
    const previous = this.#options.config ?? "";
    this.#writeConfig(config);
    this.#child?.kill("SIGHUP");
    await this.#until("reload", () => outcome() !== null);
    if (outcome()?.[1] === "Reloaded") return;
    this.#writeConfig(previous);
    throw new Error(`${this.name}: ${outcome()?.[0]}`);
  }

  /** Enters lame-duck mode: clients are told, then closed after lame_duck_grace_period (1 s here). */
  async lameDuck() {
    this.#child?.kill("SIGUSR2");
    await this.#until("enter lame-duck mode", () => this.log().includes("Entering lame duck mode"));
  }

  /** Freezes the process with SIGSTOP: its sockets stay open and nothing answers. */
  async pause() {
    this.#child?.kill("SIGSTOP");
    if (process.platform !== "linux") return;
    // The signal reaches the threads one by one, and any of them could still answer a client.
    const tasks = `/proc/${this.pid}/task`;
    /** @param {string} task */
    const stopped = (task) => readFileSync(`${tasks}/${task}/stat`, "utf8").includes(") T ");
    await this.#until("pause", () => this.running && readdirSync(tasks).every(stopped));
  }

  resume() {
    if (process.platform !== "win32") this.#child?.kill("SIGCONT");
  }

  /** Kills the server, deletes its store and gives up its ports. */
  async dispose() {
    if (this.#disposed) return;
    this.#disposed = true;
    await this.kill();
    this.#dir.remove();
    for (const { release } of this.#reservations) release();
  }

  /** @param {string} [config] */
  #writeConfig(config = this.#options.config) {
    this.#options.config = config;
    const lines = [
      `server_name: ${JSON.stringify(this.name)}`,
      `host: "127.0.0.1"`,
      `port: ${this.port}`,
      `http: "127.0.0.1:${this.monitorPort}"`,
      `jetstream: ${this.#options.jetstream ?? true}`,
      `store_dir: ${JSON.stringify(this.storeDir)}`,
      `lame_duck_grace_period: "1s"`,
      `lame_duck_duration: "30s"`, // The least that the server allows.
      config ?? "",
    ];
    writeFileSync(this.#configFile, `${lines.join("\n")}\n`);
  }

  /**
   * @param {string} action
   * @param {() => boolean} done
   */
  async #until(action, done) {
    const deadline = performance.now() + WAIT_MS;
    while (!done()) {
      if (!this.running || performance.now() > deadline) {
        throw new Error(`nats-server did not ${action}. Its log:\n${this.log()}`);
      }
      await sleep(POLL_MS);
    }
  }
}
