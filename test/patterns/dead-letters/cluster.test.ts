// Redrives and temporary consumers in a cluster that loses a node.
import { expect, test } from "vitest";
import { scoped, startCluster, until } from "../../support/index.js";
import { numbered } from "../rig.js";
import { letterStreams } from "./streams.js";

test.concurrent("it goes on through the death of the streams' leader", () =>
  scoped(async () => {
    const cluster = await startCluster();
    const t = await letterStreams(cluster.urls, { num_replicas: 3 }, { num_replicas: 3 });
    await t.fill(numbered(200));
    const leader = cluster.node((await t.jsm.streams.info(t.DEAD)).cluster?.leader);
    const run = t.js.redrive(t.DEAD);
    await until(async () => (await t.count(t.ORDERS)) > 0, { interval: 1 });
    await leader.kill();
    expect(await run).toEqual({ redriven: 200, failed: 0, skipped: 0 });
    expect(await t.texts(t.ORDERS)).toEqual(numbered(200));
    expect(await t.count(t.DEAD)).toBe(0);
  }),
);

test.concurrent(
  "letters are read, and feeds open, while the cluster still places consumers on a node that has died",
  () =>
    scoped(async () => {
      const cluster = await startCluster();
      const meta = await cluster.metaLeader();
      const t = await letterStreams(meta.url, { num_replicas: 3 }, {});
      await t.store("kept");
      const leader = cluster.node((await t.jsm.streams.info(t.DEAD)).cluster?.leader);
      await cluster.nodes.find((node) => node !== meta && node !== leader)!.kill();
      // Each reader is placed on it with a chance of one in three.
      const first = async () => {
        for await (const letter of t.js.deadLetters(t.DEAD)) return letter.string();
      };
      const firstOfFeed = async () => {
        const feed = await t.js.feed(`${t.DEAD}.>`, { snapshot: true });
        for await (const message of feed) return message.string();
      };
      const reads = numbered(10).flatMap(() => [first(), firstOfFeed()]);
      expect(await Promise.all(reads)).toEqual(Array(20).fill("kept"));
      const readers = async () => (await t.nc.request(`$JS.API.CONSUMER.NAMES.${t.DEAD}`)).json<any>().total;
      await until(async () => (await readers()) === 0, { what: "every reader to be deleted" });
    }),
);

test.concurrent.each(["kill", "stop"] as const)(
  "it refuses while a consumer is missing, after a %s of its node",
  (fault) =>
    scoped(async () => {
      const cluster = await startCluster();
      const meta = await cluster.metaLeader();
      const t = await letterStreams(meta.url, { num_replicas: 3 }, { num_replicas: 3 });
      await t.store("kept");
      const leaderOf = async (stream: string) => (await t.jsm.streams.info(stream)).cluster?.leader;
      // So that the fault causes no election, which would only take time.
      for (const stream of [t.ORDERS, t.DEAD]) {
        await until(async () => {
          const leader = await leaderOf(stream);
          if (leader && leader !== meta.name) await t.nc.request(`$JS.API.STREAM.LEADER.STEPDOWN.${stream}`);
          return leader === meta.name;
        });
      }
      let tries = 0;
      const mailer = await until(async () => {
        const config = { durable_name: `mailer${++tries}`, ack_policy: "explicit", num_replicas: 1 };
        const info = await t.jsm.consumers.add(t.ORDERS, config);
        return info.cluster?.leader === meta.name
          ? void (await t.jsm.consumers.delete(t.ORDERS, info.name))
          : info;
      });
      await cluster.node(mailer.cluster?.leader)[fault]();

      const { error, ...counts } = await t.js.redrive(t.DEAD);
      expect(counts).toEqual({ redriven: 0, failed: 1, skipped: 0 });
      expect(error?.message).toMatch(new RegExp(`${mailer.name} of ${t.ORDERS} are missing`));
      expect([await t.count(t.ORDERS), await t.count(t.DEAD)]).toEqual([0, 1]);
    }),
);
