import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { setTimeout as sleep } from "node:timers/promises";
import { DeadLetterHeader, deferred, nanos, type ProcessOptions, type Worker } from "nats-native";
import { beforeAll, expect, test } from "vitest";
import { HandBacks } from "../../../lib/patterns/worker/hand-backs.js";
import { collect } from "../../conformance/clients.js";
import {
  blockThread,
  cleanup,
  type Fixture,
  type NatsServer,
  startFixture,
  startProxy,
  startServer,
  until,
} from "../../support/index.js";
import { never, numerically, range, setup } from "./setup.js";

let server: NatsServer;
beforeAll(async () => void (server = await startServer()));

const spawn = (stream: string, options: ProcessOptions, url = server.url) =>
  startFixture(new URL("fixtures/worker.mjs", import.meta.url), {
    args: [url, stream, JSON.stringify(options)],
  });

const printed = (fixtures: Fixture[], word: string) =>
  fixtures.flatMap(({ stdout }) =>
    [...stdout.matchAll(new RegExp(`^${word} (.*)$`, "gm"))].map(([, job]) => job),
  );

test("two competing workers run each job once, with handlers three times as long as ack_wait", async () => {
  const t = await setup(server.url, { ackWait: 1500 });
  const runs: number[][] = [[], []];
  for (const mine of runs) {
    const handler = async ({ seq }: { seq: number }) => {
      mine.push(seq);
      await sleep(1500);
      if (seq === 1) blockThread(2000);
      await sleep(3000);
    };
    await (await t.join()).consumer.process(handler, { concurrency: 3, prefetch: 0 });
  }
  await t.publish(...range(5));
  expect((await t.finished()).delivered.consumer_seq).toBe(5);
  expect(runs.flat().sort(numerically)).toEqual([1, 2, 3, 4, 5]);
  expect(runs.map(({ length }) => length).sort()).toEqual([2, 3]);
});

test("without keep-alive, such a job does run twice", async () => {
  const t = await setup(server.url, { backoff: [nanos(100), nanos(60_000)], max_deliver: 10 });
  await t.publish("x");
  await t.consumer.process(({ redelivered }) => redelivered || never(), { concurrency: 2, keepAlive: false });
  expect((await t.finished()).delivered.consumer_seq).toBe(2);
});

test.each([1, 5])(
  "rolling restarts run each job once, and dead-letter none at maxAttempts %i",
  async (maxAttempts) => {
    const t = await setup(server.url);
    await t.publish(...range(1000));
    const runs: number[] = [];
    const start = async () => {
      const { nc, consumer } = await t.join();
      const options = { concurrency: 4, prefetch: 16, maxAttempts, deadLetter: t.deadLetter };
      return { nc, worker: await consumer.process(({ seq }) => runs.push(seq) && sleep(10), options) };
    };
    const fleet = [await start(), await start()];
    let returned = 0;
    // Not from the server's count of deliveries, which includes any that found their pull withdrawn.
    let naks = 0;
    // A worker that goes on naks too, to part messages that enough hand-backs have made suspects.
    const parted: number[] = [];
    let stopping;
    const count = ({ settlement, message }: any) => {
      if (settlement !== "nak") return;
      if (message.origin.core === stopping?.protocol) naks++;
      else parted.push(message.info.deliveryCount);
    };
    subscribe("nats-native:settle", count);
    cleanup(() => unsubscribe("nats-native:settle", count));
    for (let restart = 1; restart <= 10; restart++) {
      await until(() => runs.length >= restart * 50, { interval: 1 });
      fleet.push(await start());
      const { nc, worker } = fleet.shift()!;
      stopping = nc;
      if (restart % 2) await worker.stop();
      await nc.drain();
      returned += (await worker.stop()).returned;
    }
    await t.finished();
    expect(naks).toBe(returned);
    expect(parted.filter((delivery) => delivery <= Math.max(maxAttempts, 2))).toEqual([]);
    expect(returned).toBeGreaterThan(0);
    expect(runs.sort(numerically)).toEqual(range(1000).map((n) => n + 1));
    expect(await t.dead()).toEqual([]);
  },
);

