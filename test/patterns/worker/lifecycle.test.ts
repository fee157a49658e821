import { ClosedConnectionError, deferred, liveObjects, StorageType, type Worker } from "nats-native";
import { beforeAll, describe, expect, test } from "vitest";
import { type NatsServer, startProxy, startServer, until } from "../../support/index.js";
import { bySubject, fail, never, numerically, range, setup } from "./setup.js";

let server: NatsServer;
beforeAll(async () => void (server = await startServer()));

type Setup = Awaited<ReturnType<typeof setup>>;

/** Waits until the worker has this many, and not just the server thinks so. */
async function holding(t: Setup, worker: Worker, inFlight: number, waiting: number) {
  await until(async () => (await t.info()).num_ack_pending === inFlight + waiting);
  await until(() => worker.stats().inFlight === inFlight && worker.stats().waiting === waiting);
}

/** The sequences that another worker gets, long before the 30 s of ack_wait. */
async function takeOver(t: Setup) {
  const seen: number[] = [];
  await (await t.join()).consumer.process(({ seq }) => void seen.push(seq));
  await t.finished();
  return seen.sort(numerically);
}

describe("stop", () => {
  test("hands back what waits, awaits what runs, and aborts the rest at the deadline", async () => {
    const t = await setup(server.url);
    await t.publish(...range(8));
    const gate = deferred<void>();
    const signals: AbortSignal[] = [];
    const worker = await t.consumer.process((_, { signal }) => (signals.push(signal) <= 2 ? gate : never()), {
      concurrency: 3,
      prefetch: 4,
    });
    await holding(t, worker, 3, 4);
    const stopped = worker.stop({ timeout: 200 });
    expect(worker.health().ready).toBe(false);
    gate.resolve();
    expect(await stopped).toEqual({ completed: 2, returned: 4, aborted: 1 });
    expect(signals.map(({ reason }) => reason?.name)).toEqual([undefined, undefined, "AbortError"]);
    expect(await worker.stop()).toEqual(await stopped);
    expect(await worker.closed()).toBeUndefined();
    expect(liveObjects().keepAlives).toBe(0);
    expect(await takeOver(t)).toEqual([3, 4, 5, 6, 7, 8]);
  });

  test("does not wait for its deadline when idle, and leaves no pull behind", async () => {
    const t = await setup(server.url);
    const worker = await t.consumer.process(() => fail());
    await until(async () => (await t.info()).num_waiting === 1);
    expect(await worker.stop({ timeout: 600_000 })).toEqual({ completed: 0, returned: 0, aborted: 0 });
    await t.publish("x");
    expect((await t.consumer.next())?.info.deliveryCount).toBe(1);
  });

  test("hands back, and counts, what was on its way", async () => {
    const proxy = await startProxy(server);
    const t = await setup(server.url, {}, { servers: proxy.url });
    const worker = await t.consumer.process(() => undefined, { prefetch: 9 });
    await t.publish("first");
    await t.finished();
    proxy.stall("toClient");
    await t.publish(...range(5));
    await until(async () => (await t.info()).num_ack_pending === 5);
    const stopped = worker.stop();
    proxy.resume();
    expect(await stopped).toEqual({ completed: 0, returned: 5, aborted: 0 });
    expect(await takeOver(t)).toEqual([2, 3, 4, 5, 6]);
  });

  test("hands back what a pull from before a reconnect still brings", async () => {
    const proxy = await startProxy(server);
    const t = await setup(server.url, {}, { servers: proxy.url, reconnectTimeWait: 10 });
    const worker = await t.consumer.process(never, { prefetch: 1 });
    await until(async () => (await t.info()).num_waiting === 1);
    // Another listener keeps the server from dropping that pull during the outage.
    const { nc: listener } = await t.join();
    const stay = listener.subscribe("_INBOX.*.*");
    await listener.flush();
    proxy.cut();
    await until(async () => (await t.info()).num_waiting === 2);
    await stay.drain();
    await t.publish(1, 2);
    await holding(t, worker, 1, 1);
    proxy.stall("toClient");
    await t.publish(3, 4);
    await until(async () => (await t.info()).num_ack_pending === 4);
    const stopped = worker.stop({ timeout: 500 });
    proxy.resume();
    expect(await stopped).toEqual({ completed: 0, returned: 3, aborted: 1 });
    expect(await takeOver(t)).toEqual([1, 2, 3, 4]);
  });

  test("cuts short a backoff in place and an unconfirmed dead letter", async () => {
    const t = await setup(server.url);
    const errors = new Set<string>();
    const worker = await t.consumer.process(
      (message, { deadLetter }) => (message.seq === 1 ? fail() : void deadLetter()),
      {
        key: bySubject,
        backoff: [600_000],
        deadLetter: t.deadLetter,
        onError: ({ name }) => errors.add(name),
      },
    );
    await t.jsm.streams.delete(t.deadStream);
    await t.publish("a1", "a2", "b1");
    await until(() => errors.size === 2);
    expect(await worker.stop({ timeout: 50 })).toEqual({ completed: 0, returned: 2, aborted: 1 });
    expect(await takeOver(t)).toEqual([1, 2, 3]);
  });

  test.each(["kill", "pause"] as const)("meets its deadline after a %s of the server", async (fault) => {
    const own = await startServer();
    const t = await setup(own.url, {}, { maxReconnectAttempts: -1 });
    await t.publish(1, 2);
    const worker = await t.consumer.process(never);
    await holding(t, worker, 1, 1);
    await own[fault]();
    if (fault === "kill") await until(() => !worker.health().ready);
    else await until(() => worker.health().sinceLastHeard > 200);
    // A second call brings the deadline forward. Nothing but that deadline could end the first.
    const first = worker.stop({ timeout: 600_000 });
    expect(await worker.stop({ timeout: 100 })).toEqual({ completed: 0, returned: 1, aborted: 1 });
    await first;
    await own.kill();
  });
});

