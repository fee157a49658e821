import {
  AckPolicy,
  ConsumerConfigError,
  InvalidArgumentError,
  InvalidOperationError,
  JetStreamApiCodes,
  JetStreamApiError,
  KeepAliveExpiredError,
  MessageTerminatedError,
  nanos,
} from "nats-native";
import { describe, expect, test } from "vitest";
import { blockThread, startServer, until } from "../../../support/index.js";
import { collect, numbered, occurrences } from "../../rig.js";
import { nextBatch, receiving, texts } from "./rig.js";

const server = await startServer();
const NEVER = 600_000;

test("yields a full batch at once, suspends, and goes on when each ack is confirmed", async () => {
  const { receiver, put, info, proxy, nc } = await receiving(server);
  await put(...numbered(9));
  const it = await receiver({ maxBatchSize: 3, maxBatchWait: NEVER });
  const batches = [];
  for await (const batch of it) {
    batches.push(texts(batch));
    await nc.flush();
    const pending = 9 - 3 * batches.length;
    expect(await info()).toMatchObject({ num_ack_pending: 3, num_pending: pending });
    expect(it.health()).toMatchObject({ ready: true, inFlight: 3, pending });
    batch.length = 0;
    await it.acknowledgeAndResume();
    expect((await info()).ack_floor.stream_seq).toBe(3 * batches.length);
    if (pending === 0) break;
  }
  expect(batches).toEqual([0, 3, 6].map((first) => numbered(9).slice(first, first + 3)));
  expect(
    proxy
      .wire()
      .toString()
      .match(/PUB \$JS\.ACK\.\S+ _INBOX\.\S+ 4\r\n\+ACK/g),
  ).toHaveLength(9);
});

test("yields a partial batch after maxBatchWait, and fills the next again", async () => {
  const { receiver, put, proxy, nc } = await receiving(server);
  const it = await receiver({ maxBatchSize: 8, maxBatchWait: 10 });
  await put("a");
  expect(texts(await nextBatch(it))).toEqual(["a"]);
  await put(...numbered(20));
  await it.acknowledgeAndResume();
  await until(() => proxy.wire("toClient").includes("\r\nm8\r\n"));
  await nc.flush();
  expect(texts(await nextBatch(it))).toEqual(numbered(8));
});

test("leaves a message that was settled by hand as it is", async () => {
  const { receiver, put, allSettled } = await receiving(server);
  await put("acked", "nakd", "termed", "untouched");
  const it = await receiver({ maxBatchSize: 4, maxBatchWait: 500 });
  const [acked, nakd, termed] = await nextBatch(it);
  acked.ack();
  nakd.nak();
  termed.term();
  await it.acknowledgeAndResume();
  expect(texts(await nextBatch(it))).toEqual(["nakd"]);
  await it.acknowledgeAndResume();
  await allSettled();
});

test("refuses either call unless it is suspended", async () => {
  const { receiver, put } = await receiving(server);
  const it = await receiver({ maxBatchSize: 1 });
  const refusesBoth = () =>
    Promise.all(
      [it.acknowledgeAndResume(), it.nakAndResume()].map((call) =>
        expect(call).rejects.toThrow(InvalidOperationError),
      ),
    );
  await refusesBoth();
  await put("a");
  await nextBatch(it);
  await expect(it.nakAndResume(-1)).rejects.toThrow(/'delay'/);
  await expect(it.acknowledgeAndResume({ timeout: NaN })).rejects.toThrow(/'timeout'/);
  await Promise.all([it.acknowledgeAndResume(), refusesBoth()]);
  await refusesBoth();
});

test("explains a request for the next batch while suspended, and acks nothing", async () => {
  const { receiver, put, info, nc, allSettled } = await receiving(server);
  await put("a");
  const it = await receiver({ maxBatchSize: 1 });
  const error = await collect(it).end;
  expect(error).toBeInstanceOf(InvalidOperationError);
  expect(error.message).toContain("acknowledgeAndResume()");
  await nc.flush();
  expect((await info()).num_ack_pending).toBe(1);
  await it.acknowledgeAndResume();
  await allSettled();
});

