import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import ts from "typescript";
import { root } from "../../scripts/lib/command.mjs";
import { cleanup } from "./cleanup.js";
import { type Fixture, type FixtureOptions, startFixture } from "./fixture.js";
import { type NatsServer, startServer } from "./server.js";

const markdown = createRequire(import.meta.url)("markdown-it")();

/** A fenced block of a page. */
export interface Block {
  /** The text of the nearest heading above it. */
  heading: string;
  language: string;
  code: string;
}

export interface ProgramOptions extends FixtureOptions {
  /** A fresh one by default. */
  server?: NatsServer;
  /** Declares `nc`, `js` and `jsm` before the blocks, and drains `nc` after them. */
  connected?: boolean;
}

const CONNECT = `import * as given from "nats-native";
const nc = await given.connect({ servers: process.env.NATS_URL });
const js = given.jetstream(nc);
const jsm = await given.jetstreamManager(nc);`;

/** The fenced blocks of a page, such as "docs/feeds.md", in order. */
export function blocksOf(page: string): Block[] {
  const tokens = markdown.parse(readFileSync(join(root, page), "utf8"), {});
  let heading = "";
  return tokens.flatMap(({ type, info, content }, index) => {
    if (type === "heading_open") heading = tokens[index + 1].content;
    return type === "fence" ? [{ heading, language: info.split(" ")[0], code: content }] : [];
  });
}

/**
 * Starts the TypeScript and JavaScript among these blocks as one ES module, in a child process. The server's address
 * is in `NATS_URL`, and also takes the place of port 4222 on this host in the code.
 */
export async function startBlocks(blocks: Block[], options: ProgramOptions = {}): Promise<Fixture> {
  const code = blocks.filter(({ language }) => /^(ts|js|mjs)$/.test(language)).map((block) => block.code);
  if (code.length === 0) throw new Error("None of these blocks is TypeScript or JavaScript.");
  const { url, port } = options.server ?? (await startServer());
  const source = (options.connected ? [CONNECT, ...code, "await nc.drain();"] : code)
    .join("\n")
    .replace(/(localhost|127\.0\.0\.1):4222/g, `127.0.0.1:${port}`);
  if (!options.connected && !source.includes(`:${port}`) && !source.includes("NATS_URL"))
    throw new Error(
      "These blocks must name localhost:4222 or read NATS_URL, or they would miss the test's server.",
    );
  const compilerOptions = { module: ts.ModuleKind.ESNext, target: ts.ScriptTarget.ES2022 };

  // Inside the package, where "nats-native" resolves.
  mkdirSync(join(root, ".cache"), { recursive: true });
  const directory = mkdtempSync(join(root, ".cache", "page-"));
  cleanup(() => rmSync(directory, { recursive: true, force: true }));
  const script = join(directory, "page.mjs");
  writeFileSync(script, ts.transpileModule(source, { compilerOptions }).outputText);
  return startFixture(script, { ...options, env: { NATS_URL: url, ...options.env } });
}

/** Runs such a program to its end. */
export async function runBlocks(blocks: Block[], options?: ProgramOptions) {
  return (await startBlocks(blocks, options)).result();
}
