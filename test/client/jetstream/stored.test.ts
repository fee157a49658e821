import { beforeAll, expect, it } from "vitest";
import {
  ClosedConnectionError,
  headers,
  InvalidArgumentError,
  InvalidSubjectError,
  jetstream,
  JetStreamApiError,
  JsErrCode,
  RequestError,
  TimeoutError,
} from "nats-native";
import { serverIsAtLeast, startServer } from "../../support/index.js";
import { orders } from "./orders-fixture.js";

let server;
beforeAll(async () => {
  server = await startServer();
});

/** cnats subscribes for its own replies with a sid above 2^53. */
const CNATS_INBOX = /SUB \S+ +9007199254740993\r\n/;

async function stored() {
  const fixture = await orders(server);
  return { ...fixture, source: await fixture.js.streams.get(fixture.stream) };
}

const fields = (message) => [
  ...[message.subject, message.seq, message.time, message.timestamp],
  ...[[...message.header], [...message.data], message.string()],
];

it("reads by sequence through cnats what the official manager reads", async () => {
  const { source, publish, jsm, stream, consumer, proxy } = await stored();
  const sent = headers();
  sent.append("b", "2");
  sent.append("A", "");
  await publish('{"id":1}', { headers: sent });
  await publish("");
  for (const seq of [1, 2]) {
    const message = await source.getMessage({ seq });
    expect(fields(message)).toEqual(fields(await jsm.streams.getMessage(stream, { seq })));
    expect(message.timestampNanos).toBe((await consumer.next()).timestampNanos);
  }
  expect((await source.getMessage({ seq: 1 })).json()).toEqual({ id: 1 });
  expect(String(proxy.wire("toServer"))).toMatch(CNATS_INBOX);
});

it.each(["plain", 'quo"te', "back\\slash", "grün"])(
  "reads the last message of the subject %s",
  async (token) => {
    const { source, js, stream, proxy } = await stored();
    const subject = `${stream}.${token}`;
    for (const payload of ["old", "new"]) await js.publish(subject, payload);
    await js.publish(`${stream}.other`, "other");
    const message = await source.getMessage({ last_by_subj: subject });
    expect([message.subject, message.seq, message.string()]).toEqual([subject, 2, "new"]);
    expect(String(proxy.wire("toServer"))).toMatch(CNATS_INBOX);
  },
);

it("gives null when there is none", async () => {
  const { source, subject } = await stored();
  expect(await source.getMessage({ seq: 9 })).toBeNull();
  expect(await source.getMessage({ last_by_subj: subject })).toBeNull();
});

it("answers hundreds of reads at once, each with its own message", async () => {
  const { source, publish } = await stored();
  const sequences = Array.from({ length: 300 }, (_, index) => index + 1);
  await Promise.all(sequences.map((seq) => publish(`order ${seq}`)));
  const messages = await Promise.all(sequences.map((seq) => source.getMessage({ seq })));
  expect(messages.map((message) => message.string())).toEqual(sequences.map((seq) => `order ${seq}`));
  expect(messages.every((message) => typeof message.timestampNanos === "bigint")).toBe(true);
});

it("reports a deleted stream as nats.js does, with the codes of cnats", async () => {
  const { source, jsm, stream } = await stored();
  await jsm.streams.delete(stream);
  const error = await source.getMessage({ seq: 1 }).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(JetStreamApiError);
  expect(error).toMatchObject({
    ...{ name: "StreamNotFoundError", status: 404, code: JsErrCode.JSStreamNotFoundErr },
    ...{ natsStatus: "NATS_ERR", jsErrCode: JsErrCode.JSStreamNotFoundErr },
  });
});

it("times out off the JS thread, and fails when the connection closes", async () => {
  const { js, stream, proxy, nc } = await stored();
  const longTimeout = await (await js.jetstreamManager(false)).streams.get(stream);
  const source = await jetstream(nc, { timeout: 1500 }).streams.get(stream);
  proxy.stall("toClient");
  let ticks = 0;
  const ticker = setInterval(() => ticks++, 10);
  await expect(source.getMessage({ seq: 1 })).rejects.toThrow(TimeoutError);
  clearInterval(ticker);
  expect(ticks).toBeGreaterThan(1);

  const interrupted = longTimeout.getMessage({ seq: 1 }).catch((error) => error);
  await nc.close();
  expect(await interrupted).toBeInstanceOf(RequestError);
  await expect(source.getMessage({ seq: 1 })).rejects.toThrow(ClosedConnectionError);
});

it("refuses a bad query, and sends nothing", async () => {
  const { source, proxy, nc } = await stored();
  for (const query of [{ seq: -1 }, { seq: 1.5 }, { seq: "1" }, { last_by_subj: 5 }, 5]) {
    await expect(source.getMessage(query as any)).rejects.toThrow(InvalidArgumentError);
  }
  await expect(source.getMessage({ last_by_subj: "a\0b" })).rejects.toThrow(InvalidSubjectError);
  await nc.flush();
  expect(String(proxy.wire("toServer"))).not.toContain("MSG.GET");
});

it("keeps a subject with characters that the server escapes in JSON", async () => {
  const { source, js, stream } = await stored();
  const subject = `${stream}.a&b<c\u2028d😀\u0001`;
  await js.publish(subject, "x");
  expect((await source.getMessage({ seq: 1 }))?.subject).toBe(subject);
});

it("every read of the manager gives the exact time", async () => {
  const { source, publish, jsm, stream } = await stored();
  await jsm.streams.update(stream, { allow_direct: true });
  await publish("1");
  const { timestampNanos, subject } = (await source.getMessage({ seq: 1 }))!;
  const found = [
    await jsm.streams.getMessage(stream, { seq: 1 }),
    await jsm.direct.getMessage(stream, { seq: 1 }),
  ];
  if (await serverIsAtLeast("2.11.0")) {
    for await (const message of await jsm.direct.getBatch(stream, { seq: 1 })) found.push(message);
    const last = new Promise((resolve) => {
      void jsm.direct.getLastMessagesFor(stream, {
        multi_last: [subject],
        callback: (_, first) => resolve(first),
      });
    });
    found.push(await last);
  }
  for (const message of found) {
    expect([message.timestampNanos, message.data]).toEqual([timestampNanos, Buffer.from("1")]);
  }
  expect(await jsm.direct.getMessage(stream, { seq: 2 })).toBeNull();
});
