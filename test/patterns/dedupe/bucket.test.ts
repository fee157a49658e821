import { Kvm } from "@nats-io/kv";
import { type JsMsg, type Receiver } from "nats-native";
import { describe, expect, test } from "vitest";
import { IdBucket } from "../../../lib/patterns/dedupe/bucket";
import { IdWindow } from "../../../lib/patterns/dedupe/window";
import { runFixture, startServer, until } from "../../support/index.js";
import { nextBatch, receiving, texts } from "../worker/receiver/rig.js";
import { collect, numbered, occurrences } from "../rig.js";

const server = await startServer();
const byText = (message: JsMsg) => message.string();

async function setUp(window: number, identify: typeof byText | null = byText) {
  const it = await receiving(server);
  const bucket = `ids_${it.name}`;
  const dedupe = { window, bucket, ...(identify && { id: identify }) };
  const kv = () => new Kvm(it.admin.nc).create(bucket);
  return {
    ...it,
    bucket,
    kv,
    open: (id = "billing") => it.receiver({ id, dedupe, maxBatchWait: 0 }),
    /** Receives `values` as one batch, less their duplicates, with a receiver of its own. */
    async pass(values: string[], id = "billing") {
      await it.put(...values);
      const receiver = await it.receiver({ id, dedupe, maxBatchSize: values.length, maxBatchWait: 20 });
      const seen = drain(receiver);
      await it.allSettled();
      await receiver.close();
      return seen;
    },
    /** Each value, without the random name of its writer. */
    async contents() {
      const entries = collect(await (await kv()).history(), (entry) => [
        entry.key,
        entry.string().replace(/,"writer":"\w+"}$/, "}"),
      ]);
      await entries.end;
      return Object.fromEntries(entries.items);
    },
  };
}

function drain(receiver: Receiver) {
  const seen: string[] = [];
  void (async () => {
    for await (const batch of receiver) {
      seen.push(...texts(batch));
      await receiver.acknowledgeAndResume();
    }
  })();
  return seen;
}

describe("format version 1", () => {
  test("is what a receiver writes", async () => {
    const { js, name, admin, receiver, bucket, contents } = await setUp(10, null);
    await js.publish(`${name}.a`, "", { msgID: 'order "7"' });
    await js.publish(`${name}.a`);
    const it = await receiver({
      id: "billing/eu 1",
      dedupe: { window: 10, bucket },
      maxBatchSize: 2,
      maxBatchWait: 60_000,
    });
    await nextBatch(it);
    await it.acknowledgeAndResume();
    const stored = await (await admin.js.streams.get(name)).getMessage({ seq: 2 });
    expect(await contents()).toEqual({
      "dedupe.YmlsbGluZy9ldSAx.0": `{"version":1,"ids":["i:order \\"7\\"","s:${name}:2:${stored?.timestampNanos}"]}`,
    });
  });

  test("is read in the order of its revisions, with unknown fields and deleted keys ignored", async () => {
    const { kv, pass } = await setUp(3);
    const bucket = await kv();
    await bucket.put("dedupe.YmlsbGluZw.7", '{"version":1,"ids":["i:a","i:b","i:c"]}');
    await bucket.put("dedupe.YmlsbGluZw.0", '{"version":1,"ids":["i:d","i:a"],"later":true}');
    await bucket.put("dedupe.YmlsbGluZw.1", '{"version":1,"ids":["i:e"]}');
    await bucket.delete("dedupe.YmlsbGluZw.1");
    expect(await pass(["a", "c", "d", "b", "e"])).toEqual(["b", "e"]);
  });

  test("opens as release 0.1.0 wrote it, and goes on in its keys", async () => {
    const { kv, pass, contents } = await setUp(4);
    const bucket = await kv();
    await bucket.put("dedupe.T1JERVJTOmM.1", '{"version":1,"ids":["i:c","i:d"]}');
    await bucket.put("dedupe.T1JERVJTOmM.2", '{"version":1,"ids":["i:e","i:f"]}');
    await bucket.put("dedupe.T1JERVJTOmM.0", '{"version":1,"ids":["i:é \\"g\\"","i:h"]}');
    expect(await pass(["e", "f", "h", "d"], "ORDERS:c")).toEqual(["d"]);
    expect(await contents()).toEqual({
      "dedupe.T1JERVJTOmM.2": '{"version":1,"ids":["i:e","i:f"]}',
      "dedupe.T1JERVJTOmM.0": '{"version":1,"ids":["i:é \\"g\\"","i:h"]}',
      "dedupe.T1JERVJTOmM.1": '{"version":1,"ids":["i:d"]}',
    });
  });

  test.each(['{"version":2,"ids":[]}', '{"version":1,"ids":[1]}', "null", "text"])(
    "refuses, and keeps, the value %s",
    async (value) => {
      const { kv, open, contents } = await setUp(3);
      await (await kv()).put("dedupe.YmlsbGluZw.0", value);
      await expect(open()).rejects.toThrow(/dedupe\.YmlsbGluZw\.0, which is not in format version 1/);
      expect(await contents()).toEqual({ "dedupe.YmlsbGluZw.0": value });
    },
  );
});

