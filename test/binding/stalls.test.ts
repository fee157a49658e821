// One side stops: the JS thread, or the server.
import { readdirSync } from "node:fs";
import { jetstream, liveObjects } from "nats-native";
import { describe, expect, it } from "vitest";
import {
  blockThread,
  makeCertificates,
  startProxy,
  startServer,
  tlsConfig,
  until,
} from "../support/index.js";
import { all, filled, nothingLive, observer, open } from "./setup.js";

const server = await startServer({ config: "max_payload: 8MB" });

describe("with the JS thread blocked", () => {
  it("answers the server's pings and sends its own", async () => {
    const impatient = await startServer({ jetstream: false, config: 'ping_interval: "200ms"\nping_max: 5' });
    const { nc, statuses } = await open(impatient, { pingInterval: 200, maxPingOut: 10 });
    // Longer than the server waits for an answer.
    blockThread(1800);
    await nc.flush();
    await until(() => statuses.filter(({ type }) => type === "ping").length >= 5);
    expect(statuses.filter(({ type }) => type !== "ping" && type !== "update")).toEqual([]);
  });

  it("sends the acks issued just before", async () => {
    const acks = await observer({ servers: server.url }, "$JS.ACK.>");
    const { consumer } = await filled((await open(server)).nc, 50);
    for (const message of await all(consumer.fetch({ max_messages: 50 }))) message.ack();
    expect(acks(50)).toBe(true);
  });
});

describe("with the server stalled", () => {
  it("takes publishes, finds the connection stale, and fails the flush", async () => {
    const proxy = await startProxy(server, { record: false });
    const { nc, seen } = await open(proxy, { pingInterval: 200 });
    proxy.stall();
    // More than the kernel's buffers take. The proxy shares this thread, so a write that waited would never end.
    for (let count = 0; count < 32; count++) nc.publish("a", new Uint8Array(1 << 20));
    await expect(nc.flush()).rejects.toMatchObject({ name: "RequestError" });
    await seen("staleConnection");
    await nc.close();
    await nothingLive();
  });
});

describe("on the wire", () => {
  it("loses nothing of a burst through a slow link to a close", async () => {
    const watcher = (await open(server)).nc.subscribe("burst", { callback: () => {} });
    await until(async () => JSON.stringify(await server.connz()).includes('"subscriptions":1'));
    const proxy = await startProxy(server, { record: false });
    const { nc } = await open(proxy, { closeTimeout: 30_000 });
    proxy.shape({ bytesPerSecond: 2_000_000 });
    for (let count = 0; count < 1000; count++) nc.publish("burst", new Uint8Array(1000));
    await nc.close();
    await until(() => watcher.getReceived() === 1000);
  });

  it("carries heavy traffic both ways over TLS", async () => {
    const certificates = await makeCertificates();
    const secure = await startServer({ jetstream: false, config: tlsConfig(certificates.server) });
    const { nc } = await open(secure, { tls: { ca: certificates.ca.cert }, reconnect: false });
    const payload = (index: number) => Buffer.alloc((index * 7919) % 40_000, index);
    let intact = 0;
    nc.subscribe("echo", { callback: (_, { data }) => void (payload(intact).equals(data) && intact++) });
    for (let index = 0; index < 1500; index++) nc.publish("echo", payload(index));
    await until(() => intact === 1500);
  });
});

describe("native resources", () => {
  it("gives back the memory that a burst of publishes took", async () => {
    const { nc } = await open(server);
    for (const size of [8_000_000, 100_000]) {
      for (let count = 0; count < 3; count++) nc.publish("large", new Uint8Array(size));
      await nc.flush();
      await until(() => liveObjects().bufferBytes < 256 * 1024);
    }
  });

  it.runIf(process.platform === "linux")(
    "uses no more threads for more subscriptions and reads",
    async () => {
      const { nc } = await open(server);
      const source = await jetstream(nc).streams.get((await filled(nc, 1)).name);
      const before = readdirSync("/proc/self/task").length;
      for (let index = 0; index < 500; index++) nc.subscribe(`s.${index}`);
      await Promise.all(Array.from({ length: 100 }, () => source.getMessage({ seq: 1 })));
      expect(readdirSync("/proc/self/task").length - before).toBeLessThanOrEqual(7);
      await nc.close();
      await nothingLive();
    },
  );
});
