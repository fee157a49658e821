import type { JsMsg } from "@nats-io/jetstream";
import { expect, test } from "vitest";
import { native, official, watch } from "../../conformance/clients.js";
import { notified, outcome, range, withStream } from "../../conformance/streams.js";
import { cleanup, startCluster, until } from "../../support/index.js";
import { eager, read } from "./reading.js";

const cluster = await startCluster();
const longWait = { timeout: 45_000, interval: 50 };
const admin = await official.connect({ servers: cluster.urls, ...eager });
const jsm = await official.jetstreamManager(admin, { timeout: 1000 });

const leaderOf = (stream: string, name: string) =>
  until(async () => (await jsm.consumers.info(stream, name)).cluster?.leader, longWait);
const stepDown = (subject: string) =>
  until(async () => (await admin.request(`$JS.API.${subject}`)).json<any>().success, longWait);

test("a step-down brings a new pull without waiting for heartbeats", async () => {
  const setup = await withStream(native, cluster.nodes[0], { messages: 1, stream: { num_replicas: 3 } });
  const { got, events } = await read(await setup.consumer());
  await got(1);
  await stepDown(`CONSUMER.LEADER.STEPDOWN.${setup.stream}.c`);
  await setup.publish();
  await got(2);
  await notified(events, "next");
  expect(events.map(({ type }) => type)).not.toContain("heartbeats_missed");
});

test("a fetch with max_bytes yields its messages, though the status that ends it overtakes them", async () => {
  const { js, subject, consumer, info } = await withStream(native, cluster.nodes[0], {
    stream: { num_replicas: 3 },
  });
  await Promise.all(range(1, 200).map(() => js.publish(subject, new Uint8Array(1000))));
  const c = await consumer();
  const cutShort = await outcome(await c.fetch({ max_bytes: 53_000 }));
  const complete = await outcome(await c.fetch({ max_bytes: 500_000 }));
  const first = cutShort.seen.length;
  expect(first).toBeGreaterThan(45);
  expect(cutShort).toMatchObject({
    seen: range(1, first),
    error: { message: "message size exceeds maxbytes" },
  });
  expect(complete).toEqual({ seen: range(first + 1, first + 100) });
  await until(async () => (await info()).ack_floor.stream_seq === first + 100);
});

test("under load, no kill or step-down loses a message or brings one back after its confirmed ack", async () => {
  const { js, stream, subject, consumer } = await withStream(native, cluster.nodes[0], {
    stream: { num_replicas: 3 },
    consumer: { ack_wait: 2e9 },
    connection: { servers: cluster.urls, ...eager },
  });
  const [stored, delivered, confirmed] = [new Set<number>(), new Set<number>(), new Set<number>()];
  const cameBack: number[] = [];
  const callback = (message: JsMsg) => {
    const { seq } = message;
    delivered.add(seq);
    if (confirmed.has(seq)) cameBack.push(seq);
    // A failure is no fault: the message then comes again.
    message.ackAck().then(
      () => confirmed.add(seq),
      () => {},
    );
  };
  const events = watch((await (await consumer()).consume({ callback })).status());
  const ordered = [
    await read(await js.consumers.get(stream)),
    await read(await js.consumers.getPushConsumer(stream)),
  ];

  let publishing = true;
  cleanup(() => (publishing = false));
  const publishers = range(1, 4).map(async (publisher) => {
    for (let n = 0; publishing; n++) {
      const payload = `${publisher}.${n}`;
      await js.publish(subject, payload, { timeout: 500 }).then(
        ({ seq }) => stored.add(seq),
        () => {},
      );
      await new Promise((resolve) => setTimeout(resolve, 10));
    }
  });
  async function flowing() {
    const enough = confirmed.size + 40;
    await until(() => confirmed.size >= enough, {
      ...longWait,
      what: () => JSON.stringify(events.slice(-5)),
    });
  }

  await flowing();
  await stepDown(`STREAM.LEADER.STEPDOWN.${stream}`);
  await flowing();
  await stepDown(`CONSUMER.LEADER.STEPDOWN.${stream}.c`);
  await flowing();
  const leader = cluster.node(await leaderOf(stream, "c"));
  for (const node of [leader, ...cluster.nodes.filter((other) => other !== leader)]) {
    await node.kill();
    await flowing();
    await node.restart();
    await cluster.healthy();
  }
  await flowing();
  publishing = false;
  await Promise.all(publishers);
  // A publish that timed out may yet be stored, but not after this one.
  stored.add((await until(() => js.publish(subject, "last", { msgID: "last" }), longWait)).seq);

  const lost = () => [...stored].filter((seq) => !delivered.has(seq));
  await until(() => lost().length === 0, { ...longWait, what: () => `the delivery of ${lost()}` });
  expect(cameBack).toEqual([]);
  const { messages } = (await until(() => jsm.streams.info(stream), longWait)).state;
  for (const { seen } of ordered) {
    await until(() => seen.length >= messages, {
      ...longWait,
      what: () => `${messages}, not ${seen.length}`,
    });
    expect([seen.length, new Set(seen).size]).toEqual([messages, messages]);
  }
  expect(ordered[0].seen).toEqual(ordered[1].seen);
}, 180_000);
