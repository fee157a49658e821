import { runInNewContext } from "node:vm";
import { headers, type Msg, MsgHdrsImpl, type NatsConnection } from "nats-native";
import { beforeAll, describe, expect, test } from "vitest";
import { collect, failure } from "../../conformance/clients.js";
import { type NatsServer, startServer, type TcpProxy } from "../../support/index.js";
import { behindProxy, open } from "./setup.js";

let server: NatsServer;
let proxy: TcpProxy;
let nc: any;
let request: Msg;
beforeAll(async () => {
  server = await startServer({ jetstream: false, config: "max_payload: 16384" });
  ({ proxy, nc } = await behindProxy(server));
  const sub = nc.subscribe("ask", { max: 1 });
  nc.publish("ask", "", { reply: "answer" });
  [request] = await collect<Msg>(sub);
  await failure(nc.request("opens.the.shared.inbox"));
});

/** Expects a refusal that names the argument, with no message or subscription left to show for it. */
async function refused(action: () => unknown, name: string, classes: string[]): Promise<void> {
  await nc.flush();
  proxy.clear();
  const error = await failure(action);
  expect(classes).toContain(error.name);
  expect(error.message).toContain(`'${name}'`);
  await nc.flush();
  expect(proxy.wire().replace(/P[IO]NG\r\n/g, "")).toBe("");
}

const ARGUMENT = ["InvalidArgumentError"];
const SUBJECT = [...ARGUMENT, "InvalidSubjectError"];

const explode = () => expect.unreachable("the value's own code was run");
const revoked = Proxy.revocable({}, {});
revoked.revoke();
const NOT_TEXT = {
  number: 42,
  bigint: 1n,
  symbol: Symbol("a"),
  function: () => "a",
  "object with traps": { toString: explode, [Symbol.for("nodejs.util.inspect.custom")]: explode },
  "object with a throwing tag": Object.defineProperty({}, Symbol.toStringTag, { get: explode }),
  "revoked proxy": revoked.proxy,
};
const NOT_TOKENS = { ...NOT_TEXT, space: "a b", tab: "a\tb", CRLF: "a\r\nPING", LF: "a\n", NUL: "a\0b" };

test.each(Object.keys(NOT_TOKENS))("a subject, reply or queue is refused: %s", async (key) => {
  const value = NOT_TOKENS[key as keyof typeof NOT_TOKENS] as string;
  for (const method of ["publish", "subscribe", "request", "requestMany"]) {
    await refused(() => nc[method](value), "subject", SUBJECT);
  }
  await refused(() => nc.publish("a", "", { reply: value }), "reply", SUBJECT);
  await refused(() => nc.request("a", "", { noMux: true, reply: value }), "reply", SUBJECT);
  await refused(() => request.respond("", { reply: value }), "reply", SUBJECT);
  await refused(() => nc.publish("a", "", { traceDestination: value }), "traceDestination", SUBJECT);
  await refused(() => nc.subscribe("a", { queue: value }), "queue", ARGUMENT);
});

test.each(["", undefined, null])("a missing subject is refused: %j", async (value) => {
  await refused(() => nc.publish(value), "subject", ["InvalidSubjectError"]);
  await refused(() => nc.subscribe(value), "subject", ["InvalidSubjectError"]);
});

function detached(): Uint8Array {
  const bytes = new Uint8Array(8);
  structuredClone(bytes, { transfer: [bytes.buffer] });
  return bytes;
}

const SENDERS = {
  publish: (payload: any, options?: any) => nc.publish("a", payload, options),
  respond: (payload: any, options?: any) => request.respond(payload, options),
  request: (payload: any, options?: any) => nc.request("a", payload, options),
  "request with noMux": (payload: any, options?: any) =>
    nc.request("a", payload, { ...options, noMux: true }),
  requestMany: async (payload: any, options?: any) => collect(await nc.requestMany("a", payload, options)),
  "requestMany with noMux": async (payload: any, options?: any) =>
    collect(await nc.requestMany("a", payload, { ...options, noMux: true })),
};

