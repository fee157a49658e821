import { DiscardPolicy, headers, InvalidArgumentError, jetstream, RetentionPolicy } from "nats-native";
import { expect, test } from "vitest";
import { collect, numbered, open, undefinedOptions } from "../rig.js";
import { startProxy, startServer } from "../../support/index.js";
import { letterStreams } from "./streams.js";
import { fail, setup } from "../worker/setup.js";

const server = await startServer({
  config: `no_auth_user: all, authorization { users: [
    { user: all, password: p }
    { user: keeps, password: p, permissions: { publish: { deny: "$JS.API.STREAM.MSG.DELETE.>" } } }
    { user: picky, password: p, permissions: { publish: { deny: "*.secret" } } }
  ] }`,
});

const streams = (dead = {}, live = {}) => letterStreams(server.url, dead, live);

test("a worker's dead letter comes back as published, within the duplicate window, however often it fails", async () => {
  const t = await setup(server.url);
  await t.jsm.streams.update(t.stream, { allow_rollup_hdrs: true });
  const given = headers();
  given.append("Tenant", "a");
  given.append("Tenant", "b");
  given.set("Dead-Letter-Note", "the publisher's own");
  given.set("Nats-Rollup", "all");
  const payload = Buffer.from([0, 255, 13, 10]);
  await t.js.publish(`${t.stream}.x`, payload, {
    msgID: "order-1",
    expect: { lastSequence: 0 },
    headers: given,
  });
  const seen: any[] = [];
  await t.consumer.process(
    ({ subject, data, headers }) =>
      seen.push({ subject, data, headers: Object.fromEntries(headers!) }) < 3 && fail(),
    { deadLetter: t.deadLetter, maxAttempts: 1, dedupe: { window: 10 }, onError() {} },
  );
  for (let round = 0; round < 2; round++) {
    await t.finished();
    expect(await t.js.redrive(t.deadStream)).toEqual({ redriven: 1, failed: 0, skipped: 0 });
  }
  await t.finished();
  const copy = {
    subject: `${t.stream}.x`,
    data: payload,
    headers: {
      "Nats-Msg-Id": [expect.stringMatching(/^redrive:/)],
      Tenant: ["a", "b"],
      "Dead-Letter-Note": ["the publisher's own"],
      "Original-Nats-Rollup": ["all"],
      "Original-Nats-Msg-Id": ["order-1"],
      "Original-Nats-Expected-Last-Sequence": ["0"],
    },
  };
  expect(seen.slice(1)).toEqual([copy, copy]);
  expect((await t.jsm.streams.info(t.stream)).state.messages).toBe(3);
  expect(await t.dead()).toEqual([]);
});

test("messages that fail again at once are redriven once in a run", async () => {
  const t = await setup(server.url);
  await t.publish(...numbered(50));
  await t.consumer.process(() => fail(), { deadLetter: t.deadLetter, maxAttempts: 1, onError() {} });
  await t.finished();
  expect(await t.js.redrive(t.deadStream)).toMatchObject({ redriven: 50 });
  await t.finished();
  expect((await t.jsm.streams.info(t.deadStream)).state).toMatchObject({ messages: 50, first_seq: 51 });
});

test.each([RetentionPolicy.Limits, RetentionPolicy.Workqueue])(
  "filter and limit choose the oldest (%s)",
  async (retention) => {
    const t = await streams({ retention });
    expect(await t.js.redrive(t.DEAD)).toEqual({ redriven: 0, failed: 0, skipped: 0 });
    for (const text of ["a1", "b1", "a2", "b2", "a3", ""]) await t.store(text, { on: text[0] ?? "c" });
    expect(await t.js.redrive(t.DEAD, { limit: 0 })).toMatchObject({ redriven: 0 });
    expect(await t.js.redrive(t.DEAD, { filter: "other.>" })).toMatchObject({ redriven: 0 });
    expect(await t.js.redrive(t.DEAD, { filter: "*.a", limit: 2 })).toMatchObject({ redriven: 2 });
    expect(await t.texts(t.DEAD)).toEqual(["b1", "b2", "a3", ""]);
    await t.js.redrive(t.DEAD);
    expect(await t.texts(t.ORDERS)).toEqual(["a1", "a2", "b1", "b2", "a3", ""]);
  },
);

test("what cannot be redriven stays, and holds up nothing behind it", async () => {
  const t = await streams({}, { max_msg_size: 200, discard: DiscardPolicy.New });
  const large = "x".repeat(300);
  await t.store("uncovered", { subject: "no.stream" });
  await t.store(large);
  await t.store("forbidden", { subject: `${t.ORDERS}.secret` });
  await t.store("{}", { subject: `$JS.API.STREAM.PURGE.${t.DEAD}` });
  await t.js.publish(`${t.DEAD}.a`, "plain");
  await t.store("newer", { version: "2" });
  await t.store("nameless", { subject: "" });
  await t.store("good");
  const { js } = await open(server.url, { user: "picky", pass: "p" });
  expect(await js.redrive(t.DEAD, { limit: 1 })).toEqual({
    redriven: 1,
    failed: 4,
    skipped: 3,
    error: expect.objectContaining({ message: expect.stringContaining("no.stream") }),
  });
  expect(await t.texts(t.ORDERS)).toEqual(["good"]);
  expect(await t.texts(t.DEAD)).toEqual([
    "uncovered",
    large,
    "forbidden",
    "{}",
    "plain",
    "newer",
    "nameless",
  ]);
});

