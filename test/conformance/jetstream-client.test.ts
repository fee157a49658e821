import { describe, expect, test } from "vitest";
import { serverIsAtLeast, startServer, until } from "../support/index.js";
import { collect, failure, native, official, onBoth } from "./clients.js";
import { acked, take, withStream } from "./streams.js";

const server = await startServer();

describe("publish", () => {
  test("deduplicates by msgID, and carries the caller's headers", async () => {
    const result = await onBoth(async (client) => {
      const { js, subject, consumer, told } = await withStream(client, server);
      const headers = client.headers();
      headers.set("Colour", "red");
      const first = await js.publish(subject, "x", { msgID: "m", headers });
      const second = await js.publish(subject, "x", { msgID: "m" });
      const message = await (await consumer()).next();
      return told([first, second, [...message!.headers!]]);
    });
    expect(result).toEqual([
      { stream: "STREAM", seq: 1, duplicate: false },
      { stream: "STREAM", seq: 1, duplicate: true },
      [
        ["Colour", ["red"]],
        ["Nats-Msg-Id", ["m"]],
      ],
    ]);
  });

  test("honours each expectation", async () => {
    const result = await onBoth(async (client) => {
      const { js, stream, subject } = await withStream(client, server);
      await js.publish(subject, "", { msgID: "m" });
      const wrong = { streamName: "OTHER", lastMsgID: "n", lastSequence: 7, lastSubjectSequence: 7 };
      const codes = [];
      for (const [key, value] of Object.entries(wrong)) {
        const error: any = await failure(js.publish(subject, "", { expect: { [key]: value } }));
        codes.push([error instanceof official.JetStreamApiError, error.code]);
      }
      const right = { streamName: stream, lastMsgID: "m", lastSequence: 1, lastSubjectSequence: 1 };
      return [codes, (await js.publish(subject, "", { expect: right })).seq];
    });
    expect(result).toEqual([[10060, 10070, 10071, 10071].map((code) => [true, code]), 2]);
  });

  test("fails without a stream, times out on silence, and retries when told to", async () => {
    const result = await onBoth(async (client) => {
      const { nc, js } = await withStream(client, server);
      const nowhere = await failure(js.publish("nowhere"));
      const silent = nc.subscribe(`silent.${client.id}`);
      const timedOut = await failure(js.publish(silent.getSubject(), "", { timeout: 30 }));
      const flaky = nc.subscribe(`flaky.${client.id}`, {
        callback: (_, message) => void (flaky.getReceived() > 1 && message.respond('{"stream":"F","seq":9}')),
      });
      return [nowhere, timedOut, await js.publish(flaky.getSubject(), "", { timeout: 200, retries: 5 })];
    });
    expect(result).toMatchObject([{ error: "JetStreamNotEnabled" }, { error: "TimeoutError" }, { seq: 9 }]);
  });
});

if (await serverIsAtLeast("2.11")) {
  test("a message with a TTL expires", async () => {
    const result = await onBoth(async (client) => {
      const { js, jsm, stream, subject } = await withStream(client, server, {
        stream: { allow_msg_ttl: true },
      });
      await js.publish(subject, "", { ttl: "1s" });
      await js.publish(subject, "");
      const state = async () => (await jsm.streams.info(stream)).state;
      await until(async () => (await state()).messages === 1);
      return (await state()).first_seq;
    });
    expect(result).toBe(2);
  });
}

if (await serverIsAtLeast("2.12")) {
  test("a batch is stored whole, at its commit", async () => {
    const result = await onBoth(async (client) => {
      const { js, jsm, stream, subject } = await withStream(client, server, {
        stream: { allow_atomic: true },
      });
      const stored = async () => (await jsm.streams.info(stream)).state.messages;
      const batch = await js.startBatch(subject, "1");
      batch.add(subject, "2");
      await batch.add(subject, "3", { ack: true });
      const before = await stored();
      const { count, seq } = await batch.commit(subject, "4");
      return [before, count, seq, await stored(), await failure(batch.commit(subject))];
    });
    expect(result).toMatchObject([0, 4, 4, 4, { message: "batch publisher is done" }]);
  });
}

describe("domains and prefixes", async () => {
  const hub = await startServer({
    config: `
      jetstream { domain: hub }
      accounts {
        A { jetstream: enabled, users: [{ user: a, password: a }]
            exports: [{ service: "$JS.API.>", response_type: Stream }, { service: "$JS.ACK.>" }, { service: "in.>" }] }
        B { users: [{ user: b, password: b }]
            imports: [{ service: { account: A, subject: "$JS.API.>" }, to: "far.>" }
                      { service: { account: A, subject: "$JS.ACK.>" } }, { service: { account: A, subject: "in.>" } }] }
      }`,
  });

  test.each([
    ["a domain", "a", { domain: "hub" }, "$JS.hub.API"],
    ["a prefix from another account", "b", { apiPrefix: "far." }, "far"],
  ])("%s serves publishing, consuming and stored messages", async (_, user, options, prefix) => {
    const result = await onBoth(async (client) => {
      const nc = await client.connect({ servers: hub.url, user, pass: user });
      const jsm = await client.jetstreamManager(nc, { ...options });
      const js = client.jetstream(nc, { ...options });
      const name = `${user}_${client.id}`;
      await jsm.streams.add({ name, subjects: [`in.${name}`] });
      await jsm.consumers.add(name, { durable_name: "c", ack_policy: client.AckPolicy.Explicit });
      const { domain } = await js.publish(`in.${name}`, "one");
      await js.publish(`in.${name}`, "two");
      const consumer = await jsm.jetstream().consumers.get(name, "c");
      const confirmed = await (await consumer.next())!.ackAck();
      const consumed = await take(await consumer.consume(), 1);
      await until(async () => (await consumer.info()).ack_floor.stream_seq === 2);
      const ordered = await take(await (await js.consumers.get(name)).consume(), 2);
      const stored = await (await js.streams.get(name)).getMessage({ seq: 2 });
      return [js.apiPrefix, domain, confirmed, consumed, ordered, stored!.string()];
    });
    expect(result).toEqual([prefix, "hub", true, [2], [1, 2], "two"]);
  });

  test("an unknown domain has no JetStream", async () => {
    const result = await onBoth(async (client) => {
      const nc = await client.connect({ servers: hub.url, user: "a", pass: "a" });
      return failure(client.jetstreamManager(nc, { domain: "elsewhere" }));
    });
    expect(result).toMatchObject({ error: "JetStreamNotEnabled" });
  });
});

