import { execFileSync } from "node:child_process";
import { rmSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { startFixture, startProxy, startServer, tempDir } from "../../support/index.js";

const onGlibc = Boolean(process.report.getReport().header.glibcVersionRuntime);

test.runIf(onGlibc)("an event that finds no memory waits for some, and the process lives", async () => {
  const proxy = await startProxy(await startServer({ jetstream: false }));
  const env = { LD_PRELOAD: join(tempDir(), "malloc.so"), FAIL_WHILE: join(tempDir(), "failing") };
  const source = fileURLToPath(new URL("fixtures/failing-malloc.c", import.meta.url));
  execFileSync("cc", ["-shared", "-fPIC", "-o", env.LD_PRELOAD, source]);
  const fixture = startFixture(new URL("fixtures/out-of-memory.mjs", import.meta.url), {
    args: [proxy.url],
    env,
  });
  await fixture.printed("blocked");
  proxy.cut();
  await fixture.printed("no memory");
  rmSync(env.FAIL_WHILE);
  expect(await fixture.result()).toMatchObject({ status: 0, stdout: expect.stringContaining("recovered") });
});
