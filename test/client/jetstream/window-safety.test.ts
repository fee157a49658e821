// What a window that sizes itself must not cost, on a real server.
import { setTimeout as sleep } from "node:timers/promises";
import { deferred, headers, liveObjects, nanos } from "nats-native";
import { describe, expect, test } from "vitest";
import { native, official, watch } from "../../conformance/clients.js";
import { acked, range, take, withStream } from "../../conformance/streams.js";
import { blockThread, serverIsAtLeast, startProxy, startServer, until } from "../../support/index.js";

const server = await startServer();
const COUNT = 4000;

/** Acks at full speed until the consume has asked for over 400 at once, and then lets `rest` have each message. */
async function slowingDown(setup, rest: (message, index: number) => unknown, form = "iterator") {
  const seen: number[] = [];
  let index = 0;
  const handle = (message) => {
    seen.push(message.seq);
    const grown = index > 0 || messages.credit.requested.messages + messages.credit.held.messages > 400;
    return grown ? rest(message, index++) : message.ack();
  };
  const consumer = setup.ordered ? await setup.js.consumers.get(setup.stream) : await setup.consumer();
  const messages = await consumer.consume(form === "callback" ? { callback: handle } : {});
  const loop = async () => {
    for await (const message of messages) if ((await handle(message)) === "break") break;
  };
  const ended = form === "callback" ? messages.closed() : loop();
  await until(() => index > 0);
  return { seen, messages, ended };
}

describe("a reader that slows down with a grown window", () => {
  test.each(["iterator", "callback"])("gets nothing twice, as an %s", async (form) => {
    const setup = await withStream(native, server, { messages: COUNT, consumer: { ack_wait: nanos(1500) } });
    // 100 of these take a third of ack_wait, and 400 longer than it.
    const pause = form === "callback" ? blockThread : sleep;
    const slow = (message, index) => (message.ack(), index < 400 ? pause(5) : undefined);
    const { seen, messages } = await slowingDown(setup, slow, form);
    await setup.allAcked();
    await messages.close();
    expect(seen).toEqual(range(1, COUNT));
    expect((await setup.info()).delivered.consumer_seq).toBe(COUNT);
  });

  test("gives another worker all but 100 at once, and those after ack_wait", async () => {
    const setup = await withStream(native, server, { messages: COUNT, consumer: { ack_wait: nanos(2500) } });
    const hang = deferred();
    const { seen, messages } = await slowingDown(setup, () => hang);
    const js = official.jetstream(await official.connect({ servers: server.url }));
    const others: number[] = [];
    await (
      await js.consumers.get(setup.stream, "c")
    ).consume({ callback: (m) => void others.push(acked(m)) });
    await until(() => messages.getPending() < 100);
    await setup.allAcked();
    expect(new Set([...seen, ...others]).size).toBe(COUNT);
    hang.resolve("break");
  });

  test.each([false, true])(
    "does not make close() wait for all that it holds (ordered: %s)",
    async (ordered) => {
      const setup = { ...(await withStream(native, server, { messages: 3 * COUNT })), ordered };
      const go = deferred();
      const { seen, messages } = await slowingDown(setup, (message) => go.then(() => message.ack()));
      await until(() => messages.getPending() > 300);
      const closed = messages.close();
      await until(() => messages.getPending() < 100);
      go.resolve();
      await closed;
      expect(seen).toEqual(range(1, seen.length));
      if (!ordered)
        expect(await take(await (await setup.consumer()).consume(), 1)).toEqual([seen.length + 1]);
    },
  );

  test("keeps nothing alive that the user has left unsettled, by going on or by a break", async () => {
    const setup = await withStream(native, server, { messages: COUNT });
    const { ended } = await slowingDown(setup, (_, index) => (index === 600 ? "break" : undefined));
    await ended;
    await setup.nc.flush();
    expect(liveObjects().keepAlives).toBe(0);
  });
});

test.each([{ ack_policy: "none" }, { ack_policy: "all" }, { max_deliver: 1 }])(
  "a break leaves no more behind than with nats.js, under %j",
  async (consumer: any) => {
    const setup = await withStream(native, server, { messages: COUNT, consumer });
    await take(await (await setup.consumer()).consume(), 3000);
    expect((await setup.info()).delivered.stream_seq).toBeLessThanOrEqual(3100);
  },
);

