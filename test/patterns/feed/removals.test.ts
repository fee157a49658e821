// What a connected feed does when the stream removes messages.
import { Kvm } from "@nats-io/kv";
import { nanos, RetentionPolicy, StorageType } from "nats-native";
import { describe, expect, test } from "vitest";
import { serverIsAtLeast, startServer, until } from "../../support/index.js";
import { collect, numbered, occurrences, rig } from "../rig.js";

const server = await startServer();
const hasMarkers = await serverIsAtLeast("2.11");
const label = (message) => `${message.type} ${message.string()}`;

describe.each([
  ["a whole stream", ">"],
  ["a part of a stream", "*"],
])("a slow reader of %s", (_, wildcard) => {
  /** A feed that holds a1 to a100, and has no room for more until `read()`. */
  async function stuck(config, options = {}, stored: string[] = []) {
    const it = await rig(server, { storage: StorageType.Memory, ...config });
    await it.put(...stored);
    const onReset = () => void seen.items.push("reset");
    const feed = await it.js.feed(`${it.name}.${wildcard}`, { onReset, ...options });
    const statuses = collect(feed.status(), ({ type }) => type);
    if (stored.length === 0) await it.put(...numbered(100, "a"));
    await until(() => feed.health().inFlight === 100);
    let seen;
    return { ...it, feed, statuses, read: () => (seen = collect(feed, label)).items };
  }
  const fromReset = async (items: string[], last: string) => {
    await until(() => items.includes("reset") && items.at(-1) === last, {
      what: () => items.slice(-5).join(),
    });
    return items.slice(items.indexOf("reset"));
  };
  const flood = (it) => it.put("c1", ...numbered(4899, "b"));

  test.each([
    ["max_msgs", { max_msgs: 1000 }],
    ["max_bytes", { max_bytes: 40_000 }],
    ["max_msgs beside a limit per subject", { max_msgs: 1000, max_msgs_per_subject: 2000 }],
  ])("gets a snapshot when %s overtakes it", async (_, config) => {
    const it = await stuck(config);
    await flood(it);
    const items = it.read();
    expect(await fromReset(items, "snapshot b4899")).toEqual(["reset", "snapshot b4899"]);
    expect(items.slice(0, 100)).toEqual(numbered(100, "update a"));
    if (wildcard === ">" && !("max_msgs_per_subject" in config)) expect(items.indexOf("reset")).toBe(100);
    await it.put("d1");
    await fromReset(items, "update d1");
    expect([it.statuses.items, (await it.state()).consumer_count]).toEqual([["data-resync"], 1]);
  });

  test("is reset under interest retention too", async () => {
    const it = await stuck({ max_msgs: 1000, retention: RetentionPolicy.Interest });
    await flood(it);
    const items = it.read();
    await until(() => items.includes("reset"));
  });

  test("is reset when all that it had yet to read has expired", async () => {
    const it = await stuck({ max_age: nanos(500), duplicate_window: nanos(100), max_msgs_per_subject: 500 });
    await it.put("b1");
    await until(async () => (await it.state()).messages === 0);
    expect(await fromReset(it.read(), "reset")).toEqual(["reset"]);
  });

  test("is reset when a message in its backlog is deleted", async () => {
    const it = await stuck({}, { history: 300 }, [...numbered(150, "a"), "b1", "c1"]);
    await it.admin.jsm.streams.deleteMessage(it.name, 151);
    expect(await fromReset(it.read(), "snapshot c1")).toEqual(["reset", "snapshot a150", "snapshot c1"]);
  });

  test("is reset when a subject is purged while it recovers", async () => {
    const it = await rig(server);
    const feed = await it.js.feed(`${it.name}.${wildcard}`);
    const statuses = collect(feed.status(), ({ type }) => type);
    await it.goDown();
    await it.put(...numbered(150, "a"), "b1", "c1");
    await it.proxy.accept();
    await until(() => feed.health().inFlight === 100);
    await it.admin.jsm.streams.purge(it.name, { filter: `${it.name}.b` });
    collect(feed);
    expect((await statuses.reach(4)).slice(2)).toEqual(["data-sync", "data-resync"]);
  });

  test("gets a snapshot when the updates after a snapshot were removed", async () => {
    const it = await rig(server, { max_msgs: 1000, storage: StorageType.Memory });
    await Promise.all(numbered(150, `${it.name}.`).map((subject) => it.admin.js.publish(subject)));
    const onReset = () => void items.push("reset");
    const feed = await it.js.feed(`${it.name}.${wildcard}`, { snapshot: true, onReset });
    await until(() => feed.health().inFlight === 100);
    await flood(it);
    const { items } = collect(feed, label);
    expect(await fromReset(items, "snapshot b4899")).toEqual(["reset", "snapshot b4899"]);
    await feed.ready();
  });

  test("needs none for values that were only replaced", async () => {
    const it = await stuck({ max_msgs_per_subject: 100, max_msgs: 1000, max_age: nanos(600_000) });
    await it.put(...numbered(500, "a"), ...numbered(500, "b"));
    it.proxy.clear();
    const items = it.read();
    await until(() => items.length === 300 && occurrences(it.proxy.wire("toClient"), "stream_info_response"));
    await it.nc.flush();
    expect([items.at(-1), it.statuses.items]).toEqual(["update b500", []]);
  });
});

