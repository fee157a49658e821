// Only evidence gives a message up, and nothing is terminated without a copy unless the user asked for that.
import { once } from "node:events";
import { connect } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { DeadLetterHeader, MessageExhaustedError, nanos, RetentionPolicy, StalledError } from "nats-native";
import { aroundEach, describe, expect, test } from "vitest";
import { scoped, startServer, until, unusedPort } from "../../support/index.js";
import { bySubject, fail, range, setup } from "./setup.js";

const server = await startServer();
aroundEach((run) => scoped(run));
const quick = { backoff: [1], onError() {} };
const FORMS = {
  worker: (consumer, handler, options) => consumer.process(handler, { concurrency: 8, ...options }),
  "keyed worker": (consumer, handler, options) =>
    consumer.process(handler, { concurrency: 8, key: bySubject, ...options }),
  "batch worker": (consumer, handler, options) =>
    consumer.processBatch(
      async (batch, context) => {
        for (const message of batch) await handler(message, context);
      },
      { wait: 5, ...options },
    ),
};

describe.each(Object.keys(FORMS))("a %s", (form) => {
  const start = FORMS[form];

  test("leaves in its work queue what uses up max_deliver, and reports it", async () => {
    const t = await setup(server.url, { max_deliver: 3 }, {}, { retention: RetentionPolicy.Workqueue });
    const errors: Error[] = [];
    let runs = 0;
    await start(t.consumer, (message) => message.string() === "bad" && ++runs && fail(), {
      backoff: [1],
      onError: (error) => error instanceof MessageExhaustedError && errors.push(error),
    });
    for (const round of [1, 2, 3]) {
      await t.publish("bad");
      await until(() => errors.length === round);
      await t.publish("b-good");
      await t.finished();
    }
    await until(async () => (await t.jsm.streams.info(t.stream)).state.messages === 3);
    expect([errors.map(({ seq }: any) => seq), runs]).toEqual([[1, 3, 5], 9]);
  });

  test("gives up one message for each run through the backoff in an outage, and reports that once", async () => {
    const t = await setup(server.url);
    await t.publish(...range(40));
    let up = false;
    const stalls: Error[] = [];
    const since = performance.now();
    const worker = await start(t.consumer, () => up || fail("down"), {
      backoff: [25],
      deadLetter: t.deadLetter,
      onError: (error) => error instanceof StalledError && stalls.push(error),
    });
    await until(() => worker.stats().deadLettered >= 3);
    expect(worker.health().state).toBe("stalled");
    up = true;
    // Five attempts have four delays between them, each of which a timer may cut short by a millisecond.
    const runs = (performance.now() - since) / (4 * 24);
    await t.finished();
    expect((await t.dead()).length).toBeLessThanOrEqual(runs);
    // In one order, only the first message can fail.
    const reports = form === "batch worker" ? [] : [expect.stringContaining("retryLater()")];
    expect(stalls.map(({ message }) => message)).toEqual(reports);
  });

  test("gives up no message in an outage that its handler meets with retryLater", async () => {
    const t = await setup(server.url);
    await t.publish(...range(40));
    let up = false;
    const handler = (_, { retryLater }) => up || retryLater(1);
    const worker = await start(t.consumer, handler, { ...quick, deadLetter: t.deadLetter });
    await until(() => worker.stats().postponed > 50);
    up = true;
    await t.finished();
    expect([worker.stats().completed, await t.dead()]).toEqual([40, []]);
  });

  test.each(["a1 a2 a3", "a1 b2 a3"])("gives up two bad messages in a row: %s", async (payloads) => {
    const t = await setup(server.url);
    await t.publish(...payloads.split(" "));
    const worker = await start(t.consumer, ({ seq }) => seq < 3 && fail(), {
      ...quick,
      deadLetter: t.deadLetter,
    });
    await t.finished();
    expect((await t.dead()).map((letter) => letter.string()).sort()).toEqual(payloads.split(" ", 2));
    expect(worker.stats().completed).toBe(1);
  });

  test("runs 1,000 good messages that follow 100 bad ones, and gives those up", async () => {
    const t = await setup(server.url);
    await t.publish(...range(100).map((n) => `b${n}`));
    const worker = await start(t.consumer, ({ seq }) => seq <= 100 && fail(), {
      ...quick,
      deadLetter: t.deadLetter,
    });
    await until(() => worker.stats().failed > 20);
    await t.publish(...range(1000));
    await t.finished();
    expect(worker.stats()).toMatchObject({ completed: 1000, deadLettered: 100 });
  });

  test("runs messages that come with 12 deliveries, or that it keeps nak'ing", async () => {
    const t = await setup(server.url);
    await t.publish(...range(20));
    await t.redeliver(20, 11);
    const done = new Set();
    await start(
      t.consumer,
      (message) => (message.deliveryCount < 24 ? message.nak(1) : done.add(message.seq)),
      {
        deadLetter: t.deadLetter,
      },
    );
    await t.finished();
    expect([done.size, await t.dead()]).toEqual([20, []]);
  });
});

test("two bad keys that fill the window are still given up", async () => {
  const t = await setup(server.url);
  await t.publish(...range(200).map((n) => `${n < 70 ? "ab"[n % 2] : "c"}${n}`));
  await t.consumer.process(({ seq }) => seq <= 2 && fail(), {
    key: bySubject,
    ...quick,
    deadLetter: t.deadLetter,
  });
  await t.finished();
  expect((await t.dead()).map((letter) => letter.string()).sort()).toEqual(["a0", "b1"]);
});

