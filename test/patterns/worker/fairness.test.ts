// Only a message that could start takes a place in the window, so one key's trouble holds up no other.
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { startServer, until } from "../../support/index.js";
import { bySubject, fail, never, range, setup } from "./setup.js";

const server = await startServer();
const NEVER = 600_000;
const warningsIn = (log: string[]) => log.filter((line) => line.includes("handlers are idle"));

describe.each([
  { how: "throws", act: () => fail() },
  { how: "calls retryLater", act: (_, { retryLater }, delay) => retryLater(delay) },
  { how: "naks", act: (message, _, delay) => message.nak(delay) },
])("while the handler of some keys $how", ({ act }) => {
  test("all other messages run", async () => {
    const t = await setup(server.url);
    await t.publish(...range(2000).map((n) => (n % 10 ? "abcdefgh"[n % 8] : "xy"[(n / 10) % 2])));
    const worker = await t.consumer.process(
      (message, context) => message.string() >= "x" && act(message, context, NEVER),
      { key: bySubject, concurrency: 2, backoff: [NEVER], onError() {} },
    );
    await until(() => worker.stats().completed === 1800);
    expect(worker.stats()).toMatchObject({ waiting: 200, inFlight: 0 });
  });

  test("retries that alone would keep the handler busy let new messages in", async () => {
    const t = await setup(server.url);
    await t.publish(...range(40));
    const worker = await t.consumer.process(
      async (message, context) => message.seq <= 20 && act(message, context, await sleep(2, 0)),
      { key: ({ seq }) => seq, prefetch: 4, backoff: [0], onError() {} },
    );
    await until(() => worker.stats().completed === 20);
  });
});

test("a message behind 700 of another key runs before the second of those", async () => {
  const t = await setup(server.url);
  await t.publish(...Array(700).fill("a"), "b");
  const worker = await t.consumer.process(({ seq }) => seq <= 700 && never(), {
    key: bySubject,
    concurrency: 32,
  });
  await until(() => worker.stats().completed === 1);
  expect([worker.health().state, warningsIn(t.log)]).toEqual(["running", []]);
});

test("a worker whose handlers are all busy does not look ahead", async () => {
  const t = await setup(server.url);
  await t.publish(...Array(100).fill("a"));
  const worker = await t.consumer.process(never, { key: bySubject, prefetch: 9 });
  await until(() => worker.stats().waiting === 9);
  await t.nc.flush();
  expect(await t.info()).toMatchObject({ num_ack_pending: 10, num_waiting: 0 });
});

test.each([
  { limit: "'max_ack_pending'", config: { max_ack_pending: 150 }, count: 200, size: 1, held: 150 },
  { limit: "'max_deliver'", config: { max_deliver: 2 }, count: 200, size: 1, held: 100 },
  { limit: "10,000", config: { max_ack_pending: -1 }, count: 10_100, size: 1, held: 10_001 },
  { limit: "64 MiB", config: {}, count: 140, size: 2 ** 19, held: 127 },
])(
  "the look-ahead ends at $limit, which is a stall and is said once",
  async ({ limit, config, count, size, held }) => {
    const t = await setup(server.url, config);
    for (let n = 1; n < count; n++) t.nc.publish(`${t.stream}.a`, Buffer.alloc(size));
    await t.nc.flush();
    await t.publish("b");
    const worker = await t.consumer.process(never, { key: bySubject, concurrency: 2, prefetch: 30 });
    await until(() => worker.stats().waiting >= held - 1);
    expect([worker.health().state, worker.health().state]).toEqual(["stalled", "stalled"]);
    expect(await t.info()).toMatchObject({ num_ack_pending: held, num_waiting: 0 });
    expect(warningsIn(t.log)).toEqual([expect.stringContaining(limit)]);
  },
);

test("messages that wait behind a failing key do not keep other keys' batches from filling", async () => {
  const t = await setup(server.url);
  const sizes: number[] = [];
  const worker = await t.consumer.processBatch(
    (batch) => (batch[0].string() === "x" ? batch[0].nak(NEVER) : sizes.push(batch.length)),
    { key: bySubject, size: 3, wait: 1000 },
  );
  await t.publish("x", "x");
  await until(() => worker.stats().postponed === 1);
  for (const _ of range(3)) await t.publish("a");
  await until(() => worker.stats().completed === 3);
  expect(sizes).toEqual([3]);
});

test("a nak in a batch puts off one key, whose later messages run again after it", async () => {
  const t = await setup(server.url);
  await t.publish("a1", "b1", "a2", "b2");
  const runs: string[] = [];
  const worker = await t.consumer.processBatch(
    (batch) => runs.push(batch.map((message) => message.string()).join()) < 3 && batch[0].nak(1),
    { key: bySubject, size: 4, wait: NEVER },
  );
  await t.finished();
  expect(runs).toEqual(["a1,b1,a2,b2", "a1", "a1", "a2"]);
  expect(worker.stats()).toMatchObject({ completed: 4, postponed: 2 });
});
