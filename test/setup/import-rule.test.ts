import { fileURLToPath } from "node:url";
import { Linter } from "eslint";
import tseslint from "typescript-eslint";
import { expect, test } from "vitest";
import { importRule } from "../../scripts/lib/import-rule.mjs";

const lib = fileURLToPath(new URL("../../lib/", import.meta.url));

function problems(file: string, specifier: string): string[] {
  const config = {
    files: ["**/*.ts"],
    languageOptions: { parser: tseslint.parser },
    plugins: { local: { rules: { imports: importRule(lib) } } },
    rules: { "local/imports": "error" as const },
  };
  const source = `import type { A } from "${specifier}";`;
  return new Linter({ cwd: lib }).verify(source, config, lib + file).map(({ message }) => message);
}

test.each([
  ["client/connection/core.ts", "../jetstream/api", "client/connection may not import client/jetstream."],
  ["util/retry.ts", "../client/connection/core", "util may not import client/connection."],
  ["binding/batch.ts", "../client/compat/core", "binding may not import client/compat."],
  ["client/jetstream/api.ts", "../../patterns/send/send", "client/jetstream may not import patterns/send."],
  ["patterns/feed/feed.ts", "../worker/types", "patterns/feed may not import patterns/worker."],
  ["client/jetstream/api.ts", "../..", "client/jetstream may not import index.ts."],
  ["client/connection/core.ts", "../../binding/layout", "Only binding may import binding/layout."],
  ["client/jetstream/api.ts", "../../binding/batch", "may import binding/batch."],
  [
    "client/jetstream/api.ts",
    "../connection/connection-core",
    "may import client/connection/connection-core.",
  ],
  ["api/client.ts", "@nats-io/jetstream/internal", "Only client/compat may import"],
  [
    "client/connection/subscription.ts",
    "./replies",
    "Import cycle: client/connection/subscription.ts -> client/connection/replies.ts ->",
  ],
  ["unlisted/file.ts", "../util/retry", "Add unlisted to the layers"],
  ["patterns/unlisted/file.ts", "../../util/retry", "Add patterns/unlisted to the layers"],
])("%s may not import %s, even for a type", (file, specifier, message) => {
  expect(problems(file, specifier)).toEqual([expect.stringContaining(message)]);
});

test.each([
  ["client/jetstream/api.ts", "../connection/core"],
  ["client/connection/replies.ts", "./subscription"],
  ["client/compat/core.ts", "@nats-io/nats-core/internal"],
])("%s may import %s", (file, specifier) => {
  expect(problems(file, specifier)).toEqual([]);
});
