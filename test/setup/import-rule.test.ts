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
  ["connection/core.ts", "../jetstream/api", "connection may not import jetstream."],
  ["util/retry.ts", "../connection/core", "util may not import connection."],
  ["feed/feed.ts", "../send/send", "feed may not import send."],
  ["jetstream/api.ts", "..", "jetstream may not import index.ts."],
  ["connection/core.ts", "../bridge/layout", "Only bridge may import bridge/layout."],
  ["jetstream/api.ts", "../bridge/batch", "may import bridge/batch."],
  ["jetstream/api.ts", "../connection/protocol", "may import connection/protocol."],
  ["api/client.ts", "@nats-io/jetstream/internal", "Only compat may import"],
  [
    "connection/subscription.ts",
    "./replies",
    "Import cycle: connection/subscription.ts -> connection/replies.ts ->",
  ],
  ["unlisted/file.ts", "../util/retry", "Add unlisted to the layers"],
])("%s may not import %s, even for a type", (file, specifier, message) => {
  expect(problems(file, specifier)).toEqual([expect.stringContaining(message)]);
});

test.each([
  ["jetstream/api.ts", "../connection/core"],
  ["connection/replies.ts", "./subscription"],
  ["compat/core.ts", "@nats-io/nats-core/internal"],
])("%s may import %s", (file, specifier) => {
  expect(problems(file, specifier)).toEqual([]);
});
