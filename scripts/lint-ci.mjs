// Checks the GitHub workflows with actionlint, and .ci/run with ShellCheck.
import { join } from "node:path";
import { main, run } from "./lib/command.mjs";
import { condaPrefix } from "./lib/tools.mjs";

await main(async () => {
  const bin = join(await condaPrefix("actionlint=1.7", "shellcheck"), "bin");
  run(join(bin, "actionlint"), ["-shellcheck", join(bin, "shellcheck")]);
  run(join(bin, "shellcheck"), [".ci/run"]);
});
