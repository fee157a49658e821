// Checks of Markdown pages: that their TypeScript compiles, and that their links lead somewhere.
import { existsSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join, relative, resolve } from "node:path";
import ts from "typescript";
import { root } from "./command.mjs";

/**
 * @typedef {object} Token
 * @property {string} type
 * @property {string} info
 * @property {string} content
 * @property {[number, number] | null} map
 * @property {Token[] | null} children
 * @property {(name: string) => string | null} attrGet
 */

/** @type {{ parse(text: string, env: object): Token[] }} */
const markdown = createRequire(import.meta.url)("markdown-it")();

/** What every block may use without declaring it. */
const GIVEN = `
  declare const nc: import("nats-native").NatsConnection;
  declare const js: import("nats-native").JetStreamClient;
  declare const jsm: import("nats-native").JetStreamManager;
  declare const consumer: import("nats-native").Consumer;
  declare const msg: import("nats-native").JsMsg;
`;

/** @param {string} page */
const parse = (page) => markdown.parse(readFileSync(page, "utf8"), {});

/**
 * The anchors that GitHub gives a page's headings.
 * @param {string} page
 */
function anchors(page) {
  return parse(page)
    .filter((_, index, tokens) => tokens[index - 1]?.type === "heading_open")
    .map(({ children }) => (children ?? []).map(({ content }) => content).join(""))
    .map((title) =>
      title
        .toLowerCase()
        .replace(/[^\p{L}\p{N}_ -]/gu, "")
        .replaceAll(" ", "-"),
    );
}

/**
 * Links to other sites are not followed.
 * @param {string} page
 * @returns {string[]} A line for each fault.
 */
export function brokenLinks(page) {
  return parse(page)
    .flatMap(({ children }) => children ?? [])
    .flatMap((token) => token.attrGet("href") ?? token.attrGet("src") ?? [])
    .filter((link) => {
      if (/^[a-z]+:/.test(link)) return false;
      const [path, anchor] = link.split("#").map(decodeURIComponent);
      const target = path ? resolve(dirname(page), path) : page;
      if (!existsSync(target)) return true;
      return anchor !== undefined && target.endsWith(".md") && !anchors(target).includes(anchor);
    })
    .map((link) => `${relative(root, page)}: the link to ${link} leads nowhere`);
}

/**
 * Compiles each `ts` block as a module of its own, against the source in lib/.
 * @param {string[]} pages
 * @returns {{ blocks: number, faults: string[] }}
 */
export function checkCode(pages) {
  /** @type {Map<string, { page: string, text: string }>} By a name inside the package that no real file has. */
  const modules = new Map();
  /** @param {string} name */
  const virtual = (name) => join(root, "docs", name).replaceAll("\\", "/");
  for (const page of pages) {
    for (const { type, info, content, map } of parse(page)) {
      if (type !== "fence" || !/^(ts|typescript)\b/.test(info) || !map) continue;
      // Padded, so that its lines keep the page's numbers.
      modules.set(virtual(`block-${modules.size}.mts`), { page, text: "\n".repeat(map[0] + 1) + content });
    }
  }
  const blocks = modules.size;
  modules.set(virtual("given.d.ts"), { page: "the given names", text: GIVEN });

  const { config } = ts.readConfigFile(join(root, "tsconfig.scripts.json"), ts.sys.readFile);
  const { options } = ts.parseJsonConfigFileContent(config, ts.sys, root);
  const host = ts.createCompilerHost(options);
  host.readFile = (name) => modules.get(name)?.text ?? ts.sys.readFile(name);
  const program = ts.createProgram([...modules.keys()], options, host);
  const faults = [...modules].flatMap(([name, { page }]) => {
    const file = program.getSourceFile(name);
    const found = [...program.getSyntacticDiagnostics(file), ...program.getSemanticDiagnostics(file)];
    return found.map(({ start = 0, messageText }) => {
      const line = (file?.getLineAndCharacterOfPosition(start).line ?? 0) + 1;
      return `${relative(root, page)}:${line}: ${ts.flattenDiagnosticMessageText(messageText, "\n")}`;
    });
  });
  return { blocks, faults };
}
