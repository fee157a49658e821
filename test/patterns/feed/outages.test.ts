import { jetstream, RetentionPolicy, StreamConfigError, TimeoutError } from "nats-native";
import { expect, test } from "vitest";
import { blockThread, startMockServer, startServer, until } from "../../support/index.js";
import { collect, numbered, occurrences, open, rig } from "../rig.js";

const server = await startServer();
const label = (message) => `${message.type} ${message.string()}`;
const SYNC = ["server-down", "server-up", "data-sync"];
const RESYNC = ["server-down", "server-up", "data-resync"];

/** A feed that has given its snapshot, a1 and b1. `seen` has what came after that. */
async function following(config = {}, options = {}, on = server) {
  const it = await rig(on, config);
  await it.put("a1", "b1");
  const onReset = () => void seen.items.push("reset");
  const feed = await it.js.feed(`${it.name}.*`, { snapshot: true, onReset, ...options });
  const seen = collect(feed, label);
  const statuses = collect(feed.status(), ({ type }) => type);
  await feed.ready();
  expect(seen.items.splice(0)).toEqual(["snapshot a1", "snapshot b1"]);
  return { ...it, feed, seen, statuses };
}

test("recovers what was stored during an outage, in order, and no direct message", async () => {
  const { name, admin, put, goDown, proxy, feed, seen, statuses, state } = await following(
    {},
    { direct: true },
  );
  await goDown();
  expect([await statuses.reach(1), feed.health().ready]).toEqual([["server-down"], false]);
  await put("a2", "a3", "c1");
  await admin.js.send(`${name}.a`, "missed", { qos: "direct" });
  await admin.nc.flush();
  await proxy.accept();
  expect(await statuses.reach(3)).toEqual(SYNC);
  await put("b2");
  await seen.reach(4);
  await admin.js.send(`${name}.a`, "live", { qos: "direct" });
  expect(await seen.reach(5)).toEqual([
    "recovered a2",
    "recovered a3",
    "recovered c1",
    "update b2",
    "update live",
  ]);
  expect(feed.health().ready).toBe(true);
  await until(async () => (await state()).consumer_count === 1);
});

test("recovers what was on its way when the connection was cut", async () => {
  const { put, proxy, seen } = await following();
  proxy.stall("toClient");
  await put("a2", "b2");
  proxy.cut();
  proxy.resume("toClient");
  expect(await seen.reach(2)).toEqual(["recovered a2", "recovered b2"]);
});

test.each([
  ["a limit", { max_msgs: 2 }, () => {}, ["snapshot a3", "snapshot c1"]],
  [
    "a limit per subject",
    { max_msgs_per_subject: 1 },
    () => {},
    ["snapshot b1", "snapshot a3", "snapshot c1"],
  ],
  ["a delete", {}, (it) => it.admin.jsm.streams.deleteMessage(it.name, 5), ["snapshot b1", "snapshot a3"]],
  ["a purge", {}, (it) => it.admin.jsm.streams.purge(it.name), []],
  ["a new stream", {}, (it) => it.remake().then(() => it.put("x1", "x2", "x3")), ["snapshot x3"]],
])(
  "starts again from a snapshot when %s has removed part of the gap",
  async (_, config, damage, snapshot) => {
    const it = await following(config);
    await it.goDown();
    await it.put("a2", "a3", "c1");
    await damage(it);
    await it.proxy.accept();
    expect(await it.statuses.reach(3)).toEqual(RESYNC);
    await it.seen.reach(snapshot.length + 1);
    await it.put("d1");
    expect(await it.seen.reach(snapshot.length + 2)).toEqual(["reset", ...snapshot, "update d1"]);
  },
);

test("stays in sync when only what it had seen was removed", async () => {
  const { put, goDown, proxy, seen, statuses } = await following({ max_msgs_per_subject: 1 });
  await goDown();
  await put("b2");
  await proxy.accept();
  expect([await statuses.reach(3), await seen.reach(1)]).toEqual([SYNC, ["recovered b2"]]);
});

test("stays in sync when other subjects' messages were removed before the outage", async () => {
  const { name, admin, nc, goDown, proxy, statuses } = await following({ max_msgs: 2 });
  for (let count = 0; count < 5; count++) await admin.js.publish(`${name}.not.followed`);
  await until(() => occurrences(proxy.wire("toClient"), "Nats-Last-Stream: 7"));
  await nc.flush();
  await goDown();
  await proxy.accept();
  expect(await statuses.reach(3)).toEqual(SYNC);
});

