// A message is given up only because of itself.
import { setTimeout as sleep } from "node:timers/promises";
import { DeadLetterHeader, deferred, InvalidArgumentError, nanos } from "nats-native";
import { aroundEach, describe, expect, test } from "vitest";
import { scoped, startServer, until } from "../../support/index.js";
import { fail, never, range, setup } from "./setup.js";

const server = await startServer();
aroundEach((run) => scoped(run));
const oneKey = () => "k";
const quiet = { onError() {} };
const upTo = (count: number) => range(count).map((n) => n + 1);

test.each(["ends", "fails", "is aborted"])(
  "a key keeps its order over stops at which its handler %s",
  async (how) => {
    const t = await setup(server.url);
    await t.publish(...range(10));
    const done: number[] = [];
    while (done.length < 10) {
      const gate = deferred<void>();
      let runs = 0;
      const worker = await t.consumer.process(
        async ({ seq }) => {
          if (++runs === 2) await (how === "is aborted" ? never() : gate);
          if (runs === 2 && how === "fails") fail();
          done.push(seq);
        },
        { key: oneKey, deadLetter: t.deadLetter, ...quiet },
      );
      await until(() => runs === 2 || done.length === 10);
      const stopped = worker.stop({ timeout: how === "is aborted" ? 20 : 10_000 });
      gate.resolve();
      await stopped;
    }
    expect(done).toEqual(upTo(10));
    expect(await t.dead()).toEqual([]);
  },
);

test.each([
  { maxAttempts: 5, failures: 4, dead: 0 },
  { maxAttempts: 5, failures: 5, dead: 16 },
  { maxAttempts: 1, failures: 1, dead: 16 },
])("after four restarts each message still has its attempts: %j", async ({ maxAttempts, failures, dead }) => {
  const t = await setup(server.url);
  await t.publish(...range(16));
  const options = { maxAttempts, deadLetter: t.deadLetter, prefetch: 16, backoff: [1], ...quiet };
  for (let restart = 0; restart < 4; restart++) {
    const worker = await t.consumer.process(never, options);
    await until(() => worker.stats().waiting === 15);
    expect(await worker.stop({ timeout: 0 })).toEqual({ completed: 0, returned: 15, aborted: 1 });
  }
  const runs = Array(17).fill(0);
  const worker = await t.consumer.process(({ seq }) => ++runs[seq] <= failures && fail(), options);
  await t.finished();
  expect(runs.slice(1)).toEqual(Array(16).fill(maxAttempts));
  expect((await t.dead()).map(({ header }) => header.get(DeadLetterHeader.Attempts))).toEqual(
    Array(dead).fill(`${maxAttempts}`),
  );
  expect(worker.stats()).toEqual({
    ...{ completed: 16 - dead, failed: 16 * failures, retried: 16 * (maxAttempts - 1), deadLettered: dead },
    ...{ postponed: 0, terminated: 0, handedBack: 0, waiting: 0, inFlight: 0 },
  });
});

test("a stop during the last delivery that max_deliver allows leaves a dead letter, and none before", async () => {
  const t = await setup(server.url, { max_deliver: 4 });
  await t.publish("x");
  for (let restart = 0; restart < 4; restart++) {
    const worker = await t.consumer.process(never, { deadLetter: t.deadLetter, ...quiet });
    await until(() => worker.stats().inFlight === 1);
    expect(await t.dead()).toEqual([]);
    await worker.stop({ timeout: 0 });
  }
  await until(async () => (await t.dead()).length === 1);
});

test("a redelivery of a message that is held does not run, but counts towards max_deliver", async () => {
  const t = await setup(server.url, { max_deliver: 3 });
  await t.publish("x");
  const replies: string[] = [];
  const options = { concurrency: 3, deadLetter: t.deadLetter, ...quiet };
  const worker = await t.consumer.process(({ reply }) => replies.push(reply) && never(), options);
  await until(() => replies.length === 1);
  // As ack_wait would, during an outage.
  for (const deliveries of [2, 3]) {
    await t.nc.request(replies[0], "-NAK");
    await until(async () => (await t.info()).delivered.consumer_seq === deliveries);
  }
  await t.nc.flush();
  await worker.stop({ timeout: 0 });
  await until(async () => (await t.dead()).length === 1);
  expect(replies).toHaveLength(1);
});

test("a retry and a dead letter get what was published, whatever the handler did to it", async () => {
  const t = await setup(server.url);
  await t.publish("secret");
  const seen: string[] = [];
  await t.consumer.process(
    (message) => {
      seen.push(message.string());
      message.data.fill("x");
      seen.push(message.string());
      throw new Error("outer", { cause: new RangeError("inner") });
    },
    { key: oneKey, maxAttempts: 2, backoff: [1], deadLetter: t.deadLetter, ...quiet },
  );
  await t.finished();
  expect(seen).toEqual(["secret", "xxxxxx", "secret", "xxxxxx"]);
  const [letter] = await t.dead();
  expect(letter.string()).toBe("secret");
  expect(letter.header.get(DeadLetterHeader.Error)).toBe("Error: outer; caused by RangeError: inner");
});

