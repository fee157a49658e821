import { createHash } from "node:crypto";
import { Kvm } from "@nats-io/kv";
import { deferred, nanos } from "nats-native";
import { expect, test, vi } from "vitest";
import { assign } from "../../../lib/patterns/group/assignment.js";
import { cleanup, startServer, until } from "../../support/index.js";
import { even, idle, it, key, logging, namesOf, partitionedStream } from "./setup.js";

const server = await startServer({
  config: `no_auth_user: roomy, authorization { timeout: 60 }, accounts {
    ROOMY { users: [{ user: roomy, password: p }], jetstream: enabled }
    SMALL { users: [{ user: small, password: p }], jetstream { max_mem: 0, max_file: 256KB } }
  }`,
});
const books = { name: "books" };
const join = async ({ stream }, start = idle) =>
  (await logging(server.url)).js.joinGroup(stream, books, start);
const keysOf = async ({ jsm, stream }) =>
  Object.keys((await jsm.streams.info(`KV_groups_${stream}`, { subjects_filter: ">" })).state.subjects ?? {});

it("a pause covers the workers that a member gains later, however long their start takes", async () => {
  const t = await partitionedStream(server.url, 2);
  let handled = 0;
  let slow = false;
  const [first, second] = await Promise.all([
    join(t, async (consumer) => {
      const worker = await consumer.process(() => handled++, { key });
      if (slow)
        await until(
          () => worker.stats().waiting + worker.stats().completed > 0 || worker.health().pending > 0,
        );
      return worker;
    }),
    join(t),
  ]);
  await even([first, second], namesOf("books", 2));
  slow = true;
  first.pause();
  await second.stop();
  await t.publish(20);
  await even([first], namesOf("books", 2));
  const paused = { state: "paused", ready: false };
  expect(first.health()).toMatchObject({ ...paused, partitions: { "books-0": paused, "books-1": paused } });
  expect(handled).toBe(0);
  first.resume();
  await until(() => handled === 20);
  expect(first.health()).toMatchObject({ state: "running", ready: true });
});

it("the group's state is that of its worst partition", async () => {
  const t = await partitionedStream(server.url, 2);
  await (await join(t)).stop();
  await t.publish(20);
  const taken = await (await t.js.consumers.get(t.stream, "books-1")).next();
  const group = await join(t);
  const health = await until(() => {
    const health = group.health();
    const { "books-0": free, "books-1": blocked } = health.partitions;
    return free?.state === "running" && blocked?.state === "standby" && health;
  });
  expect(health.state).toBe("standby");
  taken!.ack();
  await until(() => group.stats().completed === 19 && group.health().state === "running");
});

it("an assigned partition without a worker is not healthy", async () => {
  const t = await partitionedStream(server.url, 2);
  let gate: Promise<void> | undefined;
  const [first, second] = await Promise.all([
    join(t, async (consumer) => (await gate, idle(consumer))),
    join(t),
  ]);
  await even([first, second], namesOf("books", 2));
  const [moving] = second.assignments();
  const open = (gate = deferred<void>());
  await second.stop();
  await until(() => first.health().partitions[moving]);
  const stalled = { state: "stalled", ready: false };
  expect(first.health()).toMatchObject({ ...stalled, partitions: { [moving]: stalled } });
  open.resolve();
  await until(() => first.health().ready);
});

it("a start that throws after creating its worker leaves none running", async () => {
  const t = await partitionedStream(server.url, 1);
  let worker;
  const start = async (consumer) => {
    worker = await idle(consumer);
    throw new Error("no database");
  };
  await expect(join(t, start)).rejects.toThrow("no database");
  expect(worker.health().state).toBe("closed");
});

it("replicas that die as they start take nothing from a member", async () => {
  const t = await partitionedStream(server.url, 6);
  const group = await join(t);
  // A member whose key has expired, as on a machine that stalls, is not there for a newcomer to wait for.
  await t.jsm.streams.update(`KV_groups_${t.stream}`, { max_age: nanos(600_000) });
  const before = await until(async () => {
    const keys = await keysOf(t);
    return keys.length === 2 && keys;
  });
  await even([group], namesOf("books", 6));
  for (let crashes = 0; crashes < 3; crashes++) {
    const { nc, js } = await logging(server.url, { inboxPrefix: "newcomer" });
    // It dies before the answer to its second reading, so it has not stayed long however slow the machine is.
    let readings = 0;
    nc.subscribe(`$JS.API.STREAM.INFO.KV_groups_${t.stream}`, {
      callback: (_, { reply }) => void (reply?.startsWith("newcomer.") && ++readings === 2 && nc.close()),
    });
    await expect(js.joinGroup(t.stream, books, idle)).rejects.toThrow(/closed/);
    expect([await keysOf(t), group.assignments()]).toEqual([before, namesOf("books", 6)]);
  }
});

