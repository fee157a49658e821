import { AckPolicy, nanos } from "nats-native";
import { expect, test } from "vitest";
import { startCluster, until } from "../support/index.js";
import { collect, numbered, open } from "./rig.js";

const timeout = 40_000;

test("send, receiver and feed lose and repeat nothing through step-downs and a leader's death", async () => {
  const cluster = await startCluster();
  const admin = await open(cluster.urls);
  await admin.jsm.streams.add({ name: "S", subjects: ["S.*"], num_replicas: 3 });
  const leader = () => until(async () => (await admin.jsm.streams.info("S")).cluster?.leader, { timeout });
  const { js } = await open(cluster.urls);

  const config = { durable_name: "c", ack_policy: AckPolicy.Explicit, ack_wait: nanos(2000) };
  const receiver = await js.receiver("S", config, {
    maxBatchWait: 10,
    dedupe: { window: 1000, bucket: "ids" },
  });
  expect((await admin.jsm.streams.info("KV_ids")).config.num_replicas).toBe(3);
  const stored: string[] = [];
  let fault: (() => Promise<unknown>) | undefined;
  const receiving = (async () => {
    for await (const batch of receiver) {
      stored.push(...batch.map((message) => message.string()));
      // While a batch is suspended, so that its acks meet the fault too.
      const strike = fault;
      fault = undefined;
      await strike?.();
      await receiver.acknowledgeAndResume({ timeout });
    }
  })();
  const feed = collect(await js.feed("S.*"), ({ seq }) => seq);

  const sent: string[] = [];
  const send = (prefix: string) =>
    Promise.all(
      numbered(50, prefix).map((text, index) => {
        sent.push(text);
        return js.send("S.a", text, { timeout, qos: index % 2 ? "persistent" : "non-persistent" });
      }),
    );
  const stepDown = (api: string) => () => admin.nc.request(`$JS.API.${api}`, "", { timeout });
  for (const [name, prepare] of Object.entries({
    stream: async () => stepDown("STREAM.LEADER.STEPDOWN.S"),
    consumer: async () => stepDown("CONSUMER.LEADER.STEPDOWN.S.c"),
    kill: () => leader().then((name) => () => cluster.node(name).kill()),
  })) {
    const strike = await prepare();
    const struck = new Promise((resolve) => (fault = () => strike().then(resolve)));
    await Promise.all([send(`${name} before`), struck.then(() => send(`${name} after`))]);
    await until(() => stored.length >= sent.length, { timeout });
  }

  await until(() => feed.items.length >= sent.length, { timeout });
  await receiver.close({ timeout });
  await receiving;
  expect(stored.sort()).toEqual(sent.sort());
  expect(feed.items).toEqual(sent.map((_, index) => index + 1));
  expect((await until(() => admin.jsm.streams.info("S"))).state.messages).toBe(sent.length);
  await until(async () => (await admin.jsm.consumers.info("S", "c")).num_ack_pending === 0);
});
