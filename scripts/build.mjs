// Usage: npm run build [-- addon | lib]
import { SetupError } from "../deps/download.mjs";
import { buildAddon, buildLib } from "./lib/build.mjs";
import { main } from "./lib/command.mjs";
import { installPackages } from "./lib/packages.mjs";

await main(async () => {
  const [only] = process.argv.slice(2);
  if (only && only !== "addon" && only !== "lib") {
    throw new SetupError(`Cannot build "${only}": name addon, lib, or nothing for both.`);
  }
  installPackages();
  if (only !== "lib") await buildAddon();
  if (only !== "addon") buildLib();
});