it("on a full account, a survivor takes over, and a replica can still join", async () => {
  const login = { user: "small", pass: "p" };
  const t = await partitionedStream(server.url, 2, {}, login);
  const other = await logging(server.url, login);
  // What the other member holds when it dies comes back after `ack_wait` at the latest.
  const options = { ...books, config: { ack_wait: nanos(5000) } };
  const groups = await Promise.all([t, other].map(({ js }) => js.joinGroup(t.stream, options, idle)));
  await even(groups, namesOf("books", 2));
  groups[1].pause();
  let stored = 0;
  for (const size of [8192, 0]) {
    const publish = () => t.js.publish(`${t.stream}.${stored}`, new Uint8Array(size));
    const unlessFull = (error) => void expect(error.message).toMatch(/limits/);
    while (await publish().catch(unlessFull)) stored++;
  }
  // The room that expired keys leave is taken too.
  const filling = setInterval(() => t.nc.publish(`${t.stream}.0`), 20);
  cleanup(() => clearInterval(filling));
  const refusal = /cannot write to the KV bucket groups_.*, which lists the members of groups: .*limits/;
  await until(() => t.lines.some((line) => refusal.test(line)));
  await other.nc.close();
  await even([groups[0]], namesOf("books", 2));
  await until(() => groups[0].stats().completed >= stored);

  await groups[0].stop();
  await even([await t.js.joinGroup(t.stream, books, idle)], namesOf("books", 2));
});

it("shares a group with a member of release 0.2, by the bucket's format 1", async () => {
  const t = await partitionedStream(server.url, 6);
  const consumers = namesOf("books", 6);
  const definition = JSON.stringify({ stream: t.stream, consumers });
  const prefix = `v1.${createHash("sha256").update(definition).digest("hex").slice(0, 16)}`;
  const bucket = `groups_${t.stream}`;
  // What that release creates and writes.
  await t.jsm.streams.add({
    name: `KV_${bucket}`,
    subjects: [`$KV.${bucket}.>`],
    max_msgs_per_subject: 1,
    max_age: nanos(4000),
    discard: "new",
    allow_rollup_hdrs: true,
  });
  const kv = await new Kvm(t.nc).open(bucket);
  const old = "1700000000000-3b241101-e2bb-4255-8caf-4136c566a962";
  const renew = () => t.nc.publish(`$KV.${bucket}.${prefix}.member.${old}`);
  const renewing = setInterval(renew, 1000);
  cleanup(() => clearInterval(renewing));
  renew();

  const group = await t.js.joinGroup(t.stream, books, idle);
  const [own, ...others] = (await keysOf(t)).filter((subject) => !subject.endsWith(old));
  const id = own.slice(`$KV.${bucket}.${prefix}.member.`.length);
  expect([own, others]).toEqual([`$KV.${bucket}.${prefix}.member.${id}`, []]);
  expect(id).toMatch(/^\d{13}-[\da-f-]{36}$/);
  const owners = assign(consumers, [old, id]);
  expect(group.assignments()).toEqual(consumers.filter((name) => owners.get(name) === id));

  clearInterval(renewing);
  await kv.put(`${prefix}.left.${old}`, "");
  await even([group], consumers);
  expect((await kv.get(`${prefix}.definition`))?.string()).toBe(definition);
  await group.stop();
  expect(await keysOf(t)).toContain(`$KV.${bucket}.${prefix}.left.${id}`);
});

test("a partition that moves lets its handlers finish, and its key waits for them", async () => {
  const t = await partitionedStream(server.url, 2);
  const finish = deferred<void>();
  const signals: AbortSignal[] = [];
  const long = (_, { signal }) => (signals.push(signal), finish);
  const first = await join(t, (consumer) =>
    consumer.process(long, { key, concurrency: 8, timeout: 300_000 }),
  );
  await t.publish(8);
  await until(() => signals.length === 8);
  await t.publish(8);

  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"], shouldAdvanceTime: true });
  cleanup(() => void vi.useRealTimers());
  const second = await join(t);
  await even([first, second], namesOf("books", 2));
  vi.advanceTimersByTime(35_000);
  await t.nc.flush();
  expect(signals.filter(({ aborted }) => aborted)).toEqual([]);
  expect([first.health().inFlight, second.stats().completed]).toEqual([8, 0]);
  finish.resolve();
  await until(() => first.stats().completed + second.stats().completed === 16);
  expect(second.stats().completed).toBeGreaterThan(0);
});
