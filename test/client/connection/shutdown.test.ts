import { setImmediate as nextPass } from "node:timers/promises";
import { type NatsConnection, TimeoutError, UnsentError } from "nats-native";
import { beforeAll, describe, expect, test } from "vitest";
import { failure } from "../../conformance/clients.js";
import { type NatsServer, startServer, until } from "../../support/index.js";
import { behindProxy, LONG, numbers, open, witness } from "./setup.js";

let server: NatsServer;
beforeAll(async () => {
  server = await startServer({ jetstream: false });
});

/** Each resolves with what was reported. */
const ENDINGS = {
  close: (nc: NatsConnection) => nc.close().then(() => nc.closed()),
  drain: (nc: NatsConnection, timeout: number) => nc.drain({ timeout }).catch((error: Error) => error),
};

describe.each(["close", "drain"] as const)("%s()", (name) => {
  const end = ENDINGS[name];

  test("sends everything through a slow link, in order", async () => {
    const arrived = await witness(server, "slow");
    const { proxy, nc } = await behindProxy(server, { closeTimeout: LONG });
    proxy.shape({ delay: 10, bytesPerSecond: 10_000_000 });
    for (const text of numbers(2000)) nc.publish("slow", text.padEnd(1000));
    expect(await end(nc, LONG)).toBeUndefined();
    expect(await arrived()).toEqual(numbers(2000));
  });

  test("gives up on a stalled link at its bound, and accounts for every publish", async () => {
    const { proxy, nc, seen } = await behindProxy(server, { closeTimeout: 100 });
    proxy.stall();
    const payload = Buffer.alloc(100_000);
    for (let n = 0; n < 400; n++) nc.publish("stalled", payload);
    const report = (await end(nc, 100)) as UnsentError;
    expect(report).toBeInstanceOf(UnsentError);
    expect(report.publishes).toBeGreaterThan(0);
    expect([report.acks, report.publishes + report.unconfirmed]).toEqual([0, 400]);
    expect(await nc.closed()).toBe(report);
    expect(await seen("error")).toEqual({ type: "error", error: report });
  });

  test("reports what waited for a connection", async () => {
    const { nc, disconnect } = await behindProxy(server);
    await disconnect();
    for (const text of numbers(3)) nc.publish("waiting", text);
    expect(await end(nc, 50)).toMatchObject({ name: "UnsentError", publishes: 3, unconfirmed: 0 });
    expect(nc.isClosed()).toBe(true);
  });

  test("reports what was written to a connection that is lost meanwhile", async () => {
    const { proxy, nc } = await behindProxy(server, { closeTimeout: LONG });
    proxy.shape({ delay: LONG }, "toServer");
    for (const text of numbers(3)) nc.publish("lost", text);
    const ended = end(nc, LONG);
    await until(() => proxy.wire().includes("PING"));
    proxy.cut();
    proxy.shape({});
    expect(await ended).toMatchObject({ name: "UnsentError", publishes: 0, unconfirmed: 3 });
  });

  test("works from a callback, after what the callback sent", async () => {
    const arrived = await witness(server, "last.words");
    const nc = await open({ servers: server.url, closeTimeout: LONG });
    const ended = new Promise((resolve) => {
      nc.subscribe("stop", {
        max: 1,
        callback: () => {
          nc.publish("last.words", "bye");
          resolve(end(nc, LONG));
        },
      });
    });
    nc.publish("stop");
    expect(await ended).toBeUndefined();
    expect(await arrived()).toEqual(["bye"]);
  });
});

test("a drain waits for a reconnect, and then sends what waited", async () => {
  const arrived = await witness(server, "kept");
  const { proxy, nc, disconnect } = await behindProxy(server);
  await disconnect();
  for (const text of numbers(3)) nc.publish("kept", text);
  const drained = nc.drain({ timeout: LONG });
  await proxy.accept();
  await drained;
  expect(await arrived()).toEqual(numbers(3));
});

test("a drain with nothing to send times out if the server does not answer", async () => {
  const { proxy, nc } = await behindProxy(server);
  proxy.stall();
  expect(await failure(nc.drain({ timeout: 50 }))).toBeInstanceOf(TimeoutError);
  expect(await nc.closed()).toBeUndefined();
});

test("a drain waits for a loop to finish its backlog, and sends its answers", async () => {
  const arrived = await witness(server, "answers");
  const nc = await open({ servers: server.url });
  void (async () => {
    for await (const m of nc.subscribe("work")) {
      await nextPass();
      m.respond(m.data);
    }
  })();
  for (const text of numbers(200)) nc.publish("work", text, { reply: "answers" });
  await nc.drain({ timeout: LONG });
  expect(await arrived()).toEqual(numbers(200));
});

test("a loop can await the drain, and then gets the rest of its backlog", async () => {
  const nc = await open({ servers: server.url });
  const sub = nc.subscribe("inside");
  for (const text of numbers(3)) nc.publish("inside", text);
  const texts = [];
  for await (const m of sub) if (texts.push(m.string()) === 1) await nc.drain();
  expect([texts, await nc.closed()]).toEqual([numbers(3), undefined]);
});

test("close() cuts a drain short, and any number of closes make one", async () => {
  const { proxy, nc, events, seen } = await behindProxy(server);
  proxy.stall();
  const flushed = failure(nc.flush());
  await Promise.all([nc.drain({ timeout: LONG }), nc.close(), nc.close()]);
  await nc.close();
  await seen("close");
  expect((await flushed).name).toBe("ClosedConnectionError");
  expect(events.filter(({ type }) => type !== "update")).toEqual([{ type: "close" }]);
});

test("close() ends a reconnect that waits for a greeting or for its turn", async () => {
  for (const reconnectTimeWait of [5, 10 * LONG]) {
    const { proxy, nc, seen } = await behindProxy(server, { reconnectTimeWait, timeout: 10 * LONG });
    proxy.stall();
    proxy.cut();
    await seen("disconnect");
    if (reconnectTimeWait === 5) await until(() => proxy.connections().accepted === 2);
    await nc.close();
    expect(await nc.closed()).toBeUndefined();
    proxy.resume();
    await until(() => proxy.connections().open === 0);
  }
});

test("no callback runs after close()", async () => {
  const nc = await open({ servers: server.url });
  let calls = 0;
  nc.subscribe("many", { callback: () => void (calls++, nc.close()) });
  for (let n = 0; n < 100; n++) nc.publish("many");
  await nc.closed();
  expect(calls).toBe(1);
});