test("calls onReset when a slow reader gets there, and conflates nothing across it", async () => {
  const { js, name, put, goDown, proxy, admin } = await rig(server);
  const onReset = () => void seen.items.push("reset");
  const feed = await js.feed(`${name}.*`, { conflate: true, onReset });
  await put("a1");
  await until(() => feed.health().inFlight === 1);
  await goDown();
  await put("a2", "a3");
  await admin.jsm.streams.deleteMessage(name, 2);
  await proxy.accept();
  await until(() => feed.health().inFlight === 2);
  await put("a4");
  await until(() => feed.health().inFlight === 3);
  const seen = collect(feed, label);
  expect(await seen.reach(4)).toEqual(["update a1", "reset", "snapshot a3", "update a4"]);
});

test.each([2000, 0])("from onReset on, it is not ready until a snapshot of %i is taken", async (size) => {
  const { js, name, admin, put, goDown, proxy, remake } = await rig(server);
  await put("a1");
  let building = new Set<string>();
  const atReset: boolean[] = [];
  const swapped: number[] = [];
  const swapWhenReady = () => void feed.ready().then(() => swapped.push(building.size));
  const onReset = () => {
    building = new Set();
    atReset.push(feed.health().ready);
    swapWhenReady();
  };
  const feed = await js.feed(`${name}.*`, { snapshot: true, onReset });
  swapWhenReady();
  const readyInLoop = collect(feed, ({ subject }) => building.add(subject) && feed.health().ready);
  await until(() => swapped.length === 1);
  await goDown();
  await remake();
  await Promise.all(numbered(size).map((key) => admin.js.publish(`${name}.${key}`)));
  await proxy.accept();
  await until(() => swapped.length === 2);
  expect([atReset, swapped, feed.health().ready]).toEqual([[false], [1, size], true]);
  expect(readyInLoop.items).not.toContain(true);
});

test("is not ready on a snapshot that the loop leaves for a reset, and rejects if it ends in the next", async () => {
  const { js, name, put, goDown, proxy, remake } = await rig(server);
  await put("a1");
  const feed = await js.feed(`${name}.*`, { snapshot: true });
  const reader = feed[Symbol.asyncIterator]();
  const resync = async () => {
    const waiting = feed.health().inFlight;
    await goDown();
    await remake();
    await put("x1", "y1");
    await proxy.accept();
    await until(() => feed.health().inFlight === waiting + 2);
  };
  await until(() => feed.health().inFlight === 1);
  await resync();
  await Promise.all([reader.next(), reader.next()]);
  await new Promise(setImmediate);
  expect(feed.health().ready).toBe(false);
  await reader.next();
  await feed.ready();
  await resync();
  await reader.next();
  const rejected = expect(feed.ready()).rejects.toThrow("closed");
  await feed.close();
  await rejected;
});

test("opens through a reconnect", async () => {
  const { js, name, put, goDown, proxy } = await rig(server);
  await put("a1");
  proxy.stall("toServer");
  const opening = js.feed(`${name}.*`, { snapshot: true });
  await goDown();
  proxy.resume("toServer");
  await proxy.accept();
  expect(await collect(await opening, label).reach(1)).toEqual(["snapshot a1"]);
});

test("ends with what onReset throws", async () => {
  const failure = new Error("no cache");
  const onReset = () => {
    throw failure;
  };
  const { remake, put, goDown, proxy, feed, seen } = await following({}, { onReset });
  await goDown();
  await remake();
  await put("x1");
  await proxy.accept();
  expect([await seen.end, await feed.closed(), seen.items]).toEqual([failure, failure, []]);
});

test("finishes a snapshot that an outage interrupted", async () => {
  const { js, name, admin, goDown, proxy } = await rig(server);
  const subjects = numbered(768);
  const publish = (value: string) =>
    subjects.map((each) => admin.js.publish(`${name}.${each}`, `${value} ${each}`));
  await Promise.all([...publish("old"), ...publish("new")]);
  const feed = await js.feed(`${name}.*`, { snapshot: true });
  await until(() => feed.health().inFlight >= 100);
  await goDown();
  await Promise.all(publish("newer"));
  await proxy.accept();
  expect(await collect(feed, label).reach(subjects.length * 2)).toEqual([
    ...subjects.map((each) => `snapshot new ${each}`),
    ...subjects.map((each) => `recovered newer ${each}`),
  ]);
});