test.each([{}, { key: bySubject }])(
  "bad JSON in a batch names its message, at no delay: %o",
  async (options) => {
    const t = await setup(server.url);
    await t.publish(...range(1000).map((n) => (n === 10 ? "1{" : n)));
    const named: number[] = [];
    const worker = await t.consumer.processBatch((batch) => batch.map((message) => message.json()), {
      ...options,
      size: 500,
      backoff: [600_000],
      deadLetter: t.deadLetter,
      onError: (_, { seq }) => named.push(seq),
    });
    await t.finished();
    expect([named, worker.stats().completed]).toEqual([[11], 999]);
    expect((await t.dead()).map((letter) => letter.string())).toEqual(["1{"]);
  },
);

test("a dead letter says why Node's own API failed", async () => {
  const t = await setup(server.url);
  await t.publish("x");
  const port = await unusedPort();
  const addresses = ["127.0.0.1", "127.0.0.2"].map((address) => ({ address, family: 4 }));
  const lookup: any = (_host, _options, done) => done(null, addresses);
  await t.consumer.process(
    () => once(connect({ host: "db", port, lookup, autoSelectFamily: true }), "connect"),
    {
      maxAttempts: 1,
      deadLetter: t.deadLetter,
    },
  );
  await t.finished();
  const reason = `connect ECONNREFUSED 127.0.0.1:${port}`;
  expect((await t.dead())[0].header.get(DeadLetterHeader.Error)).toContain(reason);
  expect(t.log.join()).toContain(reason);
});

test("a repeat waits for the outcome of its first copy", async () => {
  const t = await setup(server.url);
  await t.publish(...range(100).map((n) => n >> 1));
  let runs = 0;
  const dedupe = { window: 100, id: (message) => message.string() };
  await t.consumer.process(() => ++runs && sleep(5), { concurrency: 8, dedupe });
  await t.finished();
  expect(runs).toBe(50);
});

test("a failing message that has gone to another worker does not keep the rest from being given up", async () => {
  const t = await setup(server.url);
  await t.publish("gone");
  const worker = await t.consumer.process(() => fail(), {
    backoff: () => (worker.stats().failed === 1 ? 600_000 : 1),
    deadLetter: t.deadLetter,
    onError() {},
  });
  await until(() => worker.stats().retried === 1);
  await t.publish("bad");
  await until(() => worker.stats().deadLettered === 1);
  expect((await t.dead()).map((letter) => letter.string())).toEqual(["bad"]);
});

// The rest mostly wait, and so run side by side.
describe.concurrent.each(Object.keys(FORMS))("a %s", (form) => {
  const start = FORMS[form];

  test.each([0, 1100])("honours a retryLater that comes %i ms after the timeout", async (late) => {
    const t = await setup(server.url);
    await t.publish("a");
    let runs = 0;
    const handler = async (_, { signal, retryLater }) => {
      if (++runs > 2) return;
      await once(signal, "abort");
      await retryLater(await sleep(late, 1));
    };
    const options = { timeout: 10, maxAttempts: late ? 2 : 1, backoff: [200], deadLetter: t.deadLetter };
    await start(t.consumer, handler, { ...quick, ...options });
    await t.finished();
    expect([runs, await t.dead()]).toEqual([3, []]);
  });

  test.each(["deletes", "purges"])("stops retrying a message that an operator %s", async (how) => {
    const t = await setup(server.url);
    await t.publish("a1", "a2", "a3");
    const done: number[] = [];
    const handler = ({ seq }, { retryLater }) => (seq === 2 ? retryLater(20) : done.push(seq));
    const worker = await start(t.consumer, handler);
    await until(() => worker.stats().postponed > 1);
    if (how === "deletes") await t.jsm.streams.deleteMessage(t.stream, 2);
    else await t.jsm.streams.purge(t.stream, { seq: 3 });
    await until(() => done.includes(3) && worker.stats().waiting + worker.stats().inFlight === 0);
    await t.finished();
  });
});

test.concurrent("a deleted message's retries end although an earlier one is still failing", async () => {
  const t = await setup(server.url);
  await t.publish("a1", "b1", "b2");
  const done: string[] = [];
  const handler = (message) => (message.string().endsWith("1") ? fail() : done.push(message.string()));
  const worker = await t.consumer.process(handler, { key: bySubject, ...quick, backoff: [20] });
  await until(() => worker.stats().failed > 4);
  await t.jsm.streams.deleteMessage(t.stream, 2);
  await until(() => done.length > 0);
  expect(done).toEqual(["b2"]);
});

test.concurrent("a paused worker keeps its consumer from an inactive_threshold", async () => {
  const t = await setup(server.url, { inactive_threshold: nanos(1000) });
  const worker = await t.consumer.process(() => undefined);
  worker.pause();
  await t.publish("x");
  // A consumer that was made later, and that nothing keeps, shows when the threshold has passed.
  await t.jsm.consumers.add(t.stream, {
    name: "clock",
    ack_policy: "explicit",
    inactive_threshold: nanos(1200),
  });
  await until(async () => (await t.jsm.streams.info(t.stream)).state.consumer_count < 2);
  expect(worker.stats().completed).toBe(0);
  worker.resume();
  await t.finished();
});
