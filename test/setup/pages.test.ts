import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { brokenLinks, checkCode } from "../../scripts/lib/pages.mjs";
import { tempDir } from "../support/index.js";

function page(lines: string[], dir = tempDir(), name = "page.md"): string {
  writeFileSync(join(dir, name), lines.join("\n"));
  return join(dir, name);
}

test("reports links to a missing page or heading, and no others", () => {
  const dir = tempDir();
  page(["## The `ack()` call, in short"], dir, "other.md");
  const good =
    "[a](other.md) [b](other.md#the-ack-call-in-short) [c](#top) [d](https://a.example) `[e](code)`";
  expect(brokenLinks(page(["# Top", good, "[f](gone.md) [g](other.md#gone)"], dir))).toEqual([
    expect.stringContaining("to gone.md"),
    expect.stringContaining("to other.md#gone"),
  ]);
});

test("reports a type error in a block at its line in the page", () => {
  const block = (code: string) => ["```ts", code, "```"];
  const lines = [...block("const a = await consumer.next();"), ...block('const a = msg.nak("soon");')];
  expect(checkCode([page(lines)])).toEqual({
    blocks: 2,
    faults: [expect.stringMatching(/page\.md:5: .*'string'/)],
  });
});
