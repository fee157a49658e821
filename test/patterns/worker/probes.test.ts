// What a worker shows of itself, and stops that come from inside it.
import { setTimeout as sleep } from "node:timers/promises";
import { connect, deferred, jetstream, jetstreamManager } from "nats-native";
import { expect, test, vi } from "vitest";
import { cleanup, startProxy, startServer, until } from "../../support/index.js";
import { bySubject, fail, never, range, setup } from "./setup.js";

const server = await startServer();

test("without onError or a log, failures are printed, but not each one, and health shows the stall", async () => {
  const t = await setup(server.url, {}, { log: undefined });
  const printed = vi.spyOn(console, "error").mockImplementation(() => undefined);
  cleanup(() => printed.mockRestore());
  await t.publish("a1", "a2");
  const worker = await t.consumer.process(() => fail("no database"), { key: bySubject, backoff: [1] });
  await until(() => worker.stats().failed >= 20);
  expect(printed.mock.calls).toEqual([
    ["%s", expect.stringContaining("message 1 of"), new Error("no database")],
  ]);
  expect(worker.health()).toMatchObject({ state: "stalled", ready: true });
});

test("health's state follows a pause, an outage and a stop, and pending is current at the first look", async () => {
  const proxy = await startProxy(server);
  const t = await setup(
    server.url,
    {},
    { servers: proxy.url, reconnectTimeWait: 10, maxReconnectAttempts: -1 },
  );
  const worker = await t.consumer.process(() => undefined);
  await until(async () => (await t.info()).num_waiting === 1);
  worker.pause();
  await until(async () => (await t.info()).num_waiting === 0);
  await t.publish(...range(400));
  // The worker has fetched this by itself: nothing has read its health yet.
  await until(async () => (await t.consumer.info(true)).num_pending === 400);
  expect(worker.health()).toMatchObject({ state: "paused", pending: 400, ready: false });
  worker.resume();
  await t.finished();
  expect(worker.health()).toMatchObject({ state: "running", pending: 0, ready: true });
  proxy.refuse();
  proxy.cut();
  await until(() => worker.health().state === "disconnected");
  await worker.stop();
  expect(worker.health().state).toBe("closed");
});

test("a stop that a handler does not await waits for that handler too", async () => {
  const t = await setup(server.url);
  const order: string[] = [];
  const shutdown = async () => void (await worker.stop(), order.push("stopped"));
  const worker = await t.consumer.process(async () => {
    void shutdown();
    await sleep(600);
    order.push("handled");
  });
  await t.publish(1);
  await until(() => order.length === 2);
  expect(order).toEqual(["handled", "stopped"]);
  await t.finished();
});

test("an outage under retryLater shows in 'postponed' and 'oldest'", async () => {
  const t = await setup(server.url);
  let up = false;
  const worker = await t.consumer.process((_, { retryLater }) => up || retryLater(5));
  expect(worker.health().oldest).toBe(0);
  const before = performance.now();
  await t.publish(1);
  await until(() => worker.stats().postponed >= 5 && worker.health().oldest >= 100);
  expect(worker.health().oldest).toBeLessThanOrEqual(performance.now() - before + 2);
  up = true;
  await t.finished();
  expect(worker.health().oldest).toBe(0);
});

test("a handler that stops another worker waits for all of that one's", async () => {
  const [a, b] = [await setup(server.url), await setup(server.url)];
  await b.publish("x");
  const stopping = deferred<void>();
  const target = await b.consumer.process(() => stopping.then(() => sleep(700)));
  await until(() => target.stats().inFlight === 1);
  const result = deferred();
  await a.publish("x");
  await a.consumer.process(async () => {
    stopping.resolve();
    result.resolve(await target.stop());
  });
  expect(await result).toMatchObject({ completed: 1 });
});

test("a stop hands back 20,000 messages of one key", async () => {
  const t = await setup(server.url, { max_ack_pending: -1 });
  for (let round = 0; round < 20; round++) await t.publish(...Array(1000).fill("k"));
  const worker = await t.consumer.process(never, { key: bySubject, prefetch: 30_000 });
  await until(() => worker.stats().waiting === 19_999);
  expect(await worker.stop({ timeout: 100 })).toEqual({ completed: 0, returned: 19_999, aborted: 1 });
});

test("the dead-letter check follows the publish, not the API", async () => {
  const own = await startServer({
    config: `accounts {
      OWNER { jetstream: enabled, users: [{ user: owner, password: p }
          { user: blind, password: p, permissions: { publish: { deny: ["$JS.API.STREAM.NAMES", "dead.denied"] } } }]
        exports: [{ service: "$JS.API.>", response_type: stream }, { service: "$JS.ACK.>" }] }
      GUEST { jetstream: enabled, users: [{ user: guest, password: p }]
        imports: [{ service: { account: OWNER, subject: "$JS.API.>" }, to: "owner.>" }
          { service: { account: OWNER, subject: "$JS.ACK.>" } }] }
    }`,
  });
  const [owner, blind, guest] = await Promise.all(
    ["owner", "blind", "guest"].map((user) => connect({ servers: own.url, user, pass: "p" })),
  );
  cleanup(() => Promise.all([owner, blind, guest].map((nc) => nc.close())));
  const [theirs, mine] = [await jetstreamManager(owner), await jetstreamManager(guest)];
  await theirs.streams.add({ name: "S", subjects: ["s"] });
  await theirs.streams.add({ name: "DEAD", subjects: ["dead.theirs", "dead.denied"] });
  await theirs.consumers.add("S", { durable_name: "c", ack_policy: "explicit" });
  await mine.streams.add({ name: "DEAD", subjects: ["dead.mine"] });
  const start = async (js, deadLetter: string) =>
    (await js.consumers.get("S", "c")).process(never, { deadLetter });

  const imported = jetstream(guest, { apiPrefix: "owner" });
  await (await start(imported, "dead.mine")).stop();
  await expect(start(imported, "dead.theirs")).rejects.toThrow(/no stream covers/);
  await (await start(jetstream(blind), "dead.theirs")).stop();
  await expect(start(jetstream(blind), "dead.denied")).rejects.toThrow(/may not publish/);
  for (const jsm of [theirs, mine]) expect((await jsm.streams.info("DEAD")).state.last_seq).toBe(0);
});
