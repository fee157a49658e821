import { expect, test } from "vitest";
import { open } from "../patterns/rig.js";
import { startServer } from "../support/index.js";
import { blocksOf, startBlocks } from "../support/page.js";

test("two replicas that follow the page share the partitions, and book every account", async () => {
  const server = await startServer();
  const steps = blocksOf("docs/scaling.md").filter(({ heading }) => heading === "Several replicas");
  const first = await startBlocks(steps, { server });
  await first.printed("books-5");
  const second = await startBlocks(steps, { server });
  await second.printed("]");
  expect(second.stdout.match(/books-/g)).toHaveLength(3);

  const { js } = await open(server.url);
  for (let account = 0; account < 30; account++) await js.publish(`accounts.${account}`, "booked");
  await expect
    .poll(() => (first.stdout + second.stdout).match(/booked/g), { timeout: 20_000 })
    .toHaveLength(30);
  for (const replica of [first, second]) {
    expect(replica.stdout).toContain("booked");
    replica.child.kill("SIGTERM");
    expect(await replica.result()).toMatchObject({ status: 0, stderr: "" });
  }
});