test("a stop runs a waiting message that another hand-back would condemn", async () => {
  const t = await setup(server.url, { max_deliver: 2 });
  await t.publish(1, 2, 3);
  const gate = deferred<void>();
  const worker = await t.consumer.process(() => gate, {
    prefetch: 2,
    maxAttempts: 1,
    deadLetter: t.deadLetter,
  });
  await until(() => worker.stats().inFlight === 1 && worker.stats().waiting === 2);
  const stopped = worker.stop();
  gate.resolve();
  expect(await stopped).toEqual({ completed: 3, returned: 0, aborted: 0 });
  expect((await t.finished()).delivered.consumer_seq).toBe(3);
});

test("restarts that abort a job, however many, do not dead-letter it", async () => {
  const t = await setup(server.url);
  await t.publish("x");
  const start = (handler): Promise<Worker> =>
    t.consumer.process(handler, { maxAttempts: 3, deadLetter: t.deadLetter });
  for (let restart = 0; restart < 12; restart++) {
    const worker = await start(never);
    await until(() => worker.health().inFlight === 1);
    expect((await worker.stop({ timeout: 0 })).aborted).toBe(1);
  }
  await start(() => undefined);
  expect((await t.finished()).delivered.consumer_seq).toBe(13);
  expect(await t.dead()).toEqual([]);
});

test("a worker killed mid-job loses nothing, and only that job runs twice", async () => {
  const t = await setup(server.url, { ackWait: 800 });
  const jobs = [...range(10), "stuck", ...range(20).map((n) => n + 10)].map(String);
  await t.publish(...jobs);
  const options = { prefetch: 8, deadLetter: t.deadLetter };
  const victim = spawn(t.stream, options);
  await victim.printed("start stuck");
  await until(async () => (await t.info()).ack_floor.stream_seq === 10);
  const survivor = spawn(t.stream, options);
  await survivor.printed("end 29");
  victim.child.kill("SIGKILL");
  await t.finished();
  survivor.child.kill("SIGTERM");
  expect(await survivor.result()).toMatchObject({ status: 0, stderr: "" });
  expect(printed([victim, survivor], "start").sort()).toEqual([...jobs, "stuck"].sort());
  expect(printed([victim, survivor], "end").sort()).toEqual(jobs.toSorted());
  expect(await t.dead()).toEqual([]);
});

test("suspects that reach a worker together run one by one, while it holds nothing else", async () => {
  const proxy = await startProxy(server);
  const t = await setup(server.url, {}, { servers: proxy.url });
  await t.publish(1, 2, 3);
  // What two crashes would have left.
  const { consumer: crashed } = await t.join();
  const take = async () => {
    const taken = [];
    for await (const message of await crashed.fetch({ max_messages: 3 })) taken.push(message);
    return taken;
  };
  for (const message of await take()) message.nak();
  const held = await take();

  const runs: string[] = [];
  const gate = deferred<void>();
  const worker = await t.consumer.process(
    (message, { attempt }) => runs.push(`${message.string()}#${attempt}`) > 1 && gate,
    { concurrency: 8, maxAttempts: 2 },
  );
  await t.publish("before");
  await until(async () => (await t.info()).num_ack_pending === 3 && runs.length === 1);
  proxy.stall("toClient");
  for (const message of held) message.nak();
  await until(async () => (await t.info()).delivered.consumer_seq === 10);
  proxy.resume();

  await until(() => runs.length === 2);
  await t.publish("after");
  await until(async () => (await t.info()).num_pending === 1);
  expect(await t.info()).toMatchObject({ num_pending: 1, num_waiting: 0, delivered: { consumer_seq: 10 } });
  expect(worker.health().inFlight).toBe(1);
  gate.resolve();
  await t.finished();
  expect(runs.sort()).toEqual(["1#3", "2#4", "3#4", "after#1", "before#1"]);
});

