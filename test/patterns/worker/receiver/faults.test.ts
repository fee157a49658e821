import { AckPolicy, ConsumerConfigError, nanos, TimeoutError } from "nats-native";
import { expect, test } from "vitest";
import { startFixture, startServer, until } from "../../../support/index.js";
import { collect, numbered, occurrences } from "../../rig.js";
import { nextBatch, receiving, statusesOf, texts } from "./rig.js";

const server = await startServer();
const NEVER = 600_000;
const fragile = (stream: string, options: object, mode = "ack") =>
  startFixture(new URL("fixtures/fragile.mjs", import.meta.url), {
    args: [server.url, stream, JSON.stringify(options), mode],
  });

async function suspended(count: number, on = server) {
  const rig = await receiving(on);
  await rig.put(...numbered(count));
  const it = await rig.receiver({ maxBatchSize: count, maxBatchWait: NEVER });
  await nextBatch(it);
  return { ...rig, it, statuses: statusesOf(it) };
}

test.each(["toServer", "toClient"] as const)(
  "resends acks after a cut that lost what went %s",
  async (way) => {
    const { it, nc, proxy, info, statuses } = await suspended(50);
    proxy.stall(way);
    let confirmed = false;
    const before = nc.stats().outMsgs;
    const acknowledged = it.acknowledgeAndResume().then(() => (confirmed = true));
    expect(nc.stats().outMsgs - before).toBe(50);
    await until(async () => (await info()).num_ack_pending === (way === "toServer" ? 50 : 0));
    expect(confirmed).toBe(false);
    proxy.cut();
    proxy.resume(way);
    await acknowledged;
    expect((await info()).num_ack_pending).toBe(0);
    expect(await statuses.reach(3)).toEqual(["ok", "connecting", "ok"]);
  },
);

test("does not yield a redelivery that crosses the ack of its message", async () => {
  const { receiver, put, proxy, admin, info } = await receiving(server);
  const it = await receiver({ maxBatchSize: 2, maxBatchWait: 10 });
  await put("a");
  const [{ reply }] = await nextBatch(it);
  await until(async () => (await info()).num_waiting > 0);
  proxy.stall("toServer");
  const acknowledged = it.acknowledgeAndResume();
  // As ack_wait would, during an election.
  await admin.nc.request(reply, "-NAK");
  await until(async () => (await info()).delivered.consumer_seq === 2);
  proxy.resume("toServer");
  await acknowledged;
  await put("b");
  expect(texts(await nextBatch(it))).toEqual(["b"]);
});

test.each([{ maxBatchSize: 3 }, { maxBatchWait: 200 }])(
  "replays from the start when its consumer is recreated under an open batch: %j",
  async (options) => {
    const { receiver, put, admin, name, config, allSettled, proxy, nc } = await receiving(server);
    await put(...numbered(3));
    const it = await receiver(options);
    expect(await nextBatch(it)).toHaveLength(3);
    await admin.jsm.consumers.delete(name, "c");
    await admin.jsm.consumers.add(name, config);
    // Without a fixed size the receiver has a pull open, so the replay arrives before the acks are sent.
    if (!options.maxBatchSize) {
      await until(() => occurrences(proxy.wire("toClient"), "\r\nm3\r\n") === 2);
      await nc.flush();
    }
    await expect(it.acknowledgeAndResume({ timeout: NEVER })).rejects.toThrow(/has been reset/);
    expect(texts(await nextBatch(it))).toEqual(numbered(3));
    await it.acknowledgeAndResume();
    await allSettled();
  },
);

test("rejects at its timeout, and receiving goes on", async () => {
  const { it, proxy, put, goDown, allSettled } = await suspended(2);
  await goDown();
  expect(it.health().ready).toBe(false);
  await expect(it.acknowledgeAndResume({ timeout: 50 })).rejects.toThrow(TimeoutError);
  await proxy.accept();
  await put("x", "y");
  expect(texts(await nextBatch(it))).toEqual(["x", "y"]);
  await it.acknowledgeAndResume();
  await allSettled();
});

test("acknowledges a batch across a restart of the server", async () => {
  const own = await startServer();
  const { it, allSettled } = await suspended(20, own);
  await own.stop();
  const acknowledged = it.acknowledgeAndResume();
  await own.restart();
  await acknowledged;
  await allSettled();
});

test("follows its stream when that is made again, and settles nothing there with old acks", async () => {
  const { it, remake, put, goDown, proxy, info, statuses } = await suspended(2);
  await goDown();
  await remake();
  await put("x", "y");
  await proxy.accept();
  expect(await statuses.reach(3)).toEqual(["ok", "connecting", "ok"]);
  await expect(it.acknowledgeAndResume()).rejects.toThrow(/made again/);
  expect(texts(await nextBatch(it))).toEqual(["x", "y"]);
  expect((await info()).num_ack_pending).toBe(2);
});

