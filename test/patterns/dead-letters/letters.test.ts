import { once } from "node:events";
import { createConnection } from "node:net";
import { DeadLetterError, DiscardPolicy, headers, jetstream, RetentionPolicy } from "nats-native";
import { expect, test } from "vitest";
import { collect } from "../../conformance/clients.js";
import { startCluster, startServer, until } from "../../support/index.js";
import { startLeafNode } from "../../support/topologies.js";
import { open } from "../rig.js";
import { fail, setup } from "../worker/setup.js";

const server = await startServer();

/** Has the consumer "work" give up all that `publish` stores. */
async function givenUp(t, publish = () => t.publish("a1", "b2", "c3")) {
  await publish();
  const worker = await t.consumer.process(() => fail(), {
    maxAttempts: 1,
    deadLetter: t.deadLetter,
    onError() {},
  });
  await t.finished();
  await worker.stop();
  return t;
}
const left = async (t) =>
  (await collect(t.js.deadLetters(t.deadStream))).map((letter: any) => letter.string());

test("deadLetters gives each letter with its headers parsed, and leaves nothing behind", async () => {
  const t = await setup(server.url);
  const given = headers();
  given.set("Tenant", "a");
  await givenUp(t, () => t.js.publish(`${t.stream}.x`, '{"n":1}', { headers: given, msgID: "id" }));
  await t.js.publish(t.deadLetter, "no letter");
  const [letter, ...others] = await collect(t.js.deadLetters(t.deadStream, { filter: "dead.*" }));
  const { time } = (await t.jsm.streams.getMessage(t.stream, { seq: 1 }))!;
  expect(letter).toMatchObject({
    ...{ subject: `${t.stream}.x`, stream: t.stream, consumer: "work", seq: 1, time },
    ...{ reason: "failed", error: "Error: boom", attempts: 1, stored: { subject: t.deadLetter, seq: 1 } },
  });
  expect([letter.json(), Object.fromEntries(letter.headers!), others]).toEqual([
    { n: 1 },
    { Tenant: ["a"], "Nats-Msg-Id": ["id"] },
    [],
  ]);
  expect((await t.jsm.streams.info(t.deadStream)).state).toMatchObject({ messages: 2, consumer_count: 0 });
});

/** Stores a message on a subject that ends in these bytes, which this client might not publish. */
async function publishRaw(t, ending: Buffer) {
  const socket = createConnection(server.port, "127.0.0.1").resume();
  socket.end(
    Buffer.concat([Buffer.from(`CONNECT {}\r\nPUB ${t.stream}.`), ending, Buffer.from(" 1\r\nx\r\n")]),
  );
  await once(socket, "close");
  await until(async () => (await t.jsm.streams.info(t.stream)).state.messages);
}

test.each([
  ...["a\u00a0", "a\u3000", "a\ufeff", "\u2028", "é.日本.😀", "%41", "*", ">", "*.a"].map((each) => [
    each,
    true,
  ]),
  // No client of this package may publish these.
  ...["a\v", "a\f", "a\0b"].map((each) => [each, false]),
])("a letter gives back a subject that ends in %j exactly", async (ending, isPublishable) => {
  const t = await setup(server.url);
  const subject = `${t.stream}.${ending}`;
  await givenUp(t, () => publishRaw(t, Buffer.from(ending)));
  const seen = (await collect(t.js.deadLetters(t.deadStream))).map((letter) => letter.subject);
  await t.consumer.redrive(t.deadStream, (message) => seen.push(message.subject) && fail());
  expect(seen).toEqual([subject, subject]);
  const { redriven, failed } = await t.js.redrive(t.deadStream);
  const { subjects } = (await t.jsm.streams.info(t.stream, { subjects_filter: ">" })).state;
  expect([redriven, failed, subjects]).toEqual(
    isPublishable ? [1, 0, { [subject]: 2 }] : [0, 1, { [subject]: 1 }],
  );
});

test("a letter keeps the bytes of a subject that is not UTF-8, and is not published to another", async () => {
  const t = await setup(server.url);
  const ending = Buffer.from("café", "latin1");
  await givenUp(t, () => publishRaw(t, ending));
  const [{ header }] = await t.dead();
  expect(Buffer.from(header.get("Dead-Letter-Subject-Base64"), "base64").toString("latin1")).toBe(
    `${t.stream}.café`,
  );
  expect((await t.js.redrive(t.deadStream)).error?.message).toContain("not UTF-8");
  expect(await t.consumer.redrive(t.deadStream, () => undefined)).toMatchObject({ redriven: 1 });
});

test("consumer.redrive runs its own letters, keeps those that fail, and publishes nothing", async () => {
  const t = await givenUp(await setup(server.url));
  await t.jsm.consumers.add(t.stream, { durable_name: "mailer", ack_policy: "explicit" });
  const mailer = await t.js.consumers.get(t.stream, "mailer");
  expect(await mailer.redrive(t.deadStream, () => fail())).toEqual({ redriven: 0, failed: 0, skipped: 0 });

  const seen: string[] = [];
  const handler = (message) =>
    seen.push(`${message.subject} ${message.seq} ${message.string()}`) === 1 && fail();
  const result = await t.consumer.redrive(t.deadStream, handler, { select: ({ seq }) => seq < 3 });
  expect(result).toEqual({ redriven: 1, failed: 1, skipped: 0, error: new Error("boom") });
  expect(seen).toEqual([`${t.stream}.a 1 a1`, `${t.stream}.b 2 b2`]);
  expect(await left(t)).toEqual(["a1", "c3"]);
  expect((await t.jsm.streams.info(t.stream)).state.last_seq).toBe(3);
});

