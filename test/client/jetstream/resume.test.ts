import { AckPolicy } from "@nats-io/jetstream";
import { describe, expect, test } from "vitest";
import { collect, native, official, watch } from "../../conformance/clients.js";
import { notified, outcome, range, take, withStream } from "../../conformance/streams.js";
import { blockThread, startProxy, startServer, until } from "../../support/index.js";
import { eager, read, readWithEveryKind } from "./reading.js";

const shared = await startServer();
const missed = (events: any[]) => events.filter(({ type }) => type === "heartbeats_missed");

describe("every kind of consumer resumes without waiting for heartbeats", () => {
  const faults: Record<string, (server: any, proxy: any) => Promise<unknown>> = {
    "a lost connection": async (_, proxy) => proxy.cut(),
    "a restart": (server) => server.restart(),
    "a crash": (server) => server.kill().then(() => server.restart()),
    "lame-duck mode": async (server) => {
      await server.lameDuck();
      await server.exited();
      await server.restart();
    },
  };

  test.each(Object.keys(faults))("after %s", async (fault) => {
    const server = await startServer();
    const proxy = await startProxy(server);
    const setup = await withStream(native, proxy, { messages: 3, connection: eager });
    const readers = await readWithEveryKind(setup);
    const fetcher = await setup.js.consumers.get(
      setup.stream,
      (await setup.addConsumer({ durable_name: "f" })).name,
    );
    const fetched = outcome(await fetcher.fetch({ max_messages: 6 }));
    const unacked = async () =>
      (await collect(setup.jsm.consumers.list(setup.stream))).some(
        (c) => c.ack_floor.stream_seq < 3 && c.config.durable_name,
      );
    await until(async () => !(await unacked()));
    for (const { got } of Object.values(readers)) await got(3);

    const status = watch(setup.nc.status());
    await faults[fault](server, proxy);
    await until(() => status.some(({ type }) => type === "reconnect"));
    await setup.publish(3);
    for (const [kind, { got, seen, events }] of Object.entries(readers)) {
      await got(6);
      // A server that is killed may forget acks, and deliver again.
      const exact = fault !== "a crash" || kind.startsWith("ordered");
      expect(exact ? seen : [...new Set(seen)], kind).toEqual(range(1, 6).map(String));
      expect(missed(events), kind).toEqual([]);
    }
    expect((await fetched).error).toBeUndefined();
    expect((await fetched).seen).toHaveLength(6);
  });
});

describe.each(["get", "getPushConsumer"] as const)("an ordered consumer from %s", (route) => {
  test("gets what was lost with the connection, even if nothing follows", async () => {
    const proxy = await startProxy(shared);
    const { js, stream, subject } = await withStream(native, proxy, { messages: 1, connection: eager });
    const other = official.jetstream(await official.connect({ servers: shared.url }));
    const consumer = await js.consumers[route](stream);
    const { name } = await consumer.info();
    const { seen, got } = await read(consumer);
    await got(1);
    proxy.stall("toClient");
    await other.publish(subject, "2");
    const { consumers } = await other.jetstreamManager();
    await until(async () => (await consumers.info(stream, name)).delivered.stream_seq === 2);
    proxy.cut();
    proxy.resume();
    await got(2);
    expect(seen).toEqual(["1", "2"]);
    await until(async () => (await collect(consumers.list(stream))).every((info) => info.name !== name));
  });

  test("starts over on a stream that has been made again", async () => {
    const setup = await withStream(native, shared, { messages: 3, connection: eager });
    const { seen, got, events } = await read(await setup.js.consumers[route](setup.stream));
    await got(3);
    await setup.jsm.streams.delete(setup.stream);
    await setup.nc.reconnect();
    await notified(events, "stream_not_found");
    await setup.addStream();
    await setup.publish(4);
    await got(7);
    expect(seen).toEqual(range(1, 7).map(String));
  });
});

test("an ordered pull consumer that is deleted goes on where it was", async () => {
  const { js, stream, publish } = await withStream(native, shared, { messages: 2 });
  const consumer = await js.consumers.get(stream);
  const { seen, got, events } = await read(consumer);
  await got(2);
  await consumer.delete();
  await publish(2);
  await got(4);
  expect([seen, missed(events)]).toEqual([["1", "2", "3", "4"], []]);
});

test("an ordered consumer outlives a restart during a fetch, between two, and before its first use", async () => {
  const server = await startServer();
  const { nc, js, stream, publish } = await withStream(native, server, { messages: 1, connection: eager });
  const [during, between] = [await js.consumers.get(stream), await js.consumers.get(stream)];
  const unused = await js.consumers.getPushConsumer(stream);
  const fetched = outcome(await during.fetch({ max_messages: 2 }));
  expect((await between.next())?.seq).toBe(1);
  await until(async () => (await during.info()).delivered.stream_seq === 1);

  const status = watch(nc.status());
  await server.restart();
  await until(() => status.some(({ type }) => type === "reconnect"));
  await publish();
  expect(await fetched).toEqual({ seen: [1, 2] });
  expect((await between.next())?.seq).toBe(2);
  const pushed = await read(unused);
  await pushed.got(2);
  expect([pushed.seen, missed(pushed.events)]).toEqual([["1", "2"], []]);
});

