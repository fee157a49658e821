import { AckPolicy } from "@nats-io/jetstream";
import { describe, expect, test } from "vitest";
import { collect, failure, native, official, watch } from "../../conformance/clients.js";
import { acked, outcome, range, take, withStream } from "../../conformance/streams.js";
import { startProxy, startServer, startThreadedProxy, until } from "../../support/index.js";
import { acksIn } from "./reading.js";

const server = await startServer();
const sorted = (numbers: number[]) => numbers.toSorted((a, b) => a - b);
/** Longer than a test, so that whatever comes again was handed back. */
const longAckWait = { ack_wait: 300e9 };

async function otherWorker(stream: string, count: number) {
  const js = official.jetstream(await official.connect({ servers: server.url }));
  const messages = await (
    await js.consumers.get(stream, "c")
  ).fetch({ max_messages: count, expires: 20_000 });
  // The server does not keep the order of what it redelivers.
  const got = await collect(messages, (message) => [message.seq, message.info.deliveryCount]);
  return got.sort(([a], [b]) => a - b);
}

describe("leaving a loop", () => {
  test.each(["break", "throw"])("by %s unsubscribes, then hands back what is buffered", async (way) => {
    const proxy = await startProxy(server);
    const { stream, consumer } = await withStream(native, proxy, { messages: 10, consumer: longAckWait });
    const messages = await (await consumer()).consume();
    const leave = async () => {
      for await (const message of messages) {
        await until(() => messages.getReceived() === 10);
        if (acked(message) < 2) continue;
        if (way === "throw") throw new Error("mine");
        break;
      }
    };
    await (way === "throw" ? failure(leave) : leave());
    expect(await otherWorker(stream, 8)).toEqual(range(3, 10).map((seq) => [seq, 2]));
    expect(proxy.wire().indexOf("UNSUB")).toBeGreaterThan(0);
    expect(proxy.wire().indexOf("UNSUB")).toBeLessThan(proxy.wire().indexOf("-NAK"));
  });

  test("hands back what was still on its way", async () => {
    const proxy = await startProxy(server);
    const { stream, subject, consumer } = await withStream(native, proxy, {
      messages: 1,
      consumer: longAckWait,
    });
    const jsm = await official.jetstreamManager(await official.connect({ servers: server.url }));
    for await (const message of await (await consumer()).consume()) {
      message.ack();
      proxy.stall("toClient");
      for (let i = 0; i < 4; i++) await jsm.jetstream().publish(subject);
      await until(async () => (await jsm.consumers.info(stream, "c")).delivered.stream_seq === 5);
      break;
    }
    await until(() => proxy.wire().includes("UNSUB"));
    proxy.resume();
    expect(await otherWorker(stream, 4)).toEqual(range(2, 5).map((seq) => [seq, 2]));
  });

  test.each(["break", "close"])(
    "by %s hands back late arrivals before the connection can close",
    async (way) => {
      const proxy = await startProxy(server);
      const { nc, stream, subject, consumer } = await withStream(native, proxy, { consumer: longAckWait });
      const jsm = await official.jetstreamManager(await official.connect({ servers: server.url }));
      const callback = way === "close" ? () => {} : undefined;
      const messages = await (await consumer()).consume({ callback });
      const iterator = messages[Symbol.asyncIterator]();
      if (!callback) void iterator.next();
      await until(async () => (await jsm.consumers.info(stream, "c")).num_waiting === 1);
      proxy.stall("toClient");
      await jsm.jetstream().publish(subject);
      await until(() => jsm.consumers.info(stream, "c").then((c) => c.num_ack_pending));
      const left = callback ? messages.close() : iterator.return!();
      proxy.resume();
      await left;
      await nc.close();
      expect(await otherWorker(stream, 1)).toEqual([[1, 2]]);
    },
  );

  test("by a throw in the callback hands back all but the message that it threw on", async () => {
    const { stream, consumer, info } = await withStream(native, server, {
      messages: 10,
      consumer: longAckWait,
    });
    let calls = 0;
    const callback = () => {
      calls++;
      throw "not even an Error";
    };
    const ended = await (await (await consumer()).consume({ callback })).closed();
    expect(ended).toMatchObject({ message: "not even an Error" });
    expect((await otherWorker(stream, 9)).map(([seq]) => seq)).toEqual(range(2, 10));
    expect([calls, (await info()).num_ack_pending]).toEqual([1, 10]);
  });

  test("of a push consumer hands back to the rest of its group", async () => {
    const consumer = { ...longAckWait, deliver_subject: "shared", deliver_group: "g" };
    const { js, stream } = await withStream(native, server, { messages: 10, consumer });
    const start = async () => (await js.consumers.getPushConsumer(stream, "c")).consume();
    const first = await start();
    await until(() => first.getReceived() === 10);
    const second = await start();
    expect(await take(first, 1)).toEqual([1]);
    expect(sorted(await take(second, 9))).toEqual(range(2, 10));
  });

  test.each(["ordered", "ordered push", "ack-none"])("of an %s consumer sends no nak", async (kind) => {
    const proxy = await startProxy(server);
    const setup = { messages: 10, consumer: { ack_policy: AckPolicy.None } };
    const { nc, js, stream } = await withStream(native, proxy, setup);
    const consumer = await (kind === "ordered push"
      ? js.consumers.getPushConsumer(stream)
      : js.consumers.get(stream, kind === "ack-none" ? "c" : undefined));
    const messages = await consumer.consume();
    for await (const _ of messages) if (await until(() => messages.getPending() === 9)) break;
    await nc.flush();
    expect(proxy.wire()).toContain("UNSUB");
    expect(acksIn(proxy.wire())).toEqual([]);
  });
});

