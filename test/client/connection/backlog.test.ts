import { AsyncLocalStorage } from "node:async_hooks";
import { liveObjects, type NatsConnection } from "nats-native";
import { beforeAll, expect, test, vi } from "vitest";
import { collect, failure, watch } from "../../conformance/clients.js";
import {
  blockThread,
  cleanup,
  type NatsServer,
  runFixture,
  startServer,
  until,
} from "../../support/index.js";
import { numbers, open } from "./setup.js";

const ASK = "$JS.API.INFO";
const ANSWER = "io.nats.jetstream.api.v1.account_info_response";

let server: NatsServer;
beforeAll(async () => {
  server = await startServer();
});

/** A connection whose callback has a backlog that lasts until `release()`. The server answers `ASK`. */
async function behindBacklog() {
  const nc = await open({ servers: server.url });
  let pause = 5;
  const sub = nc.subscribe("work", { callback: () => blockThread(pause) });
  for (let n = 0; n < 20_000; n++) nc.publish("work");
  await until(() => sub.getReceived() > 0);
  cleanup(() => void (pause = 0));
  return { nc, sub, release: () => (pause = 0) };
}

test.each([false, true])("a backlog does not time out a request (noMux: %s)", async (noMux) => {
  const { nc, sub, release } = await behindBacklog();
  const before = nc.stats().inMsgs - sub.getReceived();
  expect((await nc.request(ASK, "", { timeout: 1500, noMux })).json()).toMatchObject({ type: ANSWER });
  expect(sub.getReceived()).toBeLessThan(20_000);
  release();
  await nc.flush();
  expect([sub.getReceived(), nc.stats().inMsgs - before]).toEqual([20_000, 20_001]);
});

test("nor does it cut requestMany short, or keep a request without an answer waiting", async () => {
  const { nc, sub } = await behindBacklog();
  nc.subscribe("silent");
  const unanswered = failure(nc.request("silent", "", { timeout: 100 }));
  const replies = await nc.requestMany(ASK, "", { maxWait: 1500 });
  expect(await collect(replies, (m) => m.json().type)).toEqual([ANSWER]);
  expect([(await unanswered).name, sub.getReceived() < 20_000]).toEqual(["TimeoutError", true]);
});

test.each(["request", "flush", "drain"] as const)("%s() ends after the messages before it", async (call) => {
  const nc = await open({ servers: server.url });
  nc.subscribe("echo", { callback: (_, m) => m.respond() });
  const sub = nc.subscribe("before", { callback: () => blockThread(1) });
  for (let n = 0; n < 200; n++) nc.publish("before");
  await (call === "request" ? nc.request("echo", "", { timeout: 50_000 }) : nc[call]());
  expect(sub.getReceived()).toBe(200);
});

test("callbacks run in the async context in which their connection was opened", async () => {
  const storage = new AsyncLocalStorage<string>();
  const seen = new Map<string, Set<unknown>>();
  const connections = [];
  for (const name of ["first", "second"]) {
    const nc = await storage.run(name, () => open({ servers: server.url }));
    seen.set(name, new Set());
    const callback = () => (seen.get(name)!.add(storage.getStore()), blockThread(0.1));
    storage.run("subscriber", () => nc.subscribe("context", { callback }));
    await nc.flush();
    connections.push(nc);
  }
  for (let n = 0; n < 200; n++) connections[0].publish("context");
  for (const nc of connections) await nc.flush();
  expect([...seen].map(([name, stores]) => [name, [...stores]])).toEqual([
    ["first", ["first"]],
    ["second", ["second"]],
  ]);
});

test("delivery goes on while timers are fake", async () => {
  const nc = await open({ servers: server.url });
  const toFake = ["setTimeout", "setImmediate", "setInterval", "performance", "hrtime", "Date"] as const;
  vi.useFakeTimers({ toFake: [...toFake] });
  cleanup(() => void vi.useRealTimers());
  const sub = nc.subscribe("fake", { max: 50 });
  for (let n = 0; n < 50; n++) nc.publish("fake");
  expect(await collect(sub, () => blockThread(1))).toHaveLength(50);
});

test("and after the package was loaded under fake timers", async () => {
  const fixture = new URL("fixtures/fake-timers.cjs", import.meta.url);
  const { status, stdout } = await runFixture(fixture, { args: [server.url] });
  expect([status, stdout]).toEqual([0, "50 TimeoutError\n"]);
});

test.each([
  ["zeroes", (buffer: ArrayBuffer) => new Uint8Array(buffer).fill(0)],
  ["fills", (buffer: ArrayBuffer) => new Uint8Array(buffer).fill(0x60)],
  ["detaches", detach],
])("a callback that %s data.buffer costs no later message, flush or close", async (_, damage) => {
  const nc = await open({ servers: server.url });
  const texts: string[] = [];
  nc.subscribe("shared", {
    callback: (_, m) => {
      texts.push(m.string());
      damage(m.data.buffer as ArrayBuffer);
    },
  });
  for (const text of numbers(100)) nc.publish("shared", text);
  await nc.flush();
  nc.publish("shared", "100");
  await nc.drain();
  expect(texts).toEqual(numbers(101));
});

/** Node 20 has no ArrayBuffer.prototype.transfer. */
function detach(buffer: ArrayBuffer) {
  const reader = new ReadableStream({ type: "bytes" }).getReader({ mode: "byob" });
  if ("transfer" in buffer) (buffer as any).transfer();
  else void reader.read(new Uint8Array(buffer)).catch(() => {});
}

async function held(nc: NatsConnection) {
  await nc.flush();
  // Buffers are freed some time after the collection that finds them dead, and at the latest by the next.
  gc!();
  gc!();
  return process.memoryUsage().arrayBuffers;
}

test.each([10, 10_000])("subscriptionBytes bounds what unread messages of %d bytes hold", async (size) => {
  const limit = 1 << 20;
  const nc = await open({ servers: server.url, limits: { subscriptionBytes: limit } });
  const events = watch(nc.status());
  const unread = nc.subscribe("unread");
  nc.subscribe("busy", { callback() {} });
  const before = await held(nc);
  const filler = Buffer.alloc(size * 2 + 2000);
  let sent = 0;
  while (!events.some(({ type }) => type === "slowConsumer")) {
    for (let n = 0; n < 50; n++) {
      nc.publish("unread", String(sent++).padEnd(size));
      nc.publish("busy", filler);
    }
    await nc.flush();
  }
  expect((await held(nc)) - before).toBeLessThan(1.5 * limit);
  // The addon keeps free buffers for a moment.
  await until(() => liveObjects().bufferBytes < limit);

  const kept = unread.getPending();
  expect(kept).toBeGreaterThanOrEqual(limit / (size + 256));
  unread.unsubscribe();
  expect(await collect(unread, (m) => m.string().trim())).toEqual(numbers(kept));
});

test("many iterators with a few messages each hold memory in proportion to them", async () => {
  const nc = await open({ servers: server.url });
  const subs = Array.from({ length: 300 }, (_, n) => nc.subscribe(`few.${n}`));
  nc.subscribe("busy", { callback() {} });
  const before = await held(nc);
  for (const text of numbers(3)) {
    for (const sub of subs) {
      nc.publish(sub.getSubject(), text);
      nc.publish("busy", Buffer.alloc(33_000));
    }
    await nc.flush();
  }
  expect((await held(nc)) - before).toBeLessThan(10 << 20);
  for (const sub of subs) sub.unsubscribe();
  for (const sub of subs) expect(await collect(sub, (m) => m.string())).toEqual(numbers(3));
});
