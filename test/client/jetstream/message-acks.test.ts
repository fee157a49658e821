import { beforeAll, describe, expect, it } from "vitest";
import {
  ClosedConnectionError,
  createInbox,
  InvalidArgumentError,
  InvalidSubjectError,
  liveObjects,
  RequestError,
  syncIterator,
  TimeoutError,
} from "nats-native";
import { startServer, startThreadedProxy, until } from "../../support/index.js";
import { orders } from "./orders-fixture.js";

let server;
beforeAll(async () => {
  server = await startServer();
});

const settled = (state) => until(async () => (await state()).num_ack_pending === 0);

function thrownBy(action) {
  try {
    action();
  } catch (error) {
    return error;
  }
  throw new Error("nothing was thrown");
}

describe("each kind of ack", () => {
  it("ack settles the message", async () => {
    const { one, acks, state } = await orders(server);
    const message = await one();
    expect((await state()).num_ack_pending).toBe(1);
    message.ack();
    expect(await acks()).toEqual(["+ACK"]);
    await settled(state);
    expect((await state()).ack_floor.stream_seq).toBe(1);
  });

  it("nak has it delivered again", async () => {
    const { one, acks, consumer } = await orders(server);
    (await one()).nak();
    const again = await consumer.next();
    expect([again.seq, again.redelivered, again.info.deliveryCount]).toEqual([1, true, 2]);
    expect(await acks()).toEqual(["-NAK"]);
  });

  it("nak with a delay has it delivered again no sooner", async () => {
    const { one, acks, consumer } = await orders(server);
    const message = await one();
    const before = performance.now();
    message.nak(299.5);
    expect((await consumer.next()).redelivered).toBe(true);
    expect(performance.now() - before).toBeGreaterThanOrEqual(299);
    expect(await acks()).toEqual(['-NAK {"delay":300000000}']);
  });

  it("working can repeat, and leaves the message open", async () => {
    const { one, acks, state } = await orders(server);
    const message = await one();
    message.working();
    message.working();
    expect(await acks()).toEqual(["+WPI", "+WPI"]);
    expect((await state()).num_ack_pending).toBe(1);
    expect(await message.ackAck()).toBe(true);
  });

  it.each([undefined, "bad\r\nPUB x 0\r\n\r\n"])(
    "term(%j) ends delivery, and its reason stays text",
    async (reason) => {
      const { one, acks, admin, stream, state } = await orders(server);
      const advisories = syncIterator(
        admin.subscribe(`$JS.EVENT.ADVISORY.CONSUMER.MSG_TERMINATED.${stream}.*`),
      );
      (await one()).term(reason);
      expect(await acks()).toEqual([reason ? `+TERM ${reason}` : "+TERM"]);
      const advisory: any = (await advisories.next()).json();
      expect([advisory.stream_seq, advisory.reason]).toEqual([1, reason?.trim()]);
      await settled(state);
    },
  );

  it("next acks, and has the following message sent to a subject", async () => {
    const { one, publish, nc, acks, state } = await orders(server);
    const message = await one("first");
    await publish("second");
    const inbox = createInbox();
    const following = syncIterator(nc.subscribe(inbox));
    message.next(inbox, { expires: 2000 });
    expect((await following.next()).string()).toBe("second");
    expect(await acks()).toEqual(['+NXT {"batch":1,"no_wait":false,"expires":2000000000}']);
    expect((await state()).ack_floor.stream_seq).toBe(1);
  });

  it.each(["ackAck", "ackSync"])("%s returns once the server has settled it", async (method) => {
    const { one, state } = await orders(server, { proxy: await startThreadedProxy(server) });
    expect(await (await one())[method]()).toBe(true);
    expect((await state()).num_ack_pending).toBe(0);
  });
});

describe("the first final ack wins", () => {
  const finals = {
    ack: [(message) => message.ack(), "+ACK"],
    ackAck: [(message) => message.ackAck(), "+ACK"],
    ackSync: [(message) => message.ackSync(), "+ACK"],
    nak: [(message) => message.nak(60_000), '-NAK {"delay":60000000000}'],
    term: [(message) => message.term(), "+TERM"],
    next: [(message) => message.next("nowhere"), '+NXT {"batch":1,"no_wait":false}'],
  } as const;

  it.each(Object.keys(finals))("after %s, nothing more is sent", async (first) => {
    const proxy = await startThreadedProxy(server, { record: true });
    const { one, acks } = await orders(server, { proxy });
    const message = await one();
    await finals[first][0](message);
    for (const [later] of Object.values(finals)) await later(message);
    message.working();
    expect([await message.ackAck(), message.ackSync()]).toEqual([false, false]);
    expect(await acks()).toEqual([finals[first][1]]);
  });
});

