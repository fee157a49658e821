import { headers, InvalidArgumentError, type JsMsg } from "nats-native";
import { expect, test } from "vitest";
import { fakeContext, fakeMessage } from "../../lib/testing/index.js";
import { runFixture, startServer } from "../support/index.js";
import { setup } from "../patterns/worker/setup.js";

const server = await startServer();

const outcome = async (action: () => unknown) => {
  try {
    return await action();
  } catch (error) {
    return String(error);
  }
};

test.each([
  ["JSON", '{"a":"é"}', { Tenant: ["a", " b "] }],
  ["JSON after a BOM", '\uFEFF{"a":1}', {}],
  ["bytes", Uint8Array.of(255, 0), {}],
  ["nothing", "", { Empty: [""] }],
])("a fake message of %s reads as a real one", async (_, data, record) => {
  const t = await setup(server.url);
  const subject = `${t.stream}.x`;
  const given = headers();
  for (const [name, values] of Object.entries(record)) for (const value of values) given.append(name, value);
  await t.js.publish(subject, data, { headers: given });
  (await t.consumer.next())!.nak();
  const read = async (m: JsMsg) => ({
    fields: [
      m.subject,
      m.data,
      m.string(),
      m.seq,
      m.redelivered,
      m.info.deliveryCount,
      m.info.streamSequence,
    ],
    json: await outcome(() => m.json()),
    headers: m.headers && [...m.headers],
    types: [m.time, m.timestamp, m.timestampNanos, m.sid, m.reply].map((each) => each.constructor),
    info: Object.keys(m.info),
  });
  const real = await read((await t.consumer.next())!);
  expect(await read(fakeMessage({ subject, data, headers: record, deliveryCount: 2 }))).toEqual(real);
  expect(await read(fakeMessage({ subject, data, headers: given, deliveryCount: 2 }))).toEqual(real);
});

test("any two acks settle it as they do a real one", async () => {
  const calls: ((m: any) => unknown)[] = [
    (m) => m.ack(),
    (m) => m.ackAck(),
    (m) => m.ackSync(),
    (m) => m.nak(60_000),
    (m) => m.nak(-1),
    (m) => m.term("why"),
    (m) => m.term(1),
    (m) => m.working(),
  ];
  const t = await setup(server.url);
  const settlements = new Set();
  for (const first of calls) {
    for (const second of calls) {
      const run = async (m: any) => [
        await outcome(() => first(m)),
        await outcome(() => second(m)),
        m.settlement,
      ];
      await t.publish("x");
      const fake = fakeMessage();
      expect(await run(fake)).toEqual(await run(await t.consumer.next()));
      settlements.add(fake.settlement);
    }
  }
  expect(settlements).toEqual(new Set(["ack", "nak", "term", undefined]));
});

test("a fake context records the first call of each function, also once destructured", async () => {
  const context = fakeContext();
  expect(context).toMatchObject({ attempt: 1, deadLettered: undefined, retryDelay: undefined });
  expect(context.signal.aborted).toBe(false);
  const { deadLetter, retryLater } = context;
  await Promise.all([deadLetter(), deadLetter("later"), retryLater(0), retryLater(5)]);
  expect(context).toMatchObject({ deadLettered: { reason: undefined }, retryDelay: 0 });
  const signal = AbortSignal.abort();
  expect(fakeContext({ attempt: 3, signal })).toMatchObject({ attempt: 3, signal });
});

test.each<[any, object]>([
  [fakeMessage, { data: { id: 1 } }],
  [fakeMessage, { seq: 0 }],
  [fakeMessage, { deliveryCount: "2" }],
  [fakeMessage, { headers: { "a b": "c" } }],
  [fakeMessage, { headers: { a: "b\r\nc: d" } }],
  [fakeMessage, { payload: "x" }],
  [fakeContext, { attempt: 0 }],
  [fakeContext, { signal: new AbortController() }],
])("%o refuses %j by name", (fake, options) => {
  expect(() => fake(options)).toThrow(InvalidArgumentError);
  expect(() => fake(options)).toThrow(`'${Object.keys(options)[0]}'`);
});

test("the entry point can be imported and required, and loads no addon", async () => {
  const { stdout } = await runFixture(new URL("fixtures/entry.mjs", import.meta.url));
  expect(JSON.parse(stdout)).toEqual({ settlement: "nak", sameAsRequired: true, native: [] });
});
