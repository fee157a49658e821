// A key never goes back: after any fault it ends on its newest message.
import { setTimeout as sleep } from "node:timers/promises";
import { deferred, type Msg } from "nats-native";
import { describe, expect, test } from "vitest";
import { FinishedSequences } from "../../../lib/patterns/worker/order/finished.js";
import { collect } from "../../conformance/clients.js";
import { blockThread, scoped, startProxy, startServer, until, unusedPort } from "../../support/index.js";
import { bySubject, range, setup } from "./setup.js";

const server = await startServer();
const RECONNECTING = { reconnectTimeWait: 20, maxReconnectAttempts: -1 };
const upTo = (count: number) => range(count).map((n) => n + 1);

describe.concurrent("a replica that was out of reach for longer than ack_wait", () => {
  test.each([
    { fault: "refused", idle: false },
    { fault: "silent", idle: false },
    { fault: "silent", idle: true },
  ])("runs none of its old messages ($fault connection, idle: $idle)", ({ fault, idle }) =>
    scoped(async () => {
      const proxy = await startProxy(server, { record: false });
      const t = await setup(server.url, { ackWait: 1000 }, { servers: proxy.url, ...RECONNECTING });
      const runs: number[] = [];
      const note = ({ seq }) => void runs.push(seq);
      const first = await t.consumer.process(note, { key: bySubject, concurrency: 32, prefetch: 0 });
      await until(async () => (await t.info()).num_waiting === 1);
      if (idle) proxy.stall();
      else first.pause();
      await t.publish(...range(32).map((n) => "abcd"[n % 4]));
      await until(async () => {
        if (idle) return (await t.info()).num_ack_pending === 32;
        // If the server is slow, a lapse can cost deliveries even now, and a paused worker asks for no others.
        first.resume();
        first.pause();
        return first.stats().waiting === 32;
      });
      if (fault === "silent") proxy.stall();
      else await proxy.refuse();
      if (fault === "refused") proxy.cut();
      // After such a lapse the second gets the messages at once, so its work does not show that ack_wait has passed.
      const ackWait = sleep(1000);

      const second = await (await t.join()).consumer.process(note, { key: bySubject });
      await until(() => second.stats().completed === 32);
      await Promise.all([second.stop(), ackWait]);
      first.resume();
      if (fault === "silent") proxy.resume();
      else await proxy.accept();
      await t.publish("a");
      await until(() => runs.includes(33));
      expect(runs).toEqual(upTo(33));
    }),
  );

  test("goes on, in order, if it is the only one", () =>
    scoped(async () => {
      const proxy = await startProxy(server, { record: false });
      const t = await setup(server.url, { ackWait: 600 }, { servers: proxy.url, ...RECONNECTING });
      await t.publish(...Array(20).fill("a"));
      const gate = deferred<void>();
      const runs: number[] = [];
      const worker = await t.consumer.process(({ seq }) => runs.push(seq) && gate, { key: bySubject });
      await until(() => worker.stats().waiting === 19);
      proxy.stall();
      await until(() => worker.health().state === "stalled");
      proxy.resume();
      await until(async () => (await t.info()).num_redelivered === 20);
      gate.resolve();
      await t.finished();
      expect(runs).toEqual(upTo(20));
    }));
});

test("a handler that blocks the thread for longer than ack_wait costs no delivery", async () => {
  const t = await setup(server.url, { ackWait: 900 });
  await t.publish("a", "a", "a");
  await t.consumer.process(({ seq }) => seq === 2 && blockThread(1100), { key: bySubject });
  expect((await t.finished()).delivered.consumer_seq).toBe(3);
});

test("messages whose acks were lost are acked unseen, and a consumer that is recreated replays", async () => {
  const proxy = await startProxy(server, { record: false });
  const t = await setup(server.url, { ackWait: 1500 }, { servers: proxy.url, ...RECONNECTING });
  await t.publish(...Array(20).fill("a"));
  const gates = [deferred<void>(), deferred<void>()];
  const runs: number[] = [];
  const worker = await t.consumer.process(({ seq }) => runs.push(seq) && gates[seq <= 10 ? 0 : 1], {
    key: bySubject,
    abort_on_missing_resource: false,
  });
  await until(() => worker.stats().waiting === 19);
  proxy.stall("toServer");
  gates[0].resolve();
  await until(() => worker.stats().completed === 10);
  // Acks that the addon has yet to write would be sent again.
  await sleep(50);
  proxy.cut();
  proxy.resume();
  gates[1].resolve();
  expect((await t.finished()).delivered.consumer_seq).toBeGreaterThanOrEqual(30);
  expect(runs.splice(0)).toEqual(upTo(20));

  const { config } = await t.info();
  await t.jsm.consumers.delete(t.stream, "work");
  await t.jsm.consumers.add(t.stream, config);
  await t.finished();
  expect(runs).toEqual(upTo(20));
});

