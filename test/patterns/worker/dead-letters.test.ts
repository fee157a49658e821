import { setTimeout as sleep } from "node:timers/promises";
import { DeadLetterError, DeadLetterHeader, headers, MessageTerminatedError } from "nats-native";
import { beforeAll, expect, test } from "vitest";
import { type NatsServer, startServer, until } from "../../support/index.js";
import { fail, never, setup } from "./setup.js";

const MAX_PAYLOAD = 100_000;

let server: NatsServer;
beforeAll(async () => void (server = await startServer({ config: `max_payload: ${MAX_PAYLOAD}` })));

// Stored dead letters outlive releases, so the names are spelt out here.
test("a dead letter has the payload, the user's headers and version 1 of its own", async () => {
  const t = await setup(server.url);
  await t.js.publish(t.deadLetter, "an earlier one");
  await t.jsm.streams.update(t.stream, { allow_rollup_hdrs: true });
  const given = headers();
  given.append("Tenant", "a");
  given.append("Tenant", "b: é");
  given.set("Nats-Rollup", "all");
  given.set("Dead-Letter-Reason", "old");
  const payload = Buffer.from([0, 255, 13, 10]);
  await t.js.publish(`${t.stream}.x`, payload, {
    headers: given,
    msgID: "id",
    expect: { streamName: t.stream },
  });
  const terms = t.nc.subscribe(`$JS.EVENT.ADVISORY.CONSUMER.MSG_TERMINATED.${t.stream}.work`);
  let time = 0n;
  await t.consumer.process(
    (message) => {
      time = message.timestampNanos;
      message.headers!.delete("Tenant");
      throw new RangeError("too\r\nNats-Rollup: all\0far");
    },
    { maxAttempts: 3, backoff: [1], deadLetter: t.deadLetter },
  );
  expect((await t.finished()).delivered.consumer_seq).toBe(3);
  await until(() => terms.getReceived() === 1);

  const [earlier, letter, ...others] = await t.dead();
  expect([earlier.string(), Buffer.from(letter.data), others]).toEqual(["an earlier one", payload, []]);
  const original = await t.jsm.streams.getMessage(t.stream, { seq: 1 });
  expect(Object.fromEntries(letter.header)).toEqual({
    "Nats-Msg-Id": [`${t.stream}.work.1.${time}`],
    "Dead-Letter-Version": ["1"],
    "Dead-Letter-Stream": [t.stream],
    "Dead-Letter-Consumer": ["work"],
    "Dead-Letter-Subject": [`${t.stream}.x`],
    "Dead-Letter-Sequence": ["1"],
    "Dead-Letter-Time": [original!.timestamp],
    "Dead-Letter-Attempts": ["3"],
    "Dead-Letter-Reason": ["failed"],
    "Dead-Letter-Error": ["RangeError: too Nats-Rollup: all far"],
    Tenant: ["a", "b: é"],
    "Original-Nats-Rollup": ["all"],
    "Original-Nats-Msg-Id": ["id"],
    "Original-Dead-Letter-Reason": ["old"],
    // Some servers remove it before they store a message.
    ...(original!.header.has("Nats-Expected-Stream") && { "Original-Nats-Expected-Stream": [t.stream] }),
  });
});

test("deadLetter() acts at once and once, whatever the handler does next", async () => {
  const t = await setup(server.url);
  await t.publish("return", "throw", "hang", "await");
  let runs = 0;
  await t.consumer.process(
    async (message, { deadLetter }) => {
      runs++;
      const stored = deadLetter(message.string() === "await" ? "€".repeat(9999) : message.string());
      void deadLetter("again");
      if (message.string() === "throw") fail();
      if (message.string() === "hang") await never();
      if (message.string() === "await") await stored;
    },
    { concurrency: 2, deadLetter: t.deadLetter },
  );
  await t.finished();
  const letters = (await t.dead()).map(({ header }) => [
    header.get(DeadLetterHeader.Reason),
    header.get(DeadLetterHeader.Error),
  ]);
  expect(letters).toEqual(["return", "throw", "hang", "€".repeat(170)].map((text) => ["rejected", text]));
  expect(runs).toBe(4);
});

test("a message is held beyond ack_wait until a stream, and no one else, confirms its copy", async () => {
  const t = await setup(server.url, { ackWait: 1500 });
  const errors: Error[] = [];
  const seen: string[] = [];
  await t.consumer.process((message) => seen.push(message.string()) === 1 && fail(), {
    maxAttempts: 1,
    deadLetter: t.deadLetter,
    onError: (error) => error instanceof DeadLetterError && errors.push(error),
  });
  await t.jsm.streams.delete(t.deadStream);
  await t.publish("bad", "good");
  await until(() => errors.length >= 2);
  const impostor = t.nc.subscribe(t.deadLetter, { callback: (_, message) => void message.respond("{}") });
  await Promise.all([until(() => impostor.getReceived() >= 2), sleep(2000)]);
  expect(errors.at(-1)!.message).toContain("no stream covers");
  expect(await t.info()).toMatchObject({ num_ack_pending: 1, num_redelivered: 0 });

  await impostor.drain();
  await t.jsm.streams.add({ name: t.deadStream, subjects: [t.deadLetter] });
  await t.finished();
  expect((await t.dead()).map((letter) => letter.string())).toEqual(["bad"]);
  expect(seen).toEqual(["bad", "good"]);
});