test.each([
  { jobs: ["poison", "a", "b"], crashes: 1 },
  { jobs: ["a", "b", "poison"], crashes: 1 },
  { jobs: ["poison", "a", "poison"], crashes: 2 },
])("of $jobs, on their last trial in one worker, only poison is given up", async ({ jobs, crashes }) => {
  const proxy = await startProxy(server);
  const t = await setup(server.url, { ackWait: 1500 });
  await t.publish(...jobs);
  // What three crashes would have left.
  const take = () =>
    t.consumer.fetch({ max_messages: 3, keepAlive: true }).then((messages) => collect(messages));
  for (let crash = 0; crash < 2; crash++) for (const message of await take()) message.nak();
  const held = await take();

  const options = { concurrency: 8, maxAttempts: 2, deadLetter: t.deadLetter };
  const all = [spawn(t.stream, options, proxy.url)];
  await t.publish("before");
  await all[0].printed("end before");
  await until(() => /"batch":\d\d/.test(proxy.wire()));
  proxy.stall("toClient");
  for (const message of held) message.nak();
  await until(async () => (await t.info()).delivered.consumer_seq === 13);
  proxy.resume();

  await until(() => {
    if (all.at(-1)!.child.signalCode) all.push(spawn(t.stream, options));
    return t.isFinished();
  });
  expect((await t.dead()).map((letter) => letter.string())).toEqual(jobs.filter((job) => job === "poison"));
  expect(all).toHaveLength(crashes + 1);
});

test("poison that crashed on its last trial gets no other, although a neighbour ran before it returned", async () => {
  const t = await setup(server.url, { ackWait: 60_000 });
  await t.publish("a", "poison");
  const [neighbour, poison] = await collect(await t.consumer.fetch({ max_messages: 2 }));
  const on = (message, deliveries): any => ({ message, deliveries });
  const open = async () => {
    const record = new HandBacks(t.consumer as any, t.deadStream);
    await record.refresh();
    return record;
  };
  const crashed = await open();
  crashed.noteWaiting(on(poison, 4));
  crashed.noteWaiting(on(neighbour, 4));
  await crashed.recordRun(on(poison, 4));

  const restarted = await open();
  expect(restarted.mayHaveWaited(on(neighbour, 5))).toBe(true);
  await restarted.recordRun(on(neighbour, 5));
  expect(restarted.mayHaveWaited(on(poison, 5))).toBe(false);
  expect((await open()).mayHaveWaited(on(poison, 5))).toBe(false);
});

// With the longer ack_wait, each new process is pulling at full width by the time the redeliveries come.
test.each([
  { workers: 1, ackWait: 300 },
  { workers: 2, ackWait: 1200 },
])(
  "a message that kills the process is dead-lettered, and its neighbours are not: %j",
  async ({ workers, ackWait }) => {
    const t = await setup(server.url, { ackWait });
    const jobs = ["0", "1", "poison", ...range(20).map((n) => `${n + 2}`)];
    await t.publish(...jobs);
    const all: Fixture[] = [];
    await until(
      async () => {
        if (all.filter(({ child }) => !child.signalCode).length < workers) {
          all.push(
            spawn(t.stream, { concurrency: 4, prefetch: 12, maxAttempts: 2, deadLetter: t.deadLetter }),
          );
          jobs.push(`fresh${all.length}`);
          await t.publish(jobs.at(-1)!);
        }
        return t.isFinished();
      },
      { timeout: 50_000 },
    );
    const letters = (await t.dead()).map((letter) => [
      letter.string(),
      letter.header.get(DeadLetterHeader.Reason),
    ]);
    expect(letters).toEqual([["poison", "unsettled"]]);
    await until(() => new Set(printed(all, "end")).size === jobs.length - 1);
    expect(all.filter(({ child }) => child.signalCode).length).toBeLessThanOrEqual(4);
  },
);
