// A send resolves only if its message is stored, and "no" is certain.
import { DiscardPolicy, RetentionPolicy, StorageType } from "nats-native";
import { describe, expect, test } from "vitest";
import { startCluster, startProxy, startServer, until } from "../../support/index.js";
import { collect, numbered, occurrences, open, rig } from "../rig.js";

const server = await startServer();
const timeout = 30_000;
const outcomeOf = (sent: Promise<unknown>) =>
  sent.then(
    () => "resolved",
    ({ stored }) => stored,
  );

describe.each(["persistent", "non-persistent"] as const)("%s", (qos) => {
  test("takes no subscriber's answer for the stream's, although that comes first", async () => {
    const { js, nc, name, proxy, admin } = await rig(server);
    await js.send(`${name}.a`, "", { qos });
    const inboxes = admin.nc.subscribe(`${name}.a`, { max: 1 });
    await admin.nc.flush();
    // The first write shows how reply subjects are numbered, so that the next one's can be answered ahead of it.
    await js.send(`${name}.a`, "", { qos });
    for await (const { reply } of inboxes) {
      const next = reply!.replace(/-(\w+)$/, (_, token) => `-${(parseInt(token, 36) + 1).toString(36)}`);
      proxy.stall("toServer");
      const sent = js.send(`${name}.a`, "", { qos });
      const before = nc.stats().inMsgs;
      for (const text of ["ok", "{}", '{"error":{"code":500,"description":"busy"}}'])
        admin.nc.publish(next, text);
      await until(() => nc.stats().inMsgs === before + 3);
      proxy.resume("toServer");
      expect(await sent).toMatchObject({ stream: name, seq: 3 });
    }
  });

  test("resends no value that a restarted server has replaced and forgotten", async () => {
    const own = await startServer();
    const { js, name, proxy, state, admin } = await rig(own, { max_msgs_per_subject: 1 });
    await js.send(`${name}.other`, "", { qos });
    proxy.stall("toClient");
    const sends = ["v1", "v2"].map((value) => outcomeOf(js.send(`${name}.a`, value, { qos, timeout })));
    await until(async () => (await state()).last_seq === 3);
    await own.restart();
    proxy.cut();
    proxy.resume("toClient");
    expect(await Promise.all(sends)).toEqual(["perhaps", "perhaps"]);
    expect((await until(state)).last_seq).toBe(3);
    expect((await admin.jsm.streams.getMessage(name, { last_by_subj: `${name}.a` }))?.string()).toBe("v2");
  });

  test("does not call a message unstored that a worker has taken from its work queue", async () => {
    const { js, name, proxy, admin, state } = await rig(server, { retention: RetentionPolicy.Workqueue });
    await admin.jsm.consumers.add(name, { durable_name: "c", ack_policy: "explicit" });
    await (await admin.js.consumers.get(name, "c")).process(() => undefined);
    await js.send(`${name}.a`, "", { qos });
    proxy.stall("toClient");
    const sent = outcomeOf(js.send(`${name}.a`, "", { qos, timeout, expect: { lastSequence: 1 } }));
    await until(async () => (await state()).first_seq === 3);
    proxy.cut();
    proxy.resume("toClient");
    expect(["resolved", "perhaps"]).toContain(await sent);
  });

  test("is not confirmed by a full stream of three replicas that has seen its id", async () => {
    const { js, jsm } = await open((await startCluster()).urls);
    await jsm.streams.add({
      name: "FULL",
      subjects: ["f"],
      num_replicas: 3,
      max_msgs: 1,
      discard: DiscardPolicy.New,
    });
    await js.send("f", "", { qos, timeout });
    const again = () => outcomeOf(js.send("f", "", { qos, timeout, msgID: "refused" }));
    expect(await again()).toBe("no");
    expect(["no", "perhaps"]).toContain(await again());
  });
});

test("writes 1,024 messages to a frozen server, and the rest never", async () => {
  const own = await startServer();
  const { js, nc, name, state } = await rig(own);
  await js.send(`${name}.a`);
  await own.pause();
  const outcomes = await Promise.all(
    numbered(20_000).map((each) => outcomeOf(js.send(`${name}.a`, each, { timeout: 500 }))),
  );
  own.resume();
  expect(outcomes).toEqual(outcomes.map((_, at) => (at < 1024 ? "perhaps" : "no")));
  await nc.flush();
  expect((await js.send(`${name}.a`, "", { timeout })).seq).toBe(1026);
  expect((await state()).messages).toBe(1026);
});

test("sends that pile up in an outage are bounded, and a signal cancels them", async () => {
  const { js, nc, name, proxy, goDown } = await rig(server, {}, { limits: { outboundBytes: 1 << 20 } });
  await goDown();
  const controller = new AbortController();
  const options = { timeout, signal: controller.signal };
  const send = () => js.send(`${name}.a`, Buffer.alloc(64 * 1024), options).catch((error) => error);
  const waiting = numbered(16).map(send);
  expect(await send()).toMatchObject({ natsStatus: "NATS_INSUFFICIENT_BUFFER", stored: "no" });
  expect(() => nc.publish("any")).toThrow(/outboundBytes/);
  controller.abort("why");
  for (const error of await Promise.all([...waiting, send()]))
    expect(error).toMatchObject({ name: "AbortError", cause: "why", stored: "no" });
  await proxy.accept();
  expect((await js.send(`${name}.a`, "", { timeout })).seq).toBe(1);
});

test("sends of both levels to one subject are stored in order", async () => {
  const { js, name } = await rig(server);
  const sends = [js.send(`${name}.a`), js.send(`${name}.a`, "", { qos: "non-persistent" })];
  expect((await Promise.all(sends)).map(({ seq }) => seq)).toEqual([1, 2]);
});

test("each of many streams is looked up once, and once more after a reconnect", async () => {
  const own = await startServer();
  const proxy = await startProxy(own);
  const { js, jsm, nc } = await open(proxy.url);
  const statuses = collect(nc.status(), ({ type }) => type);
  const names = numbered(200);
  for (const name of names)
    await jsm.streams.add({ name, subjects: [`s.${name}.*`], storage: StorageType.File });
  for (const seq of [1, 2]) {
    proxy.clear();
    const acks = await Promise.all(names.map((name) => js.send(`s.${name}.a`, "", { timeout })));
    expect(acks).toEqual(names.map((stream) => ({ stream, seq, duplicate: false })));
    const asked = ["NAMES", "INFO"].map((each) => occurrences(proxy.wire(), `STREAM.${each}`));
    expect(asked).toEqual([seq === 1 ? 200 : 0, 200]);
    await nc.reconnect();
    await until(() => statuses.items.filter((type) => type === "reconnect").length === seq);
  }
});
