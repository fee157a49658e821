// The ESLint rule for the imports of lib/. Imports of types count too, which eslint-plugin-import's no-cycle ignores.
import { existsSync, readFileSync } from "node:fs";
import { dirname, relative, resolve, sep } from "node:path";
import ts from "typescript";

/** From the top down. A folder may import the folders of later rows, and none of its own row. */
const LAYERS = [
  ["index.ts", "otel", "testing"],
  ["api"],
  ["patterns/group"],
  ["patterns/worker", "patterns/feed"],
  ["patterns/dead-letters", "patterns/dedupe"],
  ["patterns/send"],
  ["patterns"],
  ["client/jetstream"],
  ["client/connection"],
  ["binding", "client/compat"],
  ["util"],
  ["binding/errors"],
];

/**
 * Modules that only some folders may import.
 * @type {[RegExp, string[]][]}
 */
const RESTRICTED = [
  [/^@nats-io\/[^/]+\/./, ["client/compat"]],
  [/^binding\/layout$/, ["binding"]],
  [/^binding\/(?!errors\/)/, ["binding", "client/connection", "index.ts"]],
  [
    /^client\/connection\/(?!(core|message|headers|diagnostics|log)$)/,
    ["client/connection", "api", "index.ts"],
  ],
];

/** @param {string} folder */
const layerOf = (folder) => LAYERS.findIndex((row) => row.includes(folder));

/**
 * The folder of a file, to two levels.
 * @param {string} name
 */
function folderOf(name) {
  const [top, second, ...rest] = name.split("/");
  return rest.length > 0 ? `${top}/${second}` : top;
}

/**
 * @param {string} lib The directory of the sources.
 * @returns {import("eslint").Rule.RuleModule}
 */
export function importRule(lib) {
  /** @param {string} file */
  const nameOf = (file) => relative(lib, file).replaceAll(sep, "/");

  /**
   * @param {string} file
   * @param {string} specifier
   * @returns {string | undefined}
   */
  function problemWith(file, specifier) {
    const target = resolveImport(file, specifier);
    const name = target ? nameOf(target).replace(/\.ts$/, "") : specifier;
    const from = folderOf(nameOf(file));
    if (layerOf(from) < 0) return `Add ${from} to the layers in scripts/lib/import-rule.mjs.`;
    const allowed = RESTRICTED.find(([pattern]) => pattern.test(name))?.[1];
    if (allowed && !allowed.includes(from)) return `Only ${allowed.join(", ")} may import ${name}.`;
    if (!target) return undefined;
    const to = folderOf(nameOf(target));
    if (to !== from) return layerOf(to) > layerOf(from) ? undefined : `${from} may not import ${to}.`;
    const cycle = chainOfImports(target, file, new Set());
    return cycle && `Import cycle: ${[file, ...cycle].map(nameOf).join(" -> ")}.`;
  }

  return {
    meta: { type: "problem", schema: [] },
    create: (context) => ({
      Program() {
        const { filename, sourceCode } = context;
        for (const { fileName, pos } of importsOf(sourceCode.text)) {
          const message = problemWith(filename, fileName);
          if (message) context.report({ loc: sourceCode.getLocFromIndex(pos), message });
        }
      },
    }),
  };
}

/** @param {string} source */
function importsOf(source) {
  return ts.preProcessFile(source, true, true).importedFiles;
}

/**
 * The file that a relative import names.
 * @param {string} file
 * @param {string} specifier
 */
function resolveImport(file, specifier) {
  if (!specifier.startsWith(".")) return undefined;
  const base = resolve(dirname(file), specifier.replace(/\.js$/, ""));
  return [`${base}.ts`, resolve(base, "index.ts")].find(existsSync);
}

/**
 * The files by which one imports another, both included.
 * @param {string} from
 * @param {string} to
 * @param {Set<string>} seen
 * @returns {string[] | undefined}
 */
function chainOfImports(from, to, seen) {
  if (from === to) return [to];
  if (seen.has(from)) return undefined;
  seen.add(from);
  for (const { fileName } of importsOf(readFileSync(from, "utf8"))) {
    const next = resolveImport(from, fileName);
    const rest = next && chainOfImports(next, to, seen);
    if (rest) return [from, ...rest];
  }
  return undefined;
}
