// Rewrites the generated files. A test fails when they are out of date.
import { writeFileSync } from "node:fs";
import { generatedFiles } from "./lib/generated.mjs";

for (const [path, text] of generatedFiles()) writeFileSync(path, text);
