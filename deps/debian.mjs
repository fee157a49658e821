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
 * @param {object} request
 * @param {"deb" | "deb-src"} request.type
 * @param {string} request.suite
 * @param {string[]} request.command The apt-get command that downloads into the working directory.
 * @param {string} request.suffix Picks the wanted file among those downloaded.
 * @param {NodeJS.ProcessEnv} env
 */
async function fetchFile({ type, suite, command, suffix }, env) {
  const mirror = await findMirror(env);
  const dir = await mkdtemp(join(tmpdir(), "nats-native-apt-"));
  try {
    for (const sub of ["lists/partial", "cache/archives/partial", "parts", "out"]) {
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
    const common = ["-qq", "-c", join(dir, "apt.conf")];
    await aptGet([...common, "update"], { env, cwd });
    await aptGet([...common, ...command], { env, cwd });
    const file = (await readdir(cwd)).find((name) => name.endsWith(suffix));
    if (!file) throw new SetupError(`${suite} has no file ending in ${suffix}`);
    return await readFile(join(cwd, file));
  } finally {
    await rm(dir, { recursive: true, force: true });
  }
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
