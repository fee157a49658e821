// What a window that sizes itself must not cost, on a real server.
import { setTimeout as sleep } from "node:timers/promises";
import { deferred, headers, liveObjects, nanos } from "nats-native";
import { describe, expect, test } from "vitest";
import { native, official, watch } from "../../conformance/clients.js";
import { acked, outcome, range, take, withStream } from "../../conformance/streams.js";
import { blockThread, serverIsAtLeast, startProxy, startServer, until } from "../../support/index.js";
import { windowOf } from "./reading.js";

const server = await startServer();
const COUNT = 4000;

/** Acks at full speed until the consume has asked for over 400 at once, and then lets `rest` have each message. */
async function slowingDown(setup, rest: (message, index: number) => unknown, form = "iterator") {
  const seen: number[] = [];
  let index = 0;
  const handle = (message) => {
    seen.push(message.seq);
    const grown = index > 0 || window(seen.length) > 400;
    return grown ? rest(message, index++) : message.ack();
  };
  const consumer = setup.ordered ? await setup.js.consumers.get(setup.stream) : await setup.consumer();
  const messages = await consumer.consume(form === "callback" ? { callback: handle } : {});
  const window = windowOf(messages);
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
    "has close() hand back at once what it holds beyond 100 (ordered: %s)",
    async (ordered) => {
      const setup = { ...(await withStream(native, server, { messages: 3 * COUNT })), ordered };
      const go = deferred();
      const { seen, messages } = await slowingDown(setup, (message) => go.then(() => message.ack()));
      await until(() => messages.getPending() > 300);
      const closed = messages.close();
      expect(messages.getPending()).toBe(99);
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

test.each([{ ack_policy: "none" }, { ack_policy: "all" }, { max_deliver: 2 }])(
  "a break leaves no more behind than with nats.js, under %j",
  async (consumer: any) => {
    const setup = await withStream(native, server, { messages: COUNT, consumer });
    await take(await (await setup.consumer()).consume(), 3000);
    expect((await setup.info()).delivered.stream_seq).toBeLessThanOrEqual(3100);
  },
);

/** Acks until the window has grown, or for 1,500 messages if it may not, and then leaves in the given way. */
async function leaveGrown(setup, way: "kill" | "close", isPoison?: (seq: number, grown: boolean) => boolean) {
  const proxy = await startProxy(server);
  const nc = await native.connect({ servers: proxy.url, reconnect: false, closeTimeout: 100 });
  const messages = await (await native.jetstream(nc).consumers.get(setup.stream, "c")).consume();
  const window = windowOf(messages);
  const seen: number[] = [];
  for await (const message of messages) {
    const grown = window(seen.length) > 500;
    if (!(isPoison?.(message.seq, grown) ?? (grown || seen.length === 1500))) {
      seen.push(acked(message));
      continue;
    }
    await nc.flush();
    await nc.flush();
    if (way === "kill") proxy.cut();
    else void Promise.all([messages.close(), nc.close()]);
    await nc.closed();
    break;
  }
  return seen;
}

test.each(["kill", "close"] as const)(
  "after two readers end by %s, a third gets all the rest",
  async (way) => {
    const total = 8000;
    const setup = await withStream(native, server, {
      messages: total,
      consumer: { ack_wait: nanos(300_000) },
    });
    await leaveGrown(setup, way);
    await leaveGrown(setup, way);
    const stranded = (await setup.info()).num_ack_pending;
    expect(stranded).toBeLessThanOrEqual(900);
    await (await setup.consumer()).consume({ callback: acked });
    await until(async () => (await setup.info()).delivered.stream_seq === total);
  },
);

test("under max_deliver a window grows, yet a message that kills its reader exhausts 100 at most", async () => {
  const consumer = { ack_wait: nanos(600), max_deliver: 3 };
  const setup = await withStream(native, server, { messages: COUNT, consumer });
  let poison: number | undefined;
  const isPoison = (seq: number, grown: boolean) => seq === (poison ??= grown ? seq : undefined);
  const seen = await leaveGrown(setup, "kill", isPoison);
  expect((await setup.info()).num_ack_pending).toBeGreaterThan(300);
  for (let life = 2; life <= 3; life++) {
    // The worst case: all that the last reader held comes again at once, behind the poison.
    await sleep(700);
    seen.push(...(await leaveGrown(setup, "kill", isPoison)));
  }
  await (await setup.consumer()).consume({ callback: (message) => void seen.push(acked(message)) });
  await setup.allAcked();
  expect(COUNT - new Set(seen).size).toBeLessThanOrEqual(100);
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
      const { js, subject, consumer, info } = await withStream(native, server, { consumer: config });
      await Promise.all(range(1, 99).map((n) => js.publish(subject, "", own ? { msgID: String(n) } : {})));
      const { seen } = await outcome(await (await consumer()).fetch({ group: "g", max_bytes: 2000 }));
      expect(seen).toEqual(range(1, (await info()).delivered.consumer_seq));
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