test("finished sequences are forgotten below the floor and from a reset on, and never invented", () => {
  const finished = new FinishedSequences();
  const added = [1, 29, 30, 31, 95, 2 ** 40, 2 ** 40 + 1];
  for (const seq of added) finished.add(seq);
  const known = () => [...range(200), 2 ** 40 - 1, 2 ** 40, 2 ** 40 + 1].filter((seq) => finished.has(seq));
  expect(known()).toEqual(added);
  finished.forgetThrough(30);
  finished.forgetFrom(2 ** 40 + 1);
  expect(known()).toEqual([30, 31, 95, 2 ** 40]);
  finished.forgetFrom(31);
  expect(known()).toEqual([30]);
});

test.each([0, 31_000])(
  "a held message that the stream has removed does not cancel out one that is elsewhere (%i more removed)",
  async (more) => {
    const proxy = await startProxy(server);
    const t = await setup(
      server.url,
      { ackWait: 600_000 },
      { servers: proxy.url },
      { max_msgs_per_subject: 2 },
    );
    const filter_subjects = [..."ab"].map((key) => `${t.stream}.${key}`);
    await t.jsm.consumers.update(t.stream, "work", { filter_subjects });
    await t.publish("a1");
    const elsewhere = await t.consumer.next();
    for (const _ of range(more)) t.nc.publish(`${t.stream}.x`);
    await t.nc.flush();
    const runs: string[] = [];
    const worker = await t.consumer.process((message) => runs.push(message.string()), { key: bySubject });
    await t.publish("a2", "b1", "b2");
    await until(() => worker.stats().waiting === 3);
    await t.publish("b3");
    // Three also wait before b3 has arrived, and b1 may run if the worker has not noticed its removal.
    await until(() => proxy.wire("toClient").includes("\r\nb3\r\n"));
    await t.nc.flush();
    await until(() => runs.length > 0 || worker.stats().waiting === 3);
    expect(runs).toEqual([]);
    elsewhere!.nak();
    await until(() => runs.length === 4);
    expect(runs).toEqual(["a1", "a2", "b2", "b3"]);
  },
);

// With a leafnodes port the server serves a pull that no one listens to. Older servers then count the next delivery
// of that message as its first.
test("messages that went to a dead replica's pull keep their order", async () => {
  const own = await startServer({ config: `leafnodes { listen: "127.0.0.1:${await unusedPort()}" }` });
  const t = await setup(own.url, { max_ack_pending: 1 });
  const pull = (reply: string) =>
    t.nc.publish(`$JS.API.CONSUMER.MSG.NEXT.${t.stream}.work`, '{"batch":1,"expires":5000000000}', { reply });
  await t.publish("first", "a1", "a2", "a3", "a4");
  const first = await t.consumer.next();
  // Two pulls wait at the limit and are then served together: a1 reaches no one, and a2 another client.
  const elsewhere: Msg[] = [];
  t.nc.subscribe("alive", { callback: (_, message) => void elsewhere.push(message) });
  const dead = t.nc.subscribe("dead");
  for (const reply of ["dead", "alive"]) pull(reply);
  await until(async () => (await t.info()).num_waiting === 2);
  await dead.drain();
  await t.jsm.consumers.update(t.stream, "work", { max_ack_pending: 100 });
  await first!.ackAck();
  await until(() => elsewhere.length === 1);

  const runs: string[] = [];
  const worker = await t.consumer.process((message) => runs.push(message.string()), { key: bySubject });
  await until(
    () =>
      worker.stats().completed === 3 || (worker.stats().waiting > 0 && worker.health().state === "standby"),
  );
  elsewhere[0].respond("-NAK");
  await t.finished();
  expect(runs).toEqual(["a1", "a2", "a3", "a4"]);
});

test("a worker that waits alone spends no delivery, and says what it waits for", async () => {
  const t = await setup(server.url, { ackWait: 600 });
  await t.publish("a", "a", "a");
  const [first] = await collect(await t.consumer.fetch({ max_messages: 1 }));
  first.nak(600_000);
  const counts: number[] = [];
  const worker = await t.consumer.process(({ info }) => counts.push(info.deliveryCount), { key: bySubject });
  await until(() => t.log.some((line) => line.includes("for 1 unsettled messages after sequence 0")));
  expect(worker.health().state).toBe("standby");
  await t.nc.request(first.reply, "+ACK");
  await t.finished();
  expect(counts).toEqual([1, 1]);
});
