// Downloads from any Debian suite through the machine's own mirror. apt runs on a throwaway state
// directory, so it needs no root and leaves the system's lists alone, and it still checks signatures.
import { execFile } from "node:child_process";
import { mkdir, mkdtemp, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { SetupError } from "./download.mjs";

const KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg";

/**
 * @param {string[]} args
 * @param {{ env: NodeJS.ProcessEnv, cwd?: string }} options
 */
async function aptGet(args, options) {
  try {
    return (await promisify(execFile)("apt-get", args, options)).stdout;
  } catch (cause) {
    const { code, stderr } = /** @type {{ code?: unknown, stderr?: string }} */ (cause);
    const message = code === "ENOENT" ? "this machine has no apt-get" : `apt-get failed: ${stderr?.trim()}`;
    throw new SetupError(message, { cause });
  }
}

/** @param {NodeJS.ProcessEnv} env */
async function findMirror(env) {
  const format = "$(COMPONENT) $(REPO_URI)";
  const targets = await aptGet(["indextargets", "--no-release-info", "--format", format], { env });
  // The second form is a "mirror+file:" list, as in Debian's cloud images.
  const mirror = /^main (\S+\/debian(?:\.list)?)\/?$/m.exec(targets)?.[1];
  if (!mirror) throw new SetupError("apt's sources name no Debian mirror");
  return mirror;
}

/**
 * Runs an apt-get command that downloads, and hands the paths of the files to `use` before they are removed.
 * @template T
 * @param {object} request
 * @param {"deb" | "deb-src"} request.type
 * @param {string} request.suite
 * @param {string[]} request.command The apt-get command that downloads into the working directory.
 * @param {string[]} [request.options] For apt-get, in the update as well.
 * @param {NodeJS.ProcessEnv} env
 * @param {(files: string[]) => Promise<T>} use
 */
async function withDownloads({ type, suite, command, options = [] }, env, use) {
  const mirror = await findMirror(env);
  const dir = await mkdtemp(join(tmpdir(), "nats-native-apt-"));
  try {
    for (const sub of ["lists/partial", "cache", "parts", "out/partial"]) {
      await mkdir(join(dir, sub), { recursive: true });
    }
    await writeFile(join(dir, "sources.list"), `${type} [signed-by=${KEYRING}] ${mirror} ${suite} main\n`);
    await writeFile(join(dir, "status"), "");
    await writeFile(
      join(dir, "apt.conf"),
      `Dir::Etc::SourceList "${dir}/sources.list";
       Dir::Etc::SourceParts "${dir}/parts";
       Dir::Etc::Preferences "${dir}/preferences";
       Dir::Etc::PreferencesParts "${dir}/parts";
       Dir::State::Lists "${dir}/lists";
       Dir::State::status "${dir}/status";
       Dir::Cache "${dir}/cache";
       Dir::Cache::Archives "${dir}/out";
       APT::Default-Release "";
       APT::Update::Error-Mode "any";
       Acquire::Languages "none";
       #clear APT::Architectures;
       #clear APT::Update::Pre-Invoke;
       #clear APT::Update::Post-Invoke;
       #clear APT::Update::Post-Invoke-Success;
      `,
    );
    const cwd = join(dir, "out");
    const common = ["-qq", "-c", join(dir, "apt.conf"), ...options];
    await aptGet([...common, "update"], { env, cwd });
    await aptGet([...common, ...command], { env, cwd });
    return await use((await readdir(cwd)).map((name) => join(cwd, name)));
  } finally {
    await rm(dir, { recursive: true, force: true });
  }
}

/**
 * @param {{ type: "deb" | "deb-src", suite: string, command: string[], suffix: string }} request
 * `suffix` picks the wanted file among those downloaded.
 * @param {NodeJS.ProcessEnv} env
 */
function fetchFile({ suffix, ...request }, env) {
  return withDownloads(request, env, (files) => {
    const file = files.find((path) => path.endsWith(suffix));
    if (!file) throw new SetupError(`${request.suite} has no file ending in ${suffix}`);
    return readFile(file);
  });
}

/**
 * The upstream archive inside a source package.
 * @param {{ suite: string, source: string, version: string }} wanted
 * @param {NodeJS.ProcessEnv} env
 */
export function debianSourceArchive({ suite, source, version }, env) {
  const command = ["source", "--download-only", "--only-source", source];
  return fetchFile({ type: "deb-src", suite, command, suffix: `_${version}.orig.tar.gz` }, env);
}

/**
 * The .deb of a binary package, for this machine's architecture.
 * @param {{ suite: string, name: string }} wanted
 * @param {NodeJS.ProcessEnv} env
 */
export function debianPackage({ suite, name }, env) {
  return fetchFile({ type: "deb", suite, command: ["download", name], suffix: ".deb" }, env);
}

/**
 * Unpacks packages of any architecture into `dir`, with all that they depend on. None of their scripts run.
 * @param {{ suite: string, architecture: string, names: string[], dir: string }} wanted
 * @param {NodeJS.ProcessEnv} env
 */
export function unpackDebianPackages({ suite, architecture, names, dir }, env) {
  const command = ["install", "--download-only", "--no-install-recommends", "-y", ...names];
  const options = ["-o", `APT::Architecture=${architecture}`];
  return withDownloads({ type: "deb", suite, command, options }, env, async (files) => {
    for (const file of files.filter((path) => path.endsWith(".deb"))) {
      await promisify(execFile)("dpkg-deb", ["-x", file, dir]);
    }
  });
}
