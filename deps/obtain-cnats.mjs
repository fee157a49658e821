// Brings deps/cnats/ to the pinned release of cnats with this project's patches applied.
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { debianSourceArchive } from "./debian.mjs";
import { download, firstRoute, reason, SetupError, sha256, verified } from "./download.mjs";
import { applyPatch, listFiles, readArchive, writeTree } from "./source-tree.mjs";

/**
 * The contents of cnats.json.
 * @typedef {object} Pin
 * @property {string} version
 * @property {string} sha256
 * @property {{ suite: string, source: string }} debian
 * @property {string} upstream
 */

/**
 * @typedef {object} Context
 * @property {string} root The package's directory.
 * @property {NodeJS.ProcessEnv} env
 * @property {(text: string) => void} log
 */

/**
 * @param {Pin} pin
 * @param {Context} context
 */
async function obtainArchive(pin, { root, env, log }) {
  if (env.CNATS_ARCHIVE) {
    const origin = `CNATS_ARCHIVE (${env.CNATS_ARCHIVE})`;
    let data;
    try {
      data = readFileSync(env.CNATS_ARCHIVE);
    } catch (cause) {
      throw new SetupError(`Cannot read ${origin}: ${reason(cause)}`, { cause });
    }
    return verified(data, pin.sha256, origin);
  }

  const cached = join(root, ".cache", `cnats-${pin.version}.tar.gz`);
  if (existsSync(cached)) {
    // A mismatch here is an interrupted write or an older pin, and a new download mends both.
    const data = readFileSync(cached);
    if (sha256(data) === pin.sha256) return data;
  }

  const archive = await firstRoute(
    `cnats ${pin.version}`,
    {
      "Debian's source package": async () => {
        const data = await debianSourceArchive({ ...pin.debian, version: pin.version }, env);
        return verified(data, pin.sha256, `Debian's source package ${pin.debian.source}`);
      },
      "upstream's tag archive": async () => verified(await download(pin.upstream), pin.sha256, pin.upstream),
    },
    { advice: `Set CNATS_ARCHIVE to the path of a copy of ${pin.upstream}.`, log },
  );
  mkdirSync(dirname(cached), { recursive: true });
  writeFileSync(cached, archive);
  return archive;
}

/**
 * Does nothing when deps/cnats/ already matches the pin and the patches.
 * @param {Partial<Context>} [context]
 * @returns {Promise<boolean>} Whether there was work to do.
 */
export async function obtainCnats({
  root = fileURLToPath(new URL("..", import.meta.url)),
  env = process.env,
  log = console.error,
} = {}) {
  const deps = join(root, "deps");
  /** @type {Pin} */
  const pin = JSON.parse(readFileSync(join(deps, "cnats.json"), "utf8"));
  const patches = listFiles(join(deps, "patches"))
    .filter((name) => name.endsWith(".patch"))
    .map((name) => ({ name, text: readFileSync(join(deps, "patches", name), "utf8") }));

  const stampFile = join(deps, "cnats", "stamp");
  const stamp = sha256(JSON.stringify([pin.sha256, patches]));
  if (existsSync(stampFile) && readFileSync(stampFile, "utf8") === stamp) return false;

  const archive = await obtainArchive(pin, { root, env, log });
  const tree = await readArchive(archive, (path) => path === "LICENSE" || path.startsWith("src/"));
  for (const patch of patches) await applyPatch(tree, patch);
  writeTree(tree, join(deps, "cnats"));
  writeFileSync(stampFile, stamp);
  log(`Unpacked cnats ${pin.version} into deps/cnats (patches applied: ${patches.length})`);
  return true;
}
