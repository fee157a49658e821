import { expect, test } from "vitest";
import { runFixture, startServer } from "../support/index.js";

test("a pattern is loaded only when it is first used", async () => {
  const { url } = await startServer({ jetstream: true });
  const result = await runFixture(new URL("fixtures/loaded.cjs", import.meta.url), { args: [url] });
  expect(result).toMatchObject({ status: 0, stdout: '[]\n["send"]\n' });
});
