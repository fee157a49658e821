// Finds the compiled addon and loads it, or says why that failed and what to do.
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join, resolve, sep } from "node:path";
import { VERSION } from "../util/version";

const PACKAGE = "nats-native";

/** The package's directory, or nothing in a bundle, where two levels up may be another project. */
function ownDirectory(): string | undefined {
  if (typeof __dirname !== "string") return undefined;
  // File tracers, such as those of Next.js and Vercel, deploy what is named by a literal path from __dirname.
  const [manifest] = [
    join(__dirname, "../../package.json"),
    join(__dirname, "../../prebuilds"),
    join(__dirname, "../../build/Release/nats_native.node"),
  ];
  if (!existsSync(manifest)) return undefined;
  const { name } = JSON.parse(readFileSync(manifest, "utf8")) as { name?: unknown };
  return name === PACKAGE ? dirname(manifest) : undefined;
}

/** An ES module bundle has no `__dirname`, and Turbopack makes one up. The main script then stands in. */
function bundleDirectory(): string {
  if (typeof __dirname === "string" && existsSync(__dirname)) return __dirname;
  return dirname(resolve(process.argv[1] ?? "bundle.js"));
}

/** The directory with `prebuilds/` or `build/` that serves a bundle: its own, or the installed package. */
function addonDirectoryFor(bundle: string): string {
  if (readdirSync(bundle).includes("prebuilds")) return bundle;
  try {
    return dirname(createRequire(bundle + sep).resolve(`${PACKAGE}/package.json`));
  } catch (cause) {
    throw new Error(`it was bundled into ${bundle}, where there is no prebuilds directory`, { cause });
  }
}

function findAddon(): string {
  // eslint-disable-next-line @typescript-eslint/no-require-imports -- it has no types
  const gypBuild = require("node-gyp-build/node-gyp-build.js") as { resolve(dir: string): string };
  return gypBuild.resolve(ownDirectory() ?? addonDirectoryFor(bundleDirectory()));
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

function remedy(library: string): string {
  if (process.env.NATS_NATIVE_ADDON) return "Correct NATS_NATIVE_ADDON, which names that file, or unset it.";
  if (process.versions.deno)
    return "Deno needs --allow-ffi, --allow-read, --allow-env and --allow-sys for it.";
  if (!ownDirectory()) {
    return (
      `Mark ${PACKAGE} as external in the bundler (Next.js: serverExternalPackages) and install it beside the ` +
      `bundle, or copy node_modules/${PACKAGE}/prebuilds into the bundle's directory.`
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
  try {
    const chosen = process.env.NATS_NATIVE_ADDON;
    const path = chosen ? resolve(chosen) : findAddon();
    // Not the global require, which bundlers replace.
    const addon = createRequire(path)(path) as { version?: string };
    // The two share memory, whose layout may differ between versions.
    if (addon.version !== VERSION) throw new Error(`${path} was not built for version ${VERSION}`);
    return addon;
  } catch (cause) {
    const library = libc();
    const runtime = otherRuntime() ?? `Node.js ${process.versions.node}`;
    const message = [
      `${PACKAGE} cannot load its native addon on ${process.platform}-${process.arch} (${library}, ${runtime}).`,
      `Reason: ${(cause as Error).message.trim()}`,
      remedy(library),
    ].join("\n");
    throw Object.assign(new Error(message, { cause }), { code: "ERR_NATS_NATIVE_LOAD" });
  }
}
