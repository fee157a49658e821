// With a key, and in batches, a message never starts before every earlier one of its key has been handled.
import { setTimeout as sleep } from "node:timers/promises";
import { deferred } from "nats-native";
import { aroundEach, describe, expect, test } from "vitest";
import { collect } from "../../conformance/clients.js";
import { scoped, startProxy, startServer, until } from "../../support/index.js";
import { occurrences } from "../rig.js";
import { bySubject, fail, never, range, setup } from "./setup.js";

const server = await startServer();
aroundEach((run) => scoped(run));
const payloads = (count: number, keys = "abcdefgh") =>
  range(count).map((n) => `${keys[n % keys.length]}${n}`);
const byKey = (texts: string[]) => texts.toSorted((a, b) => a[0].localeCompare(b[0]));
const FORMS = {
  process: (consumer, handle, options) =>
    consumer.process(handle, { key: bySubject, concurrency: 4, ...options }),
  processBatch: (consumer, handle, options) =>
    consumer.processBatch(
      async (batch) => {
        for (const message of batch) await handle(message);
      },
      { size: 16, wait: 2, ...options },
    ),
};

describe.each(Object.keys(FORMS))("%s", (form) => {
  test("asks the server nothing for each message while nothing is amiss", async () => {
    const proxy = await startProxy(server);
    const t = await setup(server.url, {}, { servers: proxy.url });
    const worker = await FORMS[form](t.consumer, () => undefined);
    const since = performance.now();
    proxy.clear();
    await t.publish(...payloads(500));
    await until(() => worker.stats().completed === 500);
    // The worker follows the consumer's settings every two seconds, and a window that grows asks once a second.
    const seconds = (performance.now() - since) / 950;
    expect(occurrences(proxy.wire(), "CONSUMER.INFO")).toBeLessThanOrEqual(1 + 2 * seconds);
    expect(occurrences(proxy.wire(), "STREAM.INFO")).toBe(0);
  });

  test("with 'ordered: false' waits for no one", async () => {
    const t = await setup(server.url);
    await t.publish(...payloads(20));
    await t.consumer.next();
    const worker = await FORMS[form](t.consumer, () => undefined, { ordered: false });
    await until(() => worker.stats().completed === 19);
  });
});

test("a message that its handler naks keeps its place, and stalls no other key", async () => {
  const t = await setup(server.url);
  const all = payloads(900, "abc");
  await t.publish(...all);
  const done: string[] = [];
  const counts: number[] = [];
  await t.consumer.process(
    (message) => {
      if (message.seq === 1) counts.push(message.info.deliveryCount);
      if (message.seq === 1 && done.length < 600) return message.nak(50);
      done.push(message.string());
    },
    { key: bySubject },
  );
  await t.finished();
  expect(byKey(done)).toEqual(byKey(all));
  expect(done.indexOf("a0")).toBe(600);
  expect(counts).toEqual(range(Math.max(2, counts.length)).map((n) => n + 1));
});

describe("batches with a key", () => {
  test("run side by side, with no key in two at once", async () => {
    const t = await setup(server.url);
    const all = payloads(3000);
    await t.publish(...all);
    const busy = new Set<string>();
    const done: string[] = [];
    let [running, peak, overlaps] = [0, 0, 0];
    await t.consumer.processBatch(
      async (batch) => {
        const keys = new Set(batch.map(bySubject));
        for (const key of keys) overlaps += busy.size - busy.add(key).size + 1;
        peak = Math.max(peak, ++running);
        await sleep(10);
        for (const key of keys) busy.delete(key);
        running--;
        done.push(...batch.map((message) => message.string()));
      },
      { key: bySubject, concurrency: 4, size: 50 },
    );
    await t.finished();
    expect({ peak, overlaps }).toEqual({ peak: 4, overlaps: 0 });
    expect(byKey(done)).toEqual(byKey(all));
  });

  test("keep the stream's order when they run one at a time", async () => {
    const t = await setup(server.url);
    const all = payloads(500, "aabcabdddea");
    await t.publish(...all);
    const done: string[] = [];
    await t.consumer.processBatch((batch) => void done.push(...batch.map((each) => each.string())), {
      key: bySubject,
      size: 7,
    });
    await t.finished();
    expect(done).toEqual(all);
  });

  test("hold up only the key of a message that fails", async () => {
    const t = await setup(server.url);
    await t.publish(...payloads(40, "ab"));
    const worker = await t.consumer.processBatch((batch) => batch.some(({ seq }) => seq === 1) && fail(), {
      key: bySubject,
      backoff: [600_000],
      onError() {},
    });
    await until(() => worker.stats().completed === 20);
    expect(worker.stats().waiting).toBe(20);
  });
});

