// Usage: npm run docs:check [-- pages]
// Type-checks the code and follows the links of README.md and docs/*.md, or of the named pages.
import { readdirSync } from "node:fs";
import { join, resolve } from "node:path";
import { SetupError } from "../deps/download.mjs";
import { main, root } from "./lib/command.mjs";
import { brokenLinks, checkCode } from "./lib/pages.mjs";

await main(() => {
  const topics = readdirSync(join(root, "docs")).filter((name) => name.endsWith(".md"));
  const all = ["README.md", ...topics.map((name) => `docs/${name}`)];
  const pages = (process.argv.length > 2 ? process.argv.slice(2) : all).map((page) => resolve(root, page));
  const code = checkCode(pages);
  const faults = [...code.faults, ...pages.flatMap(brokenLinks)];
  if (faults.length > 0) throw new SetupError(["The docs have faults.", ...faults].join("\n"));
  console.log(`Checked ${pages.length} pages with ${code.blocks} blocks of TypeScript.`);
});
