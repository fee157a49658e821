import { expect, test } from "vitest";
import { until, unusedPort } from "../support/index.js";
import { blocksOf, runBlocks, startBlocks } from "../support/page.js";

test("the README's first program runs against an empty server", async () => {
  const [program] = blocksOf("README.md").filter(({ language }) => language === "js");
  expect(await runBlocks([program])).toEqual({
    status: 0,
    signal: null,
    stdout: "hello.world hi\n",
    stderr: "",
  });
});

test("the steps of getting started make a service that does what the page says", async () => {
  const blocks = blocksOf("docs/getting-started.md");
  const port = await unusedPort();
  const service = await startBlocks(blocks, { env: { PORT: `${port}` } });
  await service.printed("SyntaxError");
  await service.printed("ada 500");
  const response = await until(() => fetch(`http://127.0.0.1:${port}`).catch(() => undefined));
  expect([response.status, await response.json()]).toMatchObject([200, { ready: true, state: "running" }]);

  service.child.kill("SIGINT");
  const { stdout, ...end } = await service.result();
  expect(end).toEqual({ status: 0, signal: null, stderr: "" });
  expect(stdout.split("\n").sort()).toEqual(blocks.at(-1)!.code.split("\n").sort());
});