test("batches without a key run side by side if they need no order", async () => {
  const t = await setup(server.url);
  await t.publish(...payloads(12));
  const worker = await t.consumer.processBatch(never, { ordered: false, concurrency: 3, size: 4 });
  await until(() => worker.stats().inFlight === 12);
});

test("a worker waits for the handler that a stopping one still runs, and no longer", async () => {
  const t = await setup(server.url, { ackWait: 600_000 });
  await t.publish(...payloads(100, "a"));
  const gate = deferred<void>();
  const done: number[] = [];
  const handler = async ({ seq }) => void done.push((await gate) ?? seq);
  const old = await t.consumer.process(handler, { key: bySubject });
  await until(() => old.stats().inFlight === 1);
  const stopped = old.stop();
  const next = await (await t.join()).consumer.process(handler, { key: bySubject });
  await until(() => next.stats().waiting > 0 && next.health().state === "standby");
  gate.resolve();
  await Promise.all([stopped, t.finished()]);
  expect(done).toEqual(range(100).map((n) => n + 1));
});

// The rest mostly wait, and so run side by side.
describe.concurrent.each(Object.keys(FORMS))("%s", (form) => {
  test("stands by for what a crashed worker held, in bounded memory", async () => {
    const t = await setup(server.url, { ackWait: 1500, max_ack_pending: -1 });
    const all = payloads(3000);
    await t.publish(...all);
    await collect(await t.consumer.fetch({ max_messages: 300 }));
    const done: string[] = [];
    let mostHeld = 0;
    const worker = await FORMS[form](t.consumer, (message) => void done.push(message.string()));
    expect(worker.health()).toMatchObject({ state: "standby", ready: true });
    await until(() => ((mostHeld = done.length ? mostHeld : worker.stats().waiting), done.length > 0));
    await t.finished();
    expect(mostHeld).toBeLessThan(1000);
    expect(byKey(done)).toEqual(byKey(all));
    expect(worker.health().state).toBe("running");
  });

  test.each(["unfiltered", "filtered"])(
    "replicas on one %s consumer take turns, and warn once",
    async (kind) => {
      const t = await setup(server.url);
      if (kind === "filtered") {
        const filter_subjects = [..."abc"].map((key) => `${t.stream}.${key}`);
        await t.jsm.consumers.update(t.stream, "work", { filter_subjects });
      }
      const done: string[] = [];
      const handle = async (message) => void done.push(await sleep(message.seq % 2, message.string()));
      const workers = [];
      for (const _ of range(2))
        workers.push(await FORMS[form]((await t.join()).consumer, handle, { prefetch: 16 }));
      const all = payloads(160, "abcd");
      await t.publish(...all);
      const wanted = all.filter((text) => kind === "unfiltered" || text[0] !== "d");
      // Each message can be a turn, which takes several round trips. Only progress is promised, and no rate.
      for (const at of wanted.keys()) await until(() => done.length > at);
      expect(byKey(done)).toEqual(byKey(wanted));
      expect(workers.every((worker) => worker.stats().completed > 0)).toBe(true);
      expect(t.log.filter((line) => /joinGroup.*pin.*ordered: false/.test(line))).toHaveLength(2);
    },
  );
});

test.concurrent("two replicas of which neither can show that it is first do not wait for ever", async () => {
  const t = await setup(server.url, { ackWait: 600 });
  await t.jsm.consumers.update(t.stream, "work", { filter_subject: `${t.stream}.a` });
  await t.publish("b", "b", "a1", "b", "a2");
  const [first, second] = await collect(await t.consumer.fetch({ max_messages: 2, keepAlive: true }));
  const done: string[] = [];
  const options = { key: bySubject, prefetch: 0 };
  const start = async () =>
    (await t.join()).consumer.process((message) => done.push(message.string()), options);
  const one = await start();
  second.nak();
  await until(() => one.stats().waiting === 1);
  one.pause();
  const other = await start();
  first.nak();
  await until(() => other.stats().waiting + one.stats().waiting === 2);
  one.resume();
  await until(() => done.length === 2);
  expect(done).toEqual(["a1", "a2"]);
});
