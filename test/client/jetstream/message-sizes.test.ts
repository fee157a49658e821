// Pulls of large messages, of sizes that jump, and of many consumers, on a real server.
import { nanos } from "nats-native";
import { describe, expect, test } from "vitest";
import { collect, native, official, watch } from "../../conformance/clients.js";
import { acked, range, take } from "../../conformance/streams.js";
import { startProxy, startServer, until } from "../../support/index.js";

const server = await startServer({ config: "max_payload: 2MB" });
const admin = await native.connect({ servers: server.url });
const [jsm, js] = [await native.jetstreamManager(admin), native.jetstream(admin)];

/** A stream with a subject for each message. Each run is a count and a size. */
async function addStream(name: string, ...runs: [number, number][]) {
  await jsm.streams.add({ name, subjects: [`${name}.*`], storage: "memory" });
  const sizes = runs.flatMap(([count, size]) => Array(count).fill(Buffer.alloc(size)));
  for (let from = 0; from < sizes.length; from += 25)
    await Promise.all(sizes.slice(from, from + 25).map((data, n) => js.publish(`${name}.${from + n}`, data)));
}

async function connected(url = server.url) {
  const nc = await native.connect({ servers: url });
  const status = watch(nc.status());
  const reader = native.jetstream(nc);
  return {
    ...{ nc, js: reader },
    async consumer(stream: string, config: any = {}) {
      const { name } = await jsm.consumers.add(stream, {
        ack_policy: "explicit",
        inactive_threshold: 60e9,
        ...config,
      });
      return reader.consumers.get(stream, name);
    },
    async expectNoCut() {
      expect(status.map(({ type }) => type)).not.toContain("disconnect");
      expect((await server.varz()).slow_consumers).toBe(0);
    },
  };
}

const batches = (events: any[]) => events.flatMap(({ options }) => options?.batch ?? []);
const lastPerSubject = (stream: string) => ({
  deliver_policy: "last_per_subject",
  filter_subject: `${stream}.*`,
});

await addStream("BIG", [130, 1_000_000]);
await addStream("JUMP", [3000, 1], [130, 500_000], [3000, 1]);
await addStream("HALF", [60, 500_000]);

describe("a backlog of 1 MB messages arrives without a cut or a notice", () => {
  test.each([
    ["on three consumers", [{}, {}, {}], {}],
    ["with max_messages", [{}], { max_messages: 1000 }],
    ["under AckPolicy.All", [{ ack_policy: "all" }], {}],
    ["with last_per_subject", [lastPerSubject("BIG")], {}],
    ["on a consumer whose max_bytes is below their size", [{ max_bytes: 1000 }], {}],
  ])("%s", async (_, configs, options) => {
    const reader = await connected();
    const all = configs.map(async (config) => {
      const messages = await (await reader.consumer("BIG", config)).consume(options);
      const events = watch(messages.status());
      expect(await take(messages, 130)).toEqual(range(1, 130));
      expect(events.filter(({ type }) => type === "exceeded_limits")).toEqual([]);
    });
    await Promise.all(all);
    await reader.expectNoCut();
  });

  test("in one fetch", async () => {
    const reader = await connected();
    const messages = await (await reader.consumer("BIG")).fetch({ max_messages: 130 });
    expect(await collect(messages, acked)).toEqual(range(1, 130));
    await reader.expectNoCut();
  });
});

describe("a jump from 1 B to 500 KB and back cuts no connection, and slows nothing for good", () => {
  test.each([
    ["on four consumers", [{}, {}, {}, {}]],
    ["with last_per_subject", [lastPerSubject("JUMP")]],
  ])("%s", async (_, configs) => {
    const reader = await connected();
    const all = configs.map(async (config) => {
      const messages = await (await reader.consumer("JUMP", config)).consume();
      const events = watch(messages.status());
      expect(await take(messages, 6130)).toEqual(range(1, 6130));
      expect(Math.max(...batches(events).slice(-10))).toBeGreaterThanOrEqual(25);
    });
    await Promise.all(all);
    await reader.expectNoCut();
  });
});

test("a feed's snapshot across a jump in size is whole, with no cut", async () => {
  const reader = await connected();
  const seen: unknown[] = [];
  for await (const { seq } of await reader.js.feed("JUMP.*", { snapshot: true }))
    if (seen.push(seq) === 6130) break;
  expect(seen).toEqual(range(1, 6130));
  await reader.expectNoCut();
});

describe.each(["all", "explicit"])("large messages under ack_policy %s come again in order", (ack_policy) => {
  test("after a break", async () => {
    const consumer = await (await connected()).consumer("HALF", { ack_policy });
    const first = await consumer.consume();
    for await (const message of first) {
      await until(() => first.getReceived() === 60);
      message.ack();
      break;
    }
    expect(await take(await consumer.consume(), 59)).toEqual(range(2, 60));
  });

  test("after a crash", async () => {
    const consumer = await (await connected()).consumer("HALF", { ack_policy, ack_wait: nanos(1500) });
    const { name } = await consumer.info(true);
    const dead = await official.connect({ servers: server.url });
    await collect(
      await (await official.jetstream(dead).consumers.get("HALF", name)).fetch({ max_messages: 60 }),
    );
    await dead.close();
    expect(await take(await consumer.consume(), 60)).toEqual(range(1, 60));
  });
});

test("under AckPolicy.All, a break while a pull is being filled leaves none to be settled unseen", async () => {
  const reader = await connected();
  for (const count of [1, 1, 2, 5]) {
    const consumer = await reader.consumer("HALF", { ack_policy: "all" });
    const before = await take(await consumer.consume(), count);
    expect([...before, ...(await take(await consumer.consume(), 60 - count))]).toEqual(range(1, 60));
  }
});

test("each of hundreds of idle consumers gets its message with the pull that it has open", async () => {
  const count = 300;
  await addStream("IDLE");
  const proxy = await startProxy(server);
  const reader = await connected(proxy.url);
  let received = 0;
  const pulls = () => proxy.wire().match(/"batch":\d+,"max_bytes":\d+/g) ?? [];
  for (let n = 0; n < count; n++) {
    const consumer = await reader.consumer("IDLE", { filter_subject: `IDLE.${n}` });
    await consumer.consume({ callback: (message) => void (message.ack(), received++) });
  }
  await reader.nc.flush();
  expect(pulls().filter((pull) => pull.endsWith('"max_bytes":0'))).toHaveLength(count);
  proxy.stall("toServer");
  await Promise.all(range(0, count - 1).map((n) => js.publish(`IDLE.${n}`, Buffer.alloc(20_000))));
  await until(() => received === count);
  proxy.resume();
});