describe.each(Object.entries(SENDERS))("%s", (_, send) => {
  test("refuses a payload that is not text or bytes", async () => {
    const impostors = [
      new Proxy(new Uint8Array(4), {}),
      Object.create(Uint8Array.prototype, { length: { value: -8 } }),
    ];
    for (const value of [
      ...Object.values(NOT_TEXT),
      ...impostors,
      null,
      [1],
      new ArrayBuffer(1),
      new Uint16Array(1),
    ]) {
      await refused(() => send(value), "payload", ["TypeError"]);
    }
  });

  test("refuses a payload that is too large, or has lost its memory", async () => {
    const h = headers();
    h.set("Key", "value");
    await refused(() => send(new Uint8Array(16385)), "payload", ARGUMENT);
    await refused(() => send("é".repeat(8193)), "payload", ARGUMENT);
    await refused(() => send(new Uint8Array(16384), { headers: h }), "payload", ARGUMENT);
    await refused(() => send(detached()), "payload", ARGUMENT);

    const bytes = new Uint8Array(8);
    const thief = {
      [Symbol.iterator]: () => (structuredClone(bytes, { transfer: [bytes.buffer] }), h[Symbol.iterator]()),
    };
    await refused(() => send(bytes, { headers: thief }), "payload", ARGUMENT);
  });

  test("refuses headers that would break their block", async () => {
    const records = [
      { "a b": "v" },
      { "a:": "v" },
      { "a\0": "v" },
      { "": "v" },
      { a: "v\r\nB: w" },
      { a: [Symbol()] },
    ];
    const values = [
      ...records.map((record: any) => MsgHdrsImpl.fromRecord(record)),
      new MsgHdrsImpl(200, "OK\r\n"),
    ];
    for (const value of [...values, { plain: "object" }, "text", 42, [1]]) {
      await refused(() => send("", { headers: value }), "headers", ARGUMENT);
    }
  });
});

test.each([-1, NaN, Infinity, 2 ** 31, "soon", 1n])("a duration of %s is refused", async (value) => {
  await refused(() => nc.request("a", "", { timeout: value }), "timeout", ARGUMENT);
  await refused(() => nc.subscribe("a", { timeout: value }), "timeout", ARGUMENT);
  if (value !== Infinity)
    await refused(() => nc.requestMany("a", "", { maxWait: value }), "maxWait", ARGUMENT);
  await refused(() => nc.requestMany("a", "", { stall: value }), "stall", ARGUMENT);
  await refused(() => nc.drain({ timeout: value }), "timeout", ARGUMENT);
  expect(nc.isDraining()).toBe(false);
});

test.each<[string, (nc: any) => unknown]>([
  ["options", (nc) => nc.publish("a", "", "reply")],
  ["options", (nc) => nc.subscribe("a", () => {})],
  ["options", (nc) => nc.request("a", "", 1000)],
  ["options", (nc) => nc.publish("a", "", revoked.proxy)],
  ["callback", (nc) => nc.subscribe("a", { callback: "f" })],
  ["max", (nc) => nc.subscribe("a", { max: -1 })],
  ["max", (nc) => nc.subscribe("a", { max: 1.5 })],
  ["slow", (nc) => nc.subscribe("a", { slow: "1" })],
  ["strategy", (nc) => nc.requestMany("a", "", { strategy: "all" })],
  ["maxMessages", (nc) => nc.requestMany("a", "", { maxMessages: NaN })],
  ["msg", (nc) => nc.publishMessage(null)],
  ["msg", (nc) => nc.respondMessage("text")],
  ["servers", (nc) => nc.setServers([1])],
])("a wrong '%s' is refused: %s", (name, action) => refused(() => action(nc), name, ARGUMENT));

test("a getter cannot change its answer after the check", async () => {
  for (const send of [SENDERS.publish, SENDERS.respond]) {
    const answers = ["good", "bad\r\nPING", "bad\r\nPING", "bad\r\nPING"];
    proxy.clear();
    send("", {
      get reply() {
        return answers.shift();
      },
    });
    await nc.flush();
    expect(proxy.wire()).toMatch(/PUB \w+ good 0\r\n/);
  }
});

test("bytes are sent as they are at the call, whatever holds them and whatever length it claims", async () => {
  const other: NatsConnection = await open({ servers: server.url });
  const lying = (size: number, length: unknown) =>
    Object.defineProperty(new Uint8Array(size).fill(7), "length", { value: length });
  const payloads = [
    runInNewContext("new Uint8Array(3).fill(7)"),
    new Uint8Array(new SharedArrayBuffer(3)).fill(7),
    ...[3, 10_000].flatMap((size) => [-8, 0, 1, NaN, 1e9].map((length) => lying(size, length))),
  ];
  const sub = other.subscribe("bytes", { max: payloads.length });
  for (const payload of payloads) {
    other.publish("bytes", payload);
    payload.fill(0);
  }
  expect(await collect(sub, (m) => m.data)).toEqual(
    payloads.map(({ byteLength }) => Buffer.alloc(byteLength, 7)),
  );
});

test("the caller's options and headers are left as they were", async () => {
  const h = headers();
  proxy.clear();
  nc.publish("a", "", Object.freeze({ headers: h, traceDestination: "trace", traceOnly: false }));
  await nc.flush();
  expect(h.keys()).toEqual([]);
  expect(proxy.wire()).toContain("NATS/1.0\r\nNats-Trace-Dest: trace\r\n\r\n");
});
