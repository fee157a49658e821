// Usage: npm run compile --prefix node_modules/nats-native
// Compiles the addon of an installed package, on a system that no prebuild fits.
import { copyFileSync, existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import { buildAddon, PACKED_GYP_FILE } from "./lib/build.mjs";
import { main, root } from "./lib/command.mjs";

const gypFile = join(root, "binding.gyp");

await main(async () => {
  if (existsSync(gypFile)) return buildAddon();
  copyFileSync(PACKED_GYP_FILE, gypFile);
  await buildAddon().finally(() => rmSync(gypFile));
});
