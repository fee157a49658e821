import { expect, test } from "vitest";
import { runFixture, startCluster, startServer } from "../../support/index.js";

const run = (name: string, urls: string[]) =>
  runFixture(new URL(`../../../examples/${name}.mjs`, import.meta.url), {
    env: { NATS_URL: urls.join() },
    timeout: 50_000,
  });

test("a pool hashes on several threads, and each key's chain is in order", async () => {
  expect(await run("pool", [(await startServer()).url])).toMatchObject({
    status: 0,
    stdout: "8 of 8 chains are right, hashed on 3 threads.\n",
    stderr: "",
  });
});

test("three replicas on three nodes keep each key's order through a rolling restart", async () => {
  expect(await run("partitions", (await startCluster()).urls)).toMatchObject({
    status: 0,
    stdout: expect.stringMatching(
      /(started, on books-\d, books-\d\.\n.*){3} handled [1-9]\d* orders; 0 were/,
    ),
    stderr: "",
  });
});
