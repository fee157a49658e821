// What a handler can do with its connection while `nc.drain()` waits for it.
import { Kvm } from "@nats-io/kv";
import { Objm } from "@nats-io/obj";
import { deferred, jetstream, jetstreamManager } from "nats-native";
import { describe, expect, test } from "vitest";
import { collect, failure } from "../../conformance/clients.js";
import { startServer } from "../../support/index.js";
import { LONG, open } from "./setup.js";

const server = await startServer();
const admin = await open({ servers: server.url });
const jsm = await jetstreamManager(admin);
const blob = Buffer.alloc(300_000, "x");
const bucket = await new Kvm(admin).create("config");
await Promise.all([bucket.put("a", "1"), bucket.put("b", "2")]);
await (await new Objm(admin).create("files")).putBlob({ name: "report" }, blob);
let streams = 0;

/** A new connection, and a consumer on it that has one message. */
async function oneJob() {
  const name = `JOBS${++streams}`;
  await jsm.streams.add({ name, subjects: [name] });
  await jsm.consumers.add(name, { durable_name: "c", ack_policy: "explicit" });
  await admin.request(name);
  const nc = await open({ servers: server.url });
  const consumer = await jetstream(nc).consumers.get(name, "c");
  const acked = async () => (await jsm.consumers.info(name, "c")).ack_floor;
  return { nc, consumer, acked };
}

describe.each(["connection", "JetStream client"])("with KV and objects on a %s", (base) => {
  test.each(["process", "consume"])("a handler of %s reads them during a drain", async (form) => {
    const { nc, consumer, acked } = await oneJob();
    const client = base === "connection" ? nc : jetstream(nc);
    const [kv, files] = [await new Kvm(client).open("config"), await new Objm(client).open("files")];
    const drained = deferred<void>();
    const read = deferred<unknown>();
    const handle = async () => {
      drained.resolve(nc.drain({ timeout: LONG }));
      read.resolve(Promise.all([kv.keys().then(collect), files.getBlob("report").then((it) => it?.length)]));
      await read;
    };
    if (form === "process") await consumer.process(handle);
    else for await (const message of await consumer.consume()) await handle().then(() => message.ack());
    expect(await read).toEqual([["a", "b"], blob.length]);
    await drained;
    expect(await acked()).toMatchObject({ stream_seq: 1, consumer_seq: 1 });
  });

  test("a watch that began before the drain lasts until the handler ends", async () => {
    const { nc, consumer } = await oneJob();
    const kv = await new Kvm(base === "connection" ? nc : jetstream(nc)).create(`result${streams}`);
    const watcher = await kv.watch();
    const drained = deferred<void>();
    const seen: string[] = [];
    await consumer.process(async () => {
      drained.resolve(nc.drain({ timeout: LONG }));
      await kv.put("done", "yes");
      for await (const entry of watcher) return void seen.push(entry.key);
    });
    await drained;
    expect(seen).toEqual(["done"]);
  });
});

test("a queue subscription ends at once, and what a handler leaves open is drained after it", async () => {
  const { nc, consumer } = await oneJob();
  const queued = nc.subscribe("calls", { queue: "replicas", callback() {} });
  const drained = deferred<void>();
  const texts: string[] = [];
  await consumer.process(async () => {
    drained.resolve(nc.drain({ timeout: LONG }));
    await queued.closed;
    void collect(nc.subscribe("late"), (message) => texts.push(message.string()));
    nc.publish("late", "last words");
  });
  await drained;
  expect(texts).toEqual(["last words"]);
});

test("a loop that starts its consumer again cannot keep a drain from ending", async () => {
  const { nc, consumer } = await oneJob();
  const drained = deferred<void>();
  const error = await failure(async () => {
    for (;;) {
      for await (const message of await consumer.consume()) {
        message.ack();
        drained.resolve(nc.drain({ timeout: LONG }));
      }
    }
  });
  await drained;
  expect(error.name).toBe("DrainingConnectionError");
});
