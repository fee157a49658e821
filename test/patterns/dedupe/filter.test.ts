import { AckPolicy, InvalidArgumentError, type JsMsg, nanos } from "nats-native";
import { describe, expect, test } from "vitest";
import { startServer, until } from "../../support/index.js";
import { receiving } from "../worker/receiver/rig.js";

const server = await startServer();
const byFirstLetter = (message: JsMsg) => message.string()[0];

/** Each way to receive. `handle` settles the message. */
const ways = {
  async consume({ js, name }, dedupe, handle) {
    const messages = await (await js.consumers.get(name, "c")).consume({ dedupe });
    void (async () => {
      for await (const message of messages) handle(message);
    })();
  },
  async callback({ js, name }, dedupe, callback) {
    await (await js.consumers.get(name, "c")).consume({ dedupe, callback });
  },
  async push({ js, name }, dedupe, callback) {
    await (await js.consumers.getPushConsumer(name, "c")).consume({ dedupe, callback });
  },
  async process({ js, name }, dedupe, handle) {
    await (await js.consumers.get(name, "c")).process(async (message) => handle(message), { dedupe });
  },
  async receiver({ js, name }, dedupe, handle) {
    const receiver = await js.receiver(name, "c", { dedupe, maxBatchWait: 5 });
    void (async () => {
      for await (const batch of receiver) {
        for (const message of batch) handle(message);
        await receiver.acknowledgeAndResume();
      }
    })().catch(() => undefined);
  },
};

describe.each(Object.keys(ways))("%s", (way) => {
  async function setUp(config = {}, connection = {}) {
    const push = way === "push" && { deliver_subject: `push.${Math.random()}` };
    const it = await receiving(server, { ...config, ...push }, connection);
    await it.jsm.consumers.add(it.name, it.config);
    const seen: string[] = [];
    const start = (dedupe, settle = (message: JsMsg) => message.ack()) =>
      ways[way](it, dedupe, (message: JsMsg) => {
        seen.push(message.string());
        settle(message);
      });
    /** One at a time, so that each is settled before the next. */
    const putEach = async (...values: string[]) => {
      for (const value of values) await it.put(value).then(it.allSettled);
    };
    return { ...it, seen, start, putEach };
  }

  test("acks and hides a repeated Nats-Msg-Id, even one prefetched with its twin", async () => {
    const { js, jsm, name, seen, start, allSettled } = await setUp();
    await jsm.streams.update(name, { duplicate_window: nanos(100) });
    await js.publish(`${name}.a`, "first", { msgID: "one" });
    await until(async () => !(await js.publish(`${name}.a`, "again", { msgID: "one" })).duplicate);
    await js.publish(`${name}.a`, "without an id");
    await js.publish(`${name}.a`, "without an id");
    await start({ window: 10 });
    await allSettled();
    expect(seen).toEqual(["first", "without an id", "without an id"]);
  });

  test("remembers only the last `window` ids", async () => {
    const { seen, start, putEach } = await setUp();
    await start({ window: 2, id: byFirstLetter });
    await putEach("a1", "b1", "a2", "c1", "b2", "a3");
    expect(seen).toEqual(["a1", "b1", "c1", "a3"]);
  });

  test("hands over again what was nak'd or terminated", async () => {
    const { seen, start, putEach } = await setUp();
    await start({ window: 10, id: byFirstLetter }, (message) => {
      if (message.string() === "t1") message.term();
      else if (message.string() === "n1" && !message.redelivered) message.nak();
      else message.ack();
    });
    await putEach("n1", "n2", "t1", "t2");
    expect(seen).toEqual(["n1", "n1", "t1", "t2"]);
  });

  test("loses nothing to an id function that throws or gives no id, and logs no payload", async () => {
    const lines: string[] = [];
    const log = { level: "error", listener: (_, text) => lines.push(text) };
    const { seen, start, putEach } = await setUp({}, { log });
    await start({ window: 10, id: (message: JsMsg) => message.json<{ id }>().id });
    const values = ["secret", "secret", '{"id":{}}', '{"id":{}}', "{}", "{}", '{"id":0}'];
    await putEach(...values, '{"id":0}');
    expect(seen).toEqual(values);
    expect(lines.map((line) => /threw SyntaxError|must return/.test(line))).toEqual([true, true, true, true]);
    expect(lines.join()).not.toContain("secret");
  });

  test("names what is wrong", async () => {
    const { start } = await setUp();
    for (const [named, dedupe] of [
      ["dedupe", true],
      ["dedupe.window", {}],
      ["dedupe.window", { window: 0 }],
      ["dedupe.id", { window: 1, id: "header" }],
      ["dedupe.size", { window: 1, size: 1 }],
      ["dedupe.bucket", { window: 1, bucket: way === "receiver" ? "a.b" : "ids" }],
    ]) {
      const error = await start(dedupe).catch((thrown) => thrown);
      expect(error, named).toBeInstanceOf(InvalidArgumentError);
      expect(error.message).toContain(`'${named}'`);
    }
    await expect((await setUp({ ack_policy: AckPolicy.All })).start({ window: 1 })).rejects.toThrow(
      /ack_policy/,
    );
  });
});

describe("by stream and sequence", () => {
  test("hides the redelivery after a lost ack, but not that of a message never settled", async () => {
    const { js, jsm, name, config, put, proxy, allSettled } = await receiving(server, {
      ack_wait: nanos(300),
    });
    await jsm.consumers.add(name, config);
    await put("acked", "ignored");
    const seen: string[] = [];
    let first: JsMsg;
    const callback = (message: JsMsg) => {
      first ??= message;
      if (seen.push(message.string()) === 2) {
        proxy.stall("toServer");
        first.ack();
      }
      if (message.redelivered) message.ack();
    };
    await (await js.consumers.get(name, "c")).consume({ dedupe: { window: 10 }, callback });
    await until(
      () => proxy.wire("toClient").toString().split("\r\nacked\r\n").length > 2 && seen.length >= 3,
    );
    proxy.resume("toServer");
    await allSettled();
    expect(seen).toEqual(["acked", "ignored", "ignored"]);
  });

  test("does not mistake a message of a stream that was recreated", async () => {
    const { js, jsm, name, config, put, remake, allSettled } = await receiving(server);
    await jsm.consumers.add(name, config);
    const seen: string[] = [];
    await ways.callback(
      { js, name },
      { window: 10 },
      (message) => seen.push(message.string()) && message.ack(),
    );
    await put("old").then(allSettled);
    await remake();
    await jsm.consumers.add(name, config);
    await put("new").then(allSettled);
    expect(seen).toEqual(["old", "new"]);
  });
});
