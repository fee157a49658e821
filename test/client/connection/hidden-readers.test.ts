// The official packages queue each message for an iterator of their own, so a reader's work runs after the callback.
import * as official from "@nats-io/jetstream";
import { Kvm } from "@nats-io/kv";
import { Objm } from "@nats-io/obj";
import { Svcm } from "@nats-io/services";
import { jetstream, type NatsConnection } from "nats-native";
import { expect, test, vi } from "vitest";
import { collect } from "../../conformance/clients.js";
import { blockThread, startServer } from "../../support/index.js";
import { countPasses, deliveryClock } from "../../util/delivery-clock.js";
import { LONG, numbers, open } from "./setup.js";

const COUNT = 48;
const payload = Buffer.alloc(32 * 1024);
const server = await startServer();
const admin = await open({ servers: server.url });
const bucket = await new Kvm(admin).create("values", { storage: "memory" });
for (let n = 0; n < COUNT; n++) await bucket.put(`key${n}`, payload);
const meta = { name: "file", options: { max_chunk_size: payload.length } };
await (await new Objm(admin).create("files")).putBlob(meta, Buffer.alloc(COUNT * payload.length));

const READERS: Record<string, (nc: NatsConnection) => Promise<AsyncIterable<unknown>>> = {
  "kv.watch() on a connection": async (nc) => (await new Kvm(nc).open("values")).watch(),
  "kv.watch() on a JetStream client": async (nc) => (await new Kvm(jetstream(nc)).open("values")).watch(),
  "an object's data": async (nc) => (await (await new Objm(nc).open("files")).get("file"))!.data,
  "an official consume": async (nc) => (await official.jetstream(nc).consumers.get("KV_values")).consume(),
  "a service's endpoint": async (nc) => {
    const service = await new Svcm(nc as never).add({ name: "service", version: "1.0.0" });
    const requests = service.addEndpoint("endpoint");
    for (let n = 0; n < COUNT; n++) nc.publish("endpoint", payload);
    return requests;
  },
  requestMany: (nc) => {
    const respond = (_: unknown, m: any) => Array.from({ length: COUNT }, () => m.respond(payload));
    nc.subscribe("many", { max: 1, callback: (...given) => void respond(...given) });
    return nc.requestMany("many", "", { strategy: "count", maxMessages: COUNT, maxWait: LONG });
  },
};

/** Reads `COUNT` items slowly, and gives the most that came in one pass of the event loop. */
async function mostInOnePass(start: () => Promise<AsyncIterable<unknown>>): Promise<number> {
  const work = await deliveryClock();
  const counter = countPasses();
  const inPass = new Map<number, number>();
  let read = 0;
  for await (const _ of await start()) {
    // The rest arrives meanwhile.
    if (read === 0) blockThread(50);
    work(1);
    inPass.set(counter.passes, (inPass.get(counter.passes) ?? 0) + 1);
    if (++read === COUNT) break;
  }
  expect(read).toBe(COUNT);
  return Math.max(...inPass.values());
}

test.each(Object.keys(READERS))("a slow reader of %s lets the event loop go round", async (name) => {
  const nc = await open({ servers: server.url });
  // A socket would hand over all of them in one pass.
  expect(await mostInOnePass(() => READERS[name](nc))).toBeLessThan(COUNT / 3);
});

test("so does one whose small prefetch is refilled as fast as it reads", async () => {
  const nc = await open({ servers: server.url });
  const small = await new Kvm(nc).create("small", { storage: "memory" });
  await Promise.all(numbers(COUNT).map((key) => small.put(key, "")));
  const consumer = await official.jetstream(nc).consumers.get("KV_small");
  const most = await mostInOnePass(() => consumer.consume({ max_messages: 4 }));
  // One prefetch between two turns of the timers, which the counted passes can straddle.
  expect(most).toBeLessThanOrEqual(2 * 4);
});

test("an application that works after each reply leaves a loop its share of the thread", async () => {
  const [nc, other] = [await open({ servers: server.url }), await open({ servers: server.url })];
  nc.subscribe("echo", { callback: (_, m) => void m.respond() });
  const work = await deliveryClock();
  let handled = 0;
  other.subscribe("shared", { callback: () => (handled++, work(0.1)) });
  const loop = collect(nc.subscribe("shared", { max: 1000 }), () => (handled++, work(0.1)));
  await other.flush();
  for (let n = 0; n < 1000; n++) nc.publish("shared");
  let replies = 0;
  for (; handled < 2000; replies++) await nc.request("echo", "", { timeout: LONG }).then(() => work(20));
  await loop;
  // At 0.5 ms a pass, it would take 200.
  expect(replies).toBeLessThan(20);
});

test("a backlog is delivered although process.nextTick is fake", async () => {
  const nc = await open({ servers: server.url });
  const sub = nc.subscribe("ticks", { max: COUNT, callback() {} });
  await nc.flush();
  for (let n = 0; n < COUNT; n++) admin.publish("ticks", payload);
  await new Promise((resolve) => process.nextTick(resolve));
  const held: (() => void)[] = [];
  const fake = vi.spyOn(process, "nextTick").mockImplementation((run, ...given) => {
    held.push(() => run(...given));
  });
  blockThread(50);
  await sub.closed.finally(() => fake.mockRestore());
  for (const run of held) run();
  expect(sub.getReceived()).toBe(COUNT);
});
