import { expect, test } from "vitest";
import { blocksOf, runBlocks } from "../support/page.js";
import { scoped, serverIsAtLeast, startServer } from "../support/index.js";

const server = await startServer();
const blocks = blocksOf("docs/server-features.md");
const OLDEST_SERVER = {
  "Atomic batches": "2.12",
  Schedules: "2.12",
  Counters: "2.12",
  "Message TTLs": "2.11",
};

test("every sample of the page is run", () => {
  expect([...new Set(blocks.map(({ heading }) => heading))]).toEqual(Object.keys(OLDEST_SERVER));
});

for (const [heading, version] of Object.entries(OLDEST_SERVER)) {
  test.runIf(await serverIsAtLeast(version)).concurrent(`${heading} prints what the page says`, () =>
    scoped(async () => {
      const section = blocks.filter((block) => block.heading === heading);
      const stdout = section.find(({ language }) => language === "text")?.code;
      const result = await runBlocks(section, { server, connected: true });
      expect(result).toEqual({ status: 0, signal: null, stdout, stderr: "" });
    }),
  );
}