test("replaces a consumer that is deleted, and waits for a stream that is", async () => {
  const { name, admin, put, create, seen, statuses } = await following();
  const [consumer] = await admin.jsm.consumers.list(name).next();
  await admin.jsm.consumers.delete(name, consumer.name);
  expect(await statuses.reach(3)).toEqual(SYNC);
  await put("a2");
  await seen.reach(1);
  await admin.jsm.streams.delete(name);
  await statuses.reach(4);
  await create();
  expect(await statuses.reach(6)).toEqual([...SYNC, ...RESYNC]);
  await put("x1");
  expect(await seen.reach(3)).toEqual(["update a2", "reset", "update x1"]);
});

test("deletes a consumer that may have been created, though no answer said so", async () => {
  const answers = {
    "$JS.API.STREAM.NAMES": { streams: ["S"] },
    "$JS.API.STREAM.INFO.S": { config: { name: "S", num_replicas: 1 }, state: { last_seq: 0 } },
  };
  const mock = await startMockServer({
    onCommand({ subject, reply }, client) {
      const sid = client.commands.find(({ op }) => op === "SUB")?.sid;
      if (subject in answers) client.deliver({ subject: reply, sid, data: JSON.stringify(answers[subject]) });
    },
  });
  const { nc } = await open(mock.url);
  await expect(jetstream(nc, { timeout: 1000 }).feed("s")).rejects.toThrow(TimeoutError);
  const client = await mock.client();
  const created = await client.next("PUB", ({ subject }) => subject.includes(".CONSUMER.CREATE."));
  const deleted = await client.next("PUB", ({ subject }) => subject.includes(".CONSUMER.DELETE."));
  expect(deleted.subject).toBe(`$JS.API.CONSUMER.DELETE.S.${JSON.parse(String(created.data)).config.name}`);
});

test("ends with an error if its stream comes back as a work queue", async () => {
  const { remake, seen } = await following();
  await remake({ retention: RetentionPolicy.Workqueue });
  expect(await seen.end).toBeInstanceOf(StreamConfigError);
});

test("ends with the error of a connection that gives up", async () => {
  const { js, nc, name, goDown } = await rig(server, {}, { maxReconnectAttempts: 1 });
  const seen = collect(await js.feed(`${name}.*`));
  await goDown();
  expect(await seen.end).toBeInstanceOf(Error);
  expect(await seen.end).toBe(await nc.closed());
});

test("loses nothing to the inbound limit while the thread is blocked", async () => {
  const { admin, name, put } = await rig(server);
  const { js, nc } = await open(server.url, { limits: { inboundBytes: 1 << 20 } });
  const feed = await js.feed(`${name}.*`);
  const seen = collect(feed, ({ seq }) => seq);
  await nc.flush();
  for (let count = 0; count < 40; count++) admin.nc.publish(`${name}.a`, Buffer.alloc(100_000));
  blockThread(1000);
  await put("z");
  expect(await seen.reach(41)).toEqual(numbered(41, "").map(Number));
});

test("is in sync after a restart of the server", async () => {
  const own = await startServer();
  const { name, admin, seen, statuses } = await following({}, {}, own);
  await admin.jsm.streams.update(name, { description: "changed" });
  await own.restart();
  expect(await statuses.reach(3)).toEqual(SYNC);
  await admin.js.send(`${name}.a`, "a2", { timeout: 20_000 });
  expect(await seen.reach(1)).toEqual(["update a2"]);
});

test("a first pull that comes before its consumer listens, as it can across a gateway, is no outage", async () => {
  const { name, put } = await rig(server);
  await put("a1");
  let listens = false;
  const listener = (_: string, text: string) => {
    if (listens || !text.includes("no_responders")) return;
    listens = true;
    relay("CONSUMER.MSG.NEXT");
  };
  const { nc } = await open(server.url, { log: { level: "debug", listener } });
  const relay = (path: string) =>
    nc.subscribe(`far.${path}.>`, {
      callback: (_, { subject, data, reply }) => nc.publish(`$JS.API${subject.slice(3)}`, data, { reply }),
    });
  ["STREAM", "CONSUMER.CREATE", "CONSUMER.INFO", "CONSUMER.DELETE"].forEach(relay);
  const feed = await jetstream(nc, { apiPrefix: "far" }).feed(`${name}.*`, { snapshot: true });
  const statuses = collect(feed.status(), ({ type }) => type);
  expect(await collect(feed, label).reach(1)).toEqual(["snapshot a1"]);
  expect([listens, statuses.items]).toEqual([true, []]);
});
