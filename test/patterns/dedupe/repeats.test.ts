// A repeat that arrives in a consume while the user still has the first copy.
import { type JsMsg, nanos } from "nats-native";
import { describe, expect, test } from "vitest";
import { startServer, until } from "../../support/index.js";
import { collect, numbered, occurrences } from "../rig.js";
import { receiving } from "../worker/receiver/rig.js";

const server = await startServer();
const ACK_WAIT = 600;

describe.each(["loop", "callback", "push"])("%s", (way) => {
  /** A message's id is its text up to any dash. */
  async function setUp(config = {}, options = {}) {
    const push = way === "push" && { deliver_subject: `push.${Math.random()}` };
    const it = await receiving(server, { ...config, ...push });
    await it.jsm.consumers.add(it.name, it.config);
    const screened: string[] = [];
    const id = (message: JsMsg) => (screened.push(message.string()), message.string().split("-")[0]);
    const given: JsMsg[] = [];
    const callback = way === "loop" ? undefined : (message: JsMsg) => void given.push(message);
    const consumer = await it.js.consumers[push ? "getPushConsumer" : "get"](it.name, "c");
    const messages = await consumer.consume({ dedupe: { window: 100, id }, callback, ...options });
    if (!callback) collect(messages, (message) => given.push(message));
    return {
      ...it,
      messages,
      given,
      texts: () => given.map((message) => message.string()),
      /** Resolves once the filter has seen them. */
      async offer(...values: string[]) {
        await it.put(...values);
        await until(() => values.every((value) => screened.includes(value)));
      },
    };
  }

  test("gives 50 ids once each, though each comes twice before any is acked", async () => {
    const { offer, given, texts, allSettled } = await setUp();
    await offer(...numbered(50).flatMap((id) => [`${id}-1`, `${id}-2`]));
    for (const message of given) message.ack();
    await allSettled();
    expect(texts()).toEqual(numbered(50).map((id) => `${id}-1`));
  });

  test("gives the next repeat when a copy is terminated or nak'd", async () => {
    const { offer, given, texts, allSettled } = await setUp();
    await offer("a-1", "a-2", "a-3", "a-4");
    given[0].term();
    (await until(() => given[1])).nak(20);
    (await until(() => given[2])).ack();
    await allSettled();
    expect(texts()).toEqual(["a-1", "a-2", "a-3"]);
  });

  test("gives the repeat of a copy that is dropped and never comes back", async () => {
    const { offer, given, texts } = await setUp({ ack_wait: nanos(300), max_deliver: 1 });
    await offer("a-1", "a-2");
    await until(() => given[1]);
    expect(texts()).toEqual(["a-1", "a-2"]);
  });

  test("hands the repeats back when the consume ends", async () => {
    const { offer, messages, proxy } = await setUp();
    await offer("a-1", "a-2", "a-3");
    await messages.close();
    await until(() => occurrences(proxy.wire(), "-NAK") >= 2);
  });

  test.runIf(way === "callback").each(["working()", "keepAlive"])(
    "waits beyond ack_wait for a copy under %s, at no cost in deliveries",
    async (how) => {
      const { offer, given, texts, allSettled, info } = await setUp(
        { ack_wait: nanos(ACK_WAIT) },
        { keepAlive: how === "keepAlive" },
      );
      await offer("a-1", "a-2");
      const end = performance.now() + 2 * ACK_WAIT;
      await until(() => (how === "working()" && given[0].working(), performance.now() > end));
      given[0].ack();
      await allSettled();
      expect([texts(), (await info()).delivered.consumer_seq]).toEqual([["a-1"], 2]);
    },
  );

  test.runIf(way === "callback")("holds 16 MiB of repeats, and leaves the rest with the server", async () => {
    const { offer, given, proxy } = await setUp({}, { max_messages: 5 });
    await offer(...numbered(20, "a-").map((value) => value.padEnd(1_000_000)));
    await until(() => occurrences(proxy.wire(), "-NAK") === 2);
    given[0].ack();
    await until(() => occurrences(proxy.wire(), "+ACK") === 18);
    expect(given).toHaveLength(1);
  });
});
