import { describe, expect, test } from "vitest";
import { serverIsAtLeast, startServer, until } from "../support/index.js";
import { collect, failure, onBoth, watch } from "./clients.js";
import { acked, notified, withStream } from "./streams.js";

const server = await startServer();

if (!(await serverIsAtLeast("2.11"))) {
  test("priority groups are refused, with the server that they need", async () => {
    const result = await onBoth(async (client) => {
      const c = await (await withStream(client, server)).consumer();
      return (await failure(() => c.consume({ group: "g" }))).message;
    });
    expect(result).toBe("priority_groups require server 2.11.0");
  });
}

if (await serverIsAtLeast("2.11")) {
  describe("priority groups", () => {
    const grouped = (priority_policy: any) => ({ priority_groups: ["g"], priority_policy });

    test("overflow delivers only above min_pending or min_ack_pending", async () => {
      const result = await onBoth(async (client) => {
        const setup = { messages: 10, consumer: grouped("overflow") };
        const c = await (await withStream(client, server, setup)).consumer();
        await until(async () => (await c.info()).num_pending === 10);
        const seqs = async (options: object) =>
          collect(await c.fetch({ group: "g", expires: 1000, ...options }), (message) => message.seq);
        const above = await seqs({ min_pending: 8 });
        return [above, await seqs({ min_ack_pending: 1, max_messages: 1 }), await failure(c.next())];
      });
      expect(result).toMatchObject([
        expect.arrayContaining([1, 2]),
        [expect.any(Number)],
        { error: "JetStreamStatusError" },
      ]);
      expect((result as any)[0].length).toBeLessThan(5);
    });

    test("a pin goes to one client, and to the next when it is taken away", async () => {
      const result = await onBoth(async (client) => {
        const setup = { messages: 1, consumer: grouped("pinned_client") };
        const { jsm, stream, consumer, publish, allAcked, waiting } = await withStream(client, server, setup);
        const start = async () => {
          const seen: number[] = [];
          const callback = (message: any) => void seen.push(acked(message));
          const messages = await (await consumer()).consume({ group: "g", max_messages: 1, callback });
          return { seen, events: watch(messages.status()) };
        };
        const first = await start();
        const { id } = await notified(first.events, "consumer_pinned");
        const second = await start();
        await publish(2);
        await allAcked();
        await waiting(2);
        await jsm.consumers.unpin(stream, "c", "g");
        await publish(3);
        await allAcked();
        await notified(second.events, "consumer_pinned");
        const carried = first.events.some((event: any) => event.options?.id === id);
        return [first.seen, second.seen, carried, await notified(first.events, "consumer_unpinned")];
      });
      expect(result).toEqual([[1, 2, 3], [4, 5, 6], true, { type: "consumer_unpinned" }]);
    });

    test("a wrong group is refused", async () => {
      const result = await onBoth(async (client) => {
        const c = await (await withStream(client, server)).consumer();
        const wrong: any[] = [{ group: "x".repeat(17) }, { group: "g", min_pending: "1" }, { group: "a.b" }];
        const errors = await Promise.all(wrong.map((options) => failure(() => c.consume(options))));
        return errors.map((error) => error.name);
      });
      expect(result).toEqual(["InvalidArgumentError", "InvalidArgumentError", "InvalidNameError"]);
    });
  });
}

if (await serverIsAtLeast("2.12")) {
  test("the request with the lowest priority number is served first", async () => {
    const result = await onBoth(async (client) => {
      const { consumer, waiting, publish } = await withStream(client, server, {
        consumer: { priority_groups: ["g"], priority_policy: "prioritized" },
      });
      const c = await consumer();
      const pulls = [5, 1].map((priority) => c.next({ group: "g", priority } as any));
      await waiting(2);
      await publish(2);
      return (await Promise.all(pulls)).map((message) => message!.seq);
    });
    expect(result).toEqual([2, 1]);
  });
}
