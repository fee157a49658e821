// Usage: npm run tidy [-- files]
// Runs clang-tidy on the addon's sources, with the compile commands of the cmake-js build.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { availableParallelism } from "node:os";
import { buildInputs } from "../deps/build-inputs.mjs";
import { SetupError } from "../deps/download.mjs";
import { cmakeBuild } from "./lib/cmake.mjs";
import { main, root, run } from "./lib/command.mjs";

const clangTidy = process.env.CLANG_TIDY ?? "clang-tidy";

await main(async () => {
  run(clangTidy, ["--version"], { stdio: "ignore" });
  const { dir } = await cmakeBuild({ compile: false });
  const pending = process.argv.length > 2 ? process.argv.slice(2) : buildInputs("linux").addon_sources;
  /** @type {string[]} */
  const failed = [];

  async function work() {
    for (let file; (file = pending.shift());) {
      const child = spawn(clangTidy, ["--quiet", "-p", dir, file], { cwd: root });
      let output = "";
      for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (output += text));
      const [status] = await once(child, "close");
      if (status === 0) continue;
      console.error(output);
      failed.push(file);
    }
  }

  await Promise.all(Array.from({ length: availableParallelism() }, work));
  if (failed.length > 0) throw new SetupError(`clang-tidy objects to ${failed.sort().join(", ")}.`);
});
