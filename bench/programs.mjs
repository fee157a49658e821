// The benchmark's other programs: its own in C, and Bun.
import { execFileSync } from "node:child_process";
import { mkdirSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { buildInputs } from "../deps/build-inputs.mjs";
import { stalePackages } from "../scripts/lib/packages.mjs";

const root = fileURLToPath(new URL("..", import.meta.url));

/**
 * @param {string} name
 * @param {string[]} [libraries] Further sources.
 * @param {string[]} [flags]
 * @returns {string} The program's path.
 */
function build(name, libraries = [], flags = []) {
  const program = join(root, ".cache", "bench", name);
  const sources = [`bench/${name}.c`, ...libraries];
  const built = statSync(program, { throwIfNoEntry: false })?.mtimeMs ?? 0;
  if (sources.every((source) => statSync(join(root, source)).mtimeMs < built)) return program;

  console.error(`Compiling ${sources[0]}`);
  mkdirSync(dirname(program), { recursive: true });
  execFileSync(process.env.CC ?? "cc", ["-O3", ...flags, ...sources, "-o", program], {
    cwd: root,
    stdio: "inherit",
  });
  return program;
}

/** From the packages that the checks of the tarball use. */
export function bunCommand() {
  const tools = join(root, "test/package/tools");
  if (stalePackages(tools).length > 0)
    execFileSync("npm", ["ci", "--ignore-scripts", "--include=dev"], { cwd: tools });
  return ["env", "DO_NOT_TRACK=1", join(tools, "node_modules/@oven/bun-linux-x64/bin/bun"), "--no-install"];
}

export const buildPacer = () => build("pacer");

/** Against the patched cnats, without TLS. */
export function buildLimit() {
  const { cnats_sources, cnats_defines } = buildInputs(process.platform === "darwin" ? "mac" : "linux");
  const defines = cnats_defines.filter((name) => name !== "NATS_HAS_TLS").map((name) => `-D${name}`);
  return build("limit", cnats_sources, ["-w", "-pthread", "-Ideps/cnats/src", ...defines]);
}
