import { inspect } from "node:util";
import { headers, jetstreamManager, liveObjects } from "nats-native";
import { beforeAll, expect, test, vi } from "vitest";
import { collect, failure } from "../../conformance/clients.js";
import { blockThread, cleanup, type NatsServer, startServer, until } from "../../support/index.js";
import { countPasses, deliveryClock } from "../../util/delivery-clock.js";
import { behindProxy, numbers, open } from "./setup.js";

let server: NatsServer;
beforeAll(async () => {
  server = await startServer();
});

test("a callback that throws is reported, and the connection hears on", async () => {
  const printed = vi.spyOn(console, "error").mockImplementation(() => {});
  cleanup(() => printed.mockRestore());
  const { nc, events } = await behindProxy(server);
  const thrown = [new RangeError("mine"), "text", undefined];
  const sub = nc.subscribe("throws", {
    max: 3,
    callback: (_, m) => {
      throw thrown[Number(m.string())];
    },
  });
  const other = nc.subscribe("throws", { max: 3 });
  for (const text of numbers(3)) nc.publish("throws", text);
  expect(await collect(other, (m) => m.string())).toEqual(numbers(3));
  await sub.closed;
  const errors = () => events.flatMap((event) => (event.type === "error" ? [event.error] : []));
  await until(() => errors().length === 3);
  expect(errors()[0]).toBe(thrown[0]);
  expect(errors().map(({ message }) => message)).toEqual(["mine", "text", "undefined"]);
  expect(printed.mock.calls.map(([error]) => error.cause)).toEqual(thrown);
});

test("a throw in a loop ends its subscription alone", async () => {
  const nc = await open({ servers: server.url });
  const [sub, other] = [nc.subscribe("loop"), nc.subscribe("loop", { max: 2 })];
  nc.publish("loop");
  expect(await failure(collect(sub, (m) => m.json()))).toBeInstanceOf(SyntaxError);
  nc.publish("loop");
  expect([(await collect(other)).length, sub.getReceived(), sub.isClosed()]).toEqual([2, 1, true]);
});

test("a delivery whose subscription has just gone is not kept alive", async () => {
  const nc = await open({ servers: server.url });
  const jsm = await jetstreamManager(nc);
  await jsm.streams.add({ name: "ORPHANS", subjects: ["orphans"] });
  await jsm.consumers.add("ORPHANS", { durable_name: "c", ack_policy: "explicit" });
  await (await jsm.jetstream().consumers.get("ORPHANS", "c")).consume({ keepAlive: true, callback() {} });
  await until(async () => (await jsm.consumers.info("ORPHANS", "c")).num_waiting);
  nc.publish("orphans");
  // This thread takes nothing in until the addon holds the delivery, and then forgets the subscription.
  for (let waited = 0; liveObjects().keepAlives === 0 && waited < 10_000; waited++) blockThread(1);
  expect(liveObjects().keepAlives).toBe(1);
  const { subscriptions } = (nc as any).protocol;
  [...subscriptions.values()].find(({ sink }) => sink).unsubscribe();
  await until(() => liveObjects().keepAlives === 0, { timeout: 10_000 });
});

// Each message takes longer than the 2.5 ms that slow ones get of a pass. The clock is read at least every 32 messages.
test.each(["iterator", "callback"])("an %s with a backlog lets the event loop go round", async (style) => {
  const nc = await open({ servers: server.url });
  const work = await deliveryClock();
  const counter = countPasses();
  const passes = new Set<number>();
  const handle = () => void (passes.add(counter.passes), work(3));
  const sub = nc.subscribe("backlog", { max: 200, callback: style === "callback" ? handle : undefined });
  for (let n = 0; n < 200; n++) nc.publish("backlog");
  await nc.flush();
  if (style === "iterator") await collect(sub, handle);
  expect(sub.getProcessed()).toBe(200);
  expect(passes.size).toBeGreaterThan(100);
});

test("two iterators with backlogs take turns", async () => {
  const nc = await open({ servers: server.url });
  const subs = [0, 1].map(() => nc.subscribe("turns", { max: 100 }));
  for (let n = 0; n < 100; n++) nc.publish("turns");
  await nc.flush();
  const work = await deliveryClock();
  const order: number[] = [];
  await Promise.all(subs.map((sub, which) => collect(sub, () => (order.push(which), work(1)))));
  const ones = order.slice(0, 100).filter(Boolean).length;
  expect(Math.min(ones, 100 - ones)).toBeGreaterThan(30);
});

test("a message prints readably, and outlives its connection", async () => {
  const nc = await open({ servers: server.url });
  const sub = nc.subscribe("print", { max: 3 });
  const h = headers();
  h.set("Key", "value");
  nc.publish("print", "text", { reply: "back", headers: h });
  nc.publish("print", Uint8Array.of(0xff, 0));
  nc.publish("print", "x".repeat(5000));
  const messages = await collect(sub);
  await nc.close();
  gc!();
  const [text, binary, long] = messages.map((m) => inspect(m, { breakLength: Infinity }));
  expect(text).toBe(
    "Msg { subject: 'print', sid: 1, reply: 'back', headers: [ 'NATS/1.0', 'Key: value' ], data: 'text' }",
  );
  expect(binary).toBe("Msg { subject: 'print', sid: 1, data: <Buffer ff 00> }");
  expect(long).toContain("... 4800 more characters");
});
