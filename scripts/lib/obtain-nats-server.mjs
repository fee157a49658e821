// Finds or downloads a nats-server for tests, examples and benchmarks. Downloads go to .cache/.
import { execFileSync, spawnSync } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, delimiter, dirname, join, resolve } from "node:path";
import { debianPackage } from "../../deps/debian.mjs";
import { download, firstRoute, SetupError, verified } from "../../deps/download.mjs";
import { readArchive } from "../../deps/source-tree.mjs";
import { root } from "./command.mjs";

/** @typedef {{ platform: string, arch: string }} System As `process` names it. */

/** @param {System} system */
const executableOn = ({ platform }) => (platform === "win32" ? "nats-server.exe" : "nats-server");

/**
 * @typedef {object} Channel
 * @property {string} wanted
 * @property {(version: string) => boolean} accepts
 * @property {string[]} suites Debian's, in the order to try them.
 * @property {string} release Upstream's version, for machines without Debian's packages.
 */

/** @satisfies {Record<string, Channel>} */
export const CHANNELS = {
  newest: {
    wanted: "2.10 or later",
    accepts: (version) => version.localeCompare("2.10", "en", { numeric: true }) >= 0,
    suites: ["forky", "trixie"],
    release: "2.15.1",
  },
  floor: {
    wanted: "2.10",
    accepts: (version) => version.startsWith("2.10."),
    suites: ["trixie"],
    release: "2.10.27",
  },
};

/**
 * @param {string} path
 * @returns {string | undefined} Such as "2.10.27"; undefined unless it is a nats-server that runs here.
 */
export function serverVersion(path) {
  const { stdout } = spawnSync(path, ["--version"], { encoding: "utf8", timeout: 30_000 });
  return /^nats-server: v(\d+\.\d+\.\d+)/.exec(stdout ?? "")?.[1];
}

/**
 * @param {string} suite
 * @param {NodeJS.ProcessEnv} env
 */
async function fromDebian(suite, env) {
  const deb = await debianPackage({ suite, name: "nats-server" }, env);
  const dir = mkdtempSync(join(tmpdir(), "nats-native-deb-"));
  try {
    writeFileSync(join(dir, "server.deb"), deb);
    execFileSync("dpkg-deb", ["--extract", "server.deb", "."], { cwd: dir, stdio: "pipe" });
    const path = ["usr/sbin", "usr/bin"].map((bin) => join(dir, bin, "nats-server")).find(existsSync);
    if (!path) throw new SetupError("the package holds no nats-server");
    return readFileSync(path);
  } finally {
    rmSync(dir, { recursive: true, force: true });
  }
}

/**
 * @param {string} releases The address under which upstream's releases are.
 * @param {string} version
 * @param {System} system
 */
async function fromUpstream(releases, version, system) {
  const executable = executableOn(system);
  const os = system.platform === "win32" ? "windows" : system.platform;
  /** @type {Record<string, string | undefined>} */
  const goArch = { x64: "amd64", ia32: "386", arm: "arm7", ppc64: "ppc64le" };
  const stem = `nats-server-v${version}-${os}-${goArch[system.arch] ?? system.arch}`;

  const sums = String(await download(`${releases}/v${version}/SHA256SUMS`));
  const published = new Map([...sums.matchAll(/^(\w{64}) [ *](\S+)/gm)].map(([, sum, name]) => [name, sum]));
  for (const name of [`${stem}.tar.gz`, `${stem}.zip`]) {
    const sum = published.get(name);
    if (!sum) continue;
    const url = `${releases}/v${version}/${name}`;
    const archive = verified(await download(url), sum, url);
    const files = name.endsWith(".zip")
      ? Object.entries((await import("fflate")).unzipSync(archive))
      : [...(await readArchive(archive, () => true))];
    const found = files.find(([path]) => basename(path) === executable);
    if (!found) throw new SetupError(`${name} holds no ${executable}`);
    return found[1];
  }
  throw new SetupError(`the published sums list no ${stem}`);
}

/**
 * Gives the path of a nats-server: NATS_SERVER_BIN, else one on PATH, else Debian's, else upstream's.
 * @param {object} [options]
 * @param {keyof typeof CHANNELS} [options.channel] "floor" passes over any server but a 2.10, the oldest supported.
 * @param {string} [options.cache]
 * @param {string} [options.releases]
 * @param {System} [options.system]
 * @param {NodeJS.ProcessEnv} [options.env]
 * @param {(text: string) => void} [options.log]
 * @returns {Promise<string>}
 */
export async function obtainNatsServer({
  channel = "newest",
  cache = join(root, ".cache"),
  releases = "https://github.com/nats-io/nats-server/releases/download",
  system = process,
  env = process.env,
  log = console.error,
} = {}) {
  const { wanted, accepts, suites, release } = CHANNELS[channel];
  const executable = executableOn(system);
  /** @param {string} path */
  const suitable = (path) => existsSync(path) && accepts(serverVersion(path) ?? "");

  if (env.NATS_SERVER_BIN) {
    const path = resolve(env.NATS_SERVER_BIN);
    const version = serverVersion(path);
    if (!version || !CHANNELS.newest.accepts(version)) {
      const fault = version ? `is version ${version}` : "does not run as a nats-server";
      throw new SetupError(`NATS_SERVER_BIN (${path}) ${fault}. Name a 2.10 or later, or unset it.`);
    }
    if (accepts(version)) return path;
  }

  const cached = join(cache, "nats-server", channel, executable);
  const onPath = (env.PATH ?? "").split(delimiter).filter(Boolean);
  const present = [...onPath.map((dir) => resolve(dir, executable)), cached].find(suitable);
  if (present) return present;

  /** @param {Uint8Array} binary */
  const keep = (binary) => {
    // Renamed into place, so that a concurrent run never starts half a file.
    const draft = join(dirname(cached), `${process.pid}-${executable}`);
    mkdirSync(dirname(cached), { recursive: true });
    writeFileSync(draft, binary, { mode: 0o755 });
    if (!suitable(draft)) {
      rmSync(draft);
      throw new SetupError(`its binary does not run here as version ${wanted}`);
    }
    renameSync(draft, cached);
    return cached;
  };

  /** @type {Record<string, () => Promise<string>>} */
  const routes = {};
  if (system.platform === "linux") {
    for (const suite of suites) routes[`Debian ${suite}`] = async () => keep(await fromDebian(suite, env));
  }
  routes["upstream's release"] = async () => keep(await fromUpstream(releases, release, system));
  const advice = "Install one on PATH, or set NATS_SERVER_BIN to its path.";
  return firstRoute(`nats-server ${wanted}`, routes, { advice, log });
}