test("a copy that was stored but not confirmed is not stored again", async () => {
  const t = await setup(server.url);
  await t.publish("x");
  // The nak comes after the copy has left and before its confirmation, as a crash could.
  await t.consumer.process(
    (message, { deadLetter }) => {
      void deadLetter(`delivery ${message.info.deliveryCount}`);
      if (!message.redelivered) message.nak();
    },
    { deadLetter: t.deadLetter },
  );
  expect((await t.finished()).delivered.consumer_seq).toBe(2);
  expect((await t.dead()).map(({ header }) => header.get(DeadLetterHeader.Error))).toEqual(["delivery 1"]);
});

test.each([
  { form: "process", options: {} },
  { form: "process", options: { key: () => "k" } },
  { form: "processBatch", options: { ordered: false, concurrency: 2, wait: 1 } },
])(
  "a nak on the last delivery that max_deliver allows leaves a dead letter: %o",
  async ({ form, options }) => {
    const t = await setup(server.url, { max_deliver: 3 });
    await t.publish("x");
    const counts: number[] = [];
    const handler = (input) => {
      const [message] = [input].flat();
      counts.push(message.info.deliveryCount);
      message.nak();
    };
    const worker = await t.consumer[form](handler, { ...options, deadLetter: t.deadLetter, onError() {} });
    await until(() => worker.stats().deadLettered === 1);
    await t.finished();
    expect(counts).toEqual([1, 2, 3]);
    const letters = (await t.dead()).map((each) => [each.string(), each.header.get(DeadLetterHeader.Error)]);
    expect(letters).toEqual([["x", "nak'd by the handler"]]);
  },
);

test.each(["max_payload", "max_msg_size", "headers"])(
  "a copy too large for %s is reported, and its message kept",
  async (limit) => {
    const t = await setup(server.url);
    if (limit === "max_msg_size") await t.jsm.streams.update(t.deadStream, { max_msg_size: 100 });
    const large = headers();
    large.set("Large", "x".repeat(65_400));
    const payload = Buffer.alloc(limit === "max_payload" ? MAX_PAYLOAD - 10 : 1);
    await t.js.publish(`${t.stream}.x`, payload, limit === "headers" ? { headers: large } : {});
    const errors: Error[] = [];
    const worker = await t.consumer.process((_, { deadLetter }) => deadLetter(), {
      deadLetter: t.deadLetter,
      onError: (error) => errors.push(error),
    });
    await until(() => errors.length > 0);
    await worker.stop();
    expect(errors).toEqual([expect.any(DeadLetterError)]);
    expect(errors[0]).toMatchObject({ seq: 1, tooLarge: true });
    expect(await t.info()).toMatchObject({ num_ack_pending: 1, ack_floor: { stream_seq: 0 } });
    expect(await t.dead()).toEqual([]);
  },
);

test("without a subject the message is terminated, and reported to onError", async () => {
  const t = await setup(server.url);
  await t.publish("x");
  const errors: Error[] = [];
  await t.consumer.process(() => fail(), {
    maxAttempts: 2,
    backoff: [1],
    onError: (error) => errors.push(error),
  });
  expect((await t.finished()).delivered.consumer_seq).toBe(2);
  expect(errors.map(({ name }) => name)).toEqual(["Error", "Error", "MessageTerminatedError"]);
  expect(errors[2]).toMatchObject({ seq: 1, reason: "failed", deadLetter: undefined, cause: errors[1] });
});

test("without onError that is a status of the connection", async () => {
  const t = await setup(server.url);
  const statuses = t.nc.status();
  await t.consumer.process((_, { deadLetter }) => deadLetter("no"));
  await t.publish("x");
  for await (const status of statuses) {
    expect(status).toEqual({ type: "error", error: expect.any(MessageTerminatedError) });
    break;
  }
  await t.finished();
});

test.each([
  [-1, 5],
  [3, 2],
])("under a max_deliver of %i, maxAttempts is %i by default", async (max_deliver, attempts) => {
  const t = await setup(server.url, { max_deliver });
  await t.publish("x");
  await t.consumer.process(() => fail(), { backoff: [1], deadLetter: t.deadLetter });
  await t.finished();
  expect((await t.dead()).map(({ header }) => header.get(DeadLetterHeader.Attempts))).toEqual([
    `${attempts}`,
  ]);
});
