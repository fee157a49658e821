import { DeliverPolicy } from "@nats-io/jetstream";
import { describe, expect, test } from "vitest";
import { startServer, until } from "../support/index.js";
import { collect, failure, onBoth, watch } from "./clients.js";
import { acked, notified, outcome, range, take, withStream } from "./streams.js";

const server = await startServer();

describe.each(["get", "getPushConsumer"] as const)("an ordered consumer from %s", (route) => {
  test.each([
    [{ opt_start_seq: 3 }, [3, 4, 5]],
    [{ deliver_policy: DeliverPolicy.All }, [1, 2, 3, 4, 5]],
    [{ deliver_policy: DeliverPolicy.Last }, [4, 5]],
    [{ deliver_policy: DeliverPolicy.LastPerSubject }, [3, 4, 5]],
    [{ deliver_policy: DeliverPolicy.New }, [5]],
    [{ opt_start_time: "2000-01-01T00:00:00Z" }, [1, 2, 3, 4, 5]],
    [{ filter_subjects: "*.b" }, [4, 5]],
    [{ filter_subjects: ["*.b", "*.c"], headers_only: true }, [4, 5]],
  ])("starts where %j says", async (options: any, expected) => {
    const result = await onBoth(async (client) => {
      const { js, stream } = await withStream(client, server, { messages: 3 });
      await js.publish(`${stream}.b`, "4");
      const consumer = await js.consumers[route](stream, { ...options });
      await js.publish(`${stream}.b`, "5");
      const seen = [];
      for await (const message of await consumer.consume()) {
        seen.push([message.seq, message.string()]);
        if (message.seq === 5) break;
      }
      return seen;
    });
    expect(result).toEqual(expected.map((seq) => [seq, options.headers_only ? "" : String(seq)]));
  });
});

describe("an ordered pull consumer", () => {
  test("is replaced at a gap, and misses nothing", async () => {
    const result = await onBoth(async (client) => {
      const { nc, js, stream } = await withStream(client, server, { messages: 20 });
      const consumer = await js.consumers.get(stream, { name_prefix: "p" });
      await nc.request(`$JS.API.CONSUMER.MSG.NEXT.${stream}.p_1`, "1", { noMux: true, timeout: 20_000 });
      // nats.js goes on only after a silence.
      const messages = await consumer.consume({ expires: 1000 });
      const events = watch(messages.status());
      const seen = await take(messages, 20);
      const told = [await notified(events, "reset"), await notified(events, "ordered_consumer_recreated")];
      return [seen, told, (await consumer.info()).name];
    });
    expect(result).toEqual([
      range(1, 20),
      [
        { type: "reset", name: "p_1" },
        { type: "ordered_consumer_recreated", name: "p_2" },
      ],
      "p_2",
    ]);
  });

  test("goes on from one fetch to the next", async () => {
    const result = await onBoth(async (client) => {
      const { js, stream } = await withStream(client, server, { messages: 6 });
      const c = await js.consumers.get(stream);
      const fetch = async () => collect(await c.fetch({ max_messages: 2 }), acked);
      return [await fetch(), (await c.next())!.seq, (await c.next())!.seq, await fetch()];
    });
    expect(result).toEqual([[1, 2], 3, 4, [5, 6]]);
  });

  test("refuses to be shared, bound or grouped", async () => {
    const result: any = await onBoth(async (client) => {
      const { js, stream } = await withStream(client, server);
      const [consuming, fetching, fresh] = await Promise.all([1, 2, 3].map(() => js.consumers.get(stream)));
      await consuming.consume();
      await fetching.fetch();
      const actions = [consuming, fetching].flatMap((c) => [() => c.consume(), () => c.fetch()]);
      actions.push(
        () => fresh.consume({ bind: true }),
        () => fresh.fetch({ group: "g" }),
        () => fresh.consume({ group: "g" }),
      );
      return Promise.all(actions.map(failure));
    });
    expect(result.map(({ error }: any) => error)).toEqual([
      ...Array(4).fill("InvalidOperationError"),
      ...Array(3).fill("InvalidArgumentError"),
    ]);
  });
});

describe("a push consumer", () => {
  test("delivers to an iterator or a callback, one at a time", async () => {
    const result = await onBoth(async (client) => {
      const deliver_subject = `one.${client.id}`;
      const setup = { messages: 3, consumer: { deliver_subject } };
      const { js, stream, publish, allAcked, info } = await withStream(client, server, setup);
      const c = await js.consumers.getPushConsumer(stream, "c");
      const messages = await c.consume();
      const twice = await failure(c.consume());
      await until(async () => (await info()).push_bound);
      const taken = await failure((await js.consumers.getPushConsumer(stream, "c")).consume());
      const seen = await take(messages, 3);
      await until(async () => !(await info()).push_bound);
      await c.consume({ callback: (message) => void seen.push(acked(message)) });
      await publish(2);
      await allAcked();
      return [seen, twice.message, taken.message, c.isPushConsumer()];
    });
    expect(result).toEqual([range(1, 5), "consumer already started", "consumer is already bound", true]);
  });

  test("shares its messages within a deliver group, bound or not", async () => {
    const result = await onBoth(async (client) => {
      const config = { deliver_subject: `group.${client.id}`, deliver_group: "g" };
      const { js, stream, publish, allAcked } = await withStream(client, server, { consumer: config });
      const bound = await js.consumers.getBoundPushConsumer(config);
      const shares: number[][] = [];
      for (const member of [await js.consumers.getPushConsumer(stream, "c"), bound]) {
        const share: number[] = [];
        shares.push(share);
        await member.consume({ callback: (message) => void share.push(acked(message)) });
      }
      await publish(100);
      await allAcked();
      const refused = [await failure(bound.info()), await failure(bound.delete())];
      return [shares.flat().sort((a, b) => a - b), shares.map((share) => share.length > 0), refused];
    });
    const refusal = { error: "InvalidOperationError" };
    expect(result).toMatchObject([range(1, 100), [true, true], [refusal, refusal]]);
  });

  test("answers flow control, and tells of it and of heartbeats", async () => {
    const result = await onBoth(async (client) => {
      const { js, stream, subject } = await withStream(client, server, {
        consumer: { deliver_subject: `flow.${client.id}`, flow_control: true, idle_heartbeat: 200e6 },
      });
      for (let i = 0; i < 60; i++) await js.publish(subject, new Uint8Array(100_000));
      const messages = await (await js.consumers.getPushConsumer(stream, "c")).consume();
      const [events, read] = [watch(messages.status()), outcome(messages)];
      const last = await until(() => events.find((event: any) => event.lastConsumerSequence === 60));
      await until(() => messages.getProcessed() === 60);
      await messages.close();
      return [await read, await notified(events, "flow_control"), last];
    });
    expect(result).toEqual([
      { seen: range(1, 60) },
      { type: "flow_control" },
      { type: "heartbeat", lastConsumerSequence: 60, lastStreamSequence: 60 },
    ]);
  });

  test("tells of missed heartbeats once it is deleted", async () => {
    const result = await onBoth(async (client) => {
      const { js, stream } = await withStream(client, server, {
        consumer: { deliver_subject: `gone.${client.id}`, idle_heartbeat: 100e6 },
      });
      const c = await js.consumers.getPushConsumer(stream, "c");
      const events = watch((await c.consume()).status());
      await c.delete();
      return notified(events, "heartbeats_missed");
    });
    expect(result).toEqual({ type: "heartbeats_missed", count: 2 });
  });
});
