import { tracingChannel } from "node:diagnostics_channel";
import { connect as connectOfficial } from "@nats-io/transport-node";
import {
  ClosedConnectionError,
  headers,
  InvalidArgumentError,
  InvalidSubjectError,
  JetStreamApiCodes,
  jetstream,
  StorageType,
  StreamConfigError,
} from "nats-native";
import { describe, expect, test } from "vitest";
import { cleanup, startServer, until } from "../../support/index.js";
import { collect, numbered, occurrences, rig, undefinedOptions } from "../rig.js";

const server = await startServer();
const memory = { storage: StorageType.Memory };

describe("direct", () => {
  test("reaches subscribers, asks for no reply and is not stored", async () => {
    const { js, nc, name, admin, put, state } = await rig(server);
    const official = await connectOfficial({ servers: server.url });
    cleanup(() => official.close());
    const [ours, theirs] = [admin.nc, official].map((each) => collect(each.subscribe(`${name}.d`)));
    await Promise.all([admin.nc.flush(), official.flush()]);

    expect(await js.send(`${name}.d`, "tick", { qos: "direct" })).toBeUndefined();
    const [[mine], [foreign]] = [await ours.reach(1), await theirs.reach(1)];
    expect([mine.string(), mine.reply, mine.headers]).toEqual(["tick", "", undefined]);
    expect(foreign.headers?.get("Nats-Expected-Stream")).toBe("no.such");
    await nc.flush();
    await put("m");
    expect(await state()).toMatchObject({ messages: 1, last_seq: 1 });
  });

  test("can be forwarded to a stream with its headers, and leaves the caller's alone", async () => {
    const { js, nc, name, admin, state } = await rig(server);
    const received = collect(nc.subscribe(`${name}.d`));
    const given = headers();
    given.set("Note", "mentions Nats-Expected-Stream: x");
    await js.send(`${name}.d`, "tick", { qos: "direct", headers: given });
    const [message] = await received.reach(1);
    expect([given.keys(), message.headers?.keys()]).toEqual([["Note"], ["Note"]]);

    await js.publish(`${name}.kept`, message.data, { headers: message.headers });
    expect((await state()).messages).toBe(1);
    expect((await admin.jsm.streams.getMessage(name, { seq: 1 }))?.subject).toBe(`${name}.kept`);
  });

  test("is never kept for a later connection", async () => {
    const { js, name, admin, proxy, goDown } = await rig(server);
    const received = collect(admin.nc.subscribe(`${name}.*`), (message) => message.string());
    await admin.nc.flush();
    proxy.stall("toServer");
    await js.send(`${name}.d`, "on the way", { qos: "direct" });
    await goDown();
    await js.send(`${name}.d`, "while down", { qos: "direct" });
    proxy.resume("toServer");
    await proxy.accept();
    await js.send(`${name}.d`, "after");
    expect(await received.reach(1)).toEqual(["after"]);
  });

  test("is seen through by a close, or else reported", async () => {
    const { js, nc, name, proxy } = await rig(server, {}, { closeTimeout: 200 });
    await nc.flush();
    proxy.stall("toServer");
    await js.send(`${name}.d`, "tick", { qos: "direct" });
    await nc.close();
    expect(await nc.closed()).toMatchObject({ name: "UnsentError", unconfirmed: 1 });
  });

  test("fails once too much waits for a stalled connection", async () => {
    const { js, name, proxy } = await rig(server, {}, { limits: { outboundBytes: 1 << 20 } });
    proxy.stall("toServer");
    const payload = Buffer.alloc(512 * 1024);
    const sends = numbered(200).map(() => js.send(`${name}.d`, payload, { qos: "direct" }));
    await expect(Promise.all(sends)).rejects.toMatchObject({ natsStatus: "NATS_INSUFFICIENT_BUFFER" });
  });
});

describe("non-persistent", () => {
  test.each([StorageType.Memory, StorageType.File])(
    "is accepted by a %s stream, unasked",
    async (storage) => {
      const { js, name, proxy, admin } = await rig(server, { storage });
      const ack = await js.send(`${name}.a`, "x", { qos: "non-persistent" });
      expect(ack).toEqual({ stream: name, seq: 1, duplicate: false });
      expect((await admin.jsm.streams.getMessage(name, { seq: 1 }))?.header.get("Nats-Msg-Id")).toMatch(
        /^\w+$/,
      );
      expect(occurrences(proxy.wire(), "$JS.API")).toBe(0);
    },
  );
});

