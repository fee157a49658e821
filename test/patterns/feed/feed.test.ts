import {
  headers,
  InvalidArgumentError,
  InvalidOperationError,
  InvalidSubjectError,
  JetStreamApiCodes,
  RetentionPolicy,
  StorageType,
  StreamConfigError,
} from "nats-native";
import { describe, expect, test } from "vitest";
import { startServer, until } from "../../support/index.js";
import { collect, numbered, open, rig, undefinedOptions } from "../rig.js";

const server = await startServer();
const label = (message) => `${message.type} ${message.string()}`;

describe.each([StorageType.File, StorageType.Memory])("on a %s stream", (storage) => {
  test.each([
    [{ snapshot: true }, ["snapshot b1", "snapshot a3", "snapshot c2"]],
    [{ history: 2 }, ["b1", "a2", "c1", "a3", "c2"].map((value) => `historical ${value}`)],
    [{}, []],
  ])("%j gives what is stored, is ready, and goes on with updates", async (options, initial) => {
    const { js, name, put, admin } = await rig(server, { storage });
    await put("a1", "b1", "a2", "c1", "a3", "c2");
    await admin.js.publish(`${name}.not.followed`);
    const feed = await js.feed(`${name}.*`, options);
    const seen = collect(feed, label);
    await feed.ready();
    expect(seen.items).toEqual(initial);
    await put("a4", "d1");
    expect(await seen.reach(initial.length + 2)).toEqual([...initial, "update a4", "update d1"]);
  });
});

test.each([{ snapshot: true }, { history: 3 }])("%j has no gap or repeat at a busy seam", async (options) => {
  const { js, name, admin } = await rig(server, { storage: StorageType.Memory });
  const subjectOf = (seq: number) => `${name}.${seq % 5}`;
  let last = 0;
  const burst = () => Promise.all(numbered(10).map(() => admin.js.publish(subjectOf(++last))));
  await burst().then(burst);
  let publishing = true;
  const publisher = (async () => {
    while (publishing) await burst();
  })();
  const readers = [];
  for (let count = 0; count < 8; count++) {
    const feed = await js.feed(`${name}.*`, options);
    readers.push(collect(feed));
    await feed.ready();
  }
  publishing = false;
  await publisher;

  const initial = 5 * (options.history ?? 1);
  for (const { items } of readers) {
    await until(() => items.at(-1)?.seq === last);
    // The subjects take turns, so the last few of each are one run of sequences.
    expect(items.map(({ seq }) => seq)).toEqual(items.map((_, index) => items[0].seq + index));
    const type = options.history ? "historical" : "snapshot";
    expect(items.map((each) => each.type)).toEqual(
      items.map((_, index) => (index < initial ? type : "update")),
    );
  }
});

test.each([{ snapshot: true }, { history: 1 }, {}])(
  "%j is ready unread if nothing is stored",
  async (options) => {
    const { js, name, put } = await rig(server);
    await put("b1");
    const feed = await js.feed(`${name}.a`, options);
    await feed.ready();
    expect(feed.health()).toMatchObject({ ready: true, inFlight: 0, pending: 0 });
  },
);

test("is ready only when the last initial message has been taken", async () => {
  const { js, name, put } = await rig(server);
  await put("a1", "b1");
  const feed = await js.feed(`${name}.*`, { snapshot: true });
  await until(() => feed.health().inFlight === 2);
  const reader = feed[Symbol.asyncIterator]();
  await reader.next();
  await put("c1");
  await until(() => feed.health().inFlight === 2);
  expect(feed.health().ready).toBe(false);
  await reader.next();
  await feed.ready();
});

test("gives a message's content and place in the stream", async () => {
  const { js, name, admin } = await rig(server);
  const given = headers();
  given.set("Colour", "red");
  await js.publish(`${name}.a`, '{"n":1}', { headers: given });
  const stored = await admin.jsm.streams.getMessage(name, { seq: 1 });
  for (const options of [{ snapshot: true }, { history: 1 }]) {
    const [message] = await collect(await js.feed(`${name}.a`, options)).reach(1);
    expect([message.subject, message.seq, message.json()]).toEqual([`${name}.a`, 1, { n: 1 }]);
    expect([message.time, message.headers?.get("Colour")]).toEqual([stored?.time, "red"]);
    if (options.history) expect(message.data.buffer.byteLength).toBe(7);
  }
});

test("adds direct messages only if asked, and stored ones once either way", async () => {
  const { js, name, admin, put } = await rig(server);
  const [plain, direct] = [
    collect(await js.feed(`${name}.*`)),
    collect(await js.feed(`${name}.*`, { direct: true })),
  ];
  await admin.js.send(`${name}.a`, "direct", { qos: "direct" });
  admin.nc.publish(`${name}.a`, "core");
  await put("stored");
  const described = (messages) => messages.map((each) => `${label(each)} ${each.seq}`).sort();
  expect(described(await plain.reach(2))).toEqual(["update core 1", "update stored 2"]);
  expect(described(await direct.reach(3))).toEqual([
    "update core 1",
    "update direct undefined",
    "update stored 2",
  ]);
  expect(direct.items.find(({ seq }) => !seq)?.headers).toBeUndefined();
});

