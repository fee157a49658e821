// Large payloads are read into, and written from, memory of their own.
import { randomBytes } from "node:crypto";
import { AckPolicy, headers, jetstream, jetstreamManager, liveObjects } from "nats-native";
import type { ConnectionOptions, Msg } from "nats-native";
import { describe, expect, it } from "vitest";
import {
  makeCertificates,
  messageFrame,
  startMockServer,
  startProxy,
  startServer,
  startWebSocketServer,
  tlsConfig,
  until,
} from "../support/index.js";
import { all, CLEAN_EXIT, fixture, NOTHING_LIVE, nothingLive, open } from "./setup.js";

const { ca, server: identity } = await makeCertificates();
const [server, secure] = await Promise.all([
  startWebSocketServer(),
  startServer({ jetstream: false, config: tlsConfig(identity) }),
]);
const bytes = randomBytes(1_000_100);
/** Each index gives other bytes. */
const payload = (index: number, size: number) => bytes.subarray(index % 100, (index % 100) + size);

describe.each<[string, string, { port: number }, ConnectionOptions]>([
  ["TCP", "nats", server, {}],
  ["TLS", "nats", secure, { tls: { ca: ca.cert } }],
  ["WebSocket", "ws", server.ws, {}],
  ["node:tls", "nats", secure, { tls: { ca: ca.cert, ciphers: "DEFAULT" } }],
])("over %s", (_, scheme, target, options) => {
  const at = ({ port }: { port: number }) => ({ url: `${scheme}://127.0.0.1:${port}` });

  it("messages of every size arrive whole and in order, and keep no other's memory alive", async () => {
    const { nc } = await open(at(target), options);
    const around = (size: number) => [-100, -1, 0, 1, 7].map((offset) => size + offset);
    const sizes = [...[32_768, 65_536, 131_072].flatMap(around), 1_000_000].flatMap((size) => [
      size,
      size,
      3,
    ]);
    const got: Msg[] = [];
    nc.subscribe("sizes.*", { callback: (_, message) => void got.push(message) });
    const reused = Buffer.alloc(1_000_000);
    for (const [index, size] of sizes.entries()) {
      const tagged = headers();
      tagged.set("Index", `${index}`);
      payload(index, size).copy(reused);
      const extras = index % 2 === 0 ? { reply: `to.${index}`, headers: tagged } : {};
      nc.publish(`sizes.${index}`, reused.subarray(0, size), extras);
    }
    await nc.flush();
    expect(
      got.map(({ subject, reply, headers, data }, index) => ({
        route: [subject, reply, headers?.get("Index")],
        intact: payload(index, sizes[index]).equals(data),
        bounded: data.buffer.byteLength <= Math.max(65_536, data.length + 256),
      })),
    ).toEqual(
      sizes.map((_, index) => ({
        route: [`sizes.${index}`, ...(index % 2 === 0 ? [`to.${index}`, `${index}`] : ["", undefined])],
        intact: true,
        bounded: true,
      })),
    );
    await until(() => liveObjects().bufferBytes < 256 * 1024);
  });

  it("a close in the middle of a payload, each way, leaves nothing behind", async () => {
    const proxy = await startProxy(target, { record: false });
    const { nc } = await open(at(proxy), options);
    nc.subscribe("half", { callback() {} });
    proxy.shape({ bytesPerSecond: 100_000 }, "toClient");
    const { nc: sender } = await open(at(target), options);
    await nc.flush();
    sender.publish("half", payload(0, 1_000_000));
    await sender.flush();
    await sender.close();
    await until(() => liveObjects().bufferBytes > 1_000_000);
    proxy.stall();
    for (let count = 0; count < 16; count++) nc.publish("unsent", payload(0, 1_000_000));
    await nc.close();
    expect(nc.stats().inMsgs).toBe(0);
    await nothingLive();
  });
});

