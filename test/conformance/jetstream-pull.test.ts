import { describe, expect, test } from "vitest";
import { startProxy, startServer, until } from "../support/index.js";
import { collect, failure, onBoth, watch } from "./clients.js";
import { acked, notified, outcome, range, take, withStream } from "./streams.js";

const server = await startServer();

describe("consume", () => {
  test.each([{}, { max_messages: 1 }, { max_messages: 7, threshold_messages: 2 }, { bind: true }])(
    "delivers everything in order with %j",
    async (options) => {
      const result = await onBoth(async (client) => {
        const { consumer, allAcked } = await withStream(client, server, { messages: 250 });
        const messages = await (await consumer()).consume(options);
        const seen = await take(messages, 250);
        await allAcked();
        return [seen, messages.getReceived(), messages.getProcessed(), await messages.closed()];
      });
      expect(result).toEqual([range(1, 250), 250, 250, undefined]);
    },
  );

  test("calls a callback, and then has no iterator", async () => {
    const result = await onBoth(async (client) => {
      const { consumer } = await withStream(client, server, { messages: 150 });
      const seen: number[] = [];
      const messages = await (await consumer()).consume({ callback: (m) => void seen.push(acked(m)) });
      await until(() => seen.length === 150);
      const refused = await failure(collect(messages));
      return [seen, messages.getProcessed(), messages.getPending(), refused, await messages.close()];
    });
    expect(result).toMatchObject([range(1, 150), 150, 0, { error: "InvalidOperationError" }, undefined]);
  });

  test.each([
    [{}, { batch: 100, expires: 30e9, idle_heartbeat: 15e9 }],
    [{ max_bytes: 2048 }, { batch: 100, max_bytes: 2048, expires: 30e9, idle_heartbeat: 15e9 }],
    [{ expires: 90_000 }, { batch: 100, expires: 90e9, idle_heartbeat: 30e9 }],
    [{ idle_heartbeat: 1 }, { batch: 100, expires: 30e9, idle_heartbeat: 0.5e9 }],
  ])("turns %j into the same request", async (options, request) => {
    const result = await onBoth(async (client) => {
      const { consumer, publish, waiting } = await withStream(client, server, { messages: 1 });
      const messages = await (await consumer()).consume(options);
      const events = watch(messages.status());
      const taken = take(messages, 2);
      // Into a backlog, this client's first request asks for one message, to learn their size.
      const sized = ({ type, options }: any) => type === "next" && options.batch > 1;
      const { batch, ...rest } = ((await until(() => events.find(sized))) as any).options;
      await waiting();
      await publish();
      await taken;
      return { batch: batch + (batch < 100 ? 1 : 0), ...rest };
    });
    expect(result).toEqual({ max_bytes: 0, ...request });
  });

  test("asks for more at threshold_messages", async () => {
    const result = await onBoth(async (client) => {
      const { consumer } = await withStream(client, server, { messages: 40 });
      const messages = await (await consumer()).consume({ max_messages: 10, threshold_messages: 4 });
      const events = watch(messages.status());
      await take(messages, 30);
      return events.flatMap((event) => (event.type === "next" ? event.options.batch : [])).slice(2, 4);
    });
    expect(result).toEqual([6, 6]);
  });

  test("asks for more at threshold_bytes", async () => {
    const result = await onBoth(async (client) => {
      const { consumer } = await withStream(client, server, { messages: 9 });
      const messages = await (await consumer()).consume({ max_bytes: 4000, threshold_bytes: 3900 });
      const events = watch(messages.status());
      await take(messages, 9);
      const [first, second] = events.flatMap((event) => (event.type === "next" ? event.options : []));
      return [first.max_bytes, second.max_bytes >= 100 && second.max_bytes < 200];
    });
    expect(result).toEqual([4000, true]);
  });

  test("tells of heartbeats and of a request that expired, and pulls again", async () => {
    const result = await onBoth(async (client) => {
      const { consumer, publish } = await withStream(client, server, { messages: 1 });
      const messages = await (await consumer()).consume({ max_messages: 10, expires: 1000 });
      const events = watch(messages.status());
      const taken = take(messages, 2);
      const told = await Promise.all(
        (["heartbeat", "discard", "debug"] as const).map((type) => notified(events, type)),
      );
      await publish();
      return [told, await taken];
    });
    expect(result).toEqual([
      [
        { type: "heartbeat", lastConsumerSequence: 1, lastStreamSequence: 1 },
        { type: "discard", messagesLeft: 9, bytesLeft: 0 },
        { type: "debug", code: 408, description: "request timeout" },
      ],
      [1, 2],
    ]);
  });

  test("tells of a limit that it exceeds", async () => {
    const result = await onBoth(async (client) => {
      const { consumer } = await withStream(client, server, { consumer: { max_batch: 5 } });
      const messages = await (await consumer()).consume({ callback: acked as any });
      return notified(watch(messages.status()), "exceeded_limits");
    });
    expect(result).toEqual({
      type: "exceeded_limits",
      code: 409,
      description: "exceeded maxrequestbatch of 5",
    });
  });

  test("tells of missed heartbeats, which end a fetch", async () => {
    const result = await onBoth(async (client) => {
      const proxy = await startProxy(server);
      const { consumer, waiting } = await withStream(client, proxy);
      const c = await consumer();
      const events = watch((await c.consume({ idle_heartbeat: 500, callback: () => {} })).status());
      const fetched = outcome(await c.fetch({ idle_heartbeat: 500 }));
      await waiting(2);
      proxy.stall("toClient");
      const told = [await notified(events, "heartbeats_missed"), await fetched];
      proxy.resume();
      return told;
    });
    expect(result).toEqual([
      { type: "heartbeats_missed", count: 2 },
      { seen: [], error: { error: "JetStreamError", message: "heartbeats missed" } },
    ]);
  });

  test.each([
    ["its bound consumer is gone", { bind: true }],
    ["a message exceeds max_bytes", { max_bytes: 10 }],
  ])("tells of missed heartbeats while %s", async (_, options) => {
    const result = await onBoth(async (client) => {
      const c = await (await withStream(client, server, { messages: 1 })).consumer();
      if ("bind" in options) await c.delete();
      const messages = await c.consume({ ...options, expires: 1000, callback: () => {} });
      return notified(watch(messages.status()), "heartbeats_missed");
    });
    expect(result).toEqual({ type: "heartbeats_missed", count: 2 });
  });

  test("tells of a consumer and a stream that are gone", async () => {
    const result = await onBoth(async (client) => {
      const { jsm, stream, consumer, waiting, told } = await withStream(client, server);
      const messages = await (await consumer()).consume({ expires: 1000, callback: () => {} });
      const events = watch(messages.status());
      await waiting();
      await jsm.consumers.delete(stream, "c");
      const seen = [await notified(events, "consumer_deleted"), await notified(events, "consumer_not_found")];
      await jsm.streams.delete(stream);
      return told([...seen, await notified(events, "stream_not_found")]);
    });
    expect(result).toEqual([
      { type: "consumer_deleted", code: 409, description: "consumer deleted" },
      { type: "consumer_not_found", name: "c", stream: "STREAM", count: 1 },
      { type: "stream_not_found", name: "STREAM" },
    ]);
  });

  test("ends with abort_on_missing_resource, whether the consumer goes before or during", async () => {
    const result = await onBoth(async (client) => {
      const { consumer, waiting } = await withStream(client, server);
      const c = await consumer();
      const options = { abort_on_missing_resource: true, expires: 1000 };
      const during = outcome(await c.consume(options));
      await waiting();
      await c.delete();
      return [await during, await outcome(await c.consume(options))];
    });
    expect(result).toMatchObject([
      { error: { error: "JetStreamStatusError", message: "consumer deleted" } },
      { error: { error: "ConsumerNotFoundError" } },
    ]);
  });

  test("refuses the same options", async () => {
    const result = await onBoth(async (client) => {
      const c = await (await withStream(client, server)).consumer();
      const wrong = [{ max_messages: 1, max_bytes: 1 }, { expires: 999 }];
      const refused = wrong.flatMap((o) => [failure(() => c.consume(o)), failure(() => c.fetch(o))]);
      const byServer = await outcome(await c.consume({ expires: 1000, idle_heartbeat: 900 }));
      return [byServer.error, ...(await Promise.all(refused))];
    });
    const classes = (result as any[]).map(({ error }) => error);
    expect(classes).toEqual(["JetStreamStatusError", ...Array(4).fill("InvalidArgumentError")]);
  });

  test.each([undefined, new Error("enough")])("stop(%s) yields what is buffered first", async (reason) => {
    const result: any = await onBoth(async (client) => {
      const { consumer } = await withStream(client, server, { messages: 5 });
      const messages = await (await consumer()).consume();
      const iterator = messages[Symbol.asyncIterator]();
      await iterator.next();
      await until(() => messages.getReceived() === 5);
      const pending = messages.getPending();
      messages.stop(reason);
      return [pending, await outcome({ [Symbol.asyncIterator]: () => iterator }), await messages.closed()];
    });
    const error = reason && { error: "Error", message: "enough" };
    expect(result).toEqual([4, { seen: [2, 3, 4, 5], error }, error]);
  });

  test("ends with what its callback throws, and the connection goes on", async () => {
    const result = await onBoth(async (client) => {
      const { nc, consumer } = await withStream(client, server, { messages: 1 });
      const callback = () => {
        throw new RangeError("no");
      };
      const ended = await (await (await consumer()).consume({ callback })).closed();
      await nc.flush();
      return ended;
    });
    expect(result).toEqual({ error: "RangeError", message: "no" });
  });

  test.each(["close", "drain"] as const)("ends, with its status, at the connection's %s", async (end) => {
    const result = await onBoth(async (client) => {
      const { nc, consumer, allAcked } = await withStream(client, server, { messages: 3 });
      const c = await consumer();
      const messages = await c.consume();
      const [events, read] = [collect(messages.status()), outcome(messages)];
      await allAcked();
      await nc[end]();
      return [await read, (await events)[0].type, await failure(() => c.consume())];
    });
    expect(result).toMatchObject([{ seen: [1, 2, 3] }, "next", { error: "ClosedConnectionError" }]);
  });
});

