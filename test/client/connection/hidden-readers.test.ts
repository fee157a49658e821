// The official packages queue each message for an iterator of their own, so a reader's work runs after the callback.
import * as official from "@nats-io/jetstream";
import { Kvm } from "@nats-io/kv";
import { Objm } from "@nats-io/obj";
import { Svcm } from "@nats-io/services";
import { jetstream, type NatsConnection } from "nats-native";
import { expect, test, vi } from "vitest";
import { blockThread, startServer } from "../../support/index.js";
import { countPasses, deliveryClock } from "../../util/delivery-clock.js";
import { LONG, open } from "./setup.js";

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

test.each(Object.keys(READERS))("a slow reader of %s lets the event loop go round", async (name) => {
  const nc = await open({ servers: server.url });
  const work = await deliveryClock();
  const counter = countPasses();
  const inPass = new Map<number, number>();
  let read = 0;
  for await (const _ of await READERS[name](nc)) {
    // The rest arrives meanwhile.
    if (read === 0) blockThread(50);
    work(1);
    inPass.set(counter.passes, (inPass.get(counter.passes) ?? 0) + 1);
    if (++read === COUNT) break;
  }
  expect(read).toBe(COUNT);
  // A socket would hand over all of them in one pass.
  expect(Math.max(...inPass.values())).toBeLessThan(COUNT / 3);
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
