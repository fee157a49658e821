// Finds the compiled addon and loads it, or says why that failed and what to do.
import { existsSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join, resolve } from "node:path";

const PACKAGE = "nats-native";

function isThisPackage(dir: string): boolean {
  const manifest = join(dir, "package.json");
  if (!existsSync(manifest)) return false;
  return (JSON.parse(readFileSync(manifest, "utf8")) as { name?: unknown }).name === PACKAGE;
}

/**
 * The directory that holds `prebuilds/` or `build/`. In a bundle this file is no longer inside the package,
 * and two levels up may be another project, with an addon of its own.
 */
function addonHome(here: string): string {
  const root = join(here, "..", "..");
  if (isThisPackage(root)) return root;
  if (existsSync(join(here, "prebuilds"))) return here;
  try {
    return dirname(createRequire(join(here, "bundle.js")).resolve(`${PACKAGE}/package.json`));
  } catch (cause) {
    throw new Error(`it was bundled into ${here}, where there is no prebuilds directory`, { cause });
  }
}

function findAddon(here: string): string {
  // eslint-disable-next-line @typescript-eslint/no-require-imports -- it has no types
  const gypBuild = require("node-gyp-build/node-gyp-build.js") as { resolve(dir: string): string };
  return gypBuild.resolve(addonHome(here));
}

function libc(): string {
  if (process.platform !== "linux") return "the system's libc";
  const report = process.report.getReport() as { header?: { glibcVersionRuntime?: string } };
  const version = report.header?.glibcVersionRuntime;
  return version ? `glibc ${version}` : "musl";
}

function otherRuntime(): string | undefined {
  const name = ["Bun", "Deno", "Electron"].find((each) => process.versions[each.toLowerCase()]);
  return name && `${name} ${process.versions[name.toLowerCase()]}`;
}

function remedy(here: string, library: string): string {
  if (process.env.NATS_NATIVE_ADDON) return "Correct NATS_NATIVE_ADDON, which names that file, or unset it.";
  if (otherRuntime()) {
    return "The addon uses the OpenSSL inside Node.js. Run on Node.js 20 or later, or use nats.js here.";
  }
  if (!isThisPackage(join(here, "..", ".."))) {
    return (
      `Mark ${PACKAGE} as external in the bundler and install it beside the bundle, ` +
      `or copy node_modules/${PACKAGE}/prebuilds into the bundle's directory.`
    );
  }
  const compile =
    `Compile it on this system with "npm rebuild ${PACKAGE}" (pnpm: "pnpm approve-builds"), which needs ` +
    "a C++17 compiler, make and Python. If node_modules was copied from another system, install it again here.";
  // node-gyp-build takes any Linux but Alpine for a glibc system.
  const misjudged = library === "musl" && !process.env.LIBC && !existsSync("/etc/alpine-release");
  return misjudged ? `Set LIBC=musl to use the prebuilt addon for musl. Otherwise: ${compile}` : compile;
}

/**
 * Loads the file that `NATS_NATIVE_ADDON` names, or else a local build, or else the prebuild for this system.
 * @throws An `Error` with the code `ERR_NATS_NATIVE_LOAD`.
 */
export function loadAddon(): unknown {
  // An ES module bundle has no __dirname.
  const here = typeof __dirname === "string" ? __dirname : dirname(resolve(process.argv[1] ?? "bundle.js"));
  try {
    const chosen = process.env.NATS_NATIVE_ADDON;
    // Not the global require, which bundlers replace.
    return createRequire(join(here, "load.js"))(chosen ? resolve(chosen) : findAddon(here));
  } catch (cause) {
    const library = libc();
    const runtime = otherRuntime() ?? `Node.js ${process.versions.node}`;
    const message = [
      `${PACKAGE} cannot load its native addon on ${process.platform}-${process.arch} (${library}, ${runtime}).`,
      `Reason: ${(cause as Error).message.trim()}`,
      remedy(here, library),
    ].join("\n");
    throw Object.assign(new Error(message, { cause }), { code: "ERR_NATS_NATIVE_LOAD" });
  }
}