describe("confirmed acks", () => {
  it("10,000 at once take no thread", async () => {
    const { publish, consumer, state } = await orders(server, { consumer: { max_ack_pending: -1 } });
    for (let round = 0; round < 10; round++) await Promise.all(Array.from({ length: 1000 }, () => publish()));
    const messages = [];
    for await (const message of await consumer.fetch({ max_messages: 10_000 })) messages.push(message);

    const { threads } = liveObjects();
    const results = await Promise.all(messages.map((message) => message.ackAck({ timeout: 30_000 })));
    expect(results).toEqual(Array(10_000).fill(true));
    expect(liveObjects().threads).toBe(threads);
    expect(await state()).toMatchObject({ num_ack_pending: 0, ack_floor: { stream_seq: 10_000 } });
  });

  it("ackSync keeps its place among other commands", async () => {
    const proxy = await startThreadedProxy(server, { record: true });
    const { one, nc } = await orders(server, { proxy });
    const message = await one();
    await proxy.clear();
    for (let index = 0; index < 5000; index++) nc.publish("before", "x".repeat(200));
    message.ackSync({ timeout: 30_000 });
    nc.publish("after");
    await nc.flush();
    const sent = String(await proxy.wire("toServer")).match(/(?<=PUB )(before|after|\$JS\.ACK)/g);
    expect(sent).toEqual([...Array(5000).fill("before"), "$JS.ACK", "after"]);
  });

  it("time out when the server is silent", async () => {
    const proxy = await startThreadedProxy(server);
    const { one } = await orders(server, { proxy });
    const [first, second, third] = [await one(), await one(), await one()];
    await proxy.stall("toClient");
    await expect(first.ackAck({ timeout: 50 })).rejects.toThrow(TimeoutError);
    const error = thrownBy(() => second.ackSync({ timeout: 50 }));
    expect(error).toBeInstanceOf(TimeoutError);
    expect(error.natsStatus).toBe("NATS_TIMEOUT");
    expect(error).not.toHaveProperty("jsErrCode");
    await proxy.resume("toClient");
    expect(third.ackSync()).toBe(true);
  });

  it("find no responder once the consumer is deleted", async () => {
    const { one, consumer } = await orders(server, { proxy: await startThreadedProxy(server) });
    const [first, second] = [await one(), await one()];
    await consumer.delete();
    const errors = [await first.ackAck().catch((error) => error), thrownBy(() => second.ackSync())];
    for (const error of errors) {
      expect(error).toBeInstanceOf(RequestError);
      expect(error.isNoResponders()).toBe(true);
      expect(error).not.toHaveProperty("jsErrCode");
    }
    expect(errors[1].natsStatus).toBe("NATS_NO_RESPONDERS");
  });

  it("ackSync fails at once while disconnected, and its ack lands later", async () => {
    const { one, nc, proxy, state } = await orders(server, {
      connection: { reconnectTimeWait: 20, maxReconnectAttempts: -1 },
    });
    const message = await one();
    const statuses = syncIterator(nc.status());
    await proxy.refuse();
    await proxy.cut();
    while ((await statuses.next()).type !== "disconnect");
    const error = thrownBy(() => message.ackSync({ timeout: 600_000 }));
    expect(error).toBeInstanceOf(RequestError);
    expect(error.natsStatus).toBe("NATS_CONNECTION_DISCONNECTED");
    await proxy.accept();
    await settled(state);
  });
});

describe("after the end", () => {
  it("an ack lands although its consumer has stopped", async () => {
    const { publish, consumer, state } = await orders(server);
    await publish();
    const messages = await consumer.consume();
    let kept;
    for await (kept of messages) messages.stop();
    kept.ack();
    await settled(state);
  });

  it("an ack on a closed connection is harmless, and a confirmed one fails", async () => {
    const { one, nc, state } = await orders(server);
    const message = await one();
    await nc.close();
    for (const method of ["ack", "nak", "term", "working", "next"]) message[method]();
    await expect(message.ackAck()).rejects.toThrow(ClosedConnectionError);
    expect(() => message.ackSync()).toThrow(ClosedConnectionError);
    expect((await state()).num_ack_pending).toBe(1);
  });
});

it("refuses a bad argument by name, sends nothing, and leaves the message open", async () => {
  const { one, acks } = await orders(server);
  const message: any = await one();
  const calls: [string, () => unknown][] = [
    ...[-1, NaN, Infinity, "5", 5n, {}].map((delay): any => ["millis", () => message.nak(delay)]),
    ...[5, {}, Symbol(), "x".repeat(2 ** 20)].map((reason): any => ["reason", () => message.term(reason)]),
    ...[-1, NaN, "5"].map((timeout): any => ["timeout", () => message.ackAck({ timeout })]),
    ["timeout", () => message.ackSync({ timeout: -1 })],
    ["options", () => message.ackSync(5)],
    ["subject", () => message.next(5)],
    ["batch", () => message.next("inbox", { batch: -1 })],
    ["expires", () => message.next("inbox", { expires: NaN })],
  ];
  for (const [name, call] of calls) {
    const error = await (async () => call())().catch((thrown) => thrown);
    expect(error).toBeInstanceOf(InvalidArgumentError);
    expect(error.message).toContain(`'${name}'`);
  }
  for (const subject of ["a b", "a\r\nb", "a\0b"])
    expect(() => message.next(subject)).toThrow(InvalidSubjectError);
  expect(await acks()).toEqual([]);
  expect(await message.ackAck()).toBe(true);
});