describe("persistent", () => {
  test("is the default, looks the stream up once for all its subjects, and keeps their order", async () => {
    const { js, nc, name, proxy, admin } = await rig(server);
    const acks = await Promise.all(numbered(300).map((each) => js.send(`${name}.${each}`, each)));
    expect(acks.map(({ seq }) => seq)).toEqual(numbered(300, "").map(Number));
    await jetstream(nc).send(`${name}.later`);
    const wire = proxy.wire();
    expect(occurrences(wire, "STREAM.INFO")).toBe(1);
    // Until the stream's subjects are known, a few more subjects are asked about in each round trip.
    expect(occurrences(wire, "STREAM.NAMES")).toBeLessThan(300);
    const stored = await admin.jsm.streams.getMessage(name, { seq: 301 });
    expect(stored?.header.has("Nats-Expected-Stream")).toBe(false);
  });

  test("fails on a memory stream, says so and stores nothing, until that is a file stream", async () => {
    const { js, name, state, remake } = await rig(server, memory);
    const error = await js.send(`${name}.a`, "x").catch((thrown) => thrown);
    expect(error).toBeInstanceOf(StreamConfigError);
    expect(error).toMatchObject({ stream: name, setting: "storage" });
    expect(error.message).toMatch(/memory storage.*'non-persistent'/);
    expect((await state()).messages).toBe(0);
    await remake({ storage: StorageType.File });
    expect((await js.send(`${name}.a`, "x")).seq).toBe(1);
  });

  test("refuses a stream that confirms nothing", async () => {
    const { js, name, state } = await rig(server, { no_ack: true });
    await expect(js.send(`${name}.a`)).rejects.toMatchObject({ setting: "no_ack" });
    expect((await state()).messages).toBe(0);
  });

  test("hears by advisory that its stream has been recreated in memory", async () => {
    const { js, nc, name, state, remake, proxy } = await rig(server);
    await js.send(`${name}.a`);
    await remake(memory);
    await until(() => occurrences(proxy.wire("toClient"), "ADVISORY.STREAM.DELETED"));
    await nc.flush();
    await expect(js.send(`${name}.a`)).rejects.toThrow(StreamConfigError);
    expect((await state()).messages).toBe(0);
  });

  test("looks again after a reconnect, having missed the advisory", async () => {
    const { js, name, state, remake, proxy, goDown } = await rig(server);
    await js.send(`${name}.a`);
    await goDown();
    await remake(memory);
    await proxy.accept();
    await expect(js.send(`${name}.a`)).rejects.toThrow(StreamConfigError);
    expect((await state()).messages).toBe(0);
  });

  test("does not resolve for a message that overtook the advisory into a memory stream", async () => {
    const { js, name, remake, proxy, state } = await rig(server);
    await js.send(`${name}.a`);
    proxy.stall("toClient");
    await remake(memory);
    const sent = js.send(`${name}.a`);
    await until(async () => (await state()).messages);
    proxy.resume("toClient");
    await expect(sent).rejects.toThrow(StreamConfigError);
  });

  test.each([StorageType.File, StorageType.Memory])(
    "finds by the ack that a %s stream has taken its subject over",
    async (storage) => {
      const { js, name, admin, proxy } = await rig(server);
      await js.send(`${name}.a`);
      proxy.stall("toClient");
      await admin.jsm.streams.update(name, { subjects: [`${name}.b`] });
      await admin.jsm.streams.add({ name: `${name}_NEXT`, subjects: [`${name}.a`], storage });
      const sent = js.send(`${name}.a`).catch((error) => error);
      proxy.resume("toClient");
      const file = storage === StorageType.File;
      expect(await sent).toMatchObject({
        stream: `${name}_NEXT`,
        ...(file ? { seq: 1 } : { setting: "storage" }),
      });
      expect((await admin.jsm.streams.info(`${name}_NEXT`)).state.messages).toBe(1);
    },
  );
});

