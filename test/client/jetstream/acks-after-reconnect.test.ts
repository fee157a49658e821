import { AckPolicy } from "@nats-io/jetstream";
import { describe, expect, test } from "vitest";
import { collect, failure, native, official, watch } from "../../conformance/clients.js";
import { notified, withStream } from "../../conformance/streams.js";
import { startProxy, startServer, startThreadedProxy, until } from "../../support/index.js";
import { acksIn, eager } from "./reading.js";

const server = await startServer();

/** Five unsettled messages in hand, and a connection that is down until `reconnect()`. */
async function disconnected(options: object = {}) {
  const proxy = await startProxy(server);
  const setup = await withStream(native, proxy, { messages: 5, connection: eager });
  const held = await collect(await (await setup.consumer()).fetch({ max_messages: 5, ...options }));
  const status = watch(setup.nc.status());
  proxy.refuse();
  proxy.cut();
  await until(() => status.some(({ type }) => type === "disconnect"));
  proxy.clear();
  const reconnect = async () => {
    await proxy.accept();
    await until(() => status.some(({ type }) => type === "reconnect"));
  };
  return { ...setup, proxy, held, reconnect };
}

/** Another stream of the same name, whose consumer waits for acks of the same sequences. */
async function remake(stream: string, meanwhile?: () => Promise<void>) {
  const jsm = await official.jetstreamManager(await official.connect({ servers: server.url }));
  await jsm.streams.delete(stream);
  await meanwhile?.();
  await jsm.streams.add({ name: stream, subjects: [stream] });
  await jsm.consumers.add(stream, { durable_name: "c", ack_policy: AckPolicy.Explicit });
  for (let i = 0; i < 5; i++) await jsm.jetstream().publish(stream);
  await collect(await (await jsm.jetstream().consumers.get(stream, "c")).fetch({ max_messages: 5 }));
}

describe("acks issued while disconnected", () => {
  test("are sent after the reconnect, each kind and in order", async () => {
    const { held, proxy, reconnect, info } = await disconnected();
    held[0].ack();
    held[1].nak(60_000);
    held[2].term("bad");
    held[3].working();
    const confirmed = held[4].ackAck({ timeout: 30_000 });
    await reconnect();
    expect(await confirmed).toBe(true);
    const sent = acksIn(proxy.wire()).map((ack) => ack.replace(/ \{.*/, ""));
    expect(sent).toEqual(["1 +ACK", "2 -NAK", "3 +TERM bad", "4 +WPI", "5 +ACK"]);
    await until(async () => (await info()).num_ack_pending === 2);
  });

  test("are sent by a close that follows the reconnect at once", async () => {
    const { nc, held, proxy, reconnect } = await disconnected();
    for (const message of held) message.ack();
    await reconnect();
    await nc.close();
    expect([await nc.closed(), acksIn(proxy.wire()).length]).toEqual([undefined, 5]);
  });

  test("are waited for by a drain", async () => {
    const { nc, held, proxy } = await disconnected();
    for (const message of held) message.ack();
    const drained = nc.drain();
    await proxy.accept();
    await drained;
    expect(acksIn(proxy.wire())).toHaveLength(5);
  });

  test("are waited for by a flush that was issued before the reconnect", async () => {
    const { nc, held, proxy } = await disconnected();
    // A dial that is held up, and so does not fail the flush.
    const accepted = proxy.connections().accepted;
    proxy.stall();
    await proxy.accept();
    await until(() => proxy.connections().accepted > accepted);
    for (const message of held) message.ack();
    const flushed = nc.flush();
    proxy.resume();
    await flushed;
    expect(acksIn(proxy.wire())).toHaveLength(5);
  });

  test("are counted by a close that comes first", async () => {
    const { nc, held } = await disconnected();
    for (const message of held) message.ack();
    await nc.close();
    expect(await nc.closed()).toMatchObject({ name: "UnsentError", acks: 5 });
  });

  test("ask nothing of the JetStream API with bind", async () => {
    const { held, proxy, reconnect } = await disconnected({ bind: true });
    const confirmed = held[0].ackAck({ timeout: 30_000 });
    await reconnect();
    expect(await confirmed).toBe(true);
    expect(proxy.wire()).not.toContain("$JS.API");
  });
});

describe("an ack for a stream that has been made again", () => {
  test("is dropped, whether issued before or after the reconnect", async () => {
    const { nc, stream, held, proxy, reconnect, info } = await disconnected();
    held[0].ack();
    held[1].term();
    const refused = failure(held[2].ackAck({ timeout: 30_000 }));
    await remake(stream);
    await reconnect();
    held[3].ack();
    expect((await refused).message).toMatch(/made again/);
    held[4].ack();
    await nc.flush();
    expect([acksIn(proxy.wire()), (await info()).num_ack_pending]).toEqual([[], 5]);
  });

  test("is dropped without any disconnect, once the session has heard of the deletion", async () => {
    const { nc, stream, consumer, info } = await withStream(native, server, { messages: 1 });
    const held: any[] = [];
    const messages = await (await consumer()).consume({ callback: (message) => void held.push(message) });
    const events = watch(messages.status());
    await until(() => held.length === 1);
    await remake(stream, async () => {
      await notified(events, "consumer_deleted");
      await messages.close();
    });
    held[0].ack();
    await nc.flush();
    expect((await info()).num_ack_pending).toBe(5);
  });
});

describe("ackSync of a message from before a reconnect", () => {
  async function reconnected(meanwhile: (stream: string) => Promise<void>) {
    const proxy = await startThreadedProxy(server);
    const setup = await withStream(native, proxy, { messages: 1, connection: eager });
    const [held] = await collect(await (await setup.consumer()).fetch({ max_messages: 1 }));
    const status = watch(setup.nc.status());
    await proxy.refuse();
    await proxy.cut();
    await meanwhile(setup.stream);
    await proxy.accept();
    await until(() => status.some(({ type }) => type === "reconnect"));
    return { ...setup, held };
  }

  test("is confirmed", async () => {
    const { held, info } = await reconnected(async () => {});
    expect([held.ackSync(), (await info()).num_ack_pending]).toEqual([true, 0]);
  });

  test("is refused if its stream has been made again", async () => {
    const { held, info } = await reconnected(remake);
    expect(() => held.ackSync()).toThrow(/made again/);
    expect((await info()).num_ack_pending).toBe(5);
  });
});
