// Finds the compiled addon and loads it, or says why that failed and what to do.
import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { basename, dirname, join, resolve, sep } from "node:path";
import { familySync, versionSync } from "detect-libc";
import { VERSION } from "../util/version";

const PACKAGE = "nats-native";
const SYSTEM = `${process.platform}-${process.arch}`;

function exists(path: string): boolean {
  try {
    return existsSync(path);
  } catch {
    return false; // Node's permission model throws for a path that may not be read.
  }
}

/** An ES module bundle has no `__dirname`. Turbopack and Bun's executables give one that does not exist. */
const here = typeof __dirname === "string" && exists(__dirname) ? __dirname : undefined;

/** The package's directory, or nothing in a bundle. */
function ownDirectory(): string | undefined {
  if (!here || basename(here) !== "binding") return undefined;
  // File tracers, such as those of Next.js and Vercel, deploy what is named by a literal path from __dirname.
  const [prebuilds] = [
    join(__dirname, "../../prebuilds"),
    join(__dirname, "../../build/Release/nats_native.node"),
    join(__dirname, "../../package.json"), // A bundle finds the deployed package by it.
  ];
  return dirname(prebuilds);
}

/** Where a bundle looks: beside itself, and in the installed package. */
function bundleDirectories(): string[] {
  const bundle = here ?? dirname(resolve(process.argv[1] ?? "bundle.js"));
  try {
    return [bundle, dirname(createRequire(bundle + sep).resolve(`${PACKAGE}/package.json`))];
  } catch {
    return [bundle];
  }
}

/** Only the prebuilds for Linux are tagged with one. */
function libc(): string {
  return process.env.LIBC || familySync() || "glibc";
}

/** Sets a property, and returns the function that puts back what was there. */
function override(target: object, name: string, value: unknown): () => void {
  const had = Object.hasOwn(target, name);
  const before: unknown = Reflect.get(target, name);
  Reflect.set(target, name, value);
  return () => void (had ? Reflect.set(target, name, before) : Reflect.deleteProperty(target, name));
}

/** Loads node-gyp-build, which reads its settings only at that moment. */
function nodeGypBuild(): { path(directory: string): string } {
  const realRequire = createRequire(process.execPath);
  const undo = [
    // Without this it looks for a file of Alpine's, which `--permission` forbids.
    override(process.env, "LIBC", libc()),
    // These give it a `require` in place of a bundle's. That of a single executable prints a warning for any file.
    override(globalThis, "__webpack_require__", realRequire),
    override(globalThis, "__non_webpack_require__", realRequire),
  ];
  try {
    // eslint-disable-next-line @typescript-eslint/no-require-imports -- an import would load it too early
    return require("node-gyp-build") as ReturnType<typeof nodeGypBuild>;
  } finally {
    for (const restore of undo) restore();
  }
}

/** node-gyp-build chooses the binary for this system in each directory, and also looks beside the executable. */
function findAddon(): string {
  const own = ownDirectory();
  const directories = own ? [own] : bundleDirectories();
  const chooser = nodeGypBuild();
  for (const directory of directories) {
    try {
      const file = chooser.path(directory);
      // A bundle's directory may hold the application's own addon.
      if (/^nats[-_]native\./.test(basename(file))) return file;
    } catch {
      // This directory has no binary for this system.
    }
  }
  throw new Error(`there is no prebuild for this system in ${directories.join(" or ")}`);
}

function describeHost(): string {
  const library =
    process.platform === "linux" && [libc(), libc() === "glibc" && versionSync()].filter(Boolean).join(" ");
  const other = ["Bun", "Deno", "Electron"].find((name) => process.versions[name.toLowerCase()]);
  const runtime = `${other ?? "Node.js"} ${process.versions[other?.toLowerCase() ?? "node"]}`;
  return `${SYSTEM} (${[library, runtime].filter(Boolean).join(", ")})`;
}

function remedy({ code }: NodeJS.ErrnoException): string {
  if (code === "ERR_DLOPEN_DISABLED")
    return "Start Node with --allow-addons if it has --permission, and without --no-addons.";
  if (process.env.NATS_NATIVE_ADDON) return "Correct NATS_NATIVE_ADDON, which names that file, or unset it.";
  if (process.versions.deno)
    return "Deno needs --allow-ffi, --allow-read, --allow-env and --allow-sys for it.";
  const own = ownDirectory();
  if (!own) {
    return (
      `Mark ${PACKAGE} as external in the bundler (Next.js: serverExternalPackages) and install it beside the ` +
      `bundle, or copy node_modules/${PACKAGE}/prebuilds into the directory of the bundle or executable.`
    );
  }
  return `Compile it on this system, which needs a C++17 compiler, make and Python:\n  npm run compile --prefix "${own}"`;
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
    const message = [
      `${PACKAGE} cannot load its native addon on ${describeHost()}.`,
      `Reason: ${(cause as Error).message.trim()}`,
      remedy(cause as Error),
    ].join("\n");
    throw Object.assign(new Error(message, { cause }), { code: "ERR_NATS_NATIVE_LOAD" });
  }
}