test("closed again and again in mid-run, it loses none, doubles none and keeps their order", async () => {
  const t = await streams();
  await t.fill(numbered(300));
  let cuts = 0;
  while ((await t.count(t.DEAD)) > 0) {
    const { nc, js } = await open(server.url);
    // Each run is closed at another of the requests that it makes for a letter.
    const subject = [
      `${t.ORDERS}.new`,
      `$JS.API.STREAM.MSG.DELETE.${t.DEAD}`,
      `$JS.API.STREAM.INFO.${t.DEAD}`,
    ][cuts % 3];
    const subscription = nc.subscribe(subject, {
      callback: () => void (subscription.getProcessed() === 30 && nc.close()),
    });
    await js.redrive(t.DEAD).catch(() => cuts++);
  }
  expect(cuts).toBeGreaterThan(5);
  expect(await t.texts(t.ORDERS)).toEqual(numbered(300));
});

test("two runs at once, one of which loses its connection, store each letter once", async () => {
  const t = await streams();
  await t.fill(numbered(300));
  const proxy = await startProxy(server);
  const { nc, js } = await open(proxy.url);
  const reconnects = collect(nc.status(), ({ type }) => type);
  nc.subscribe(`${t.ORDERS}.new`, {
    max: 50,
    callback: (_, message) => void (message.string() === "m20" && proxy.cut()),
  });
  await nc.flush();
  await Promise.all([js.redrive(t.DEAD), t.js.redrive(t.DEAD, { limit: 150 })]);
  expect(reconnects.items).toContain("reconnect");
  expect(await t.texts(t.ORDERS)).toEqual(numbered(300));
  expect(await t.count(t.DEAD)).toBe(0);
});

test("a letter of a stream that was recreated is not removed in place of the one that was copied", async () => {
  const t = await streams();
  await t.store("old");
  const select = async () => {
    await t.jsm.streams.delete(t.DEAD);
    await t.addDead();
    return t.store("new");
  };
  const run = t.js.redrive(t.DEAD, { select });
  expect(await run).toMatchObject({ redriven: 1 });
  expect(await t.texts(t.DEAD)).toEqual(["new"]);
});

test("an option that is undefined has its default", async () => {
  const t = await streams();
  await t.fill(["a", "b"]);
  const read = collect(t.js.deadLetters(t.DEAD, { filter: undefined }), (letter) => letter.string());
  expect([await read.end, read.items]).toEqual([undefined, ["a", "b"]]);
  await t.jsm.consumers.add(t.ORDERS, { durable_name: "work", ack_policy: "explicit" });
  const consumer = await t.js.consumers.get(t.ORDERS, "work");
  const options = undefinedOptions("filter limit select everyConsumer");
  expect(await consumer.redrive(t.DEAD, () => fail(), options)).toMatchObject({ failed: 2 });
  expect(await t.js.redrive(t.DEAD, options)).toMatchObject({ redriven: 2 });
});

test("a reader that is lost for good is made up for, with no letter missed or repeated", async () => {
  const t = await streams({ retention: RetentionPolicy.Workqueue });
  await t.fill(numbered(500));
  const read: string[] = [];
  for await (const letter of jetstream(t.nc, { timeout: 1000 }).deadLetters(t.DEAD)) {
    if (read.push(letter.string()) > 1) continue;
    const [reader] = await t.jsm.consumers.list(t.DEAD).next();
    await t.jsm.consumers.delete(t.DEAD, reader.name);
  }
  expect(read).toEqual(numbered(500));
});

test("it stops if it cannot remove letters", async () => {
  const sealed = await streams({ deny_delete: true });
  await sealed.store("kept");
  await expect(sealed.js.redrive(sealed.DEAD)).rejects.toMatchObject({
    name: "StreamConfigError",
    setting: "deny_delete",
  });
  expect(await sealed.count(sealed.ORDERS)).toBe(0);

  const t = await streams();
  await t.fill(numbered(10));
  const { js } = await open(server.url, { user: "keeps", pass: "p" });
  await expect(js.redrive(t.DEAD)).rejects.toThrow(/Permissions Violation.*MSG.DELETE/);
  expect(await t.count(t.ORDERS)).toBeLessThanOrEqual(2);
  expect(await t.count(t.DEAD)).toBe(10);
});

test("wrong arguments are refused by name", async () => {
  const { js } = await open(server.url);
  await expect(js.redrive("NONE")).rejects.toMatchObject({ name: "StreamNotFoundError" });
  await expect(js.redrive("a.b")).rejects.toThrow(InvalidArgumentError);
  for (const options of [
    { limit: -1 },
    { limit: "5" },
    { filter: "" },
    { filter: "a b" },
    { filters: "a" },
    { select: true },
    { everyConsumer: "yes" },
  ]) {
    await expect(js.redrive("NONE", options as any)).rejects.toThrow(`'${Object.keys(options)[0]}'`);
  }
});