describe("fetch and next", () => {
  test("give what was asked for, then what there is, then nothing", async () => {
    const result = await onBoth(async (client) => {
      const c = await (await withStream(client, server, { messages: 6 })).consumer();
      const full = await outcome(await c.fetch({ max_messages: 3 }));
      const one = acked((await c.next())!);
      const rest = outcome(await c.fetch({ expires: 1000 }));
      await until(async () => (await c.info()).num_pending === 0);
      return [full, one, ...(await Promise.all([rest, c.next({ expires: 1000 })]))];
    });
    expect(result).toEqual([{ seen: [1, 2, 3] }, 4, { seen: [5, 6] }, null]);
  });

  test("next rejects if the connection closes at once, and gives null if that closes later", async () => {
    const result = await onBoth(async (client) => {
      const [first, second] = [await withStream(client, server), await withStream(client, server)];
      const early = failure((await first.consumer()).next());
      await first.nc.close();
      const late = (await second.consumer()).next();
      await second.waiting();
      await second.nc.close();
      return [await early, await late];
    });
    expect(result).toMatchObject([{ error: "ClosedConnectionError" }, null]);
  });

  test("max_bytes stops short of the message that does not fit", async () => {
    const result = await onBoth(async (client) => {
      const { js, subject, consumer } = await withStream(client, server);
      for (let i = 0; i < 5; i++) await js.publish(subject, new Uint8Array(1000));
      return outcome(await (await consumer()).fetch({ max_bytes: 2500 }));
    });
    expect(result).toMatchObject({ seen: [1, 2], error: { message: "message size exceeds maxbytes" } });
  });

  test("fail past a limit of the consumer, and when it is deleted", async () => {
    const result = await onBoth(async (client) => {
      const { consumer, waiting } = await withStream(client, server, {
        consumer: { max_waiting: 1, max_expires: 40e9 },
      });
      const c = await consumer();
      const tooLong = await failure(c.next({ expires: 50_000 }));
      const first = failure(c.next());
      await waiting();
      await c.delete();
      return [tooLong, await first, await failure(c.next({ expires: 1000 }))];
    });
    expect(result).toMatchObject([{ error: "JetStreamStatusError" }, { message: "consumer deleted" }, {}]);
  });
});
