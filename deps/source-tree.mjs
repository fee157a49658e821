// A source tree in memory: read from an archive, patched, and only then written, so that a failed
// patch leaves nothing half done. The libraries load on first use, because the published package
// carries the patched source and installs without them.
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { dirname, join, sep } from "node:path";
import { reason, SetupError } from "./download.mjs";

/** @typedef {Map<string, Buffer>} Tree File contents by relative path, with forward slashes. */

/**
 * The files under a directory, sorted, relative to it and with forward slashes. None if it is absent.
 * @param {string} dir
 */
export function listFiles(dir) {
  if (!existsSync(dir)) return [];
  return readdirSync(dir, { recursive: true, encoding: "utf8" })
    .filter((path) => statSync(join(dir, path), { throwIfNoEntry: false })?.isFile())
    .map((path) => path.replaceAll(sep, "/"))
    .sort();
}

/** @param {string} path */
function withoutFirstFolder(path) {
  return path.slice(path.indexOf("/") + 1);
}

/**
 * Reads the regular files of a .tar.gz that has one folder at its top.
 * @param {Buffer} archive
 * @param {(path: string) => boolean} wanted Given the path below that folder.
 * @returns {Promise<Tree>}
 */
export async function readArchive(archive, wanted) {
  const { Parser } = await import("tar");
  /** @type {Tree} */
  const tree = new Map();
  await new Promise((resolve, reject) => {
    const parser = new Parser({
      strict: true,
      onReadEntry(entry) {
        const path = withoutFirstFolder(entry.path);
        if (entry.type !== "File" || !wanted(path)) entry.resume();
        else entry.concat().then((data) => tree.set(path, data), reject);
      },
    });
    parser.on("error", reject).on("end", () => setImmediate(resolve));
    parser.end(archive);
  });
  return tree;
}

/**
 * Applies a unified diff as `patch -p1` would, but with no fuzz. Text above the diff is ignored.
 * @param {Tree} tree
 * @param {{ name: string, text: string }} patch
 */
export async function applyPatch(tree, { name, text }) {
  const diff = await import("diff");
  /** @param {string} why */
  const refusal = (why) => new SetupError(`The patch ${name} does not apply: ${why}.`);

  const start = text.search(/^(diff --git |--- \S.*\n\+\+\+ )/m);
  if (start < 0) throw refusal("it holds no unified diff");
  let files;
  try {
    files = diff.parsePatch(text.slice(start));
  } catch (error) {
    throw refusal(reason(error));
  }

  for (const file of files) {
    const { oldFileName, newFileName } = file;
    if (!oldFileName || !newFileName || file.hunks.length === 0) throw refusal("a file in it has no hunks");
    const created = oldFileName === "/dev/null";
    const deleted = newFileName === "/dev/null";
    const path = withoutFirstFolder(deleted ? oldFileName : newFileName);
    if (path.split("/").includes("..")) throw refusal(`${path} is outside the source tree`);
    if (tree.has(path) === created) throw refusal(`${path} ${created ? "already exists" : "does not exist"}`);

    const patched = diff.applyPatch(tree.get(path)?.toString() ?? "", file);
    if (patched === false) throw refusal(`its context does not match ${path}`);
    if (deleted) tree.delete(path);
    else tree.set(path, Buffer.from(patched));
  }
}

/**
 * Makes a directory hold exactly this tree. Files that are already right keep their times, so make
 * compiles only what changed.
 * @param {Tree} tree
 * @param {string} dir
 */
export function writeTree(tree, dir) {
  for (const path of listFiles(dir)) {
    if (!tree.has(path)) rmSync(join(dir, path));
  }
  for (const [path, data] of tree) {
    const file = join(dir, path);
    if (existsSync(file) && readFileSync(file).equals(data)) continue;
    mkdirSync(dirname(file), { recursive: true });
    writeFileSync(file, data);
  }
}
