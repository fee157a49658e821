import type { Status } from "@nats-io/transport-node";
import { beforeAll, expect, test } from "vitest";
import { type NatsServer, startMockServer, startProxy, startServer, until } from "../support/index.js";
import { collect, failure, native, onBoth, watch } from "./clients.js";

const QUICK = { reconnectTimeWait: 5, reconnectJitter: 0 };

let server: NatsServer;
let servers: string;
beforeAll(async () => {
  server = await startServer({ jetstream: false });
  servers = server.url;
});

/** Without `update`, which a server may cause at any time by repeating its INFO. */
const types = (events: Status[]) => events.map(({ type }) => type).filter((type) => type !== "update");
const seen = (events: Status[], type: Status["type"]) => until(() => events.find((e) => e.type === type));

test("info, getServer and rtt describe the server", async () => {
  const result = await onBoth(async ({ connect }) => {
    const nc = await connect({ servers });
    const { client_id, ...info } = nc.info!;
    return [info.server_name, info.version, typeof client_id, nc.getServer(), typeof (await nc.rtt())];
  });
  expect(result).toEqual([server.name, server.version, "number", `127.0.0.1:${server.port}`, "number"]);
});

test("a closed connection refuses everything, and ends its iterators", async () => {
  const result = await onBoth(async ({ connect }) => {
    const nc = await connect({ servers });
    const events = collect(nc.status());
    const sub = nc.subscribe("closing");
    nc.publish("closing", "buffered");
    await nc.flush();
    await Promise.all([nc.close(), nc.close()]);
    const calls = [
      () => nc.publish("a"),
      () => nc.subscribe("a"),
      () => nc.request("a"),
      () => nc.requestMany("a"),
      () => nc.flush(),
      () => nc.rtt(),
      () => nc.drain(),
      () => nc.reconnect(),
      () => sub.drain(),
    ];
    const errors = new Set((await Promise.all(calls.map(failure))).map(({ name }) => name));
    sub.unsubscribe();
    const held = await collect(sub, (m) => m.data);
    return [errors, held, types(await events), await nc.closed(), nc.isClosed(), nc.info];
  });
  expect(result).toEqual([["ClosedConnectionError"], ["buffered"], ["close"], undefined, true, undefined]);
});

test("status() of a closed connection ends at once", async () => {
  const nc = await native.connect({ servers });
  await nc.close();
  expect(await collect(nc.status())).toEqual([]);
});

test("a drain delivers what is on its way, lets it be answered, and takes nothing new", async () => {
  const result = await onBoth(async ({ connect, id }) => {
    const [nc, other] = [await connect({ servers }), await connect({ servers })];
    const answers = other.subscribe(`${id}.answer`, { max: 100 });
    await other.flush();
    nc.subscribe(id, { callback: (_, m) => void m.respond() });
    for (let n = 0; n < 100; n++) nc.publish(id, "", { reply: `${id}.answer` });
    const drained = nc.drain();
    const calls = [() => nc.subscribe("a"), () => nc.request("a"), () => nc.drain(), () => nc.reconnect()];
    const errors = new Set((await Promise.all(calls.map(failure))).map(({ name }) => name));
    const draining = nc.isDraining();
    await drained;
    return [errors, draining, nc.isClosed(), await nc.closed(), (await collect(answers)).length];
  });
  expect(result).toEqual([["DrainingConnectionError"], true, true, undefined, 100]);
});

test("Symbol.asyncDispose drains a subscription and a connection", async () => {
  const result = await onBoth(async ({ connect }) => {
    const nc = await connect({ servers });
    const sub = nc.subscribe("disposed", { callback() {} });
    nc.publish("disposed");
    await sub[Symbol.asyncDispose]();
    await Promise.all([nc[Symbol.asyncDispose](), nc[Symbol.asyncDispose]()]);
    await nc[Symbol.asyncDispose]();
    return [sub.getReceived(), sub.isClosed(), nc.isDraining(), nc.isClosed()];
  });
  expect(result).toEqual([1, true, true, true]);
});

test.each([
  ["a lost connection", ["disconnect", "reconnecting", "reconnect"]],
  ["reconnect()", ["forceReconnect", "disconnect", "reconnecting", "reconnect"]],
])("after %s, subscriptions and requests go on", async (cause, expected) => {
  const result = await onBoth(async ({ connect, id }) => {
    const proxy = await startProxy(server);
    const nc = await connect({ servers: proxy.url, ...QUICK });
    const events = watch(nc.status());
    const sub = nc.subscribe(id, { queue: "q", max: 2, callback: (_, m) => void m.respond("here") });
    await nc.request(id, "", { timeout: 50_000 });
    const before = nc.info.client_id;
    if (cause === "reconnect()") await nc.reconnect();
    else proxy.cut();
    const event = await seen(events, "reconnect");
    // Until then the server may pick the old connection from the queue group.
    await until(async () => (await server.connz()).connections.every(({ cid }) => cid !== before));
    const { data } = await nc.request(id, "", { timeout: 50_000 });
    expect(event).toEqual({ type: "reconnect", server: `127.0.0.1:${proxy.port}` });
    return [types(events), data, sub.isClosed()];
  });
  expect(result).toEqual([expected, "here", true]);
});