describe("ending a loop", () => {
  test.each(["close", "stop", "drain"])(
    "by %s yields all that the server had sent, and asks for no more",
    async (way) => {
      const { nc, stream, consumer } = await withStream(native, server, {
        messages: 50,
        consumer: longAckWait,
      });
      const messages = await (await consumer()).consume({ max_messages: 20 });
      const seen = [];
      let ended: unknown;
      for await (const message of messages) {
        if (message.seq === 1) {
          await until(() => messages.getReceived() === 20);
          ended = way === "drain" ? nc.drain() : messages[way as "close" | "stop"]();
        }
        seen.push(acked(message));
        await new Promise(setImmediate);
      }
      await ended;
      expect(seen).toEqual(range(1, 20));
      expect(await otherWorker(stream, 1)).toEqual([[21, 1]]);
      const jsm = await official.jetstreamManager(await official.connect({ servers: server.url }));
      await until(async () => (await jsm.consumers.info(stream, "c")).ack_floor.stream_seq === 20);
    },
  );

  test("by a drain that the loop itself awaits hands back the rest", async () => {
    const { nc, stream, consumer } = await withStream(native, server, { messages: 5, consumer: longAckWait });
    const messages = await (await consumer()).consume();
    for await (const message of messages) {
      message.ack();
      await until(() => messages.getReceived() === 5);
      await nc.drain();
    }
    expect(await otherWorker(stream, 4)).toEqual(range(2, 5).map((seq) => [seq, 2]));
  });

  test("by a drain works for every kind at once", async () => {
    const { nc, js, stream, consumer, addConsumer, waiting } = await withStream(native, server);
    await addConsumer({ durable_name: "push", deliver_subject: "drained" });
    const loops = [
      await (await consumer()).consume(),
      await (await consumer()).fetch(),
      await (await js.consumers.get(stream)).consume(),
      await (await js.consumers.getPushConsumer(stream)).consume(),
      await (await js.consumers.getPushConsumer(stream, "push")).consume(),
    ].map(outcome);
    const called = await (await consumer()).consume({ callback: () => {} });
    await waiting(3);
    await nc.drain();
    expect([await Promise.all(loops), await called.closed()]).toEqual([
      Array(5).fill({ seen: [] }),
      undefined,
    ]);
  });
});

describe("a slow reader", () => {
  test.each([
    [{ max_messages: 20 }, 20],
    [{ max_bytes: 10_000 }, 9],
  ])("holds no more than %j", async (options, most) => {
    const { js, subject, consumer, info } = await withStream(native, server);
    await Promise.all(range(1, 120).map(() => js.publish(subject, new Uint8Array(1000))));
    const ahead = [];
    for await (const message of await (await consumer()).consume(options)) {
      ahead.push((await info()).delivered.consumer_seq - message.seq + 1);
      if (acked(message) === 120) break;
    }
    expect(Math.max(...ahead)).toBeLessThanOrEqual(most);
    expect(Math.max(...ahead)).toBeGreaterThan(most / 2);
  });

  test("of mixed sizes under max_bytes gets each message once", async () => {
    const { js, subject, consumer } = await withStream(native, server);
    await Promise.all(range(1, 600).map((n) => js.publish(subject, new Uint8Array((n * 7919) % 1900))));
    const messages = await (await consumer()).consume({ max_bytes: 2048 });
    const events = watch(messages.status());
    expect(await take(messages, 600)).toEqual(range(1, 600));
    expect(events.filter(({ type }) => type === "debug")).toEqual([]);
  });
});