test("keeps ids across restarts, for their receiver only", async () => {
  const { pass } = await setUp(10);
  expect(await pass(["a", "b"])).toEqual(["a", "b"]);
  expect(await pass(["b", "c", "a"])).toEqual(["c"]);
  expect(await pass(["a"], "another")).toEqual(["a"]);
});

describe("two replicas with the default id", () => {
  async function replicas(window: number) {
    const it = await setUp(window);
    const options = { dedupe: { window, id: byText, bucket: it.bucket }, maxBatchSize: 2, maxBatchWait: 0 };
    const start = () => Promise.all([it.receiver(options), it.receiver(options, it.admin.js)]);
    /** The keys that hold ids. */
    const stored = async () => Object.values(await it.contents()).map((value) => JSON.parse(value).ids);
    return { ...it, start, stored };
  }

  test("let no repeat pass after a restart, and keep a bounded number of keys", async () => {
    const { start, put, allSettled, stored } = await replicas(60);
    const before = await start();
    const first = before.map(drain);
    await put(...numbered(300, "o")).then(allSettled);
    await put(...numbered(50)).then(allSettled);
    await Promise.all(before.map((each) => each.close()));
    expect(first.map((seen) => seen.length > 0)).toEqual([true, true]);
    expect((await stored()).flat().length).toBeLessThan(120);

    const after = await start();
    const second = after.map(drain);
    await put(...numbered(51)).then(allSettled);
    await Promise.all(after.map((each) => each.close()));
    expect(second.flat()).toEqual(["m51"]);
  });

  test("overwrite nothing that they have not read, and learn each other's ids", async () => {
    const { admin, js, name, bucket, proxy, stored } = await replicas(10);
    const [near, far] = [new IdWindow(10), new IdWindow(10)];
    const open = (host, window) => IdBucket.open(host, { name: bucket, owner: "r", stream: name }, window);
    const [one, other] = [await open(admin.js, near), await open(js, far)];
    const save = (to: IdBucket, id: string) => (to.add(id), to.save(10_000));
    proxy.stall("toClient");
    await save(one, "a");
    await save(one, "b");
    const saved = save(other, "c");
    proxy.resume("toClient");
    await saved;
    expect(await stored()).toEqual([["a"], ["b"], ["c"]]);
    await until(() => near.has("c") && far.has("a") && far.has("b"));
  });
});

