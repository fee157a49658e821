// npm's `prepare` step, which is the last to run before a clone or a git URL is packed. It leaves what the package
// carries and git does not: the patched cnats source, dist/, and an addon that runs on this system.
import { copyFileSync, cpSync, existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import { obtainCnats } from "../deps/obtain-cnats.mjs";
import { buildAddon, buildLib, PACKED_GYP_FILE } from "./lib/build.mjs";
import { main, root } from "./lib/command.mjs";

await main(async () => {
  await obtainCnats();
  buildLib();
  copyFileSync(join(root, "binding.gyp"), PACKED_GYP_FILE);

  // build/ is not packed, or every release would carry an addon that displaces the prebuilds.
  const system = join(root, `prebuilds/${process.platform}-${process.arch}`);
  // node-gyp-build takes a directory that names two architectures only if none names just one.
  const local = `${system}+local`;
  rmSync(local, { recursive: true, force: true });
  if (existsSync(system)) return;
  await buildAddon();
  cpSync(join(root, "build/Release/nats_native.node"), join(local, "nats-native.node"));
});
