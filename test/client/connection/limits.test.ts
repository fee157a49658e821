import { getHeapStatistics } from "node:v8";
import { jetstream, jetstreamManager, NatsStatusError, type Status } from "nats-native";
import { beforeAll, expect, test, vi } from "vitest";
import { parseSettings } from "../../../lib/client/connection/options.js";
import { failure, official, watch } from "../../conformance/clients.js";
import { blockThread, cleanup, type NatsServer, startServer, until } from "../../support/index.js";
import { behindProxy, numbers, open, witness } from "./setup.js";

vi.mock("node:v8", { spy: true });
const heapLimit = vi.mocked(getHeapStatistics);

let server: NatsServer;
beforeAll(async () => {
  server = await startServer();
});

const dropped = (events: Status[], sub: unknown) =>
  events.reduce((sum, e) => sum + (e.type === "slowConsumer" && e.sub === sub ? e.dropped! : 0), 0);

test("past subscriptionBytes an iterator's messages are dropped and counted, and others lose none", async () => {
  const { nc, events } = await behindProxy(server, { limits: { subscriptionBytes: 10_000 } });
  const slow = nc.subscribe("flood");
  const quick = nc.subscribe("flood", { callback() {} });
  for (const text of numbers(100)) nc.publish("flood", text.padEnd(1000));
  await nc.flush();
  expect([slow.getPending(), quick.getReceived()]).toEqual([10, 100]);
  await until(() => dropped(events, slow) === 90);

  const read = watch(slow);
  await until(() => read.length === 10);
  nc.publish("flood", "recovered");
  await until(() => read.length === 11);
  expect(read.map((m) => m.string().trim())).toEqual([...numbers(10), "recovered"]);
  expect([dropped(events, slow), dropped(events, quick)]).toEqual([90, 0]);
});

test.each([false, true])("a drop is never silent, and warns once (log: %s)", async (logs) => {
  const warn = vi.spyOn(process, "emitWarning").mockImplementation(() => {});
  cleanup(() => warn.mockRestore());
  const lines: string[] = [];
  const log = logs
    ? { level: "error" as const, listener: (_: string, text: string) => lines.push(text) }
    : undefined;
  const nc = await open({ servers: server.url, limits: { subscriptionBytes: 1 }, log });
  const events = watch(nc.status());
  const unread = nc.subscribe("unread");
  nc.publish("unread");
  for (const count of [1, 2, 3]) {
    nc.publish("unread");
    await until(() => dropped(events, unread) === count);
  }
  const text = expect.stringMatching(/dropped 1 messages for unread.*limits.subscriptionBytes/);
  expect(lines).toEqual(logs ? [text, text, text] : []);
  expect(warn.mock.calls).toEqual(
    logs ? [] : [[text, expect.objectContaining({ code: "NATS_MESSAGES_DROPPED" })]],
  );
});

test("reconnect() at inboundBytes reads on to the confirmation of what was sent", async () => {
  // Not behind a proxy, which would halt with this thread.
  const nc = await open({ servers: server.url, limits: { inboundBytes: 1 } });
  const events = watch(nc.status());
  let first = true;
  const sub = nc.subscribe("full", {
    callback() {
      if (first) blockThread(1500); // Longer than a reconnect waits.
      first = false;
    },
  });
  await nc.flush();
  for (const text of numbers(1000)) nc.publish("full", text.padEnd(1000));
  await nc.reconnect();
  await until(() => events.some(({ type }) => type === "reconnect"));
  await nc.flush();
  expect(sub.getReceived()).toBe(1000);
});

test("past outboundBytes a publish throws and an ack does not, and what was accepted arrives", async () => {
  const arrived = await witness(server, "out");
  const { proxy, nc, disconnect, seen } = await behindProxy(server, { limits: { outboundBytes: 10_000 } });
  const jsm = await jetstreamManager(nc);
  await jsm.streams.add({ name: "ACKS", subjects: ["acks"] });
  await jsm.consumers.add("ACKS", { durable_name: "c", ack_policy: "explicit" });
  const messages = [];
  for (const js of [jetstream(nc), official.jetstream(nc)]) {
    await js.publish("acks");
    messages.push((await (await js.consumers.get("ACKS", "c")).next())!);
  }
  await disconnect();

  let accepted = 0;
  const error = await failure(() => {
    for (; accepted < 1000; accepted++) nc.publish("out", String(accepted).padEnd(1000));
  });
  expect(error).toBeInstanceOf(NatsStatusError);
  expect(error).toMatchObject({
    natsStatus: "NATS_INSUFFICIENT_BUFFER",
    message: expect.stringContaining("limits.outboundBytes"),
  });
  expect(accepted).toBe(10);
  expect(await failure(nc.request("out"))).toMatchObject({ natsStatus: "NATS_INSUFFICIENT_BUFFER" });
  for (const message of messages) message.ack();

  await proxy.accept();
  await seen("reconnect");
  await nc.flush();
  nc.publish("out", "10");
  await nc.flush();
  expect(await arrived()).toEqual(numbers(11));
  await until(async () => (await jsm.consumers.info("ACKS", "c")).ack_floor.stream_seq === 2);
});

test.each([
  [100, [48, 48, 50]],
  [800, [100, 200, 400]],
  [8000, [512, 512, 512]],
])("with a heap limit of %d MiB the default limits are %j", (heap, expected) => {
  heapLimit.mockReturnValueOnce({ heap_size_limit: heap * 2 ** 20 } as never);
  const { inboundBytes, subscriptionBytes, outboundBytes } = parseSettings({}).limits;
  expect([inboundBytes, subscriptionBytes, outboundBytes].map((bytes) => bytes / 2 ** 20)).toEqual(expected);
});