test("the dead letter of a headers_only consumer has the payload", async () => {
  const t = await setup(server.url, { headers_only: true });
  await t.publish("payload");
  await t.consumer.process(() => fail(), { maxAttempts: 1, deadLetter: t.deadLetter, ...quiet });
  await t.finished();
  expect((await t.dead()).map((letter) => letter.string())).toEqual(["payload"]);
});

// The rest mostly wait, and so run side by side.
test.concurrent.each([{ dead: true }, { max_deliver: 8 }])(
  "waiting past keepAlive.max costs nothing: %j",
  async ({ dead, ...config }) => {
    const t = await setup(server.url, { ackWait: 900, ...config });
    await t.publish(...range(30));
    const seen: number[] = [];
    await t.consumer.process(({ seq }) => seen.push(seq) && sleep(70), {
      key: oneKey,
      keepAlive: { max: 700 },
      deadLetter: dead && t.deadLetter,
    });
    expect((await t.finished()).delivered.consumer_seq).toBe(30);
    expect(seen).toEqual(upTo(30));
  },
);

test.concurrent(
  "a handler that never ends is timed out and given up, also when it is retried in place",
  async () => {
    const t = await setup(server.url);
    await t.publish("hangs");
    for (let restart = 0; restart < 2; restart++) (await t.consumer.next())!.nak();
    await t.consumer.process(never, {
      timeout: 10,
      maxAttempts: 3,
      backoff: [1],
      deadLetter: t.deadLetter,
      ...quiet,
    });
    await t.finished();
    expect(await t.dead()).toHaveLength(1);
  },
);

describe.concurrent("retryLater", () => {
  test.each([{}, { key: oneKey }, { keepAlive: false }])(
    "outlasts ack_wait and maxAttempts, in place: %o",
    async (options) => {
      const t = await setup(server.url, { ackWait: 900 });
      await t.publish(...range(20));
      let up = false;
      const attempts = new Set<number>();
      const done: number[] = [];
      const worker = await t.consumer.process(
        ({ seq }, { retryLater, attempt }) => {
          attempts.add(attempt);
          return up ? void done.push(seq) : retryLater(10);
        },
        { ...options, concurrency: 2, prefetch: 0, maxAttempts: 1, deadLetter: t.deadLetter },
      );
      // Each message is put off for 10 ms at a time, so this takes longer than ack_wait.
      await until(() => worker.stats().postponed > ("key" in options ? 120 : 240));
      // With a key it looks for other keys. Without, any other message would meet the same fault.
      expect((await t.info()).num_ack_pending).toBe("key" in options ? 20 : 2);
      expect(worker.health()).toMatchObject({ state: "stalled", ready: true });
      up = true;
      expect((await t.finished()).delivered.consumer_seq).toBe(20);
      expect("key" in options ? done : done.toSorted((a, b) => a - b)).toEqual(upTo(20));
      expect([...attempts]).toEqual([1]);
      expect(worker.stats()).toMatchObject({ completed: 20, failed: 0, retried: 0, deadLettered: 0 });
      expect(worker.health().state).toBe("running");
    },
  );

  test("refuses a wrong delay", async () => {
    const t = await setup(server.url);
    await t.publish("x");
    const error = deferred<Error>();
    await t.consumer.process((_, { retryLater }) => retryLater(-1), { onError: error.resolve });
    expect(await error).toBeInstanceOf(InvalidArgumentError);
  });
});

describe.concurrent("an update of the consumer", () => {
  test("to a shorter ack_wait is followed by keep-alive", async () => {
    const t = await setup(server.url);
    await t.consumer.process(() => sleep(2000));
    await t.jsm.consumers.update(t.stream, "work", { ack_wait: nanos(900) });
    await t.publish("first");
    await t.finished();
    await until(async () => (await t.consumer.info(true)).config.ack_wait === nanos(900));
    const before = (await t.info()).delivered.consumer_seq;
    await t.publish("second");
    await until(async () => (await t.info()).ack_floor.stream_seq === 2);
    expect((await t.info()).delivered.consumer_seq).toBe(before + 1);
  });

  test("to a max_deliver below maxAttempts still ends in a dead letter", async () => {
    const t = await setup(server.url);
    let runs = 0;
    const worker = await t.consumer.process(() => ++runs && fail(), {
      maxAttempts: 5,
      backoff: [1],
      deadLetter: t.deadLetter,
      ...quiet,
    });
    await t.jsm.consumers.update(t.stream, "work", { max_deliver: 3 });
    await until(async () => worker.health().ready && (await t.consumer.info(true)).config.max_deliver === 3);
    await t.publish("x");
    await until(async () => (await t.dead()).length === 1);
    expect(runs).toBe(5);
  });
});
