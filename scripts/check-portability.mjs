// Compiles cnats and native/ for macOS and Windows with Zig's headers, and keeps nothing. It finds a
// missing header or function long before those systems run the code. It does not link, and is not MSVC.
import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { buildInputs, localNodeDir } from "../deps/build-inputs.mjs";
import { SetupError } from "../deps/download.mjs";
import { obtainCnats } from "../deps/obtain-cnats.mjs";
import { main, root } from "./lib/command.mjs";
import { temporaryDirectory } from "./lib/reaper.mjs";
import { zig } from "./lib/zig.mjs";

const SYSTEMS = { mac: "aarch64-macos.11.0", win: "x86_64-windows-gnu" };

await main(async () => {
  const nodeDir = localNodeDir();
  if (!nodeDir) throw new SetupError("Node's headers are not installed. Set npm_config_nodedir.");
  await obtainCnats();
  const compiler = await zig();
  const scratch = temporaryDirectory();
  const failed = [];
  for (const [os, triple] of Object.entries(SYSTEMS)) {
    const inputs = buildInputs(os);
    const includes = [...inputs.cnats_includes, ...inputs.addon_includes, join(nodeDir, "include/node")];
    const common = [
      ...["-target", triple, "-g0", "-w", "-fno-sanitize=all", "-c", "-o", join(scratch.path, "out.o")],
      ...[...inputs.cnats_defines, ...inputs.addon_defines].map((name) => `-D${name}`),
      ...includes.map((dir) => `-I${dir}`),
    ];
    for (const file of [...inputs.cnats_sources, ...inputs.addon_sources]) {
      const language = file.endsWith(".c") ? ["cc"] : ["c++", "-std=c++17"];
      const { status } = spawnSync(compiler, [...language, ...common, file], { cwd: root, stdio: "inherit" });
      if (status !== 0) failed.push(`${file} (${triple})`);
    }
  }
  scratch.remove();
  if (failed.length > 0) throw new SetupError(`These do not compile:\n${failed.join("\n")}`);
  console.log(`The sources compile for ${Object.values(SYSTEMS).join(" and ")}.`);
});
