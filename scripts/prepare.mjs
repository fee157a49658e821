// npm's `prepare` step, which is the last to run before a clone or a git URL is packed. It leaves
// what the package carries and git does not: the patched cnats source, and dist/.
import { obtainCnats } from "../deps/obtain-cnats.mjs";
import { buildLib } from "./lib/build.mjs";
import { main } from "./lib/command.mjs";

await main(async () => {
  await obtainCnats();
  buildLib();
});
