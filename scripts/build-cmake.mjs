// Usage: npm run build:cmake [-- --sanitize=address,undefined | --sanitize=thread]
import { parseArgs } from "node:util";
import { cmakeBuild } from "./lib/cmake.mjs";
import { main } from "./lib/command.mjs";
import { installPackages } from "./lib/packages.mjs";

await main(async () => {
  const { values } = parseArgs({ options: { sanitize: { type: "string" } } });
  installPackages();
  console.log((await cmakeBuild(values)).addon);
});