describe("large messages", async () => {
  const own = await startServer();
  const nc = await native.connect({ servers: own.url });
  const [jsm, js] = [await native.jetstreamManager(nc), native.jetstream(nc)];
  await jsm.streams.add({ name: "BIG", subjects: ["big.*"] });
  for (let n = 1; n <= 130; n++) await js.publish(`big.${n}`, Buffer.alloc(n % 10 === 5 ? 10 : 1_000_000));

  test.each([
    ["three consumers", [{}, {}, {}]],
    ["last_per_subject", [{ deliver_policy: "last_per_subject", filter_subject: "big.*" }]],
    ["a consumer whose max_bytes is below their size", [{ max_bytes: 1000 }]],
  ])("all arrive on one connection without a cut or a notice: %s", async (_, configs: any[]) => {
    const reader = await native.connect({ servers: own.url });
    const status = watch(reader.status());
    const all = configs.map(async (config) => {
      const { name } = await jsm.consumers.add("BIG", { ack_policy: "explicit", ...config });
      const messages = await (await native.jetstream(reader).consumers.get("BIG", name)).consume();
      const events = watch(messages.status());
      expect(await take(messages, 130)).toEqual(range(1, 130));
      expect(events.filter(({ type }) => type === "exceeded_limits")).toEqual([]);
    });
    await Promise.all(all);
    expect(status.map(({ type }) => type)).not.toContain("disconnect");
    expect((await own.varz()).slow_consumers).toBe(0);
  });
});

test("a consume that holds nothing closes without a request", async () => {
  const proxy = await startProxy(server, { record: true });
  const { nc, consumer, waiting, allAcked } = await withStream(native, proxy, { messages: 3 });
  const messages = await (await consumer()).consume({ callback: acked });
  await Promise.all([waiting(), allAcked()]);
  proxy.clear();
  await messages.close();
  await nc.flush();
  expect(proxy.wire()).toMatch(/UNSUB/);
  expect(proxy.wire()).not.toMatch(/CONSUMER\.INFO/);
});

describe.runIf(await serverIsAtLeast("2.11"))("a pin id that was stored with a message", () => {
  test.each(["pinned_client", "overflow"])("is not taken for this consumer's, under %s", async (policy) => {
    const config: any = { priority_policy: policy, priority_groups: ["g"] };
    const { js, subject, consumer } = await withStream(native, server, { consumer: config });
    const forwarded = headers();
    forwarded.set("Nats-Pin-Id", "another");
    await Promise.all(range(1, 300).map(() => js.publish(subject, "", { headers: forwarded })));
    const messages = await (await consumer()).consume({ group: "g" });
    const events = watch(messages.status());
    expect(await take(messages, 300)).toEqual(range(1, 300));
    expect(events.filter(({ type }) => type === "consumer_pinned")).toHaveLength(
      policy === "overflow" ? 0 : 1,
    );
  });

  test.each([false, true])(
    "nor does the server's own count against a pull's bytes (headers: %s)",
    async (own) => {
      const config: any = { priority_policy: "pinned_client", priority_groups: ["g"] };
      const { js, subject, consumer } = await withStream(native, server, { consumer: config });
      await js.publish(subject, "", own ? { msgID: "1" } : {});
      const messages: any = await (await consumer()).consume({ group: "g", expires: 1000, callback: acked });
      const events: any[] = watch(messages.status());
      await until(() => messages.getReceived() === 1);
      const expected = messages.credit.requested.bytes;
      expect((await until(() => events.find(({ type }) => type === "discard"))).bytesLeft).toBe(expected);
    },
  );
});

test.runIf(await serverIsAtLeast("2.14"))(
  "a push consumer that acks by flow control is refused by name",
  async () => {
    const config: any = { ack_policy: "flow_control", deliver_subject: "deliver" };
    const { js, stream, info } = await withStream(native, server, { consumer: config, messages: 1 });
    const consumer = await js.consumers.getPushConsumer(stream, "c");
    await expect(consumer.consume()).rejects.toThrow('ack_policy "flow_control"');
    expect((await info()).delivered.consumer_seq).toBe(0);
  },
);
