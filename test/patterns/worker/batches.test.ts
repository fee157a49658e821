import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { InvalidArgumentError } from "nats-native";
import { expect, test } from "vitest";
import { startServer, until } from "../../support/index.js";
import { fail, never, range, setup } from "./setup.js";

const server = await startServer();
const NEVER = 600_000;
const sequences = (batch) => batch.map(({ seq }) => seq).join();

test("runs one full batch at a time, in order, and the rest after 'wait'", async () => {
  const t = await setup(server.url);
  await t.publish(...range(8));
  const events: string[] = [];
  const worker = await t.consumer.processBatch(
    async (batch) => {
      events.push(sequences(batch.splice(0)));
      await sleep(5);
      events.push("end");
    },
    { size: 3, wait: 1000 },
  );
  await t.finished();
  expect(events).toEqual(["1,2,3", "end", "4,5,6", "end", "7,8", "end"]);
  expect(worker.stats()).toMatchObject({ completed: 8, waiting: 0, inFlight: 0 });
});

test("splits a failing batch until the bad message is alone, and lets nothing overtake it", async () => {
  const t = await setup(server.url);
  await t.publish(...range(16));
  const runs: string[] = [];
  await t.consumer.processBatch(
    async (batch) => {
      runs.push(sequences(batch));
      if (batch[0].seq === 4) expect(await t.dead()).toHaveLength(1);
      if (batch.some(({ seq }) => seq === 3)) fail();
    },
    { size: 8, wait: NEVER, maxAttempts: 2, backoff: [1], deadLetter: t.deadLetter, onError() {} },
  );
  expect((await t.finished()).delivered.consumer_seq).toBe(16);
  expect(runs).toEqual([
    "1,2,3,4,5,6,7,8",
    "1,2,3,4",
    "1,2",
    "3,4",
    "3",
    "3",
    "4",
    "5,6,7,8",
    "9,10,11,12,13,14,15,16",
  ]);
  expect((await t.dead()).map((letter) => letter.string())).toEqual(["2"]);
});

test("retryLater keeps the batch whole, less what was settled by hand", async () => {
  const t = await setup(server.url);
  await t.publish(...range(3));
  const runs: string[] = [];
  await t.consumer.processBatch(
    (batch, { retryLater }) => {
      if (runs.push(sequences(batch)) === 2) batch[1].term();
      if (runs.length < 4) return retryLater(1);
    },
    { size: 3, wait: NEVER, maxAttempts: 1, deadLetter: t.deadLetter },
  );
  await t.finished();
  expect(runs).toEqual(["1,2,3", "1,2,3", "1,3", "1,3"]);
});

test("payloads of every small length stay whole beside each other", async () => {
  const t = await setup(server.url);
  const payloads = range(530).map((length) => randomBytes(length).toString("hex").slice(0, length));
  await t.publish(...payloads);
  const seen: Uint8Array[] = [];
  await t.consumer.processBatch((batch) => void seen.push(...batch.map(({ data }) => data)));
  await t.finished();
  expect(seen.map((data) => Buffer.from(data).toString())).toEqual(payloads);
});

test.each([10, 400_000])(
  "retries and dead letters get the %i bytes that were published, whatever the handler did",
  async (size) => {
    const t = await setup(server.url);
    const payloads = [..."abcde"].map((letter) => letter.repeat(size));
    await t.publish(...payloads);
    let changed = 0;
    await t.consumer.processBatch(
      (batch) => {
        for (const message of batch) {
          if (
            message.string() !== payloads[message.seq - 1] ||
            !message.data.equals(Buffer.from(payloads[message.seq - 1]))
          )
            changed++;
          message.data.fill("!");
        }
        fail();
      },
      { size: 5, wait: NEVER, maxAttempts: 2, backoff: [1], deadLetter: t.deadLetter, onError() {} },
    );
    await t.finished();
    expect(changed).toBe(0);
    expect((await t.dead()).map((letter) => letter.string())).toEqual(payloads);
  },
);

test("a stop aborts the batch at its deadline, and the next worker gets everything in order", async () => {
  const t = await setup(server.url);
  await t.publish(...range(6));
  let aborted: AbortSignal | undefined;
  const worker = await t.consumer.processBatch((_, { signal }) => (aborted = signal) && never(), {
    size: 4,
    wait: NEVER,
  });
  await until(() => worker.stats().waiting === 2 && worker.health().inFlight === 4);
  expect(await worker.stop({ timeout: 10 })).toEqual({ completed: 0, returned: 2, aborted: 4 });
  expect([aborted?.aborted, worker.stats().handedBack]).toEqual([true, 6]);
  const runs: string[] = [];
  await t.consumer.processBatch((batch) => void runs.push(sequences(batch)), { size: 6, wait: NEVER });
  await t.finished();
  expect(runs).toEqual(["1,2,3,4,5,6"]);
});

