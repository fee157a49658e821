// What a feed downloads and holds.
import { StorageType } from "nats-native";
import { expect, test } from "vitest";
import { startServer, until } from "../../support/index.js";
import { collect, numbered, open, rig } from "../rig.js";

const server = await startServer();
const LARGE = "x".repeat(200_000);

test.each([
  [{}, 0],
  [{ snapshot: true }, 1],
  [{ history: 1 }, 1],
])("with %j it downloads only what it yields, across a reconnect too", async (options, yielded) => {
  const { js, nc, admin, name, put, goDown, proxy } = await rig(server);
  for (let n = 0; n < 3; n++) await admin.js.publish(`${name}.a`, LARGE);
  await put("b, of another subject");
  const feed = await js.feed(`${name}.a`, options);
  const [messages, statuses] = [collect(feed), collect(feed.status(), ({ type }) => type)];
  await feed.ready();
  await goDown();
  await proxy.accept();
  expect(await statuses.reach(3)).toEqual(["server-down", "server-up", "data-sync"]);
  expect(messages.items).toHaveLength(yielded);
  expect(Math.floor(nc.stats().inBytes / LARGE.length)).toBe(yielded);
});

test.each([{ snapshot: true }, { history: 2 }])(
  "with %j, a stuck reader and repeated cuts it holds no more than at first",
  async (options) => {
    const { js, admin, name, goDown, proxy } = await rig(server);
    const subjects = numbered(3000, `${name}.`);
    await Promise.all(subjects.map((subject) => admin.js.publish(subject, "x")));
    const feed = await js.feed(`${name}.>`, options);
    const statuses = collect(feed.status());
    await until(() => feed.health().inFlight >= 100);
    for (let cuts = 1; cuts <= 3; cuts++) {
      await goDown().then(() => proxy.accept());
      await statuses.reach(3 * cuts);
    }
    expect(feed.health().inFlight).toBeLessThan(200);
    expect(await collect(feed, ({ subject }) => subject).reach(subjects.length)).toEqual(subjects);
  },
);

test("passes a backlog of 300 MB without a cut, and holds a part of it", async () => {
  const { admin, name } = await rig(server, { storage: StorageType.Memory });
  const payload = Buffer.alloc(1_000_000);
  for (let n = 0; n < 300; n++) await admin.js.publish(`${name}.${n}`, payload);
  const feed = await admin.js.feed(`${name}.>`, { snapshot: true });
  const statuses = collect(feed.status());
  await until(() => feed.health().inFlight >= 16);
  let [count, most] = [0, 0];
  for await (const { seq } of feed) {
    most = Math.max(most, feed.health().inFlight);
    if (seq !== ++count || count === 300) break;
  }
  await admin.jsm.streams.delete(name);
  expect([count, statuses.items]).toEqual([300, []]);
  expect(most).toBeLessThan(150);
});

test("a jump from small to large values cuts no connection and skips nothing, in a snapshot or after it", async () => {
  const { admin, name } = await rig(server, { storage: StorageType.Memory });
  let stored = 0;
  const store = async (count: number, size: number) => {
    const payload = Buffer.alloc(size);
    const send = () =>
      admin.js.send(`${name}.${++stored}`, payload, { qos: "non-persistent", timeout: 30_000 });
    for (let left = count; left > 0; left -= 100) await Promise.all(numbered(100).map(send));
  };
  const { js, nc } = await open(server.url);
  const connection = collect(nc.status(), ({ type }) => type);
  await store(5000, 10);
  // This one's snapshot is of small values only. Its loop then stands still until the large ones are stored.
  const early = await js.feed(`${name}.>`, { snapshot: true });
  const reader = early[Symbol.asyncIterator]();
  for (let count = 0; count < 5000; count++) await reader.next();
  await store(5000, 10);
  await store(200, 500_000);
  const late = await js.feed(`${name}.>`, { snapshot: true });

  for (const [feed, source, from, type] of [
    [early, { [Symbol.asyncIterator]: () => reader }, 5000, "update"],
    [late, late, 0, "snapshot"],
  ] as const) {
    const statuses = collect(feed.status());
    const seen = await collect(source, (message) => `${message.type} ${message.seq}`).reach(stored - from);
    expect([seen, statuses.items]).toEqual([numbered(stored, `${type} `).slice(from), []]);
  }
  await admin.jsm.streams.delete(name);
  expect(connection.items).not.toContain("disconnect");
});
