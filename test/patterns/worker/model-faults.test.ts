// The three rules, checked from a ledger, under random kill -9, overlapping replicas, elections, short and long cuts,
// lost acks, removed messages, killers, runs of bad messages, a key that is stuck, and outages in which handlers only
// throw. MODEL_SEEDS=20 runs more seeds.
import { appendFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import fc from "fast-check";
import { DeadLetterHeader } from "nats-native";
import { describe, expect, test } from "vitest";
import { type Fixture, scoped, startCluster, startProxy, startServer, until } from "../../support/index.js";
import { fleet, goingBack, outOfOrder } from "./replicas.js";
import { range, setup } from "./setup.js";

const [server, cluster] = await Promise.all([startServer(), startCluster({ advertise: false })]);
const SEEDS = range(Number(process.env.MODEL_SEEDS ?? 1));
const ACTIONS = [
  "kill",
  "kill",
  "deploy",
  "deploy",
  "election",
  "cut",
  "long cut",
  "lost acks",
  "removal",
  "outage",
];
const ACK_WAIT = 1000;
const BACKOFF = 10;
const BAD_RUN = 4;
const PER_STEP = 60;

const plan = fc.record({
  steps: fc.shuffledSubarray(ACTIONS, { minLength: 10 }),
  pauses: fc.array(fc.nat(40), { minLength: 10, maxLength: 10 }),
  keys: fc.array(fc.constantFrom(..."abcsx"), { minLength: 10 * PER_STEP, maxLength: 10 * PER_STEP }),
  killer: fc.nat(10 * PER_STEP - 1),
  run: fc.nat(10 * PER_STEP - BAD_RUN),
  unparsable: fc.array(fc.nat(10 * PER_STEP - 1), { minLength: 3, maxLength: 3 }),
});
const cases = ["keyed", "batches", "keyed batches"].flatMap((form, at) =>
  [1, 3].map((replicas, other) => ({ form, replicas, variant: 2 * at + other + at })),
);

test("the ledger's checks see an old copy and a repeat, and allow a takeover after a lost ack", () => {
  const keys = new Map([1, 2].map((seq) => [seq, "a"]));
  const run = (seq: number, pid: number, delivery: number) =>
    ["start", "done"].map((event) => ({ event, seq, pid, delivery }));
  const before = [...run(1, 7, 2), ...run(2, 7, 2)];
  const faultsAfter = (pid: number, delivery: number) =>
    goingBack([...before, ...run(1, pid, delivery)], keys);
  expect([faultsAfter(8, 1), faultsAfter(7, 3), faultsAfter(8, 3)].map(({ length }) => length)).toEqual([
    1, 1, 0,
  ]);
});

describe.each(SEEDS)("seed %i", (round) => {
  test.concurrent.each(cases)(
    "$form on $replicas servers",
    ({ form, replicas, variant }) =>
      scoped(async () => {
        const seed = 10 * round + variant;
        const [{ steps, pauses, keys, killer, run, unparsable }] = fc.sample(plan, {
          seed,
          numRuns: 1,
          unbiased: true,
        });
        const nodes = replicas === 1 ? [server] : cluster.nodes;
        const t = await setup(nodes[0].url, { ackWait: ACK_WAIT }, {}, { num_replicas: replicas });
        const filtered = (round + variant) % 2 === 1;
        const filter_subjects = [..."abcs"].map((key) => `${t.stream}.${key}`);
        if (filtered) await t.jsm.consumers.update(t.stream, "work", { filter_subjects });
        const wanted = new Map(
          keys.flatMap((key, n) => (filtered && key === "x" ? [] : [[n + 1, key] as const])),
        );
        const throwing = range(BAD_RUN).map((n) => run + n);
        const bad = [...new Set([killer, ...throwing, ...unparsable])]
          .map((n) => n + 1)
          .filter((seq) => wanted.has(seq));

        const proxies = await Promise.all(nodes.map((node) => startProxy(node, { record: false })));
        const { spawn, events, directory } = fleet({ stream: t.stream, form, deadLetter: t.deadLetter });
        const start = () => spawn(proxies.map(({ url }) => url));
        // Batches without a key have one order, which a stuck message rightly holds up.
        const stuck = form === "batches" ? undefined : "s";
        writeFileSync(`${directory}/stuck`, "");
        let current: Fixture = start();
        const isUp = () => {
          if (current.child.signalCode ?? current.child.exitCode) current = start();
          return current.stdout.includes("started");
        };
        const publish = (n: number) =>
          t.js.publish(
            `${t.stream}.${keys[n]}`,
            unparsable.includes(n)
              ? "{"
              : JSON.stringify({
                  kills: n === killer,
                  throws: throwing.includes(n),
                  stuck: keys[n] === stuck,
                }),
          );

        const ended = () => new Set(events().flatMap(({ event, seq }) => (event === "start" ? [] : seq)));
        let outageMs = 0;

        for (const [step, action] of steps.entries()) {
          await until(isUp);
          const old = current;
          if (action === "deploy") current = start();
          await until(isUp);
          await Promise.all(range(PER_STEP).map((n) => publish(step * PER_STEP + n)));
          await sleep(pauses[step]);
          if (action === "removal") {
            // The next worker holds some of these at its gate, while earlier ones are still with the dead worker.
            old.child.kill("SIGKILL");
            await old.result();
            await until(isUp);
            const next = (step + 1) * PER_STEP;
            for (const seq of range(8).map((n) => next - 5 * n)) {
              if (bad.includes(seq) || !wanted.has(seq)) continue;
              appendFileSync(`${directory}/ledger`, `removed ${seq} 0 0\n`);
              await until(() =>
                t.jsm.streams
                  .deleteMessage(t.stream, seq, false)
                  .catch(({ message }) => /no message|not found/.test(message)),
              );
            }
          }
          if (action === "lost acks") {
            for (const proxy of proxies) proxy.stall("toServer");
            await sleep(100);
            for (const proxy of proxies) proxy.cut();
            for (const proxy of proxies) proxy.resume();
          }
          if (action === "long cut") {
            for (const proxy of proxies) proxy.stall();
            const other = spawn(nodes.map(({ url }) => url));
            await sleep(2 * ACK_WAIT);
            for (const proxy of proxies) proxy.resume();
            other.child.kill("SIGTERM");
          }
          if (action === "kill") old.child.kill("SIGKILL");
          if (action === "deploy") old.child.kill("SIGTERM");
          if (action === "cut") for (const proxy of proxies) proxy.cut();
          if (action === "election" && replicas > 1) {
            void t.nc.request(`$JS.API.CONSUMER.LEADER.STEPDOWN.${t.stream}.work`).catch(() => undefined);
            old.child.kill("SIGTERM");
            current = start();
          }
          if (action === "outage") {
            writeFileSync(`${directory}/next`, `${step}`);
            outageMs -= performance.now();
            renameSync(`${directory}/next`, `${directory}/outage`);
            await sleep(300);
            rmSync(`${directory}/outage`);
            outageMs += performance.now();
          }
        }
        const untilEnded = (sequences: number[]) =>
          until(() => (isUp(), sequences.every(Set.prototype.has, ended())), {
            timeout: 90_000,
            interval: 50,
          });
        await untilEnded([...wanted].flatMap(([seq, key]) => (key === stuck ? [] : seq)));
        rmSync(`${directory}/stuck`);
        await untilEnded([...wanted.keys()]);
        await until(async () => (isUp(), (await t.info()).num_ack_pending === 0), { interval: 50 });

        const ledger = events();
        const order = form === "batches" ? new Map([...wanted.keys()].map((seq) => [seq, ""])) : wanted;
        expect(outOfOrder(ledger, order)).toEqual([]);
        expect(goingBack(ledger, order)).toEqual([]);
        const letters = (await t.dead()).map(({ header }) => ({
          seq: Number(header.get(DeadLetterHeader.Sequence)),
          error: header.get(DeadLetterHeader.Error),
        }));
        expect(letters.map(({ seq }) => seq)).toEqual(expect.arrayContaining(bad));
        // The outage costs one message for each run through the backoff, and one that was under way.
        const others = letters.filter(({ seq }) => !bad.includes(seq));
        expect(others.filter(({ error }) => !error.startsWith("Error: outage"))).toEqual([]);
        expect(others.length).toBeLessThanOrEqual(1 + outageMs / (4 * (BACKOFF - 1)));
        const crashes = ledger.filter(({ event, seq }) => event === "start" && seq === killer + 1);
        expect(crashes.length).toBeLessThanOrEqual(8);
      }),
    150_000,
  );
});
