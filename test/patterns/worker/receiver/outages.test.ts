// A store that is down is no message's fault.
import { expect, test } from "vitest";
import { startServer, until } from "../../../support/index.js";
import { numbered } from "../../rig.js";
import { nextBatch, receiving, texts } from "./rig.js";

const server = await startServer();

test.each([true, false])(
  "while every batch fails one message at a time spends attempts, and then batches are full again (deadLetter: %s)",
  async (dead) => {
    const { receiver, put, graveyard, allSettled } = await receiving(server);
    const letters = await graveyard();
    await put(...numbered(200));
    const it = await receiver({
      maxBatchSize: 50,
      maxBatchWait: 50,
      deadLetter: dead ? letters.deadLetter : undefined,
    });
    let lone = 0;
    const stored: string[][] = [];
    const reading = (async () => {
      for await (const batch of it) {
        // Long enough for each to have failed alone more often than maxAttempts.
        if (lone < 200 * 6) {
          if (batch.length === 1) lone++;
          await it.nakAndResume(1, new Error("down"));
        } else {
          stored.push(texts(batch));
          await it.acknowledgeAndResume();
        }
      }
    })();
    await allSettled();
    await it.close();
    await reading;
    await until(() => stored.flat().length + letters.dead.items.length >= 200);
    expect([...stored.flat(), ...texts(letters.dead.items)].sort()).toEqual(numbered(200).sort());
    expect(stored.length).toBeLessThan(20);
    // If all spent attempts, all would have been given up.
    expect(letters.dead.items.length).toBeLessThanOrEqual(dead ? 10 : 0);
  },
);

test("a batch that fails comes again whole once, and then in halves", async () => {
  const { receiver, put } = await receiving(server);
  await put(...numbered(8));
  const it = await receiver({ maxBatchSize: 8, maxBatchWait: 600_000 });
  const sizes = [];
  while (sizes.length < 5) {
    sizes.push((await nextBatch(it)).length);
    await it.nakAndResume(0);
  }
  expect(sizes).toEqual([8, 8, 4, 4, 2]);
});

test("retryLater yields the same batch first, as it was published, at no attempt", async () => {
  const { receiver, put, graveyard, info } = await receiving(server);
  await put("a", "b");
  const it = await receiver({ maxBatchSize: 1, maxAttempts: 1, deadLetter: (await graveyard()).deadLetter });
  for (let round = 0; round < 10; round++) {
    const batch = await nextBatch(it);
    expect(texts(batch)).toEqual(["a"]);
    batch[0].data.fill("x");
    await it.retryLater(1);
    expect(it.health().state).toBe("stalled");
  }
  await nextBatch(it);
  await it.acknowledgeAndResume();
  expect(texts(await nextBatch(it))).toEqual(["b"]);
  await until(async () => (await info()).delivered.consumer_seq === 2);
  await expect(it.retryLater(-1)).rejects.toThrow(/'ms'/);
});