describe("looking up", () => {
  test("fails alike for what is missing, misnamed or of the other kind", async () => {
    const result: any = await onBoth(async (client) => {
      const { js, stream, addConsumer } = await withStream(client, server);
      await addConsumer({ durable_name: "push", deliver_subject: "somewhere" });
      const actions = [
        () => js.consumers.get("NONE", "c"),
        () => js.consumers.get("NONE"),
        () => js.streams.get("NONE"),
        () => js.consumers.get(stream, "none"),
        () => js.consumers.get(stream, "a.b"),
        () => js.consumers.get(stream, "push"),
        () => js.consumers.getPushConsumer(stream, "c"),
        () => js.consumers.getBoundPushConsumer({} as any),
      ];
      return Promise.all(actions.map(failure));
    });
    expect(result[0].error).toBe("StreamNotFoundError");
    expect(result[3].error).toBe("ConsumerNotFoundError");
  });

  test("a consumer tells its kind and its info, and deletes itself", async () => {
    const result = await onBoth(async (client) => {
      const { consumer, publish, info } = await withStream(client, server);
      const c = await consumer();
      await publish(2);
      await until(async () => (await info()).num_pending === 2);
      const pending = [await c.info(true), await c.info(), await c.info(true)].map(
        (info) => info.num_pending,
      );
      const kinds = [client.isPullConsumer(c), client.isPushConsumer(c)];
      return [pending, kinds, await c.delete(), await failure(c.info())];
    });
    expect(result).toMatchObject([[0, 2, 2], [true, false], true, { error: "ConsumerNotFoundError" }]);
  });

  test("a stream gives its info and alternates, and deletes a message", async () => {
    const result = await onBoth(async (client) => {
      const { js, stream } = await withStream(client, server, { messages: 2 });
      const s = await js.streams.get(stream);
      const deleted = await s.deleteMessage(1);
      const counts = [await s.info(true), await s.info()].map((info) => info.state.messages);
      return [s.name === stream, deleted, counts, await s.alternates(), (await s.best()).name === stream];
    });
    expect(result).toEqual([true, true, [2, 1], [], true]);
  });
});

describe("the native path", () => {
  test("is at the end of every route to a consumer", async () => {
    const { js, jsm, stream, info, addConsumer } = await withStream(native, server, { messages: 20 });
    const push = async (name: string) =>
      (await addConsumer({ durable_name: name, deliver_subject: name })).name;
    const viaClient = await js.streams.get(stream);
    const routes: Record<string, () => unknown> = {
      get: () => js.consumers.get(stream, "c"),
      ordered: () => js.consumers.get(stream),
      fromInfo: async () => js.consumers.getConsumerFromInfo(await info()),
      push: async () => js.consumers.getPushConsumer(stream, await push("p1")),
      orderedPush: () => js.consumers.getPushConsumer(stream),
      bound: async () => js.consumers.getBoundPushConsumer({ deliver_subject: await push("p2") }),
      stream: () => viaClient.getConsumer("c"),
      streamOrdered: () => viaClient.getConsumer(),
      streamPush: async () => viaClient.getPushConsumer(await push("p3")),
      best: async () => (await viaClient.best()).getConsumer("c"),
      manager: () => jsm.jetstream().consumers.get(stream, "c"),
      managerStream: async () => (await jsm.streams.get(stream)).getConsumer("c"),
      there: async () => (await js.jetstreamManager()).jetstream().consumers.get(stream, "c"),
    };
    for (const [route, find] of Object.entries(routes)) {
      const consumer: any = await find();
      const { value } = await (await consumer.consume({ max_messages: 1 }))[Symbol.asyncIterator]().next();
      expect(value.ackSync, route).toBeTypeOf("function");
    }
  });

  test("is refused to a nats.js connection, with what to do instead", async () => {
    const nc = await official.connect({ servers: server.url });
    for (const error of [
      await failure(() => native.jetstream(nc)),
      await failure(native.jetstreamManager(nc)),
    ]) {
      expect(error).toBeInstanceOf(official.InvalidArgumentError);
      expect(error.message).toMatch(/connect\(\) of nats-native.*@nats-io\/jetstream/);
    }
  });

  test("is not needed by the official client, which runs on either connection", async () => {
    const result = await onBoth(async (client) => {
      const { nc, stream, allAcked } = await withStream(client, server, { messages: 6 });
      const js = official.jetstream(nc);
      const consumer = await js.consumers.get(stream, "c");
      const first = (await consumer.next())!;
      const confirmed = [await first.ackAck(), await first.ackAck()];
      const fetched = await collect(await consumer.fetch({ max_messages: 2 }), acked);
      const consumed = await take(await consumer.consume({ max_bytes: 4096 }), 3);
      await allAcked();
      const pushed = await take(await (await js.consumers.getPushConsumer(stream)).consume(), 6);
      return [confirmed, fetched, consumed, pushed.length];
    });
    expect(result).toEqual([[true, false], [2, 3], [4, 5, 6], 6]);
  });
});
