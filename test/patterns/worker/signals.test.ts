// Every settlement is counted, and `stalled` means that there is work and none of it completes.
import { setTimeout as sleep } from "node:timers/promises";
import { deferred, DeadLetterHeader, jetstream } from "nats-native";
import { expect, test, vi } from "vitest";
import { HeldMessages } from "../../../lib/patterns/worker/transitions.js";
import { cleanup, startServer, until } from "../../support/index.js";
import { nextBatch } from "./receiver/rig.js";
import { bySubject, fail, never, range, setup } from "./setup.js";

const server = await startServer();

test.each(["process", "receiver"])(
  "term() in %s stores a dead letter first, whatever follows",
  async (form) => {
    const t = await setup(server.url);
    await t.publish("x");
    const advisories = t.nc.subscribe(`$JS.EVENT.ADVISORY.CONSUMER.MSG_TERMINATED.${t.stream}.work`, {
      max: 1,
    });
    const handle = (message) => (message.term("no such account"), message.ack(), message.nak());
    if (form === "process") {
      const worker = await t.consumer.process(handle, { deadLetter: t.deadLetter });
      await t.finished();
      expect(worker.stats()).toMatchObject({ deadLettered: 1, terminated: 0, completed: 0, postponed: 0 });
    } else {
      const receiver = await jetstream(t.nc).receiver(t.stream, "work", {
        deadLetter: t.deadLetter,
        maxBatchSize: 1,
      });
      handle((await nextBatch(receiver))[0]);
      await receiver.acknowledgeAndResume();
    }
    for await (const advisory of advisories)
      expect(advisory.json()).toMatchObject({ reason: "no such account" });
    const letters = (await t.dead()).map(({ header }) =>
      [DeadLetterHeader.Reason, DeadLetterHeader.Error].map((name) => header.get(name)),
    );
    expect(letters).toEqual([["rejected", "no such account"]]);
    expect(t.log).toContainEqual(expect.stringContaining("message 1 was terminated (rejected)"));
  },
);

test.each([{}, { key: bySubject }])(
  "a handler that always naks is counted, and stalled: %o",
  async (options) => {
    const t = await setup(server.url);
    await t.publish("x");
    const worker = await t.consumer.process((message) => message.nak(1), options);
    await until(() => worker.stats().postponed >= 3);
    expect(worker.health().state).toBe("stalled");
  },
);

test("a key's message that is nak'd until max_deliver becomes a dead letter", async () => {
  const t = await setup(server.url, { max_deliver: 3 });
  await t.publish("x");
  await t.consumer.process((message) => message.nak(1), {
    key: bySubject,
    deadLetter: t.deadLetter,
    onError() {},
  });
  await t.finished();
  expect((await t.dead()).map(({ header }) => header.get(DeadLetterHeader.Reason))).toEqual(["unsettled"]);
});

test("settlements by hand in a batch are counted, even if it then throws", async () => {
  const t = await setup(server.url);
  await t.publish("a", "b", "c", "d");
  const worker = await t.consumer.processBatch(
    (batch) => {
      if (batch.length < 4) return;
      batch[0].ack();
      batch[1].nak(1);
      batch[2].term();
      fail();
    },
    { size: 4, wait: 600_000, onError() {} },
  );
  await t.finished();
  expect(worker.stats()).toMatchObject({ completed: 3, postponed: 1, terminated: 1, retried: 1, waiting: 0 });
});

test.each([{}, { key: ({ seq }) => seq }])(
  "meeting a rate limit with retryLater is no stall: %o",
  async (options) => {
    const t = await setup(server.url, { max_ack_pending: 100 });
    await t.publish(...range(200));
    let calls = 0;
    const states = new Set<string>();
    const worker = await t.consumer.process(
      (_, { retryLater }) => {
        if (calls > 8) states.add(worker.health().state);
        return calls++ % 20 === 0 || retryLater(2);
      },
      { ...options, concurrency: 8 },
    );
    await until(() => worker.stats().completed >= 20);
    expect([...states]).toEqual(["running"]);
  },
);

test("a handler gets the whole of a 'timeout' that is longer than the default keepAlive.max", async () => {
  const t = await setup(server.url);
  const signals: AbortSignal[] = [];
  await t.consumer.process((_, { signal }) => signals.push(signal) && never(), {
    timeout: 3_600_000,
    onError() {},
  });
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "performance"] });
  cleanup(() => vi.useRealTimers());
  await t.publish("x");
  while (signals.length === 0) await sleep(5);
  vi.advanceTimersByTime(3_599_000);
  expect(signals[0].aborted).toBe(false);
  vi.advanceTimersByTime(1000);
  expect(signals[0].reason).toMatchObject({ name: "TimeoutError" });
});

test.each(["return", "throw"])("a stop's work is linear in the handlers in flight, which %s", async (how) => {
  const t = await setup(server.url);
  await t.publish(...range(500));
  const gate = deferred<void>();
  const worker = await t.consumer.process(() => gate.then(() => how === "throw" && fail()), {
    concurrency: 500,
    key: ({ seq }) => seq,
    onError() {},
  });
  await until(() => worker.stats().inFlight === 500);
  // Every walk over held messages starts with this list.
  const lists = vi.spyOn(HeldMessages.prototype, "in");
  cleanup(() => lists.mockRestore());
  const stopped = worker.stop();
  gate.resolve();
  expect(await stopped).toMatchObject({ completed: 500, aborted: 0 });
  expect(lists).toHaveBeenCalled();
  expect(lists.mock.results.reduce((sum, { value }) => sum + value.length, 0)).toBeLessThan(10 * 500);
});

test("options that are undefined have their defaults", async () => {
  const t = await setup(server.url);
  const unset = (names: string) => Object.fromEntries(names.split(" ").map((name) => [name, undefined]));
  const common = "maxAttempts deadLetter keepAlive dedupe group";
  const ofWorkers = `${common} concurrency prefetch key ordered timeout backoff onError abort_on_missing_resource`;
  for (const [method, names] of [
    ["process", ofWorkers],
    ["processBatch", `${ofWorkers} size wait`],
  ]) {
    const worker = await t.consumer[method](() => undefined, unset(names));
    await t.publish("x");
    await until(() => worker.stats().completed === 1);
    await worker.stop(unset("timeout"));
  }
  const options = { ...unset(`${common} id maxBatchSize maxBatchWait`), keepAlive: unset("max") };
  const receiver = await jetstream(t.nc).receiver(t.stream, "work", options);
  await t.publish("x");
  expect(await nextBatch(receiver)).toHaveLength(1);
  await receiver.acknowledgeAndResume(unset("timeout"));
  await receiver.close(unset("timeout"));
});