test("a connection closes once its attempts are spent, or at once without `reconnect`", async () => {
  const result = await onBoth(async ({ connect }) => {
    const outcomes = [];
    for (const options of [{ maxReconnectAttempts: 2 }, { reconnect: false }]) {
      const mock = await startMockServer();
      const proxy = await startProxy(mock);
      const nc = await connect({ servers: proxy.url, ...QUICK, ...options });
      const events = collect(nc.status());
      proxy.refuse();
      mock.clients[0].close();
      outcomes.push([await nc.closed(), types(await events)]);
    }
    return outcomes;
  });
  expect(result).toEqual([
    [
      { error: "ConnectionError", message: "connection refused" },
      ["disconnect", "reconnecting", "reconnecting", "close"],
    ],
    [undefined, ["disconnect", "close"]],
  ]);
});

test("while disconnected, rtt and flush fail and close works", async () => {
  const result = await onBoth(async ({ connect }) => {
    const proxy = await startProxy(server);
    const nc = await connect({ servers: proxy.url, ...QUICK, maxReconnectAttempts: -1 });
    const events = watch(nc.status());
    proxy.close();
    await seen(events, "disconnect");
    const errors = [await failure(nc.rtt()), await failure(nc.flush())];
    await nc.close();
    return [...errors, await nc.closed()];
  });
  const disconnected = { error: "RequestError", message: "connection disconnected" };
  expect(result).toEqual([disconnected, disconnected, undefined]);
});

test("unanswered pings make the connection stale", async () => {
  const result = await onBoth(async ({ connect }) => {
    const mock = await startMockServer({ onCommand: (_, client) => client.commands.length <= 2 });
    const nc = await connect({ servers: mock.url, pingInterval: 30, maxPingOut: 2, reconnect: false });
    const events = await collect(nc.status(), (e) => (e.type === "ping" ? e.pendingPings : e.type));
    // nats.js loses the events that follow, as they come while its reader is busy.
    return [...events.slice(0, 4), await nc.closed()];
  });
  expect(result).toEqual([1, 2, 3, "staleConnection", undefined]);
});

test("a busy reader of status() still gets the last events", async () => {
  const nc = await native.connect({ servers });
  const statuses = nc.status();
  await nc.reconnect();
  const events: Status[] = [];
  for await (const event of statuses) {
    events.push(event);
    await nc.close();
  }
  expect(types(events)).toEqual(["forceReconnect", "close"]);
});

test.each([false, true])("the pool follows the cluster unless ignoreClusterUpdates (%s)", async (ignore) => {
  const other = `127.0.0.1:${server.port}`;
  const result = await onBoth(async ({ connect }) => {
    const mock = await startMockServer();
    const nc = await connect({ servers: mock.url, ignoreClusterUpdates: ignore });
    const events = watch(nc.status());
    const pools = [];
    for (const info of [{ connect_urls: [other] }, { ldm: true }]) {
      mock.clients[0].sendInfo(info);
      await nc.flush();
      pools.push(nc.getServers().flatMap((each) => (each.gossiped ? [each.listen] : [])));
    }
    expect(await seen(events, "ldm")).toEqual({ type: "ldm", server: `127.0.0.1:${mock.port}` });
    return [pools, events.filter(({ type }) => type === "update")];
  });
  const updates = [
    { type: "update", added: [other], deleted: [] },
    { type: "update", added: [], deleted: [other] },
  ];
  expect(result).toEqual(ignore ? [[[], []], []] : [[[other], []], updates]);
});

test("a server in lame-duck mode says so", async () => {
  const leaving = await startServer({ jetstream: false });
  const clients: Status[][] = [];
  await onBoth(async ({ connect }) => {
    const nc = await connect({ servers: leaving.url, reconnect: false });
    clients.push(watch(nc.status()));
    // The server lists a client for such news only after its first PONG.
    await nc.flush();
  });
  await leaving.lameDuck();
  for (const events of clients) {
    expect(await seen(events, "ldm")).toEqual({ type: "ldm", server: `127.0.0.1:${leaving.port}` });
  }
});

test("setServers replaces the pool that the next reconnect uses", async () => {
  const result = await onBoth(async ({ connect }) => {
    const proxy = await startProxy(server);
    const nc = await connect({ servers: proxy.url, ...QUICK });
    const events = watch(nc.status());
    const empty = await failure(() => nc.setServers([]));
    nc.setServers([servers]);
    await nc.reconnect();
    await seen(events, "reconnect");
    return [empty, nc.getServer(), nc.getServers().map(({ lastConnect, ...rest }) => rest)];
  });
  const listen = `127.0.0.1:${server.port}`;
  expect(result).toMatchObject([{ error: "InvalidArgumentError" }, listen, [{ listen, didConnect: true }]]);
});

test("reconnectToServer picks the server, and reconnectDelayHandler the delay", async () => {
  const result = await onBoth(async ({ connect }) => {
    const proxies = [await startProxy(server), await startProxy(server)];
    let asked = false;
    const nc = await connect({
      servers: proxies.map(({ url }) => url),
      noRandomize: true,
      reconnectTimeWait: 500_000,
      reconnectDelayHandler: () => ((asked = true), 1),
      reconnectToServer: (pool) => ({ server: pool.find(({ port }) => port === proxies[1].port)!, delay: 1 }),
    });
    const events = watch(nc.status());
    proxies[1].cut();
    await seen(events, "reconnect");
    return [asked, proxies.map((proxy) => proxy.connections().accepted)];
  });
  expect(result).toEqual([true, [0, 2]]);
});