describe("the connection", () => {
  test("drains its workers, whose handlers can still publish", async () => {
    const t = await setup(server.url);
    await t.publish(...range(4));
    const gate = deferred<void>();
    const worker = await t.consumer.process(
      async ({ seq }, { deadLetter }) => {
        await (seq === 1 ? gate : never());
        await deadLetter("while draining");
      },
      { concurrency: 2, deadLetter: t.deadLetter },
    );
    await holding(t, worker, 2, 2);
    const drained = t.nc.drain({ timeout: 5000 });
    gate.resolve();
    await drained;
    expect(await worker.stop()).toEqual({ completed: 1, returned: 2, aborted: 1 });
    expect(await t.dead()).toHaveLength(1);
    expect(await takeOver(t)).toEqual([2, 3, 4]);
  });

  test("aborts handlers and hands everything back when it is closed", async () => {
    const t = await setup(server.url);
    await t.publish(1, 2);
    let aborted: AbortSignal | undefined;
    const worker = await t.consumer.process((_, { signal }) => (aborted = signal) && never(), {
      prefetch: 9,
    });
    await holding(t, worker, 1, 1);
    await t.nc.close();
    expect(await worker.closed()).toBeUndefined();
    expect(aborted?.reason).toBeInstanceOf(ClosedConnectionError);
    expect(worker.health()).toMatchObject({ ready: false, inFlight: 0, sinceLastHeard: Infinity });
    expect(await takeOver(t)).toEqual([1, 2]);
  });

  test("gives closed() the error with which it gave up", async () => {
    const own = await startServer();
    const t = await setup(own.url, {}, { maxReconnectAttempts: 1, reconnectTimeWait: 10 });
    const worker = await t.consumer.process(() => undefined);
    await own.kill();
    expect(await worker.closed()).toBeInstanceOf(Error);
    expect(await worker.closed()).toBe(await t.nc.closed());
  });

  test("takes a worker through a restart of the server", async () => {
    const own = await startServer();
    const t = await setup(
      own.url,
      {},
      { maxReconnectAttempts: -1, reconnectTimeWait: 50 },
      { storage: StorageType.File },
    );
    await t.publish(...range(10));
    const gate = deferred<void>();
    const seen: number[] = [];
    const worker = await t.consumer.process(({ seq }) => seen.push(seq) && gate, { concurrency: 2 });
    await holding(t, worker, 2, 2);
    await own.stop();
    await until(() => !worker.health().ready);
    gate.resolve();
    await own.restart();
    await t.finished();
    expect(seen).toEqual(range(10).map((n) => n + 1));
    expect(worker.health()).toMatchObject({ ready: true, inFlight: 0, pending: 0 });
  });
});

test("pause withdraws the pull and keeps what was prefetched, and resume goes on from there", async () => {
  const t = await setup(server.url);
  await t.publish(1, 2, 3);
  const gate = deferred<void>();
  const seen: number[] = [];
  const worker = await t.consumer.process(({ seq }) => seen.push(seq) && gate, { prefetch: 10 });
  await holding(t, worker, 1, 2);
  worker.pause();
  gate.resolve();
  await holding(t, worker, 0, 2);
  await until(async () => (await t.info()).num_waiting === 0);
  await t.publish(4, 5);
  await until(() => worker.health().pending === 2);
  expect(worker.health()).toMatchObject({ ready: false, inFlight: 0 });
  expect(seen).toEqual([1]);

  worker.resume();
  expect((await t.finished()).delivered.consumer_seq).toBe(5);
  expect(seen).toEqual([1, 2, 3, 4, 5]);
  expect(worker.health().ready).toBe(true);
});

test("pause with a key keeps its pull, but starts nothing and asks for no more", async () => {
  const t = await setup(server.url);
  const seen: number[] = [];
  const worker = await t.consumer.process(({ seq }) => void seen.push(seq), { key: bySubject, prefetch: 2 });
  await t.publish("a");
  await t.finished();
  worker.pause();
  await t.publish("a", "a", "a", "a", "a");
  await holding(t, worker, 0, 3);
  await until(async () => (await t.info()).num_pending === 2);
  expect(await t.info()).toMatchObject({ num_pending: 2, num_waiting: 0 });
  expect(seen).toEqual([1]);
  worker.resume();
  await t.finished();
  expect(seen).toEqual([1, 2, 3, 4, 5, 6]);
});

test("resume pulls again although the connection was lost while pause withdrew the pull", async () => {
  const proxy = await startProxy(server);
  const t = await setup(server.url, {}, { servers: proxy.url, reconnectTimeWait: 10 });
  const worker = await t.consumer.process(() => undefined);
  await until(async () => (await t.info()).num_waiting === 1);
  proxy.stall();
  worker.pause();
  worker.resume();
  proxy.cut();
  proxy.resume();
  await until(() => t.log.some((line) => line.startsWith("disconnected")));
  await t.publish("x");
  await t.finished();
  expect(worker.health().ready).toBe(true);
});

test("a deleted consumer closes a worker with an error, unless it was told to wait", async () => {
  const t = await setup(server.url);
  const { config } = await t.info();
  const strict = await t.consumer.process(() => fail());
  const patient = await t.consumer.process(() => undefined, { abort_on_missing_resource: false });
  await until(async () => (await t.info()).num_waiting === 2);
  await t.consumer.delete();
  expect(await strict.closed()).toMatchObject({ message: expect.stringContaining("consumer deleted") });
  await until(() => !patient.health().ready);
  await t.jsm.consumers.add(t.stream, config);
  await t.publish("x");
  await t.finished();
  expect(patient.health().ready).toBe(true);
});