test("an ordered fetch that was left early is continued by the next", async () => {
  const { js, stream } = await withStream(native, shared, { messages: 300 });
  const consumer = await js.consumers.get(stream);
  const seen = [];
  for (let i = 0; i < 5; i++) seen.push(...(await take(await consumer.fetch({ max_messages: 500 }), 2)));
  expect(seen).toEqual(range(1, 10));
});

describe("a durable consumer that is deleted and made again", () => {
  test.each([
    ["pull", {}, {}],
    ["bound pull", {}, { bind: true, expires: 1000 }],
    ["push", { deliver_subject: "again" }, {}],
  ])("is read again: %s", async (kind, config, options) => {
    const setup = await withStream(native, shared, { messages: 1, consumer: config });
    const { js, jsm, stream } = setup;
    const consumer = await js.consumers[kind === "push" ? "getPushConsumer" : "get"](stream, "c");
    const { seen, got } = await read(consumer, options);
    await setup.allAcked();
    await jsm.consumers.delete(stream, "c");
    await setup.publish();
    await setup.addConsumer();
    await got(2);
    await setup.allAcked();
    expect(seen).toEqual(["1", "1", "2"]);
  });

  test("gets every ack if it no longer takes them cumulatively", async () => {
    const setup = await withStream(native, shared, { consumer: { ack_policy: AckPolicy.All } });
    const { events } = await read(await setup.consumer());
    await setup.waiting();
    await setup.jsm.consumers.delete(setup.stream, "c");
    await notified(events, "consumer_not_found");
    await setup.publish(200);
    await setup.addConsumer({ ack_policy: AckPolicy.Explicit });
    await setup.allAcked();
    expect((await setup.info()).delivered.consumer_seq).toBe(200);
  });
});

test("a push consumer whose answer to flow control was lost repeats it after the reconnect", async () => {
  const proxy = await startProxy(shared, { record: false });
  const consumer = { deliver_subject: "flow", flow_control: true, idle_heartbeat: 50e9 };
  const { nc, js, stream, subject } = await withStream(native, proxy, { consumer, connection: eager });
  for (let i = 0; i < 60; i++) await js.publish(subject, new Uint8Array(100_000));
  const messages = await (await js.consumers.getPushConsumer(stream, "c")).consume();
  const events = watch(messages.status());
  await until(() => messages.getReceived() > 0);
  // The server stops for an answer, which only reading gives.
  const { consumers } = await native.jetstreamManager(nc);
  await until(async () => {
    const before = messages.getReceived();
    const sent = (await consumers.info(stream, "c")).delivered.consumer_seq;
    return sent === before && sent > 10 && (await nc.flush(), messages.getReceived() === before);
  });
  proxy.stall("toServer");
  const taken = take(messages, 60);
  await notified(events, "flow_control");
  proxy.cut();
  proxy.resume();
  await until(async () => (await consumers.info(stream, "c")).num_pending === 0);
  messages.stop();
  expect((await taken).length).toBeGreaterThan(30);
});

test("a blocked thread is not taken for a silent server", async () => {
  const setup = await withStream(native, shared, { messages: 1 });
  await setup.addConsumer({ durable_name: "push", deliver_subject: "beat", idle_heartbeat: 1000e6 });
  const readers = [
    await read(await setup.consumer(), { expires: 2000 }),
    await read(await setup.js.consumers.getPushConsumer(setup.stream, "push")),
  ];
  for (const { got } of readers) await got(1);
  // Timers come before I/O in the pass that follows each block.
  for (let i = 0; i < 2; i++) await new Promise((resolve) => setImmediate(() => resolve(blockThread(2200))));
  await setup.publish();
  for (const { got, events } of readers) {
    await got(2);
    await notified(events, "heartbeat");
    expect(missed(events)).toEqual([]);
  }
});

test("heartbeats that wait behind another subscription's backlog are not missed", async () => {
  const consumer = { deliver_subject: "behind", idle_heartbeat: 1000e6 };
  const { nc, js, stream } = await withStream(native, shared, { consumer });
  const { events } = await read(await js.consumers.getPushConsumer(stream, "c"));
  const slow = nc.subscribe("slow", { callback: () => blockThread(35) });
  for (let i = 0; i < 90; i++) nc.publish("slow");
  await until(() => slow.getReceived() === 90);
  await notified(events, "heartbeat");
  expect(missed(events)).toEqual([]);
});
