// Both rules, checked from a ledger, under random kill -9, overlapping replicas, elections, cut connections, killers
// and outages in which handlers only throw. MODEL_SEEDS=20 runs more seeds.
import { renameSync, rmSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import fc from "fast-check";
import { DeadLetterHeader } from "nats-native";
import { describe, expect, test } from "vitest";
import { type Fixture, scoped, startCluster, startProxy, startServer, until } from "../../support/index.js";
import { fleet, outOfOrder } from "./replicas.js";
import { range, setup } from "./setup.js";

const [server, cluster] = await Promise.all([startServer(), startCluster({ advertise: false })]);
const SEEDS = range(Number(process.env.MODEL_SEEDS ?? 1));
const ACTIONS = ["kill", "deploy", "election", "cut", "outage"];
const PER_STEP = 60;

const plan = fc.record({
  steps: fc.shuffledSubarray([...ACTIONS, ...ACTIONS], { minLength: 10 }),
  pauses: fc.array(fc.nat(40), { minLength: 10, maxLength: 10 }),
  keys: fc.array(fc.constantFrom(..."abcdx"), { minLength: 10 * PER_STEP, maxLength: 10 * PER_STEP }),
  killer: fc.nat(10 * PER_STEP - 1),
  unparsable: fc.array(fc.nat(10 * PER_STEP - 1), { minLength: 3, maxLength: 3 }),
});
const cases = ["keyed", "batches", "keyed batches"].flatMap((form, at) =>
  [1, 3].map((replicas, other) => ({ form, replicas, variant: 2 * at + other + at })),
);

describe.each(SEEDS)("seed %i", (round) => {
  test.concurrent.each(cases)(
    "$form on $replicas servers",
    ({ form, replicas, variant }) =>
      scoped(async () => {
        const seed = 10 * round + variant;
        const [{ steps, pauses, keys, killer, unparsable }] = fc.sample(plan, {
          seed,
          numRuns: 1,
          unbiased: true,
        });
        const nodes = replicas === 1 ? [server] : cluster.nodes;
        const t = await setup(nodes[0].url, { ackWait: 1000 }, {}, { num_replicas: replicas });
        const filtered = (round + variant) % 2 === 1;
        const filter_subjects = [..."abcd"].map((key) => `${t.stream}.${key}`);
        if (filtered) await t.jsm.consumers.update(t.stream, "work", { filter_subjects });
        const wanted = new Map(
          keys.flatMap((key, n) => (filtered && key === "x" ? [] : [[n + 1, key] as const])),
        );
        const bad = [...new Set([killer, ...unparsable])].map((n) => n + 1).filter((seq) => wanted.has(seq));

        const proxies = await Promise.all(nodes.map((node) => startProxy(node, { record: false })));
        const { spawn, events, directory } = fleet({ stream: t.stream, form, deadLetter: t.deadLetter });
        const start = () => spawn(proxies.map(({ url }) => url));
        let current: Fixture = start();
        const isUp = () => {
          if (current.child.signalCode ?? current.child.exitCode) current = start();
          return current.stdout.includes("started");
        };
        const publish = (n: number) =>
          t.js.publish(
            `${t.stream}.${keys[n]}`,
            unparsable.includes(n) ? "{" : JSON.stringify({ kills: n === killer }),
          );

        for (const [step, action] of steps.entries()) {
          await until(isUp);
          const old = current;
          if (action === "deploy") current = start();
          await until(isUp);
          await Promise.all(range(PER_STEP).map((n) => publish(step * PER_STEP + n)));
          await sleep(pauses[step]);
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
            renameSync(`${directory}/next`, `${directory}/outage`);
            await sleep(300);
            rmSync(`${directory}/outage`);
          }
        }
        await until(
          async () => {
            isUp();
            const ended = new Set(events().flatMap(({ event, seq }) => (event === "start" ? [] : seq)));
            return ended.size === wanted.size && (await t.info()).num_ack_pending === 0;
          },
          { timeout: 90_000, interval: 50 },
        );

        const ledger = events();
        const order = form === "batches" ? new Map([...wanted.keys()].map((seq) => [seq, ""])) : wanted;
        expect(outOfOrder(ledger, order)).toEqual([]);
        const letters = (await t.dead()).map(({ header }) => ({
          seq: Number(header.get(DeadLetterHeader.Sequence)),
          error: header.get(DeadLetterHeader.Error),
        }));
        expect(letters.map(({ seq }) => seq)).toEqual(expect.arrayContaining(bad));
        // An outage costs a replica one message at most.
        const others = letters
          .filter(({ seq }) => !bad.includes(seq))
          .map(
            ({ seq, error }) =>
              `${error} ${ledger.find((each) => each.event === "dead" && each.seq === seq)!.pid}`,
          );
        expect(others).toEqual([...new Set(others)].filter((text) => text.startsWith("Error: outage")));
        const crashes = ledger.filter(({ event, seq }) => event === "start" && seq === killer + 1);
        expect(crashes.length).toBeLessThanOrEqual(8);
      }),
    150_000,
  );
});