test.each([
  ["retryLater", (_, { retryLater }) => retryLater(1)],
  ["deadLetter", (_, { deadLetter }) => deadLetter("still bad")],
  ["nak", (message) => message.nak()],
])("a letter stays if its handler returns after %s", async (_, handler) => {
  const t = await givenUp(await setup(server.url));
  expect(await t.consumer.redrive(t.deadStream, handler)).toMatchObject({ redriven: 0, failed: 3 });
  expect(await left(t)).toHaveLength(3);
});

test("js.redrive refuses what another consumer would get too, unless that is wanted", async () => {
  const t = await givenUp(await setup(server.url));
  await t.jsm.consumers.add(t.stream, {
    durable_name: "mailer",
    ack_policy: "explicit",
    filter_subject: `${t.stream}.b`,
  });
  const { error, ...counts } = await t.js.redrive(t.deadStream, { select: ({ seq }) => seq < 3 });
  expect([counts, error?.message]).toEqual([
    { redriven: 1, failed: 1, skipped: 0 },
    expect.stringMatching(/mailer.*everyConsumer/),
  ]);
  expect(await t.js.redrive(t.deadStream, { everyConsumer: true })).toMatchObject({ redriven: 2 });
});

test("the letters of a partitioned stream go through consumer.redrive", async () => {
  const t = await setup(server.url);
  const subject_transform = { src: `${t.stream}.*`, dest: "partition.{{partition(6,1)}}.{{wildcard(1)}}" };
  await t.jsm.streams.update(t.stream, { subject_transform });
  await givenUp(t);
  expect((await t.js.redrive(t.deadStream)).error?.message).toContain("consumer.redrive()");
  expect(await t.consumer.redrive(t.deadStream, () => undefined)).toMatchObject({ redriven: 3 });
});

test.each(["Nats-Schedule", "Nats-Marker-Reason"])("a message with %s is never republished", async (name) => {
  const t = await givenUp(await setup(server.url));
  const [{ header }] = await t.dead();
  header.delete("Nats-Msg-Id");
  header.set(`Original-${name}`, "x");
  await t.jsm.streams.purge(t.deadStream);
  await t.js.publish(t.deadLetter, "", { headers: header });
  const { error, ...counts } = await t.js.redrive(t.deadStream);
  expect([counts, error?.message]).toEqual([
    { redriven: 0, failed: 1, skipped: 0 },
    expect.stringMatching(/schedule|marker/),
  ]);
});

test.each([RetentionPolicy.Limits, RetentionPolicy.Workqueue])(
  "a letter of 800 KB leaves a leaf node's link alone (%s)",
  async (retention) => {
    const { hub, leaf } = await startLeafNode();
    const t = await setup(hub.url);
    await t.jsm.streams.delete(t.deadStream);
    await t.jsm.streams.add({ name: t.deadStream, subjects: [t.deadLetter], retention });
    await givenUp(t, () => t.publish("x".repeat(800_000)));
    const remote = await jetstream((await open(leaf.url)).nc, { domain: "hub" }).consumers.get(
      t.stream,
      "work",
    );
    const sizes: number[] = [];
    expect(await remote.redrive(t.deadStream, ({ data }) => sizes.push(data.length))).toMatchObject({
      redriven: 1,
    });
    expect(sizes).toEqual([800_000]);
    expect(leaf.log()).not.toMatch(/maximum payload|connection closed/i);
  },
);

test("a message is not terminated on the word of an interest stream that discards its copy", async () => {
  const t = await setup(server.url);
  await t.jsm.streams.delete(t.deadStream);
  await t.jsm.streams.add({
    name: t.deadStream,
    subjects: [t.deadLetter],
    retention: RetentionPolicy.Interest,
  });
  await t.publish("x");
  const errors: Error[] = [];
  const worker = await t.consumer.process((_, { deadLetter }) => deadLetter(), {
    deadLetter: t.deadLetter,
    onError: (error) => errors.push(error),
  });
  await until(() => errors.length > 1);
  expect([errors[0], worker.stats().deadLettered]).toEqual([expect.any(DeadLetterError), 0]);
  expect(errors[0].message).toContain("interest retention");
  await t.jsm.consumers.add(t.deadStream, { durable_name: "audit", ack_policy: "explicit" });
  await t.finished();
  expect(new Set(await left(t))).toEqual(new Set(["x"]));
});

test("a full stream of three replicas confirms neither a letter nor a redriven copy", async () => {
  const t = await givenUp(await setup((await startCluster()).urls[0], {}, {}, { num_replicas: 3 }));
  for (const name of [t.stream, t.deadStream])
    await t.jsm.streams.update(name, {
      max_msgs: 4 - Number(name === t.deadStream),
      discard: DiscardPolicy.New,
    });
  await t.publish("d4");
  const errors: Error[] = [];
  const worker = await t.consumer.process((_, { deadLetter }) => deadLetter(), {
    deadLetter: t.deadLetter,
    onError: (error) => errors.push(error),
  });
  await until(() => errors.length > 1);
  expect(worker.stats().deadLettered).toBe(0);
  for (const _ of [1, 2])
    expect(await t.js.redrive(t.deadStream, { select: ({ seq }) => seq === 1 })).toMatchObject({
      redriven: 0,
      failed: 1,
    });
  expect(await left(t)).toHaveLength(3);
});
