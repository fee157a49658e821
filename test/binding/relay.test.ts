// Connections whose byte stream JS owns.
import { randomBytes } from "node:crypto";
import { describe, expect, it } from "vitest";
import { headers, InvalidOperationError, jetstream, nanos, UnsentError } from "nats-native";
import type { ConnectionOptions } from "nats-native";
import {
  blockThread,
  makeCertificates,
  startProxy,
  startServer,
  startWebSocketServer,
  tlsConfig,
  until,
} from "../support/index.js";
import { all, CLEAN_EXIT, filled, fixture, NOTHING_LIVE, nothingLive, open } from "./setup.js";

const LONG = { timeout: 20_000 };
const { ca, server: identity } = await makeCertificates();
const byNode = { ca: ca.cert, ciphers: "DEFAULT" };
const [ws, wss, upgraded, first] = await Promise.all([
  startWebSocketServer(),
  startWebSocketServer({ identity, settings: "compression: true" }),
  startServer({ config: tlsConfig(identity) }),
  startServer({ config: tlsConfig(identity, { handshakeFirst: true }) }),
]);
const ROUTES = {
  ws: { scheme: "ws", target: ws.ws, tls: undefined },
  "compressed wss": { scheme: "wss", target: wss.ws, tls: { ca: ca.cert } },
  "node:tls": { scheme: "nats", target: upgraded, tls: byNode },
  "node:tls from the first byte": { scheme: "nats", target: first, tls: { ...byNode, handshakeFirst: true } },
};
type Route = keyof typeof ROUTES;

async function through(route: Route) {
  const { scheme, target, tls } = ROUTES[route];
  const proxy = await startProxy(target, { record: false });
  return { proxy, url: `${scheme}://127.0.0.1:${proxy.port}`, tls };
}

async function connected(route: Route, options?: ConnectionOptions) {
  const { proxy, url, tls } = await through(route);
  return { proxy, url, tls, ...(await open({ url }, { tls, ...options })) };
}

describe.each(Object.keys(ROUTES) as Route[])("over %s", (route) => {
  it("delivers a stream in order, has each ack reach the server, and leaves nothing behind", async () => {
    const { nc } = await connected(route);
    const { name, consumer, info } = await filled(nc, 1000);
    const seen: string[] = [];
    for await (const message of await consumer.consume()) {
      message.ack();
      if (seen.push(message.string()) === 1000) break;
    }
    expect(seen).toEqual(Array.from({ length: 1000 }, (_, index) => `${index + 1}`));
    await until(async () => (await info()).ack_floor.stream_seq === 1000);
    expect((await (await jetstream(nc).streams.get(name)).getMessage({ seq: 7 }))?.string()).toBe("7");
    await nc.drain();
    expect(await nc.closed()).toBeUndefined();
    await nothingLive();
  });

  it("subscribes again after a cut, and sends what was published meanwhile", async () => {
    const { nc, proxy, seen } = await connected(route, { maxReconnectAttempts: -1 });
    const subscription = nc.subscribe("held", { max: 1 });
    await proxy.refuse();
    proxy.cut();
    await seen("disconnect");
    const sent = headers();
    sent.set("Tenant", "é");
    nc.publish("held", "meanwhile", { headers: sent });
    await proxy.accept();
    const received = [];
    for await (const message of subscription)
      received.push([message.string(), message.headers?.get("Tenant")]);
    expect(received).toEqual([["meanwhile", "é"]]);
  });
});