test("is not reset, and asks nothing, while only other subjects' messages come and go", async () => {
  const { js, admin, name, put, proxy } = await rig(server, { max_msgs: 10, storage: StorageType.Memory });
  const feed = await js.feed(`${name}.a`);
  const seen = collect(feed, label);
  proxy.clear();
  for (const [index, value] of numbered(5, "a").entries()) {
    await put(...numbered(50, "b"));
    await admin.js.publish(`${name}.a`, value);
    await seen.reach(index + 1);
  }
  expect([seen.items, occurrences(proxy.wire(), "STREAM.INFO")]).toEqual([numbered(5, "update a"), 0]);
});

test("finishes a snapshot, before it is ready, whose messages are removed on the way", async () => {
  const { js, admin, name } = await rig(server);
  await Promise.all(numbered(150, `${name}.`).map((subject) => admin.js.publish(subject)));
  const feed = await js.feed(`${name}.*`, { snapshot: true });
  await until(() => feed.health().inFlight === 100);
  for (let seq = 101; seq <= 140; seq++) await admin.jsm.streams.deleteMessage(name, seq, false);
  const seen = collect(feed, ({ type, seq }) => `${type} ${seq}`);
  await feed.ready();
  expect(seen.items).toEqual(numbered(150, "snapshot ").toSpliced(100, 40));
});

test("is not reset by a subject that its stream has gained", async () => {
  const { js, admin, name, put } = await rig(server);
  const feed = await js.feed(`${name}.>`);
  const [seen, statuses] = [collect(feed, label), collect(feed.status())];
  await admin.jsm.streams.update(name, { subjects: [`${name}.>`, `other.${name}`] });
  await admin.js.publish(`other.${name}`);
  await put("a1");
  expect([await seen.reach(1), statuses.items]).toEqual([["update a1"], []]);
});

test("reports a loss that an outage kept it from checking", async () => {
  const { js, admin, name, put, proxy } = await rig(server, { max_msgs: 200, storage: StorageType.Memory });
  const feed = await js.feed(`${name}.*`);
  const statuses = collect(feed.status(), ({ type }) => type);
  await put(...numbered(100, "a"));
  await until(() => feed.health().inFlight === 100);
  await put(...numbered(500, "b"));
  // The pulls reach the server, and the question that their messages raise does not.
  proxy.stall("toClient");
  const seen = collect(feed);
  await until(async () => (await admin.jsm.consumers.list(name).next())[0].delivered.consumer_seq > 100);
  proxy.stall("toServer");
  proxy.resume("toClient");
  await seen.reach(101);
  proxy.cut();
  proxy.resume("toServer");
  expect(await statuses.reach(3)).toEqual(["server-down", "server-up", "data-resync"]);
});

describe("a delete marker", () => {
  const described = ({ type, subject, removed }) => `${type} ${subject.split(".").at(-1)} ${removed}`;

  test.runIf(hasMarkers)("of the server is `removed`, and left out of a snapshot", async () => {
    const { js, admin, name } = await rig(server, {
      subject_delete_marker_ttl: nanos(60_000),
      max_msgs_per_subject: 1,
      allow_msg_ttl: true,
    });
    const live = collect(await js.feed(`${name}.*`), described);
    await admin.js.publish(`${name}.empty`);
    await admin.js.publish(`${name}.a`, "1", { ttl: "1s" });
    expect(await live.reach(3)).toEqual(["update empty false", "update a false", "update a true"]);
    const feed = await js.feed(`${name}.*`, { snapshot: true });
    const snapshot = collect(feed, described);
    await feed.ready();
    expect(snapshot.items).toEqual(["snapshot empty false"]);
  });

  test("of a KV bucket is too, and stays in a history", async () => {
    const { js, admin, name } = await rig(server);
    const kv = await new Kvm(admin.nc).create(name, { history: 5 });
    for (const key of ["a", "b", "c"]) await kv.put(key, "1");
    await kv.delete("a");
    await kv.purge("c");
    const initial = async (subject: string, options) => {
      const feed = await js.feed(`$KV.${name}.${subject}`, options);
      const { items } = collect(feed, described);
      await feed.ready();
      return items;
    };
    expect(await initial(">", { snapshot: true })).toEqual(["snapshot b false"]);
    expect(await initial("a", { snapshot: true })).toEqual([]);
    expect(await initial("a", { history: 2 })).toEqual(["historical a false", "historical a true"]);
  });
});