test("holds a suspended batch beyond ack_wait, on a blocked thread and while closing", async () => {
  const { receiver, put, admin, name, info } = await receiving(server, { ack_wait: nanos(1000) });
  await put("a", "b");
  // Not through the proxy, which stops with this thread.
  const it = await receiver({ maxBatchSize: 2, maxBatchWait: NEVER }, admin.js);
  await nextBatch(it);
  const rival = (await admin.js.consumers.get(name, "c")).next({ expires: 2800 });
  await admin.nc.flush();
  blockThread(1300);
  const closed = it.close();
  expect((await rival)?.seq).toBeUndefined();
  await it.acknowledgeAndResume();
  await closed;
  expect(await info()).toMatchObject({ num_ack_pending: 0, delivered: { consumer_seq: 2 } });
});

test("reports a batch that outlasts keepAlive.max", async () => {
  const { receiver, put } = await receiving(server);
  const it = await receiver({ keepAlive: { max: 50 } });
  const statuses = collect(it.status());
  await put("a");
  await nextBatch(it);
  expect(await statuses.reach(3)).toEqual([
    { type: "ok" },
    { type: "error", error: expect.any(KeepAliveExpiredError) },
    { type: "ok" },
  ]);
});

test("a batch that outlasts keepAlive.max keeps being redelivered, also after it has come back here", async () => {
  const { receiver, put, info } = await receiving(server, { ack_wait: nanos(150) });
  const it = await receiver({ keepAlive: { max: 50 }, maxBatchWait: 1 });
  await put("a");
  await nextBatch(it);
  await until(async () => (await info()).delivered.consumer_seq >= 4);
  expect(it.health().inFlight).toBe(1);
});

test.each([
  [{}, 250],
  [{ max_ack_pending: 40 }, 10],
  [{ max_ack_pending: 2 }, 1],
  [{ max_batch: 7, max_expires: nanos(2000) }, 7],
])("with %j, a default batch of %i leaves room for another receiver", async (config, size) => {
  const { receiver, put } = await receiving(server, config);
  await put(...numbered(2 * size + 5));
  for (const it of [await receiver({ maxBatchWait: NEVER }), await receiver({ maxBatchWait: NEVER })]) {
    expect(await nextBatch(it)).toHaveLength(size);
  }
});

