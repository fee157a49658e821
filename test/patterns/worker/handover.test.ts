// Messages keep coming while a worker stops. In a cluster some are then between two nodes, or await replication.
import { setTimeout as sleep } from "node:timers/promises";
import { nanos } from "nats-native";
import { describe, expect, test } from "vitest";
import { scoped, serverIsAtLeast, startCluster, startProxy, until } from "../../support/index.js";
import { bySubject, never, numerically, range, setup } from "./setup.js";

const { urls, nodes } = await startCluster();
const RESTARTS = 12;
const PINS = { priority_policy: "pinned_client", priority_groups: ["g"], priority_timeout: nanos(120_000) };
const hasPins = await serverIsAtLeast("2.11");

const FORMS = {
  worker: (consumer, note) => consumer.process(note, { prefetch: 200 }),
  "keyed worker": (consumer, note, options) => consumer.process(note, { key: bySubject, ...options }),
  "batch worker": (consumer, note, options) =>
    consumer.processBatch((batch) => batch.forEach(note), { size: 8, wait: 2, ...options }),
};
const cases = Object.keys(FORMS).flatMap((form) => [
  { form, pinned: false },
  ...(hasPins && form !== "worker" ? [{ form, pinned: true }] : []),
]);

describe.concurrent.each(cases)("a $form in a cluster (with standbys: $pinned)", ({ form, pinned }) => {
  test("loses no delivery at a stop, and keeps order if it has one", () =>
    scoped(async () => {
      // A delivery that reached no one would not return within the test.
      const t = await setup(urls[0], { ackWait: 600_000, ...(pinned && PINS) }, {}, { num_replicas: 3 });
      const done: number[] = [];
      const note = (message) => void done.push(message.seq);
      let started = 0;
      const start = async () => {
        const { consumer } = await t.join({ servers: urls[started++ % urls.length] });
        return FORMS[form](consumer, note, pinned ? { group: "g" } : {});
      };

      let sent = 0;
      const restarted = new AbortController();
      const publishing = (async () => {
        for (; !restarted.signal.aborted; sent++) await t.publish("a");
      })();
      const fleet = [await start(), ...(pinned ? [await start(), await start()] : [])];
      for (let restart = 0; restart < RESTARTS; restart++) {
        await sleep(150);
        await fleet.shift().stop();
        fleet.push(await start());
      }
      restarted.abort();
      await publishing;

      await until(() => done.length >= sent);
      expect(form === "worker" ? done.sort(numerically) : done).toEqual(range(sent).map((at) => at + 1));
    }));
});

test("a probe that falls between two short pulls does not make a worker take more than it may hold", async () => {
  const proxy = await startProxy(nodes[0]);
  const through = { servers: proxy.url, ignoreClusterUpdates: true };
  const t = await setup(urls[0], {}, through, { num_replicas: 3 });
  const worker = await t.consumer.process(never, { key: bySubject, concurrency: 1, prefetch: 0 });
  await t.nc.flush();
  // The end of the pull and then an info without it wait in the proxy.
  proxy.stall("toClient");
  proxy.clear();
  await until(() => proxy.wire().includes("CONSUMER.INFO"));
  await t.info();
  proxy.resume("toClient");
  await t.nc.flush();

  await t.publish("a", "b", "c");
  await until(async () => worker.stats().inFlight === 1 && (await t.info()).num_waiting === 0);
  expect((await t.info()).num_ack_pending).toBe(1);
});