describe.each(["ws", "node:tls"] as const)("over %s", (route) => {
  it("refuses ackSync at once, and leaves the message to be acknowledged otherwise", async () => {
    const { consumer, info } = await filled((await connected(route)).nc, 1);
    const message = (await consumer.next())!;
    expect(() => message.ackSync({ timeout: 600_000 })).toThrow(InvalidOperationError);
    expect(() => message.ackSync()).toThrow(/await ackAck\(\)/);
    expect((await info()).num_ack_pending).toBe(1);
    expect([await message.ackAck(), (await info()).num_ack_pending]).toEqual([true, 0]);
  });

  it("holds output behind a stalled server within the outbound limit, and then loses none of it", async () => {
    const { nc, proxy } = await connected(route, { limits: { outboundBytes: 2_000_000 } });
    const payload = randomBytes(500_000);
    let intact = 0;
    nc.subscribe("large", { callback: (_, message) => void (intact += +payload.equals(message.data)) });
    await nc.flush();
    proxy.stall();
    let sent = 0;
    let refusals = 0;
    await until(
      () => {
        refusals++;
        if (refusals > 20 || sent > 120) return true;
        nc.publish("large", payload);
        sent++;
        refusals = 0;
        return false;
      },
      { interval: 1 },
    );
    expect(sent).toBeLessThan(120);
    proxy.resume();
    await until(() => intact === sent);
  });

  it("reads frames that come a few bytes at a time", async () => {
    const { proxy, url, tls } = await through(route);
    proxy.shape({ split: 7 }, "toClient");
    const { nc } = await open({ url }, { tls });
    nc.subscribe("echo", { callback: (_, message) => void message.respond(message.data) });
    expect((await nc.request("echo", "x".repeat(300), LONG)).string()).toBe("x".repeat(300));
  });

  it("finds a silent server stale, but not a blocked thread", async () => {
    const { nc, proxy, seen, statuses } = await connected(route, { pingInterval: 400, maxPingOut: 2 });
    blockThread(1600);
    await nc.flush();
    expect(statuses).not.toContainEqual({ type: "staleConnection" });
    proxy.stall();
    await seen("staleConnection");
    proxy.resume();
    await seen("reconnect");
  });

  it("keeps a message alive while the event loop runs", async () => {
    const { nc } = await connected(route);
    const { consumer, info } = await filled(nc, 1, { ack_wait: nanos(1500) });
    const message = (await consumer.next({ keepAlive: true }))!;
    expect(await all(consumer.fetch({ max_messages: 1, expires: 2500 }))).toEqual([]);
    await message.ackAck();
    expect((await info()).delivered.consumer_seq).toBe(1);
  });

  it("sends what is queued at a close, and counts what a stalled server did not confirm", async () => {
    const [{ nc: reader }, { nc }, stalled] = await Promise.all([
      connected(route),
      connected(route, { closeTimeout: 20_000 }),
      connected(route),
    ]);
    const subscription = reader.subscribe("last", { callback() {} });
    await reader.flush();
    for (let count = 0; count < 5000; count++) nc.publish("last", new Uint8Array(1000));
    await nc.close();
    expect(await nc.closed()).toBeUndefined();
    await until(() => subscription.getReceived() === 5000);

    stalled.proxy.stall();
    stalled.nc.publish("nowhere");
    await stalled.nc.close();
    expect(await stalled.nc.closed()).toEqual(new UnsentError(0, 0, 1));
  });

  it("times out on a server that never answers, and lets go of its socket", async () => {
    const { proxy, url, tls } = await through(route);
    proxy.stall();
    await expect(open({ url }, { tls, timeout: 100 })).rejects.toMatchObject({ name: "TimeoutError" });
    proxy.resume();
    await nothingLive();
  });

  it("reports a refused connection as over TCP", async () => {
    const { proxy, url, tls } = await through(route);
    await proxy.refuse();
    const refused = { name: "ConnectionError", message: "connection refused", code: "ECONNREFUSED" };
    await expect(open({ url }, { tls })).rejects.toMatchObject(refused);
  });

  it.each([
    ["exit", "mid-stream"],
    ["terminate", "mid-stream"],
    ["terminate", "getMessage"],
  ])("ends cleanly by %s at %s", async (ending, stage) => {
    const { nc, proxy, url, tls } = await connected(route);
    const { name } = await filled(nc, 20);
    const run = fixture("stage", { ending, stage, stream: name, options: { servers: url, tls } });
    if (stage !== "mid-stream") {
      await run.printed("connected");
      proxy.stall();
      run.child.stdin.write("go\n");
    }
    await run.printed("ready");
    run.child.stdin.end();
    const stdout = expect.stringContaining(ending === "exit" ? "ready" : JSON.stringify(NOTHING_LIVE));
    expect(await run.result()).toMatchObject({ ...CLEAN_EXIT, stdout });
  });

  it("keeps the process alive while open, and no longer", async () => {
    const { nc, url, tls } = await connected(route);
    const run = fixture("life", { scene: "forgotten", options: { servers: url, tls } });
    await run.printed("collected");
    expect((await nc.request("alive", "", LONG)).string()).toBe("yes");
    expect(await run.result()).toMatchObject(CLEAN_EXIT);
  });
});
