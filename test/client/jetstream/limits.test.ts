// Consumers whose operator has limited their pulls.
import { nanos } from "nats-native";
import { expect, test } from "vitest";
import { limitNamedBy } from "../../../lib/client/jetstream/consumer/pull-limits.js";
import { collect, native, watch } from "../../conformance/clients.js";
import { acked, range, take, withStream } from "../../conformance/streams.js";
import { startServer, until } from "../../support/index.js";
import { read } from "./reading.js";

const server = await startServer();

test.for([
  [{ max_batch: 1 }, {}],
  [{ max_batch: 7 }, { bind: true }],
  [{ max_expires: nanos(200) }, {}],
  [{ max_bytes: 500 }, { max_bytes: 100_000 }],
  [{ max_batch: 3, max_expires: nanos(1500), max_bytes: 2000 }, { max_bytes: 100_000 }],
  [{ max_waiting: 1 }, {}],
])("consume works under %j, given %j", async ([config, options]) => {
  const { consumer, publish } = await withStream(native, server, { consumer: config, messages: 150 });
  const taken = take(await (await consumer()).consume(options), 400);
  for (let count = 0; count < 250; count++) await publish();
  expect(await taken).toEqual(range(1, 400));
});

test("consume follows limits that are lowered while it runs, and says so", async () => {
  const { consumer, publish, jsm, stream, waiting } = await withStream(native, server);
  const { got, events, seen } = await read(await consumer());
  await waiting();
  await jsm.consumers.update(stream, "c", { max_batch: 4, max_expires: nanos(5000) });
  await publish(300);
  await got(300);
  expect(seen).toHaveLength(300);
  expect(events).toContainEqual(expect.objectContaining({ description: "exceeded maxrequestbatch of 4" }));
});

test("consume fills its buffer beyond max_batch, and no further than it was asked to", async () => {
  const { consumer, nc } = await withStream(native, server, { consumer: { max_batch: 7 }, messages: 200 });
  const messages = await (await consumer()).consume({ max_messages: 50 });
  await messages[Symbol.asyncIterator]().next();
  await until(() => messages.getReceived() >= 50);
  await nc.flush();
  expect(messages.getReceived()).toBe(50);
});

test("a short max_expires is no failure, so the next pull follows at once", async () => {
  const { consumer } = await withStream(native, server, { consumer: { max_expires: nanos(50) } });
  const events = watch((await (await consumer()).consume({ callback: acked })).status());
  // With the backoff for failures, these would take longer than `until` waits.
  await until(() => events.filter(({ type }) => type === "discard").length >= 20);
  expect(events.map(({ type }) => type)).not.toContain("heartbeats_missed");
});

test("fetch and next keep their defaults within the limits, and name one that an option exceeds", async () => {
  const config = { max_batch: 5, max_expires: nanos(1000), max_bytes: 1000 };
  const consumer = await (await withStream(native, server, { consumer: config, messages: 6 })).consumer();
  expect(await collect(await consumer.fetch(), acked)).toEqual(range(1, 5));
  expect([acked((await consumer.next())!), await consumer.next()]).toEqual([6, null]);
  await expect(collect(await consumer.fetch({ max_messages: 6 }))).rejects.toThrow("maxrequestbatch of 5");
  await expect(collect(await consumer.fetch({ max_bytes: 1001 }))).rejects.toThrow("maxbytes of 1000");
  await expect(consumer.next({ expires: 2000 })).rejects.toThrow("maxrequestexpires of 1s");
});

test.for([
  ["exceeded maxrequestexpires of 1h2m3.5s", { expires: 3_723_500 }],
  ["exceeded maxrequestexpires of 250ms", { expires: 250 }],
  ["exceeded maxrequestbatch of none", undefined],
  ["exceeded maxwaiting", undefined],
] as const)("reads the limit in %j", ([description, limit]) => {
  expect(limitNamedBy(description)).toEqual(limit);
});
