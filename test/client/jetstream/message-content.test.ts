import { inspect } from "node:util";
import * as officialJetStream from "@nats-io/jetstream";
import * as official from "@nats-io/transport-node";
import { beforeAll, describe, expect, it } from "vitest";
import { connect, headers, jetstream, JetStreamError } from "nats-native";
import { cleanup, startMockServer, startServer, until } from "../../support/index.js";
import { orders } from "./orders-fixture.js";

let server;
beforeAll(async () => {
  server = await startServer();
});

it("has the content and the metadata that nats.js reads from the same delivery", async () => {
  const { consumer, state, stream, subject, publish, jsm } = await orders(server);
  const sent = headers();
  sent.append("Trace", "a");
  sent.append("Trace", "b");
  await publish('{"total":"12 €"}', { headers: sent });
  await publish();
  await until(async () => (await state()).num_pending === 2);
  const message = await consumer.next();

  const reference = await official.connect({ servers: server.url });
  cleanup(() => reference.close());
  await jsm.consumers.add(stream, { durable_name: "other", ack_policy: "explicit" });
  const expected = await (await officialJetStream.jetstream(reference).consumers.get(stream, "other")).next();

  expect(message.info).toEqual({ ...expected.info, consumer: "billing" });
  for (const field of ["subject", "seq", "redelivered", "time", "timestamp", "timestampNanos"]) {
    expect(message[field], field).toEqual(expected[field]);
  }
  expect(message).toMatchObject({ subject, seq: 1, info: { pending: 1 } });
  expect(message.reply).toContain(`.${message.timestampNanos}.`);
  expect(message.headers.values("Trace")).toEqual(["a", "b"]);
  expect([message.string(), message.json()]).toEqual(['{"total":"12 €"}', { total: "12 €" }]);
});

it.each([0, 1, 127, 65_536, 1_000_000])("gives %i bytes as a Buffer", async (size) => {
  const { one } = await orders(server);
  const payload = Buffer.from(Array.from({ length: size }, (_, index) => index % 251));
  const { data, headers } = await one(payload);
  expect(Buffer.isBuffer(data)).toBe(true);
  expect(data.equals(payload)).toBe(true);
  expect(headers).toBeUndefined();
});

it("stays right after its ack, the close and a collection, and pins 64 KiB at most", async () => {
  const { js, consumer, nc, stream } = await orders(server, { consumer: { max_ack_pending: -1 } });
  const count = 3000;
  const indexes = Array.from({ length: count }, (_, index) => index);
  await Promise.all(indexes.map((index) => js.publish(`${stream}.${index}`, `order ${index}`)));
  const kept = [];
  for await (const message of await consumer.fetch({ max_messages: count })) {
    message.ack();
    kept.push(message);
  }
  await nc.close();
  gc();
  expect(kept.map((message) => [message.subject, message.string(), message.info.streamSequence])).toEqual(
    indexes.map((index) => [`${stream}.${index}`, `order ${index}`, index + 1]),
  );
  expect(Math.max(...kept.map(({ data }) => data.buffer.byteLength))).toBeLessThanOrEqual(65_536);
});

it("prints readably", async () => {
  const { one, subject } = await orders(server);
  const printed = inspect(await one("two widgets", { msgID: "id-7" }));
  for (const part of [
    "JsMsg {",
    `subject: '${subject}'`,
    "streamSequence: 1",
    "Nats-Msg-Id: id-7",
    "'two widgets'",
  ]) {
    expect(printed).toContain(part);
  }
  expect(printed.length).toBeLessThan(700);
});

describe("the ack subject", () => {
  async function deliveredWith(reply) {
    const mock = await startMockServer();
    const nc = await connect({ servers: mock.url });
    cleanup(() => nc.close());
    const info: any = { stream_name: "ORDERS", name: "billing", config: { ack_policy: "explicit" } };
    const next = jetstream(nc).consumers.getConsumerFromInfo(info).next();
    const client = await mock.client();
    const { sid } = await client.next("SUB");
    client.deliver({ subject: "orders.new", sid, reply, data: "x" });
    return { message: await next, client };
  }

  it.each([
    ["$JS.ACK.ORDERS.billing.2.70.30.1700000000123456789.5", "", ""],
    ["$JS.ACK.hub.HASH.ORDERS.billing.2.70.30.1700000000123456789.5", "hub", "HASH"],
    ["$JS.ACK._.HASH.ORDERS.billing.2.70.30.1700000000123456789.5.later", "", "HASH"],
  ])("%s parses, and takes the ack", async (reply, domain, account_hash) => {
    const { message, client } = await deliveredWith(reply);
    expect(message.info).toEqual({
      ...{ domain, account_hash, stream: "ORDERS", consumer: "billing", deliveryCount: 2, redelivered: true },
      ...{
        streamSequence: 70,
        deliverySequence: 30,
        timestampNanos: Number("1700000000123456789"),
        pending: 5,
      },
    });
    expect(message.timestampNanos).toBe(1700000000123456789n);
    expect(message.timestamp).toBe("2023-11-14T22:13:20.123Z");
    message.ack();
    expect(String((await client.next("PUB", ({ subject }) => subject === reply)).data)).toBe("+ACK");
  });

  it("gives a typed error if it is none", async () => {
    const { message } = await deliveredWith("$JS.ACK.ORDERS.billing.two.70.30.1.5");
    expect(message.string()).toBe("x");
    expect(() => message.info).toThrow(JetStreamError);
  });
});
