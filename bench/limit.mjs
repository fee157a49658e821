// Compiles limit.c against the patched cnats, without TLS.
import { execFileSync } from "node:child_process";
import { mkdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { buildInputs } from "../deps/build-inputs.mjs";

const root = fileURLToPath(new URL("..", import.meta.url));

/** @returns {string} The program's path. */
export function buildLimit() {
  const program = join(root, ".cache", "bench", "limit");
  const { cnats_sources, cnats_defines } = buildInputs(process.platform === "darwin" ? "mac" : "linux");
  const sources = ["bench/limit.c", ...cnats_sources];
  const built = statSync(program, { throwIfNoEntry: false })?.mtimeMs ?? 0;
  if (sources.every((source) => statSync(join(root, source)).mtimeMs < built)) return program;

  console.error("Compiling the C program");
  mkdirSync(join(program, ".."), { recursive: true });
  const defines = cnats_defines.filter((name) => name !== "NATS_HAS_TLS").map((name) => `-D${name}`);
  const flags = ["-O3", "-w", "-pthread", "-Ideps/cnats/src", ...defines];
  execFileSync(process.env.CC ?? "cc", [...flags, ...sources, "-o", program], {
    cwd: root,
    stdio: "inherit",
  });
  return program;
}
