import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import ts from "typescript";
import { beforeAll, expect, test } from "vitest";
import { runFixture, startServer } from "../support/index.js";

// TypeScript names files with forward slashes everywhere.
const inTypes = (name: string) =>
  fileURLToPath(new URL(`types/${name}`, import.meta.url)).replaceAll("\\", "/");
const service = readFileSync(inTypes("service.ts"), "utf8");
const migrated = service.replace(/@nats-io\/(transport-node|jetstream)/g, "nats-native");
const PACKAGES = ["nats-native", "@nats-io/transport-node", "transport-node-3.5", "@nats-io/jetstream"];
/** What nats.js 3.5 adds for the authors of transports. */
const INTERNAL = [
  "debugFrame",
  "ensureError",
  "getTransportFactory",
  "quoteServerLine",
  "reportCallbackError",
  "stripTrailingDot",
  "tlsUpgradeError",
];
const imports = PACKAGES.map((name) => `import "${name}";`).join("\n");

/** Sources that exist only here. The extension decides between `import` and `require`. */
const SOURCES = new Map([
  [inTypes("migrated.mts"), migrated],
  [inTypes("migrated.cts"), migrated],
  [inTypes("imports.mts"), imports],
  [inTypes("imports.cts"), imports],
]);

let program: ts.Program;
beforeAll(() => {
  const { options } = ts.convertCompilerOptionsFromJson(
    {
      strict: true,
      module: "node16",
      target: "es2022",
      lib: ["es2023", "esnext.disposable"],
      types: ["node"],
    },
    ".",
  );
  const host = ts.createCompilerHost(options);
  host.readFile = (path) => SOURCES.get(path) ?? ts.sys.readFile(path);
  program = ts.createProgram(
    [inTypes("service.ts"), inTypes("assignable.ts"), ...SOURCES.keys()],
    options,
    host,
  );
});

function problemsIn(file: ts.SourceFile): string[] {
  return [...program.getSyntacticDiagnostics(file), ...program.getSemanticDiagnostics(file)].map(
    ({ messageText, start = 0 }) =>
      `${file.fileName}:${file.getLineAndCharacterOfPosition(start).line + 1} ${ts.flattenDiagnosticMessageText(messageText, "\n")}`,
  );
}

test.each(["service.ts", "migrated.mts", "migrated.cts", "assignable.ts"])("%s compiles", (name) => {
  expect(problemsIn(program.getSourceFile(inTypes(name))!)).toEqual([]);
});

test("the published declarations compile without skipLibCheck", () => {
  const dist = new URL("../../dist/", import.meta.url);
  const published = program
    .getSourceFiles()
    .filter(({ fileName }) => fileName.startsWith(fileURLToPath(dist).replaceAll("\\", "/")));
  expect(published.length).toBeGreaterThan(10);
  expect(published.flatMap(problemsIn)).toEqual([]);
});

test.each(["imports.mts", "imports.cts"])("every value and type of nats.js is declared for %s", (name) => {
  const checker = program.getTypeChecker();
  const [ours, ...theirs] = program.getSourceFile(inTypes(name))!.statements.map((statement) => {
    const module = checker.getSymbolAtLocation((statement as ts.ImportDeclaration).moduleSpecifier)!;
    return checker.getExportsOfModule(module).flatMap((symbol) => {
      const { flags } = symbol.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(symbol) : symbol;
      return (["Value", "Type"] as const)
        .filter((kind) => flags & ts.SymbolFlags[kind])
        .map((kind) => `${kind} ${symbol.name}`);
    });
  });
  expect(theirs.flat()).toEqual(expect.arrayContaining(["Value connect", "Type JsMsg"]));
  expect(
    theirs
      .flat()
      .filter((each) => !ours.includes(each))
      .sort(),
  ).toEqual(INTERNAL.map((name) => `Value ${name}`));
});

test("at run time every export is there, and every class is nats.js's own, so instanceof holds", async () => {
  const { stdout, stderr } = await runFixture(new URL("fixtures/exports.mjs", import.meta.url));
  const expected = {
    missing: INTERNAL,
    replaced: [
      "buildAuthenticator",
      "connect",
      "credsAuthenticator",
      "errors",
      "jetstream",
      "jetstreamManager",
      "jwtAuthenticator",
      "nkeyAuthenticator",
      "wsconnect",
    ],
  };
  expect(stderr).toBe("");
  expect(JSON.parse(stdout)).toEqual({ import: expected, require: expected });
});

test("errors match this package's classes and any CommonJS copy's, but an ES module build's only by name", async () => {
  const server = await startServer({ jetstream: false });
  const fixture = new URL("fixtures/error-classes.mjs", import.meta.url);
  const { stdout, stderr } = await runFixture(fixture, { args: [server.url] });
  expect(stderr).toBe("");
  // docs/migration.md has this table.
  expect(JSON.parse(stdout)).toEqual({ own: true, commonJs: true, esModule: false, esModuleName: true });
});