test("writes once for each batch, before its acks, to a bounded number of keys", async () => {
  const { receiver, put, proxy, bucket, contents, pass } = await setUp(10);
  await put(...numbered(40));
  const it = await receiver({
    id: "billing",
    dedupe: { window: 10, id: byText, bucket },
    maxBatchSize: 4,
    maxBatchWait: 60_000,
  });
  proxy.clear();
  for (let count = 0; count < 10; count++) await nextBatch(it).then(() => it.acknowledgeAndResume());
  const commands = proxy
    .wire()
    .toString()
    .match(/PUB \$KV|PUB \$JS.ACK|PUB \$JS.API.STREAM/g);
  expect(commands?.join("")).toBe(`PUB $KV${"PUB $JS.ACK".repeat(4)}`.repeat(10));
  expect(Object.keys(await contents())).toHaveLength(3);
  await it.close();
  expect(await pass(["m31", "m40", "m30"])).toEqual(["m30"]);
});

test("splits a batch whose ids exceed max_payload", async () => {
  const { pass, contents } = await setUp(10);
  const values = ["a", "b", "c"].map((letter) => letter.repeat(400_000));
  expect(await pass(values)).toHaveLength(3);
  expect(Object.keys(await contents()).length).toBeGreaterThan(1);
  expect(await pass(values)).toHaveLength(0);
});

test("keeps of a nak'd batch only the ids that were acked by hand", async () => {
  const { receiver, bucket, put, contents } = await setUp(10);
  await put("a", "b");
  const it = await receiver({
    id: "billing",
    dedupe: { window: 10, id: byText, bucket },
    maxBatchSize: 2,
    maxBatchWait: 500,
  });
  (await nextBatch(it))[0].ack();
  await it.nakAndResume(0);
  expect(Object.values(await contents())).toEqual(['{"version":1,"ids":["i:a"]}']);
  expect(texts(await nextBatch(it))).toEqual(["b"]);
});

test("acks but rejects while the bucket is gone, and saves those ids later", async () => {
  const { open, kv, put, allSettled, contents } = await setUp(10);
  const it = await open();
  await (await kv()).destroy();
  await put("a");
  await nextBatch(it);
  await expect(it.acknowledgeAndResume({ timeout: 300 })).rejects.toThrow(/timeout/);
  await allSettled();
  await kv();
  await put("b");
  await nextBatch(it);
  await it.acknowledgeAndResume();
  expect(Object.values(await contents())).toEqual(['{"version":1,"ids":["i:a","i:b"]}']);
});

test("filters a batch whose ids were saved and whose acks were then lost", async () => {
  const { open, put, proxy, nc, contents, admin, name, bucket, allSettled, info } = await setUp(10);
  await put("a");
  const it = await open();
  const [message] = await nextBatch(it);
  proxy.stall("toClient");
  const acknowledged = it.acknowledgeAndResume().catch((error) => error);
  await until(async () => Object.keys(await contents()).length);
  await nc.close();
  expect([await acknowledged, occurrences(proxy.wire(), "+ACK")]).toEqual([expect.any(Error), 0]);

  await until(async () => (await info()).num_waiting === 0);
  admin.nc.publish(message.reply, "-NAK");
  const seen = drain(
    await admin.js.receiver(name, "c", { id: "billing", dedupe: { window: 10, id: byText, bucket } }),
  );
  await allSettled();
  expect(seen).toEqual([]);
});

test("remove() deletes its own ids, and leaves the others'", async () => {
  const { pass, open, contents } = await setUp(10);
  await pass(["a"]);
  await pass(["b"], "other");
  await (await open()).remove();
  expect(Object.keys(await contents())).toEqual(["dedupe.b3RoZXI.0"]);
  expect(await pass(["c"])).toEqual(["a", "b", "c"]);
});

test("the KV client is loaded only for a bucket", async () => {
  const { name } = await setUp(1);
  const script = new URL("fixtures/loads-kv.cjs", import.meta.url);
  expect(await runFixture(script, { args: [server.url, name] })).toMatchObject({
    status: 0,
    stdout: "false\ntrue\n",
  });
});