test.each(["consumer", "stream"])("reports a deleted %s, and goes on when it is back", async (what) => {
  const { receiver, admin, name, config, create, put, state, info } = await receiving(server);
  const it = await receiver();
  await until(async () => (await info()).num_waiting);
  const statuses = statusesOf(it);
  await (what === "stream" ? admin.jsm.streams.delete(name) : admin.jsm.consumers.delete(name, "c"));
  await until(() => statuses.items.at(-1) === "destination-not-found");
  expect([it.health().ready, await statusesOf(it).reach(1)]).toEqual([false, ["destination-not-found"]]);
  if (what === "consumer") expect((await state()).consumer_count).toBe(0);
  await (what === "stream" ? create() : admin.jsm.consumers.add(name, config));
  await put("a");
  expect(texts(await nextBatch(it))).toEqual(["a"]);
  await it.acknowledgeAndResume();
  await until(() => statuses.items.at(-1) === "ok" && it.health().ready);
});

test("ends with a fatal error if its consumer comes back unfit", async () => {
  const { receiver, admin, name, config, info } = await receiving(server);
  const it = await receiver();
  await until(async () => (await info()).num_waiting);
  const statuses = statusesOf(it);
  await admin.jsm.consumers.delete(name, "c");
  await admin.jsm.consumers.add(name, { ...config, ack_policy: AckPolicy.All });
  expect(await collect(it).end).toBeInstanceOf(ConsumerConfigError);
  await statuses.end;
  expect(statuses.items.at(-1)).toBe("fatal-error");
});

test("ends with a fatal error when the connection gives up", async () => {
  const { receiver, nc, goDown } = await receiving(server, {}, { maxReconnectAttempts: 1 });
  const it = await receiver();
  const [statuses, batches] = [statusesOf(it), collect(it)];
  await goDown();
  await statuses.end;
  expect(statuses.items).toEqual(["ok", "connecting", "fatal-error"]);
  expect(await batches.end).toBe(await nc.closed());
});

test("hands back a message whose dead letter cannot be stored, and holds nothing up for it", async () => {
  const { receiver, admin, name, put, graveyard, proxy } = await receiving(server);
  const { deadLetter } = await graveyard();
  const it = await receiver({ maxBatchSize: 1, maxAttempts: 1, deadLetter });
  await admin.jsm.streams.delete(`DEAD_${name}`);
  await put("poison", "a");
  await nextBatch(it);
  await it.nakAndResume();
  expect(texts(await nextBatch(it))).toEqual(["a"]);
  await it.acknowledgeAndResume();
  await it.close({ timeout: 50 });
  expect(texts(await nextBatch(await receiver()))).toEqual(["poison"]);
  expect(occurrences(proxy.wire(), "+TERM")).toBe(0);
});

test("gets the whole batch again after a kill before the call", async () => {
  const { jsm, name, config, put, receiver } = await receiving(server, { ack_wait: nanos(600) });
  await jsm.consumers.add(name, config);
  await put(...numbered(5));
  const options = { maxBatchSize: 5, maxBatchWait: NEVER };
  const victim = fragile(name, options, "hang");
  await victim.printed("batch m1,m2,m3,m4,m5");
  victim.child.kill("SIGKILL");
  await victim.result();
  expect(texts(await nextBatch(await receiver(options))).sort()).toEqual(numbered(5));
});

test("gives up a message that kills the process, and none of its neighbours", async () => {
  const { jsm, name, config, put, graveyard, allSettled } = await receiving(server, { ack_wait: nanos(900) });
  const { deadLetter, dead } = await graveyard();
  await jsm.consumers.add(name, config);
  await put("a", "fatal", "b", "c");
  const passed = new Set();
  for (let run = 0; dead.items.length === 0; run++) {
    const worker = fragile(name, { maxBatchSize: 10, maxAttempts: 2, deadLetter });
    // Fresh messages widen the pull, so that redeliveries arrive together.
    await put(`n${run}`);
    await until(() => worker.child.signalCode !== null || dead.items.length > 0);
    if (dead.items.length > 0) await allSettled();
    worker.child.kill("SIGKILL");
    const batches = (await worker.result()).stdout.split("\n").filter((line) => !line.includes("fatal"));
    for (const text of batches.join().split(/[ ,]/)) passed.add(text);
  }
  expect(texts(dead.items)).toEqual(["fatal"]);
  expect(dead.items[0].headers?.get("Dead-Letter-Reason")).toBe("unsettled");
  expect([...passed]).toEqual(expect.arrayContaining(["a", "b", "c", "n0", "n1"]));
});