it("a large delivery has its metadata, and can be acked", async () => {
  const { nc } = await open(server);
  const [stream, consumer] = ["S".repeat(200), "c".repeat(200)];
  const jsm = await jetstreamManager(nc);
  await jsm.streams.add({ name: stream, subjects: ["stored"], storage: "memory" });
  await jsm.consumers.add(stream, { durable_name: consumer, ack_policy: AckPolicy.Explicit });
  const js = jetstream(nc);
  for (const seq of [1, 2, 3]) await js.publish("stored", payload(seq, 200_000));
  const messages = await all((await js.consumers.get(stream, consumer)).fetch({ max_messages: 3 }));
  expect(messages.map(({ info, seq, data }) => [info, payload(seq, 200_000).equals(data)])).toMatchObject(
    [1, 2, 3].map((seq) => [{ stream, consumer, streamSequence: seq, pending: 3 - seq }, true]),
  );
  await Promise.all(messages.map((each) => each.ackAck()));
  expect((await jsm.consumers.info(stream, consumer)).ack_floor.stream_seq).toBe(3);
});

it("a frame may be split anywhere around the start and the end of its payload", async () => {
  const mock = await startMockServer();
  const { nc } = await open(mock);
  const got: Msg[] = [];
  nc.subscribe(">", { callback: (_, message) => void got.push(message) });
  const client = await mock.client();
  const { sid } = await client.next("SUB");
  const data = payload(0, 40_000);
  const frame = messageFrame({ subject: "large", sid, data });
  const start = frame.indexOf("\n") + 1;
  const small = messageFrame({ subject: "small", sid, data: "x" });
  const cuts = [-2, -1, 0, 1].flatMap((offset) => [start + offset, start + data.length + offset]);
  for (const [index, cut] of cuts.entries()) {
    // The small message shows that the first part has been read.
    client.send(Buffer.concat([small, frame.subarray(0, cut)]));
    await until(() => got.length > 2 * index, { interval: 1 });
    client.send(frame.subarray(cut));
  }
  await nc.flush();
  expect(got.map((each) => (data.equals(each.data) ? each.subject : each.string()))).toEqual(
    cuts.flatMap(() => ["x", "large"]),
  );
});

it("a PONG that falls due while a payload is half written waits for its end", async () => {
  const mock = await startMockServer({ info: { max_payload: 64 << 20 } });
  const { nc } = await open(mock);
  const subscription = nc.subscribe("seen", { callback() {} });
  const client = await mock.client();
  const { sid } = await client.next("SUB");
  client.socket.pause();
  // More than the kernel's buffers take.
  const data = Buffer.alloc(6 << 20, "payload");
  nc.publish("large", data);
  await until(() => client.socket.readableLength > 0);
  client.send(Buffer.concat([Buffer.from("PING\r\n"), messageFrame({ subject: "seen", sid, data: "" })]));
  await until(() => subscription.getReceived() === 1);
  client.socket.resume();
  expect(data.equals((await client.next("PUB")).data)).toBe(true);
  await client.next("PONG");
});

it("a held publish that the next server's limit refuses is reported, and the next is sent", async () => {
  const shrinking = await startServer({ jetstream: false });
  const { nc, seen } = await open(shrinking, { maxReconnectAttempts: -1 });
  const subscription = nc.subscribe("held", { max: 1 });
  await shrinking.stop();
  await seen("disconnect");
  nc.publish("held", payload(0, 500_000));
  nc.publish("held", payload(1, 200_000));
  await shrinking.restart("max_payload: 300000");
  expect(await seen("error")).toMatchObject({ error: { message: expect.stringContaining("'held'") } });
  const { value } = await subscription[Symbol.asyncIterator]().next();
  expect(payload(1, 200_000).equals(value.data)).toBe(true);
});

it.each(["exit", "terminate"])(
  "a thread may end by %s in the middle of a payload, each way",
  async (ending) => {
    const proxy = await startProxy(server, { record: false });
    proxy.shape({ bytesPerSecond: 100_000 });
    const run = fixture("stage", { ending, stage: "mid-payload", options: { servers: proxy.url } });
    await run.printed("connected");
    (await open(server)).nc.publish("mid-payload", payload(0, 1_000_000));
    await run.printed("ready");
    run.child.stdin.end();
    const stdout = expect.stringContaining(ending === "exit" ? "ready" : JSON.stringify(NOTHING_LIVE));
    expect(await run.result()).toMatchObject({ ...CLEAN_EXIT, stdout });
  },
);
