import { beforeAll, expect, test, vi } from "vitest";
import { collect, failure } from "../../conformance/clients.js";
import { cleanup, type NatsServer, startServer, until } from "../../support/index.js";
import { behindProxy, LONG, numbers, open, witness } from "./setup.js";

const lookup = vi.hoisted(() => vi.fn());
vi.mock("node:dns/promises", async (original) => {
  const real = await original<typeof import("node:dns/promises")>();
  return {
    lookup: (host: string, options: any) =>
      host.endsWith(".test") ? lookup(host) : real.lookup(host, options),
  };
});

let server: NatsServer;
beforeAll(async () => {
  server = await startServer({ jetstream: false });
});

test("publishes and subscriptions made while disconnected take effect in order, however many attempts fail", async () => {
  const arrived = await witness(server, "kept");
  const { proxy, nc, events, disconnect, seen } = await behindProxy(server);
  const gone = nc.subscribe("kept", { callback() {} });
  await disconnect();
  gone.unsubscribe();
  const own = nc.subscribe("kept", { max: 1000 });
  for (const text of numbers(1000)) nc.publish("kept", text.padEnd(500));
  const before = events.length;
  await until(() => events.length > before + 2);
  await proxy.accept();
  await seen("reconnect");
  await nc.flush();
  expect(await arrived()).toEqual(numbers(1000));
  expect(await collect(own, (m) => m.string().trim())).toEqual(numbers(1000));
  expect((await server.connz({ cid: nc.info!.client_id })).connections[0].subscriptions).toBe(0);
});

test.each(["refused", "ungreeted"])("a request that timed out while %s is not sent later", async (state) => {
  const { proxy, nc, seen } = await behindProxy(server, { timeout: LONG });
  nc.subscribe("patient", { callback: (_, m) => void m.respond("here") });
  await nc.flush();
  if (state === "refused") proxy.refuse();
  else proxy.stall();
  proxy.cut();
  await seen("disconnect");
  if (state === "ungreeted") await until(() => proxy.connections().accepted === 2);

  const patient = nc.request("patient", "", { timeout: LONG });
  for (const noMux of [false, true]) {
    expect((await failure(nc.request("hasty", "", { timeout: 30, noMux }))).name).toBe("TimeoutError");
    expect(await collect(await nc.requestMany("hasty", "", { maxWait: 30, noMux }))).toEqual([]);
  }
  proxy.resume();
  await proxy.accept();
  expect((await patient).string()).toBe("here");
  await nc.flush();
  expect(proxy.wire()).not.toContain("hasty");
});

test("requests that time out during an outage give their room back", async () => {
  const { proxy, nc, seen } = await behindProxy(server, { limits: { outboundBytes: 10_000 } });
  proxy.refuse();
  proxy.cut();
  await seen("disconnect");
  const outcome = async () => (await failure(nc.request("hasty", "x".repeat(20_000), { timeout: 1 }))).name;
  for (let round = 0; round < 3; round++) await until(async () => (await outcome()) === "TimeoutError");
});

test("reconnect() loses nothing that was published around it", async () => {
  const arrived = await witness(server, "around");
  const { nc, seen } = await behindProxy(server);
  for (const text of numbers(200)) {
    nc.publish("around", text);
    if (text === "100") void nc.reconnect();
  }
  await seen("reconnect");
  await nc.flush();
  expect(await arrived()).toEqual(numbers(200));
});

test("flush() resolves only once the server has what came before it", async () => {
  const arrived = await witness(server, "flushed");
  const { proxy, nc } = await behindProxy(server, { pingInterval: 20, maxPingOut: 100_000 });
  proxy.shape({ delay: 30 });
  // Each flush overlaps the others, and the connection's own pings.
  const checks = [];
  for (const text of numbers(5)) {
    nc.publish("flushed", text);
    checks.push(nc.flush().then(async () => expect(await arrived()).toContain(text)));
    await until(() => proxy.wire().includes(`flushed 1\r\n${text}`));
  }
  await Promise.all(checks);
});

test("flush() fails if its connection is lost, even though another follows", async () => {
  const { proxy, nc, seen } = await behindProxy(server);
  proxy.shape({ delay: LONG }, "toServer");
  nc.publish("doomed");
  const flushed = failure(nc.flush());
  await until(() => proxy.wire().includes("PING"));
  proxy.cut();
  proxy.shape({});
  await seen("reconnect");
  expect(await flushed).toMatchObject({ name: "RequestError", message: "connection disconnected" });
});

test.each([true, false])("a name is resolved again at each reconnect (resolve: %s)", async (resolve) => {
  cleanup(() => lookup.mockReset());
  const found = [{ address: "127.0.0.1", family: 4 }];
  const missing = Object.assign(new Error("getaddrinfo ENOTFOUND"), { code: "ENOTFOUND" });
  lookup.mockRejectedValueOnce(missing).mockResolvedValueOnce(found);
  lookup.mockRejectedValueOnce(missing).mockResolvedValueOnce(found);
  const options = { servers: `nats.test:${server.port}`, resolve };
  expect(await failure(open(options))).toBe(missing);
  const nc = await open(options);
  const statuses = nc.status();
  await nc.reconnect();
  for await (const { type } of statuses) if (type === "reconnect") break;
  expect(lookup.mock.calls).toEqual(Array(4).fill(["nats.test"]));
});