test("drops and reports the direct messages that a stuck reader has no room for", async () => {
  const { js, nc, name, admin } = await rig(server, {}, { limits: { subscriptionBytes: 100_000 } });
  const statuses = collect(nc.status());
  const feed = await js.feed(`${name}.*`, { direct: true });
  for (let count = 0; count < 50; count++)
    await admin.js.send(`${name}.a`, Buffer.alloc(10_000), { qos: "direct" });
  await until(() => statuses.items.reduce((sum, { dropped = 0 }) => sum + dropped, 0) === 40);
  expect(feed.health().inFlight).toBe(10);
});

test("holds a bounded number for a slow reader, and loses none", async () => {
  const { js, name, put, admin } = await rig(server, { storage: StorageType.Memory });
  const feed = await js.feed(`${name}.*`);
  await put(...numbered(3000));
  await until(() => feed.health().inFlight >= 100);
  const [{ delivered }] = await admin.jsm.consumers.list(name).next();
  expect(delivered.consumer_seq).toBeLessThanOrEqual(512);
  expect(await collect(feed, (message) => message.string()).reach(3000)).toEqual(numbered(3000));
});

test("conflates for a slow reader, but not its history", async () => {
  const { js, name, put } = await rig(server, { storage: StorageType.Memory });
  await put("a0", "a00");
  const feed = await js.feed(`${name}.*`, { history: 2, conflate: true });
  await put(...numbered(1000, "a"), ...numbered(1000, "b"), "c1");
  await until(() => feed.health().inFlight === 5);
  const seen = collect(feed, label);
  expect(await seen.reach(5)).toEqual([
    "historical a0",
    "historical a00",
    "update a1000",
    "update b1000",
    "update c1",
  ]);
  await put("a1001");
  expect((await seen.reach(6))[5]).toBe("update a1001");
});

test.each(["close", "break", "drain"])("%s ends it, and deletes its consumer", async (how) => {
  const { js, nc, name, put, state } = await rig(server);
  await put("a1", "b1");
  const feed = await js.feed(`${name}.*`, { snapshot: true, direct: true });
  const statuses = collect(feed.status());
  expect((await state()).consumer_count).toBe(1);
  if (how === "break") for await (const message of feed) if (message) break;
  if (how === "close") await feed.close();
  if (how === "drain") await nc.drain();
  expect([await feed.closed(), await statuses.end]).toEqual([undefined, undefined]);
  await expect(feed.ready()).rejects.toThrow(InvalidOperationError);
  expect([feed.health().ready, (await state()).consumer_count]).toEqual([false, 0]);
});

test("refuses work queues, and subjects without exactly one stream", async () => {
  const { js, name, put, state, admin } = await rig(server, { retention: RetentionPolicy.Workqueue });
  await put("a1");
  const refusal = await js.feed(`${name}.a`, { snapshot: true }).catch((error) => error);
  expect(refusal).toBeInstanceOf(StreamConfigError);
  expect(refusal).toMatchObject({ setting: "retention", message: expect.stringContaining("work queue") });
  expect(await state()).toMatchObject({ messages: 1, consumer_count: 0 });
  await expect(js.feed("nowhere")).rejects.toMatchObject({ code: JetStreamApiCodes.StreamNotFound });
  for (const each of ["L", "R"]) await admin.jsm.streams.add({ name: each, subjects: [`split.${each}`] });
  await expect(js.feed("split.*")).rejects.toThrow(/spans the streams L, R/);
});

test("rejects with the cause, and does not retry, on a server without JetStream", async () => {
  const { js, nc } = await open((await startServer({ jetstream: false })).url);
  await expect(js.feed("a")).rejects.toThrow(/no responders/);
  expect(nc.stats().outMsgs).toBe(1);
});

test("an option that is undefined has its default", async () => {
  const { js, name, put } = await rig(server);
  await put("a1");
  const seen = collect(
    await js.feed(`${name}.*`, undefinedOptions("snapshot history direct conflate onReset")),
    label,
  );
  await put("a2", "a3");
  expect(await seen.reach(2)).toEqual(["update a2", "update a3"]);
});

test("names what is wrong", async () => {
  const { js, name, state } = await rig(server);
  for (const [named, options] of [
    ["history", { snapshot: true, history: 1 }],
    ["history", { history: 0 }],
    ["history", { history: true }],
    ["snapshot", { snapshot: "yes" }],
    ["direct", { direct: 1 }],
    ["conflated", { conflated: true }],
    ["onReset", { onReset: "x" }],
  ]) {
    const error = await js.feed(`${name}.a`, options as never).catch((thrown) => thrown);
    expect(error, named).toBeInstanceOf(InvalidArgumentError);
    expect(error.message).toContain(`'${named}'`);
  }
  for (const subject of ["", "a b", "a.>.b", "a..b", ".a"]) {
    await expect(js.feed(subject), subject).rejects.toThrow(InvalidSubjectError);
  }
  expect((await state()).consumer_count).toBe(0);
});

test("reads JSON that begins with a byte order mark, as every other message does", async () => {
  const { js, name } = await rig(server);
  await js.publish(`${name}.a`, '\ufeff{"n":1}');
  const feed = await js.feed(`${name}.*`, { snapshot: true });
  expect(await collect(feed, (message) => message.json()).reach(1)).toEqual([{ n: 1 }]);
});
