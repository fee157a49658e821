import { ClosedConnectionError, StorageType, StreamConfigError, TimeoutError } from "nats-native";
import { describe, expect, test } from "vitest";
import { MAX_IN_FLIGHT } from "../../../lib/patterns/send/queue";
import { startServer, until } from "../../support/index.js";
import { numbered, occurrences, open, rig } from "../rig.js";

const server = await startServer();
const timeout = 30_000;

describe.each(["persistent", "non-persistent"] as const)("%s", (qos) => {
  const expectations = [{}, { lastSequence: 1 }, { lastSubjectSequence: 1 }, { lastMsgID: "first" }];
  test.each(expectations)("is stored once when its ack is lost, expecting %j", async (expected) => {
    const { js, name, proxy, state } = await rig(server);
    await js.send(`${name}.a`, "first", { qos, msgID: "first" });
    proxy.stall("toClient");
    const sent = js.send(`${name}.a`, "again", { qos, timeout, expect: expected });
    await until(async () => (await state()).messages === 2);
    proxy.cut();
    proxy.resume("toClient");
    expect(await sent).toMatchObject({ seq: 2, duplicate: true });
    expect((await state()).messages).toBe(2);
  });

  test("is refused on a resend if another message has spoilt its expectation", async () => {
    const { js, name, proxy, put, goDown } = await rig(server);
    await js.send(`${name}.a`, "first", { qos });
    proxy.stall("toServer");
    const sent = js.send(`${name}.a`, "lost", { qos, timeout, expect: { lastSequence: 1 } });
    await goDown();
    await put("a rival");
    proxy.resume("toServer");
    await Promise.all([
      expect(sent).rejects.toMatchObject({
        stored: "perhaps",
        message: expect.stringMatching(/wrong last seq/),
      }),
      proxy.accept(),
    ]);
  });

  test("resends in order what was lost on the way, as it was when sent", async () => {
    const { js, name, proxy, admin, goDown } = await rig(server);
    await js.send(`${name}.a`, "first", { qos });
    proxy.stall("toServer");
    const reused = Buffer.alloc(1);
    const send = (value: number) => js.send(`${name}.a`, reused.fill(value), { qos, timeout });
    const sends = [send(2), send(3)];
    await goDown();
    sends.push(send(4));
    proxy.resume("toServer");
    await proxy.accept();
    expect((await Promise.all(sends)).map(({ seq }) => seq)).toEqual([2, 3, 4]);
    for (const seq of [2, 3, 4])
      expect((await admin.jsm.streams.getMessage(name, { seq }))?.data[0]).toBe(seq);
  });

  test("times out while disconnected, and is not sent afterwards", async () => {
    const { js, name, proxy, goDown } = await rig(server);
    await goDown();
    const late = js.send(`${name}.a`, "late", { qos, timeout: 50 });
    await expect(late).rejects.toMatchObject({ name: "TimeoutError", stored: "no" });
    await proxy.accept();
    expect((await js.send(`${name}.a`, "next", { qos, timeout })).seq).toBe(1);
  });
});

test.each([
  ["messages", 1, MAX_IN_FLIGHT.messages],
  ["bytes", 512 * 1024, MAX_IN_FLIGHT.bytes / (512 * 1024)],
])("bounds the %s in flight, and sends the rest as acks come", async (_, size, bound) => {
  const { js, nc, name, proxy, state } = await rig(server);
  await js.send(`${name}.a`);
  proxy.stall("toClient");
  const before = nc.stats().outMsgs;
  const sends = numbered(bound + 10).map(() => js.send(`${name}.a`, Buffer.alloc(size), { timeout }));
  await until(async () => (await state()).messages > bound);
  expect(nc.stats().outMsgs - before).toBe(bound);
  proxy.resume("toClient");
  expect((await Promise.all(sends)).map(({ seq }) => seq)).toEqual(sends.map((_, index) => index + 2));
});

test("piles up no copies behind a stalled connection", async () => {
  const { js, nc, name, proxy } = await rig(server);
  await js.send(`${name}.a`);
  proxy.stall("toServer");
  await expect(js.send(`${name}.a`, "stuck", { timeout: 1500 })).rejects.toThrow(TimeoutError);
  proxy.resume("toServer");
  await nc.flush();
  expect(occurrences(proxy.wire(), "stuck")).toBe(1);
});

test("a drain waits for sends across a reconnect, and a close rejects them", async () => {
  const [draining, closing] = [await rig(server), await rig(server)];
  await Promise.all([draining.goDown(), closing.goDown()]);
  const [kept, dropped] = [draining, closing].map(({ js, name }) => js.send(`${name}.a`, "x", { timeout }));
  const drained = draining.nc.drain();
  await Promise.all([expect(dropped).rejects.toThrow(ClosedConnectionError), closing.nc.close()]);
  await draining.proxy.accept();
  await drained;
  expect((await kept).seq).toBe(1);
});

test("goes on through a lame duck and a restart, and stores each message once", async () => {
  const own = await startServer({ config: 'lame_duck_grace_period: "200ms"\nlame_duck_duration: "30s"' });
  const { js, nc, name, state } = await rig(own);
  await js.send(`${name}.a`);
  const statuses = nc.status();
  void own.lameDuck();
  for await (const { type } of statuses) if (type === "ldm") break;
  const sends = numbered(50).map((each) => js.send(`${name}.a`, each, { timeout }));
  await own.exited();
  await own.restart();
  await Promise.all(sends);
  expect((await until(state)).messages).toBe(51);
});

test("makes do with the permissions that it has", async () => {
  const own = await startServer({
    config: `authorization { users: [
      { user: admin, password: p }
      { user: deaf, password: p, permissions: { subscribe: { deny: "$JS.EVENT.>" } } }
      { user: bare, password: p, permissions: { publish: "S.a" } }
    ] }`,
  });
  const [admin, deaf, bare] = await Promise.all(
    ["admin", "deaf", "bare"].map((user) => open(own.url, { user, pass: "p" })),
  );
  await admin.jsm.streams.add({ name: "S", subjects: ["S.*"] });
  expect((await bare.js.send("S.a", "", { qos: "non-persistent" })).seq).toBe(1);
  await expect(bare.js.send("S.a", "", { timeout })).rejects.toThrow(/Permissions Violation.*STREAM.NAMES/);
  await expect(bare.js.send("S.b", "", { qos: "non-persistent", timeout })).rejects.toThrow(
    /Violation.*S\.b/,
  );

  expect((await deaf.js.send("S.a")).seq).toBe(2);
  await admin.jsm.streams.delete("S");
  await admin.jsm.streams.add({ name: "S", subjects: ["S.*"], storage: StorageType.Memory });
  // No advisory tells of it, but the sequence starts again.
  await expect(deaf.js.send("S.a")).rejects.toThrow(StreamConfigError);
});
