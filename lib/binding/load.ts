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

/** Where a bundle looks: beside itself, beside the executable, and in the installed package. */
function bundleDirectories(): string[] {
  const bundle = here ?? dirname(resolve(process.argv[1] ?? "bundle.js"));
  const beside = [bundle, dirname(process.execPath)];
  try {
    return [...beside, dirname(createRequire(bundle + sep).resolve(`${PACKAGE}/package.json`))];
  } catch {
    return beside;
  }
}

function libc(): string | undefined {
  return process.platform === "linux" ? process.env.LIBC || familySync() || "glibc" : undefined;
}

function findAddon(): string {
  const own = ownDirectory();
  const directories = own ? [own] : bundleDirectories();
  const prebuild = `prebuilds/${SYSTEM}/${[PACKAGE, libc(), "node"].filter(Boolean).join(".")}`;
  const compiled = process.env.PREBUILDS_ONLY ? [] : ["build/Release/nats_native.node"];
  const files = [...compiled, prebuild, `prebuilds/local/${PACKAGE}.node`];
  const found = directories.flatMap((directory) => files.map((file) => join(directory, file))).find(exists);
  if (!found) throw new Error(`there is no ${prebuild} in ${[...new Set(directories)].join(" or ")}`);
  return found;
}

function describeHost(): string {
  const library = [libc(), libc() === "glibc" && versionSync()].filter(Boolean).join(" ");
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
