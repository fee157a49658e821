// Usage: node scripts/format.mjs [--check] [files]
// Formats C++ with clang-format and the rest with Prettier; all of the project unless files are named.
import { join } from "node:path";
import { parseArgs } from "node:util";
import { listFiles } from "../deps/source-tree.mjs";
import { main, root, run, runTool } from "./lib/command.mjs";

/** @param {string} path */
const isCpp = (path) => /\.(cc|h)$/.test(path);

await main(() => {
  const { values, positionals } = parseArgs({
    options: { check: { type: "boolean" } },
    allowPositionals: true,
  });
  const everything = [
    ".",
    ...listFiles(join(root, "native"))
      .map((path) => `native/${path}`)
      .filter(isCpp),
  ];
  const files = positionals.length > 0 ? positionals : everything;
  const cpp = files.filter(isCpp);
  const others = files.filter((path) => !isCpp(path));

  if (others.length > 0) {
    const mode = values.check ? "--check" : "--write";
    runTool("prettier/bin/prettier.cjs", [mode, "--log-level=warn", "--ignore-unknown", ...others]);
  }
  if (cpp.length > 0) {
    const mode = values.check ? ["--dry-run", "--Werror"] : ["-i"];
    run(process.env.CLANG_FORMAT ?? "clang-format", [...mode, ...cpp]);
  }
});
