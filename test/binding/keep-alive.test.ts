import fc from "fast-check";
import { jetstream, type JsMsg, KeepAliveExpiredError, liveObjects, nanos } from "nats-native";
import { describe, expect, it } from "vitest";
import type { Connection } from "../../lib/client/connection/connection.js";
import { blockThread, startServer, until } from "../support/index.js";
import { all, filled, nothingLive, open } from "./setup.js";

const server = await startServer();
const ACK_WAIT = 1500;

/** The bodies of a stream's acks, by sequence, as the server routes them. */
async function watchAcks(stream: string) {
  const { nc } = await open(server);
  const acks: string[] = [];
  const callback = (_: unknown, ack: { subject: string; string(): string }) => {
    const tokens = ack.subject.split(".");
    if (tokens.includes(stream)) acks.push(`${tokens[tokens.indexOf(stream) + 3]} ${ack.string()}`);
  };
  nc.subscribe("$JS.ACK.>", { callback });
  await nc.flush();
  return { nc, acks };
}

describe("keep-alive", () => {
  it.each([
    ["fetch", { ack_wait: nanos(ACK_WAIT) }],
    ["consume", { backoff: [nanos(ACK_WAIT), nanos(60_000)], max_deliver: 5 }],
  ])("holds the prefetched messages of %s while the JS thread is blocked: %j", async (verb, config) => {
    const { nc } = await open(server);
    const { consumer, info } = await filled(nc, 5, config);
    const held: JsMsg[] = [];
    if (verb === "fetch") held.push(...(await all(consumer.fetch({ max_messages: 5, keepAlive: true }))));
    else await consumer.consume({ keepAlive: true, callback: (message) => void held.push(message) });
    await until(() => held.length === 5);
    // A waiting pull, to which the server would redeliver.
    await consumer.consume({ callback: (message) => void held.push(message) });
    blockThread(1.5 * ACK_WAIT);
    expect(await info()).toMatchObject({ num_redelivered: 0, num_ack_pending: 5 });
    expect(held).toHaveLength(5);
  });

  it("stops at max, reports that, and lets the message be redelivered", async () => {
    const { nc, seen } = await open(server);
    const { consumer } = await filled(nc, 1, { ack_wait: nanos(300) });
    await all(consumer.fetch({ max_messages: 1, keepAlive: { max: 400 } }));
    expect((await consumer.next())?.redelivered).toBe(true);
    expect(await seen("error")).toMatchObject({ error: expect.any(KeepAliveExpiredError) });
    expect(liveObjects().keepAlives).toBe(0);
  });

  it("sends nothing after a settlement of any kind", async () => {
    const { nc } = await open(server);
    const { name, consumer } = await filled(nc, 6, { ack_wait: nanos(1200) });
    const { acks } = await watchAcks(name);
    const messages = await all(consumer.fetch({ max_messages: 6, keepAlive: true }));
    await until(() => acks.includes("1 +WPI"));
    messages[0].ack();
    messages[1].nak(60_000);
    messages[2].term("why");
    messages[3].ackSync();
    await messages[4].ackAck();
    const from = await until(() => acks.indexOf("5 +ACK") + 1);
    await until(() => acks.length >= from + 3);
    expect(new Set(acks.slice(from))).toEqual(new Set(["6 +WPI"]));
  });

  it.each([
    ["follows each pull on a subscription without terms", undefined, ["2 +WPI", "4 +WPI"]],
    [
      "ignores pulls on one with terms",
      { interval: 50, max: 60_000 },
      ["1 +WPI", "2 +WPI", "3 +WPI", "4 +WPI"],
    ],
  ])("%s", async (_, keepAlive, expected) => {
    const { nc } = await open(server);
    const { name } = await filled(nc, 4);
    const { acks } = await watchAcks(name);
    const core = (nc as Connection).protocol;
    const releases: (() => void)[] = [];
    const subscription = core.subscribeRecords(core.newInbox(), undefined, {
      keepAlive,
      onRecord: (batch, at) => void releases.push(() => core.acks.releaseKeepAlive(batch, at)),
      onError: () => undefined,
    });
    // The last, shorter interval also holds for the lease that is open by then.
    for (const terms of [
      undefined,
      { interval: 60_000, max: 60_000 },
      undefined,
      { interval: 50, max: 60_000 },
    ]) {
      const count = releases.length;
      const subject = `$JS.API.CONSUMER.MSG.NEXT.${name}.c`;
      subscription.pull(subject, Buffer.from("1"), subscription.getSubject(), 1, terms);
      await until(() => releases.length > count);
    }
    await until(() => acks.filter((ack) => ack === "4 +WPI").length > 1);
    expect([...new Set(acks)].sort()).toEqual(expected);
    for (const release of releases) release();
    await until(() => liveObjects().keepAlives === 0);
  });

  it("adds no traffic for messages that are settled promptly", async () => {
    const { nc } = await open(server);
    const { name, consumer } = await filled(nc, 100);
    const { acks } = await watchAcks(name);
    for await (const message of await consumer.fetch({ max_messages: 100, keepAlive: true })) message.ack();
    await until(() => acks.includes("100 +ACK"));
    expect(acks).toHaveLength(100);
    expect(liveObjects().keepAlives).toBe(0);
  });

  it("sends each message's first settlement before the close, in any order of acks, close and GC", async () => {
    const bodies = { ack: "+ACK", ackSync: "+ACK", nak: "-NAK", term: "+TERM" };
    const verb = fc.constantFrom(
      ...(["ack", "ackSync", "nak", "term", "ack", "nak", "gc", "close"] as const),
    );
    const steps = fc.array(fc.tuple(verb, fc.nat(4)), { minLength: 4, maxLength: 12 });
    const property = fc.asyncProperty(steps, async (order) => {
      const { nc } = await open(server, { closeTimeout: 20_000 });
      const { name } = await filled(nc, 5);
      const watcher = await watchAcks(name);
      const consumer = await jetstream(nc).consumers.get(name, "c");
      const messages = await all(consumer.fetch({ max_messages: 5, keepAlive: true }));
      const expected = new Map<number, string>();
      let closed = false;
      for (const [step, index] of order) {
        if (step === "gc") globalThis.gc!();
        else if (step === "close") closed = (await nc.close()) === undefined;
        else if (!closed || step !== "ackSync") {
          messages[index][step]();
          if (!closed && !expected.has(index)) expected.set(index, `${index + 1} ${bodies[step]}`);
        }
      }
      await nc.close();
      await watcher.nc.drain();
      expect(watcher.acks).toEqual([...expected.values()]);
      expect(messages.map((each) => [each.string(), each.info.stream])).toEqual(
        [1, 2, 3, 4, 5].map((n) => [`${n}`, name]),
      );
      await nothingLive();
    });
    await fc.assert(property, { seed: 4, numRuns: 15 });
  });
});
