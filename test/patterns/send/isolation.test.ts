// One stream's outage delays no other's sends or dead letters.
import { AckPolicy } from "nats-native";
import { expect, test } from "vitest";
import { startCluster, startServer, until } from "../../support/index.js";
import { numbered, open, rig } from "../rig.js";

/** Longer than a test, so that no send to the stream that is down makes room by timing out. */
const timeout = 600_000;

test.each(["pause", "kill"] as const)(
  "other streams go on after a %s of one stream's node",
  async (fault) => {
    const cluster = await startCluster({ config: "jetstream { max_file: 64MB }" });
    const here = await cluster.metaLeader();
    const { jsm } = await open(here.url);
    const nodeOf = new Map<string, string>();
    /** A stream of one replica whose node fits. Each goes where most storage is unreserved, so the nodes take turns. */
    async function streamOn(fits: (node: string) => boolean) {
      for (;;) {
        const name = `S${nodeOf.size}`;
        nodeOf.set(
          name,
          (await jsm.streams.add({ name, subjects: [`s.${name}.*`], max_bytes: 1 << 20 })).cluster!.leader!,
        );
        if (fits(nodeOf.get(name)!)) return name;
      }
    }
    const down = await streamOn((node) => node !== here.name);
    const isUp = (node: string) => node !== nodeOf.get(down);
    const [healthy, jobs, dead] = [await streamOn(isUp), await streamOn(isUp), await streamOn(isUp)];
    await jsm.consumers.add(jobs, { durable_name: "work", ack_policy: AckPolicy.Explicit });

    const clients = [];
    for (const qos of ["persistent", "non-persistent"] as const) {
      for (const hasSentBefore of [true, false]) {
        const { js } = await open(here.url);
        if (hasSentBefore) await js.send(`s.${down}.first`, "", { qos });
        clients.push({ js, qos });
      }
    }
    await cluster.node(nodeOf.get(down))[fault]();

    for (const [index, { js, qos }] of clients.entries()) {
      const stuck = new AbortController();
      const options = { qos, timeout, signal: stuck.signal };
      const outcomes = numbered(1500).map((key) =>
        js.send(`s.${down}.${key}`, "", options).catch(({ name }) => name),
      );
      const acks = await Promise.all(
        numbered(50).map((key) => js.send(`s.${healthy}.${key}`, "", { qos, timeout })),
      );
      expect(acks.map(({ seq }) => seq)).toEqual(acks.map((_, at) => index * 50 + at + 1));

      await js.publish(`s.${jobs}.a`);
      const consumer = await js.consumers.get(jobs, "work");
      const worker = await consumer.process((_, { deadLetter }) => deadLetter(), {
        deadLetter: `s.${dead}.a`,
      });
      await until(() => worker.stats().deadLettered === 1);
      await worker.stop();
      stuck.abort();
      expect(new Set(await Promise.all(outcomes))).toEqual(new Set(["AbortError"]));
    }
  },
);

test.each(["persistent", "non-persistent"] as const)(
  "a first burst of %s sends keeps its order while its stream is looked up",
  async (qos) => {
    const { js, name } = await rig(await startServer());
    const acks = await Promise.all(
      numbered(4000).map((_, at) => js.send(`${name}.${at % 7}`, "", { qos, timeout })),
    );
    expect(acks.map(({ seq }) => seq)).toEqual(acks.map((_, at) => at + 1));
  },
);