describe("under AckPolicy.All", () => {
  async function holding(count: number, ack_policy: AckPolicy = AckPolicy.All) {
    const proxy = await startThreadedProxy(server);
    const setup = await withStream(native, proxy, {
      messages: count,
      consumer: { ...longAckWait, ack_policy },
    });
    const held = await collect(await (await setup.consumer()).fetch({ max_messages: count }));
    const sent = async () => (await setup.nc.flush(), acksIn(await proxy.wire()));
    return { ...setup, held, sent };
  }

  test.each([
    ["comes again before what was handed back, whose acks would settle it", false, 3],
    ["can still be acked after the loop", true, 4],
  ])("the message on which a loop broke %s", async (_, acksLater, first) => {
    const config = { ...longAckWait, ack_policy: AckPolicy.All };
    const { consumer, info } = await withStream(native, server, { messages: 10, consumer: config });
    const messages = await (await consumer()).consume();
    let last;
    for await (last of messages) {
      await until(() => messages.getReceived() === 10);
      if (last.seq === 3) break;
      last.ack();
    }
    if (acksLater) last.ack();
    await until(async () => (await info()).ack_floor.stream_seq === first - 1);
    expect(await take(await (await consumer()).consume(), 11 - first)).toEqual(range(first, 10));
  });

  test("a run of acks leaves as fewer, which end in the highest", async () => {
    const { held, sent, allAcked } = await holding(1000);
    for (const message of held) message.ack();
    const acks = await sent();
    expect(acks.at(-1)).toBe("1000 +ACK");
    expect(acks.length).toBeLessThan(1000);
    await allAcked();
  });

  test("the highest of a run leaves, whatever their order", async () => {
    const { held, sent, allAcked } = await holding(500);
    for (const message of held.toReversed()) message.ack();
    expect((await sent())[0]).toBe("500 +ACK");
    await allAcked();
  });

  test("no run reaches across a nak, a term or a confirmed ack", async () => {
    const { held, sent } = await holding(400);
    const breaks: Record<number, (message: any) => unknown> = {
      100: (message) => message.nak(),
      200: (message) => message.term(),
      300: (message) => message.ackAck(),
    };
    await Promise.all(held.map((message) => (breaks[message.seq] ?? acked)(message)));
    const acks = (await sent()).join();
    for (const kept of ["99 +ACK,100 -NAK", "199 +ACK,200 +TERM", "299 +ACK,300 +ACK", "400 +ACK"]) {
      expect(acks).toContain(kept);
    }
  });

  test("only: explicit acks all leave", async () => {
    const { held, sent } = await holding(300, AckPolicy.Explicit);
    for (const message of held) message.ack();
    expect(await sent()).toEqual(range(1, 300).map((seq) => `${seq} +ACK`));
  });
});

test("a push consumer that is closed and bound again refuses a second handle at once", async () => {
  const { js, stream, info } = await withStream(native, server, { consumer: { deliver_subject: "rebound" } });
  const first = await js.consumers.getPushConsumer(stream, "c");
  for (let round = 0; round < 10; round++) {
    const messages = await first.consume();
    await expect((await js.consumers.getPushConsumer(stream, "c")).consume()).rejects.toThrow(
      "already bound",
    );
    await messages.close();
  }
  await until(async () => !(await info()).push_bound);
  await (await (await js.consumers.getPushConsumer(stream, "c")).consume()).close();
});

test("options that are undefined have their defaults", async () => {
  const names = `max_messages max_bytes threshold_messages threshold_bytes expires idle_heartbeat group min_pending
    min_ack_pending priority bind abort_on_missing_resource callback keepAlive dedupe`;
  const unset = Object.fromEntries(names.split(/\s+/).map((name) => [name, undefined]));
  const proxy = await startProxy(server);
  const { js, stream, consumer, addConsumer } = await withStream(native, proxy, { messages: 110 });
  await addConsumer({ durable_name: "push", deliver_subject: "unset" });
  const c = await consumer();
  expect(acked((await c.next(unset))!)).toBe(1);
  expect(await collect(await c.fetch(unset), acked)).toEqual(range(2, 101));
  expect(proxy.wire()).toContain(
    '{"batch":1,"max_bytes":0,"idle_heartbeat":15000000000,"expires":30000000000}',
  );
  expect(await take(await c.consume(unset), 9)).toEqual(range(102, 110));
  for (const other of [js.consumers.get(stream), js.consumers.getPushConsumer(stream, "push")])
    expect(await take(await (await other).consume(unset), 110)).toEqual(range(1, 110));
});
