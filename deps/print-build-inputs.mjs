// Usage: node deps/print-build-inputs.mjs <list> <linux | mac | win>
// Prints one of the lists of build-inputs.mjs, an item a line, for gyp and CMake.
import { buildInputs } from "./build-inputs.mjs";

const [name, os] = process.argv.slice(2);
const inputs = buildInputs(os);
if (!os || !Object.hasOwn(inputs, name)) {
  throw new Error(`Expected one of ${Object.keys(inputs).join(", ")}, then the target system.`);
}
console.log(inputs[name].join("\n"));
