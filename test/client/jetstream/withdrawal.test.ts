import { setTimeout as sleep } from "node:timers/promises";
import { deferred } from "nats-native";
import { describe, expect, test } from "vitest";
import { collect, native, official } from "../../conformance/clients.js";
import { range, withStream } from "../../conformance/streams.js";
import { startLeafNode, startProxy, startServer, startSupercluster, until } from "../../support/index.js";
import { acksIn } from "./reading.js";

const [server, { hub }, { cluster, remote }] = await Promise.all([
  startServer(),
  startLeafNode(),
  startSupercluster(),
]);

/** Ten messages, and an `ack_wait` longer than a test, so that whatever comes again was handed back. */
const setup = { messages: 10, consumer: { ack_wait: 300e9 } };

async function otherWorker(at: { url: string }, stream: string, count: number) {
  const js = official.jetstream(await official.connect({ servers: at.url }));
  const consumer = await js.consumers.get(stream, "c");
  const messages = await consumer.fetch({ max_messages: count, expires: 5000 });
  return collect(messages, (message) => [message.seq, message.info.deliveryCount]);
}

/** Each acks the first message, and stops while it holds the other nine and has a pull open. */
const ways = {
  async break(consumer: any) {
    const messages = await consumer.consume();
    for await (const message of messages) {
      await until(() => messages.getReceived() === 10);
      message.ack();
      break;
    }
  },
  async "a worker's stop"(consumer: any) {
    let finish = () => {};
    const handler = () => new Promise<void>((resolve) => (finish = resolve));
    const worker = await consumer.process(handler, { prefetch: 20, maxAttempts: Infinity });
    await until(async () => (await consumer.info()).num_ack_pending === 10);
    const stopped = worker.stop();
    finish();
    await stopped;
  },
};

describe.each([
  ["on a lone server", server],
  ["on a server with a leaf node", hub],
  ["in a cluster with a gateway", cluster.nodes[0]],
  ["across a gateway", remote],
])("%s", (_, at) => {
  test("a break and a worker's stop hand back in order, at the cost of one delivery", async () => {
    const handedBack = Object.values(ways).map(async (leave) => {
      const { nc, stream, consumer } = await withStream(native, at, setup);
      await leave(await consumer());
      await nc.close();
      return otherWorker(at, stream, 9);
    });
    expect(await Promise.all(handedBack)).toEqual(Array(2).fill(range(2, 10).map((seq) => [seq, 2])));
  });
});

test("across a gateway, a message that is published just after a stop is not sent to no one", async () => {
  const { stream, consumer, publish, waiting } = await withStream(native, remote, { ...setup, messages: 0 });
  const messages = await (await consumer()).consume({ callback: () => {} });
  await waiting();
  const closed = messages.close();
  await publish();
  await closed;
  expect(await otherWorker(remote, stream, 1)).toEqual([[1, 2]]);
});

test("a worker's stop outlasts its pulls, though one from before a reconnect took some of their messages", async () => {
  const proxy = await startProxy(remote);
  const { stream, publish } = await withStream(native, remote, { ...setup, messages: 0 });
  const nc = await native.connect({
    servers: proxy.url,
    ignoreClusterUpdates: true,
    reconnectTimeWait: 10,
    reconnectJitter: 0,
    maxReconnectAttempts: -1,
  });
  const consumer = await native.jetstream(nc).consumers.get(stream, "c");
  const finish = deferred<void>();
  const worker = await consumer.process(() => finish, { prefetch: 0, concurrency: 10 });
  await nc.flush();
  // The pull after the outage ends this much later than the one before it.
  proxy.refuse();
  proxy.cut();
  await sleep(200);
  await proxy.accept();
  await until(async () => worker.health().ready && (await consumer.info()).num_waiting > 0);
  await Promise.all(range(1, 10).map(() => publish()));
  await until(() => worker.stats().inFlight === 10);

  const stopped = worker.stop();
  finish.resolve();
  await stopped;
  await publish();
  expect(await otherWorker(remote, stream, 1)).toEqual([[11, 1]]);
});

test("the pull of another worker is not taken for its own, and waited out", async () => {
  const proxy = await startProxy(server);
  const { nc, stream, consumer, waiting } = await withStream(native, proxy, setup);
  const messages = await (await consumer()).consume();
  let other;
  for await (const message of messages) {
    other = otherWorker(server, stream, 9);
    await waiting(2);
    message.ack();
    proxy.clear();
    break;
  }
  await nc.flush();
  expect(
    proxy
      .wire()
      .match(/CONSUMER\.INFO|UNSUB|-NAK/g)
      ?.slice(0, 4),
  ).toEqual([...["CONSUMER.INFO", "UNSUB", "CONSUMER.INFO", "-NAK"]]);
  expect(await other).toHaveLength(9);
});

test.each(["close", "drain"] as const)("the connection's %s sends the naks that wait", async (way) => {
  const proxy = await startProxy(remote);
  const { nc, consumer } = await withStream(native, proxy, setup);
  const messages = await (await consumer()).consume();
  const iterator = messages[Symbol.asyncIterator]();
  await iterator.next();
  await until(() => messages.getReceived() === 10);
  void iterator.return!();
  await nc[way]();
  expect(acksIn(proxy.wire())).toEqual(range(2, 10).map((seq) => `${seq} -NAK`));
});
