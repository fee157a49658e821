// Node finds the named exports of a CommonJS module by reading its text, and can miss some.
import { createRequire } from "node:module";

const required = createRequire(import.meta.url)(process.argv[2]);
const imported = await import(process.argv[2]);
const names = Object.keys(required);
const missing = names.filter((name) => imported[name] !== required[name]);
console.log(JSON.stringify({ count: names.length, missing }));