test.each([
  { name: "throws", act: () => fail(), retries: ["4,5", "6"] },
  { name: "is put off", act: (_, { retryLater }) => retryLater(1), retries: ["4,5,6"] },
  { name: "times out", act: (_, { signal }) => once(signal, "abort"), retries: ["4,5", "6"] },
  { name: "has one rejected", act: (batch, { deadLetter }) => deadLetter(batch[1], "bad"), dead: ["4"] },
  { name: "rejects no message", act: (_, { deadLetter }) => deadLetter("bad"), retries: ["4,5", "6"] },
  { name: "has one terminated", act: (batch) => batch[1].term(), dead: ["4"] },
])("a batch that $name", async ({ act, retries = [], dead = [] }) => {
  const t = await setup(server.url);
  await t.publish(...range(9));
  const runs: string[] = [];
  const worker = await t.consumer.processBatch(
    (batch, context) => (runs.push(sequences(batch)) === 2 ? act(batch, context) : undefined),
    { size: 3, wait: NEVER, timeout: 1000, backoff: [1], deadLetter: t.deadLetter, onError() {} },
  );
  await t.finished();
  expect(runs).toEqual(["1,2,3", "4,5,6", ...retries, "7,8,9"]);
  expect((await t.dead()).map((letter) => letter.string()).sort()).toEqual(dead);
  await until(() => worker.stats().inFlight === 0);
  expect(worker.stats()).toMatchObject({ waiting: 0, deadLettered: dead.length });
});

test("a stop during a later batch hands back that and what waits", async () => {
  const t = await setup(server.url);
  await t.publish(...range(8));
  const worker = await t.consumer.processBatch((batch) => batch[0].seq > 1 && never(), {
    size: 3,
    wait: NEVER,
  });
  await until(() => worker.stats().completed === 3 && worker.stats().waiting === 2);
  expect(await worker.stop({ timeout: 10 })).toEqual({ completed: 0, returned: 2, aborted: 3 });
  expect(worker.stats()).toMatchObject({ handedBack: 5, waiting: 0, inFlight: 0 });
});

test("every size of payload is copied whole, and changing one leaves its neighbours alone", async () => {
  const t = await setup(server.url);
  const payloads = range(600).map((size) => randomBytes(size));
  await Promise.all(
    payloads.map((payload) => t.js.publish(`${t.stream}.${"s".repeat(1 + (payload.length % 5))}`, payload)),
  );
  const seen: Buffer[] = [];
  await t.consumer.processBatch((batch) => {
    for (const data of batch.map((message) => message.data)) {
      seen.push(Buffer.from(data));
      data.fill(0);
    }
  });
  await t.finished();
  expect(seen).toEqual(payloads);
});

test("a size above max_ack_pending or max_batch does not wait for what cannot come", async () => {
  const t = await setup(server.url, { max_ack_pending: 4, max_batch: 3 });
  await t.publish(...range(8));
  const runs: string[] = [];
  await t.consumer.processBatch((batch) => void runs.push(sequences(batch)), { size: 100, wait: NEVER });
  await t.finished();
  expect(runs).toEqual(["1,2,3,4", "5,6,7,8"]);
});

test("leaves out duplicates, within a batch too", async () => {
  const t = await setup(server.url);
  await t.publish("a", "b", "a", "c", "b");
  const seen: string[] = [];
  const dedupe = { window: 10, id: (message) => message.string() };
  await t.consumer.processBatch((batch) => void seen.push(...batch.map((each) => each.string())), {
    dedupe,
    wait: 20,
  });
  await t.finished();
  expect(seen).toEqual(["a", "b", "c"]);
});

test("retries a batch whose message has a duplicate waiting behind it", async () => {
  const t = await setup(server.url);
  await t.publish("a", "a", "b");
  const runs: string[] = [];
  const dedupe = { window: 10, id: (message) => message.string() };
  const worker = await t.consumer.processBatch(
    (batch, { retryLater }) => (runs.push(sequences(batch)) === 1 ? retryLater(1) : undefined),
    { dedupe, size: 3, wait: 200 },
  );
  await t.finished();
  expect(runs).toEqual(["1", "1", "3"]);
  expect(worker.stats().completed).toBe(2);
});

test.each(Object.entries({ size: 0, wait: -1, concurrency: 2, keepAlive: false, maxBatchSize: 5 }))(
  "refuses %s: %s",
  async (name, value) => {
    const t = await setup(server.url);
    const error = await t.consumer.processBatch(never, { [name]: value }).catch((thrown) => thrown);
    expect(error).toBeInstanceOf(InvalidArgumentError);
    expect(error.message).toContain(`'${name}'`);
  },
);