describe("nakAndResume", () => {
  test("has the batch come again, with its delay less the consumer's backoff", async () => {
    const { receiver, put, proxy, nc } = await receiving(server, {
      backoff: [nanos(20_000), nanos(21_000)],
      max_deliver: 10,
    });
    await put("a", "b");
    const it = await receiver({ maxBatchSize: 2, maxBatchWait: NEVER });
    await nextBatch(it);
    await it.nakAndResume(20);
    expect((await nextBatch(it)).map(({ info }) => info.deliveryCount)).toEqual([2, 2]);
    await it.nakAndResume(5000);
    await nc.flush();
    const delays = [
      ...proxy
        .wire()
        .toString()
        .matchAll(/-NAK \{"delay": ?(\d+)/g),
    ].map(([, n]) => Number(n));
    expect(delays).toEqual([20, 20, 4000, 4000].map(nanos));
  });

  test.each([1, 2, 5, undefined])(
    "lets the rest pass a bad message, at maxAttempts %s",
    async (maxAttempts) => {
      const { receiver, put, graveyard, allSettled } = await receiving(server);
      const { deadLetter, dead } = await graveyard();
      await put("a", "b", "poison", "c", "d");
      const it = await receiver({ maxBatchSize: 5, ...(maxAttempts && { maxAttempts, deadLetter }) });
      const statuses = collect(it.status());
      const stored = [];
      void (async () => {
        for await (const batch of it) {
          if (texts(batch).includes("poison")) {
            await it.nakAndResume(0, new RangeError("bad row"));
          } else {
            await it.acknowledgeAndResume();
            stored.push(...texts(batch));
          }
        }
      })();
      await until(() => stored.length === 4);
      expect(stored.sort()).toEqual(["a", "b", "c", "d"]);
      if (!maxAttempts) return it.close();

      await allSettled();
      const [letter] = await dead.reach(1);
      expect(texts(dead.items)).toEqual(["poison"]);
      expect(letter.headers?.get("Dead-Letter-Error")).toBe("RangeError: bad row");
      expect(letter.headers?.get("Dead-Letter-Reason")).toBe("failed");
      expect((await statuses.reach(2))[1]).toEqual({
        type: "error",
        error: expect.any(MessageTerminatedError),
      });
    },
  );
});

describe("opening", () => {
  test("a config creates the durable or attaches to an equal one, and never changes another", async () => {
    const { js, name, config, receiver, info } = await receiving(server, { max_ack_pending: 8 });
    await (await receiver()).close();
    const before = await info();
    await receiver();
    const conflict = await js.receiver(name, { ...config, max_ack_pending: 9 }).catch((error) => error);
    expect(conflict).toBeInstanceOf(JetStreamApiError);
    expect(conflict.message).toContain("differs in 'max_ack_pending':");
    await expect(js.receiver(name, { name: "c" })).rejects.toThrow(/leaves out/);
    expect(await info()).toMatchObject({ created: before.created, config: before.config });
  });

  test("ids are unique among the open receivers, and the same when opened again", async () => {
    const { receiver, name } = await receiving(server);
    const [first, second, named] = [await receiver(), await receiver(), await receiver({ id: "mine" })];
    expect([first.id, second.id, named.id]).toEqual([`${name}:c`, `${name}:c:2`, "mine"]);
    await expect(receiver({ id: "mine" })).rejects.toThrow(/'id' mine belongs to an open receiver/);
    await Promise.all([first.close(), named.close()]);
    expect([(await receiver()).id, (await receiver({ id: "mine" })).id]).toEqual([first.id, "mine"]);
  });

  test("refuses what is missing, or would lose messages", async () => {
    const { js, jsm, name, receiver, state } = await receiving(server);
    await expect(js.receiver("NONE", { name: "c" })).rejects.toMatchObject({
      code: JetStreamApiCodes.StreamNotFound,
    });
    await expect(js.receiver(name, "c")).rejects.toMatchObject({ code: JetStreamApiCodes.ConsumerNotFound });
    for (const [setting, config] of [
      ["ack_policy", { ack_policy: AckPolicy.All }],
      ["ack_wait", { ack_wait: 30_000 }],
      ["max_deliver", { max_deliver: 3 }],
    ] as const) {
      await expect(js.receiver(name, { name: "c", ...config }, { maxAttempts: 3 })).rejects.toMatchObject({
        setting,
      });
    }
    expect((await state()).consumer_count).toBe(0);
    await expect(receiver({ deadLetter: "nowhere" })).rejects.toThrow(ConsumerConfigError);
    await jsm.consumers.add(name, { durable_name: "all", ack_policy: AckPolicy.All });
    await expect(js.receiver(name, "all")).rejects.toThrow(ConsumerConfigError);
    await jsm.consumers.add(name, {
      durable_name: "push",
      ack_policy: AckPolicy.Explicit,
      deliver_subject: "p",
    });
    await expect(js.receiver(name, "push")).rejects.toThrow(/'deliver_subject'/);
    await expect(js.receiver(name, { name: "few", max_batch: 2 }, { maxBatchSize: 3 })).rejects.toThrow(
      /'max_batch'/,
    );
  });

  test("names a wrong argument before it asks the server", async () => {
    const { js, nc, name, config, proxy } = await receiving(server);
    const wrongOptions = Object.entries({
      id: "",
      maxBatchSize: 0,
      maxBatchWait: -1,
      maxAttempts: 1.5,
      deadLetter: "dead.*",
      dedupe: true,
      keepAlive: "yes",
      batchSize: 10,
    }).map(([option, value]) => [option, name, config, { [option]: value }]);
    for (const [named, ...given] of [
      ["stream", "a.b", "c"],
      ["consumer", name, "c\r\nPING"],
      ["consumer", name, undefined],
      ["durable_name", name, {}],
      ...wrongOptions,
    ]) {
      const error = await js.receiver(...(given as [string, string])).catch((thrown) => thrown);
      expect(error, named).toBeInstanceOf(InvalidArgumentError);
      expect(error.message).toContain(`'${named}'`);
    }
    await nc.flush();
    expect(occurrences(proxy.wire(), "PUB ")).toBe(0);
  });
});
