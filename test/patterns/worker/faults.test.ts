import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { setTimeout as sleep } from "node:timers/promises";
import { DeadLetterHeader, deferred, nanos, type ProcessOptions, type Worker } from "nats-native";
import { aroundEach, beforeAll, describe, expect, test } from "vitest";
import { collect } from "../../conformance/clients.js";
import {
  blockThread,
  cleanup,
  type Fixture,
  type NatsServer,
  scoped,
  startFixture,
  startServer,
  until,
} from "../../support/index.js";
import { never, numerically, range, setup } from "./setup.js";

let server: NatsServer;
beforeAll(async () => void (server = await startServer()));
aroundEach((run) => scoped(run));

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
  // A message of another consumer that nothing keeps alive shows how often ack_wait has passed.
  const control = await setup(server.url, { ackWait: 1500 });
  let deliveries = 0;
  await control.consumer.consume({ callback: () => void deliveries++ });
  for (const mine of runs) {
    const handler = async ({ seq }: { seq: number }) => {
      mine.push(seq);
      await until(() => deliveries > 1);
      if (seq === 1) blockThread(2000);
      await until(() => deliveries > 3);
    };
    await (await t.join()).consumer.process(handler, { concurrency: 3, prefetch: 0 });
  }
  await t.publish(...range(5));
  await control.publish("x");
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
    const count = ({ settlement }: any) => void (settlement === "nak" && naks++);
    subscribe("nats-native:settle", count);
    cleanup(() => unsubscribe("nats-native:settle", count));
    for (let restart = 1; restart <= 10; restart++) {
      await until(() => runs.length >= restart * 50, { interval: 1 });
      fleet.push(await start());
      const { nc, worker } = fleet.shift()!;
      if (restart % 2) await worker.stop();
      await nc.drain();
      returned += (await worker.stop()).returned;
    }
    await t.finished();
    expect(naks).toBe(returned);
    expect(returned).toBeGreaterThan(0);
    expect(runs.sort(numerically)).toEqual(range(1000).map((n) => n + 1));
    expect(await t.dead()).toEqual([]);
  },
);

test("a stop runs a waiting message that the server would not deliver again", async () => {
  const t = await setup(server.url, { max_deliver: 2 });
  await t.publish(1, 2, 3);
  for (const message of await collect(await t.consumer.fetch({ max_messages: 3 }))) message.nak();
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
  expect((await t.finished()).delivered.consumer_seq).toBe(6);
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

/** Starts one worker after another, each when the last has been killed, until `done`. Fails if one makes no progress. */
async function supervise(start: () => Fixture, done: (all: Fixture[]) => unknown) {
  const all = [start()];
  while (!(await done(all))) {
    const worker = all.at(-1)!;
    const { length } = worker.stdout;
    await until(() => worker.child.signalCode || worker.stdout.length > length || done(all));
    if (worker.child.signalCode) expect(all.push(start())).toBeLessThan(20);
  }
  return all;
}

// Not side by side with the others: it has no delivery to spare for a keep-alive that comes late.
test("under a tight max_deliver a killer gets its dead letter, and its neighbours run", async () => {
  const t = await setup(server.url, { ackWait: 300, max_deliver: 4 });
  await t.publish("a", "poison", "b");
  const all = await supervise(() => spawn(t.stream, { size: 3, deadLetter: t.deadLetter }), t.isFinished);
  expect((await t.dead()).map((letter) => letter.string())).toEqual(["poison"]);
  await until(() => new Set(printed(all, "end")).size === 2);
});

// Each starts up to ten processes in a row, and waits out ack_wait after each.
describe.concurrent("with a supervisor", { timeout: 180_000 }, () => {
  test("of two killers 1,500 apart in batches, only they are given up, whatever stops came before", async () => {
    const t = await setup(server.url, { ackWait: 300 });
    const jobs = range(2000).map((n) => (n % 1500 === 100 ? "poison" : `${n}`));
    await t.publish(...jobs);
    await t.redeliver(250, 21);
    const all = await supervise(() => spawn(t.stream, { size: 250, deadLetter: t.deadLetter }), t.isFinished);
    expect((await t.dead()).map(({ header }) => header.get(DeadLetterHeader.Sequence))).toEqual([
      "101",
      "1601",
    ]);
    await until(() => new Set(printed(all, "end")).size === 1998);
    expect(all.length - 1).toBeLessThanOrEqual(3 + 6);
  });

  test("without the permission to keep evidence, a killer is not given up, and there is a warning", async () => {
    const own = await startServer({
      config: `authorization { users: [{ user: admin, password: admin }
      { user: blind, password: blind, permissions: { publish: { deny: ["$JS.API.*.*.*.KV_nats_native_trials"] } } }] }
      no_auth_user: admin`,
    });
    const t = await setup(own.url, { ackWait: 200 });
    await t.publish("poison");
    await t.redeliver(1, 3);
    const start = () =>
      spawn(t.stream, { user: "blind", deadLetter: t.deadLetter } as ProcessOptions, own.url);
    const all = await supervise(start, ({ length }) => length > 5);
    expect(await t.dead()).toEqual([]);
    expect(all[0].stderr).toMatch(/cannot be given up .* the KV bucket nats_native_trials/);
  });

  // With the longer ack_wait, each new process is pulling at full width by the time the redeliveries come.
  test.each([
    { workers: 1, ackWait: 300 },
    { workers: 2, ackWait: 800 },
  ])(
    "a message that kills the process is dead-lettered, and its neighbours are not: %j",
    async ({ workers, ackWait }) => {
      const t = await setup(server.url, { ackWait });
      const jobs = ["0", "1", "poison", ...range(20).map((n) => `${n + 2}`)];
      await t.publish(...jobs);
      const all: Fixture[] = [];
      const isShort = () => all.filter(({ child }) => !child.signalCode).length < workers;
      while (!(await t.isFinished())) {
        if (isShort()) {
          all.push(
            spawn(t.stream, { concurrency: 4, prefetch: 12, maxAttempts: 2, deadLetter: t.deadLetter }),
          );
          jobs.push(`fresh${all.length}`);
          await t.publish(jobs.at(-1)!);
        }
        expect(all.length).toBeLessThan(20);
        await until(() => isShort() || t.isFinished());
      }
      const letters = (await t.dead()).map((letter) => [
        letter.string(),
        letter.header.get(DeadLetterHeader.Reason),
      ]);
      expect(letters).toEqual([["poison", "unsettled"]]);
      await until(() => new Set(printed(all, "end")).size === jobs.length - 1);
      expect(all.filter(({ child }) => child.signalCode).length).toBeLessThanOrEqual(8);
    },
  );
});
