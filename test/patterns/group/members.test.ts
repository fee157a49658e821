import { ConsumerNotFoundError, deferred, InvalidArgumentError, nanos } from "nats-native";
import { expect, test } from "vitest";
import { startProxy, startServer, until } from "../../support/index.js";
import { open } from "../rig.js";
import { even, idle, it, key, logging, partitioned } from "./setup.js";

const server = await startServer({
  config: `no_auth_user: all, authorization { timeout: 60, users: [
    { user: all, password: p }
    { user: mute, password: p, permissions: { publish: { deny: "$KV.>" } } }
  ] }`,
});
const join = async ({ stream, consumers }, url = server.url, start = idle) =>
  (await open(url)).js.joinGroup(stream, consumers, start);

it("a batch worker's group sums its workers, and a member beyond the partitions stands by", async () => {
  const t = await partitioned(server.url, 2);
  const batches = (consumer) => consumer.processBatch(() => undefined, { wait: 1 });
  const first = await join(t, server.url, batches);
  expect(first.assignments()).toEqual(t.consumers);
  for (let key = 0; key < 20; key++) await t.js.publish(`${t.stream}.${key}`);
  await until(() => first.stats().completed === 20);
  const second = await join(t);
  const third = await join(t);
  await even([first, second], t.consumers);
  expect(third.health()).toMatchObject({ state: "standby", ready: true, oldest: 0 });
  expect(await first.stop()).toEqual({ completed: 0, returned: 0, aborted: 0 });
  expect([await first.closed(), first.health().state, first.stats().completed]).toEqual([
    undefined,
    "closed",
    20,
  ]);
  await even([second, third], t.consumers);
});

it("a member that is cut off keeps its share, is replaced, and joins again", async () => {
  const t = await partitioned(server.url, 4);
  const proxy = await startProxy(server, { record: false });
  const [near, far] = await Promise.all([join(t), join(t, proxy.url)]);
  await even([near, far], t.consumers);
  proxy.stall();
  await even([near], t.consumers);
  expect(far.assignments()).toHaveLength(2);
  proxy.resume();
  await even([near, far], t.consumers);
});

it("a member that was cut off for longer than ack_wait neither runs nor counts its old messages", async () => {
  const t = await partitioned(server.url, 1);
  await t.jsm.consumers.update(t.stream, "c0", { ack_wait: nanos(5000) });
  const proxy = await startProxy(server, { record: false });
  const publish = (name: string) => t.js.publish(`${t.stream}.${name}`);
  const upTo = (count: number) => Array.from({ length: count }, (_, n) => n + 1);
  const runs: number[] = [];
  const finish = deferred<void>();
  const note = ({ seq }) => runs.push(seq) && seq === 33 && finish;
  const start = (consumer) => consumer.process(note, { key, concurrency: 4, prefetch: 28 });
  const far = await join(t, proxy.url, start);
  await until(async () => (await t.jsm.consumers.info(t.stream, "c0")).num_waiting === 1);
  far.pause();
  await Promise.all(upTo(32).map((n) => publish("abcd"[n % 4])));
  await until(() => far.stats().waiting === 32);
  proxy.stall();

  const near = await join(t, server.url, start);
  await publish("a");
  await until(() => runs.includes(33), { timeout: 30_000 });
  far.resume();
  proxy.resume();
  // The older member gets its partition back, while the other still runs a message.
  await until(() => near.assignments().length === 0);
  await publish("a");
  await until(() => runs.length > 33 || (far.stats().waiting === 1 && far.health().state === "standby"));
  expect(runs).toEqual(upTo(33));
  finish.resolve();
  await until(() => far.stats().completed > 0);
  expect(runs).toEqual(upTo(34));
});

it("a lasting failure of the bucket is reported, also straight after a timeout", async () => {
  const t = await partitioned(server.url, 1);
  const proxy = await startProxy(server, { record: false });
  const { js, lines } = await logging(proxy.url);
  await js.joinGroup(t.stream, t.consumers, idle);
  proxy.stall();
  await until(() => lines.some((line) => /KV bucket.*timeout/.test(line)));
  const short = nanos(1000);
  await t.jsm.streams.update(`KV_groups_${t.stream}`, { max_age: short, duplicate_window: short });
  // An answer from before the update would make one good heartbeat.
  proxy.cut();
  proxy.resume();
  await until(() => lines.some((line) => line.includes("must have a 'max_age' of 4 s")));
});

it("a deleted bucket is recreated, and no partition moves", async () => {
  const t = await partitioned(server.url, 4);
  let starts = 0;
  const counted = (consumer) => (starts++, idle(consumer));
  const groups = await Promise.all([join(t, server.url, counted), join(t, server.url, counted)]);
  await even(groups, t.consumers);
  const before = starts;
  const bucket = `KV_groups_${t.stream}`;
  await t.jsm.streams.delete(bucket);
  await until(
    async () =>
      (await t.jsm.streams.info(bucket).then(
        ({ state }) => state.last_seq,
        () => 0,
      )) >= 12,
  );
  expect(starts).toBe(before);
});

it("a worker's fatal error closes the group with it", async () => {
  const t = await partitioned(server.url, 2);
  const group = await join(t);
  await t.jsm.consumers.delete(t.stream, "c1");
  expect(await group.closed()).toMatchObject({
    message: expect.stringMatching(/consumer (deleted|not found)/),
  });
  expect(group.assignments()).toEqual([]);
});

it("bad lists, a bad start and a missing permission are each named", async () => {
  const t = await partitioned(server.url, 3);
  const withList = (consumers) => join({ ...t, consumers });
  await expect(withList([])).rejects.toThrow("one or more names");
  await expect(withList(["c0", "c0"])).rejects.toThrow("has c0 twice");
  await expect(withList(["c0", "c.1"])).rejects.toThrow(InvalidArgumentError);
  await expect(withList(["c0", "c9"])).rejects.toThrow(ConsumerNotFoundError);
  await expect(join({ ...t, stream: "absent" })).rejects.toThrow("stream not found");
  await expect(join(t, server.url, () => undefined)).rejects.toThrow("'start' must return the worker");
  const { js } = await open(server.url, { user: "mute", pass: "p" });
  await expect(js.joinGroup(t.stream, t.consumers, idle)).rejects.toThrow(
    /Permissions Violation.*\$KV\.groups_/,
  );

  const running = await withList(["c1", "c0"]);
  await expect(withList(t.consumers)).rejects.toThrow("both have c0, and only one has c2");
  expect((await withList(["c2"])).assignments()).toEqual(["c2"]);
  expect(running.assignments()).toEqual(["c1", "c0"]);
});

test("an idle group of 32 members on 256 partitions asks in proportion to their sum", async () => {
  const t = await partitioned(server.url, 256, { storage: "memory" });
  const groups = await Promise.all(Array.from({ length: 32 }, () => join(t)));
  await even(groups, t.consumers);
  const writes = async () => (await t.jsm.streams.info(`KV_groups_${t.stream}`)).state.last_seq;
  const [before, start, written] = [await server.varz(), performance.now(), await writes()];
  await until(async () => (await writes()) >= written + 2 * groups.length, { interval: 250 });
  const after = await server.varz();
  const seconds = Math.ceil((performance.now() - start) / 1000) + 1;
  for (const count of ["in_msgs", "out_msgs"])
    expect(after[count] - before[count]).toBeLessThan(2 * seconds * (256 + 32));
});
