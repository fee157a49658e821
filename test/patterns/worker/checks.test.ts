import {
  AckPolicy,
  ClosedConnectionError,
  ConsumerConfigError,
  InvalidArgumentError,
  nanos,
} from "nats-native";
import { beforeAll, expect, test } from "vitest";
import { type NatsServer, startServer } from "../../support/index.js";
import { setup } from "./setup.js";

let server: NatsServer;
beforeAll(async () => void (server = await startServer()));

const handler = () => undefined;

test.each([
  ["ack_policy", { ack_policy: AckPolicy.All }, {}, "AckPolicy.Explicit"],
  ["ack_policy", { ack_policy: AckPolicy.None }, {}, "AckPolicy.Explicit"],
  ["max_deliver", { max_deliver: 5 }, { maxAttempts: 5 }, "above 'maxAttempts' (5)"],
  ["max_deliver", { max_deliver: 5 }, { maxAttempts: Infinity }, "set it to -1"],
  ["max_deliver", { max_deliver: 1 }, {}, "set it to -1"],
  ["ack_wait", { ack_wait: 30_000 }, {}, "nanos("],
  ["backoff", { backoff: [1000, 5000], max_deliver: 10 }, {}, "nanos("],
  ["deadLetter", {}, { deadLetter: "nowhere" }, "add a stream"],
])("refuses a wrong %s (%j, %j) before it pulls", async (setting, config, options, remedy) => {
  const t = await setup(server.url, config);
  await t.publish("x");
  const error = await t.consumer.process(handler, options).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(ConsumerConfigError);
  expect(error.setting).toBe(setting);
  expect(error.message).toContain(setting);
  expect(error.message).toContain(remedy);
  // Not by num_pending, which counts a message only a moment after it is stored.
  expect(await t.info()).toMatchObject({ delivered: { consumer_seq: 0 }, num_waiting: 0 });
});

test("refuses a dead-letter subject that the consumer itself would receive, as it is now", async () => {
  const t = await setup(server.url);
  const deadLetter = `${t.stream}.dead.x`;
  await expect(t.consumer.process(handler, { deadLetter })).rejects.toThrow("would receive again");
  await t.jsm.consumers.update(t.stream, "work", { filter_subject: `${t.stream}.*` });
  await (await t.consumer.process(handler, { deadLetter })).stop();
});

test("refuses an ordered consumer and a closed connection", async () => {
  const t = await setup(server.url);
  await expect((await t.js.consumers.get(t.stream)).process(handler)).rejects.toThrow(ConsumerConfigError);
  await t.nc.close();
  await expect(t.consumer.process(handler)).rejects.toThrow(ClosedConnectionError);
});

test("warns of settings that are too small, and only of those", async () => {
  const t = await setup(server.url, { max_ack_pending: 10, max_deliver: 7, ack_wait: nanos(1000) });
  const warnings = () => t.log.filter((line) => line.startsWith("warning"));
  await t.consumer.process(handler, { concurrency: 5, maxAttempts: 3, timeout: 3_600_000 });
  expect(warnings()).toEqual([]);
  await t.consumer.process(handler, {
    concurrency: 6,
    maxAttempts: 4,
    timeout: 700_000,
    keepAlive: { max: 600_000 },
  });
  expect(warnings()).toEqual([
    expect.stringContaining("'max_ack_pending' is 10, below the 12"),
    expect.stringMatching(/'max_deliver' is 7.*use 8/),
    expect.stringContaining("'keepAlive.max'"),
  ]);
});

test("warns of nothing with default options on a default consumer", async () => {
  const t = await setup(server.url);
  for (const options of [{}, { key: () => "k" }, { deadLetter: t.deadLetter }]) {
    await t.consumer.process(handler, options);
    await t.consumer.processBatch(handler, options);
  }
  expect(t.log.filter((line) => line.startsWith("warning"))).toEqual([]);
});

test("names a wrong option", async () => {
  const t = await setup(server.url);
  const wrong: Record<string, unknown[]> = {
    concurrency: [0, 1.5, "2", Infinity],
    prefetch: [-1, NaN],
    key: ["subject"],
    timeout: [0, -1, 2 ** 31],
    maxAttempts: [0, 2.5],
    backoff: [1000, [], [-1], ["1"], Array(1)],
    deadLetter: ["dead.*", "dead..x", 7],
    keepAlive: ["yes", { max: 0 }],
    dedupe: [true],
    onError: [true],
    abort_on_missing_resource: ["no"],
    maxAttempt: [3],
  };
  for (const [name, values] of Object.entries(wrong)) {
    for (const value of values) {
      const error = await t.consumer.process(handler, { [name]: value }).catch((thrown) => thrown);
      expect(error, `${name}: ${value}`).toBeInstanceOf(InvalidArgumentError);
      expect(error.message).toContain(`'${name}`);
    }
  }
  await expect(t.consumer.process(undefined as any)).rejects.toThrow("'handler'");
  await expect(t.consumer.process(handler, { deadLetter: "a b\r\n" })).rejects.toThrow("'deadLetter'");
  await expect(t.consumer.process(handler, { key: () => 1, keepAlive: false })).rejects.toThrow(
    "'keepAlive'",
  );
  expect((await t.info()).num_waiting).toBe(0);

  const worker = await t.consumer.process(handler);
  await expect(worker.stop({ timeout: -1 })).rejects.toThrow("'timeout'");
  expect(worker.health().ready).toBe(true);
});