describe.each(["persistent", "non-persistent"] as const)("%s", (qos) => {
  test("fails where no stream covers the subject, though a subscriber listens", async () => {
    const { js, nc } = await rig(server);
    const missing = { code: JetStreamApiCodes.StreamNotFound, message: expect.stringContaining("nowhere") };
    await expect(js.send("nowhere", "x", { qos })).rejects.toMatchObject(missing);
    nc.subscribe("nowhere");
    await expect(js.send("nowhere", "x", { qos, timeout: 20_000 })).rejects.toMatchObject(missing);
  });

  test("takes the options of publish, and does not repeat a refusal", async () => {
    const { js, name, proxy } = await rig(server);
    const subject = `${name}.a`;
    expect(await js.send(subject, "x", { qos, msgID: "one" })).toMatchObject({ seq: 1, duplicate: false });
    expect(await js.send(subject, "x", { qos, msgID: "one" })).toMatchObject({ seq: 1, duplicate: true });
    await expect(js.send(subject, "stale", { qos, expect: { lastSequence: 7 } })).rejects.toMatchObject({
      code: JetStreamApiCodes.StreamWrongLastSequence,
    });
    expect(occurrences(proxy.wire(), "stale")).toBe(1);
    expect((await js.send(subject, "x", { qos, expect: { lastSequence: 1, streamName: name } })).seq).toBe(2);
    const other = await rig(server);
    await expect(js.send(subject, "x", { qos, expect: { streamName: other.name } })).rejects.toThrow(
      /not match/,
    );
  });

  test("forwards a stored message to another stream, without its Nats-Expected-Stream", async () => {
    const [from, to] = [await rig(server), await rig(server)];
    await from.js.send(`${from.name}.a`, "x", { expect: { streamName: from.name } });
    const stored = await from.jsm.streams.getMessage(from.name, { seq: 1 });
    expect(stored?.header.get("Nats-Expected-Stream")).toBe(from.name);
    const ack = await to.js.send(`${to.name}.a`, "x", { qos, headers: stored?.header });
    expect(ack).toMatchObject({ stream: to.name, seq: 1 });
  });
});

test("announces each send once, and sends the headers that a subscriber adds", async () => {
  const { js, name, proxy } = await rig(server);
  const kinds: string[] = [];
  const start = (context) => {
    kinds.push(context.kind);
    context.headers.set("traceparent", "t");
  };
  const channel = tracingChannel("nats-native:publish").start;
  channel.subscribe(start);
  cleanup(() => channel.unsubscribe(start));
  await js.send(`${name}.a`, "x", { qos: "direct" });
  await js.send(`${name}.a`, "x");
  expect(kinds).toEqual(["core", "jetstream"]);
  expect(occurrences(proxy.wire(), "traceparent: t")).toBe(2);
});

test("an option that is undefined has its default", async () => {
  const { js, name } = await rig(server, memory);
  const options = undefinedOptions(
    "qos timeout headers signal msgID expect ttl schedule cancelSchedule retries",
  );
  await expect(js.send(`${name}.a`, undefined, options)).rejects.toMatchObject({ setting: "storage" });
  expect(await js.send(`${name}.a`, undefined, { ...options, qos: "direct" })).toBeUndefined();
  const nested = undefinedOptions(
    "streamName lastMsgID lastSequence lastSubjectSequence lastSubjectSequenceSubject",
  );
  for (const given of [options, { ...options, expect: nested }]) {
    const { seq, duplicate } = await js.send(`${name}.a`, undefined, { ...given, qos: "non-persistent" });
    const stored = await (await js.streams.get(name)).getMessage({ seq });
    expect([duplicate, stored?.header.keys()]).toEqual([false, ["Nats-Msg-Id"]]);
  }
});

test("names what is wrong, and sends nothing", async () => {
  const { js, nc, name, proxy } = await rig(server);
  for (const [named, options] of [
    ["qos", { qos: "guaranteed" }],
    ["QoS", { QoS: "direct" }],
    ["retries", { retries: 3 }],
    ["timeout", { timeout: -1 }],
    ["msgID", { msgID: "a\r\nb" }],
    ["msgID", { qos: "direct", msgID: "a" }],
    ["expect", { qos: "direct", expect: {} }],
    ["expect.streamName", { expect: { streamName: "a.b" } }],
    ["headers", { headers: { a: "b" } }],
    ["options", "direct"],
  ]) {
    const error = await js.send(`${name}.a`, "x", options as never).catch((thrown) => thrown);
    expect(error, named).toBeInstanceOf(InvalidArgumentError);
    expect(error.message).toContain(`'${named}'`);
  }
  for (const subject of ["", "a b", "a.*", ">", "a..b", "a."]) {
    await expect(js.send(subject), subject).rejects.toThrow(InvalidSubjectError);
  }
  await expect(js.send(`${name}.a`, Buffer.alloc(2 << 20))).rejects.toThrow(/max_payload/);
  await expect(js.send(`${name}.a`, 7 as never)).rejects.toThrow(/'payload'/);
  const both = { schedule: {}, cancelSchedule: { scheduleSubject: "s" } };
  await expect(js.send(`${name}.a`, "", both as never)).rejects.toThrow(/mutually exclusive/);
  await nc.flush();
  expect(occurrences(proxy.wire(), "PUB ")).toBe(0);
  await nc.close();
  await expect(js.send(`${name}.a`)).rejects.toThrow(ClosedConnectionError);
});
