import { createRequire } from "node:module";
import { describe, expect, it } from "vitest";
import { WebSocket } from "ws";
import { connect, InvalidArgumentError, jetstreamManager, wsconnect } from "nats-native";
import type { ConnectionOptions, NatsConnection } from "nats-native";
import { watch } from "../../conformance/clients.js";
import {
  blockThread,
  cleanup,
  makeCertificates,
  serverIsAtLeast,
  startProxy,
  startWebSocketServer,
  until,
  unusedPort,
} from "../../support/index.js";

const certificates = await makeCertificates();
const server = await startWebSocketServer();
const QUICK = { reconnectTimeWait: 10, reconnectJitter: 0, reconnectJitterTLS: 0 };

async function closing(connecting: Promise<NatsConnection>): Promise<NatsConnection> {
  const nc = await connecting;
  cleanup(() => nc.close());
  return nc;
}

/** The URLs that a `wsFactory` is asked for. Nothing is dialled. */
async function urlsOf(options: ConnectionOptions, open = wsconnect): Promise<string[]> {
  const urls: string[] = [];
  const wsFactory = (url: string) => (urls.push(url), Promise.reject(new Error("not dialled")));
  await expect(open({ ...options, noRandomize: true, wsFactory })).rejects.toThrow("not dialled");
  return urls;
}

describe("addresses", () => {
  it.each([
    ...[
      "a.example",
      "a.example:8443/nats?k=1,2",
      "ws://a.example",
      "WSS://A.example/Path",
      "wss://a.example:80",
    ],
    ...[
      "ws://a.example:443",
      "http://a.example",
      "https://a.example/x@y",
      "nats://a.example:1",
      "tls://[::1]",
    ],
  ])("%s is the URL that nats.js 3.5 makes of it", async (servers) => {
    const { wsUrlParseFn } = createRequire(import.meta.url)("transport-node-3.5");
    expect(await urlsOf({ servers })).toEqual([wsUrlParseFn(servers)]);
  });

  it.each<[ConnectionOptions, string[]]>([
    [{}, ["wss://127.0.0.1:443/"]],
    [{ port: 9222 }, ["wss://127.0.0.1:9222/"]],
    [{ wssOnly: null }, ["ws://127.0.0.1:80/"]],
    [{ servers: " a.example , b.example," }, ["wss://a.example:443/", "wss://b.example:443/"]],
    [{ servers: "ws://a.example/1,2, ws://a.example/3" }, ["ws://a.example:80/1,2", "ws://a.example:80/3"]],
    [{ servers: "wss://user:secret@a.example" }, ["wss://a.example:443/"]],
  ])("%o gives %o", async (options, urls) => {
    expect(await urlsOf(options)).toEqual(urls);
  });

  it.each<[string, object]>([
    ["servers", { servers: ["nats://127.0.0.1:1", "ws://127.0.0.1:1"] }],
    ["servers", { servers: ["ws://127.0.0.1:1", "nats://127.0.0.1:1"] }],
    ["servers", { servers: "ws://127.0.0.1:99999/?token=hunter2" }],
    ["servers", { servers: "ws://" }],
    ["wssOnly", { servers: "ws://127.0.0.1:1/?token=hunter2", wssOnly: true }],
    ["wssOnly", { servers: "wss://127.0.0.1:1", wssOnly: null }],
    ["wssOnly", { servers: "wss://127.0.0.1:1", wssOnly: "yes" }],
    ["wsFactory", { servers: "ws://127.0.0.1:1", wsFactory: {} }],
    ["tls", { servers: "ws://127.0.0.1:1", tls: {} }],
    ["tls", { servers: "wss://127.0.0.1:1", tls: {}, wsFactory() {} }],
  ])("a wrong '%s' is refused by name: %o", async (name, options) => {
    const reconnectToServer = () => expect.unreachable("the options were accepted");
    const error = await connect({ ...options, reconnectToServer }).catch((thrown) => thrown);
    expect(error).toBeInstanceOf(InvalidArgumentError);
    expect(error.message).toContain(`'${name}'`);
    expect(error.message).not.toContain("hunter2");
  });

  it("requests the path and query, and the new ones after setServers", async () => {
    const proxy = await startProxy(server.ws);
    const base = `ws://127.0.0.1:${proxy.port}`;
    const nc = await closing(connect({ servers: `${base}/bus?token=1`, ...QUICK }));
    nc.setServers([`${base}/bus?token=2`]);
    await nc.reconnect();
    const requests = () => proxy.wire().match(/GET \S+ HTTP/g);
    await until(() => requests()?.length === 2);
    expect(requests()).toEqual(["GET /bus?token=1 HTTP", "GET /bus?token=2 HTTP"]);
  });
});

it("wsconnect gives a connection for jetstream(), and leaves the addresses of later connections alone", async () => {
  const nc = await closing(wsconnect({ servers: server.ws.url }));
  expect((await (await jetstreamManager(nc)).getAccountInfo()).streams).toBe(0);
  expect((await server.connz()).connections).toMatchObject([{ type: "websocket" }]);
  const later = await closing(connect({ servers: `127.0.0.1:${server.port}` }));
  expect(later.getServers()).toMatchObject([{ src: `127.0.0.1:${server.port}` }]);
});

it("signs in with the credentials of a URL", async () => {
  const { ws } = await startWebSocketServer({
    jetstream: false,
    config: `authorization { user: ann, password: "a@b" }`,
  });
  await expect(connect({ servers: ws.url })).rejects.toMatchObject({ name: "AuthorizationError" });
  await (await closing(connect({ servers: ws.url.replace("//", "//ann:a%40b@") }))).flush();
});

it.runIf(await serverIsAtLeast("2.11"))("signs in with an HTTP header from wsFactory", async () => {
  const { ws } = await startWebSocketServer({
    jetstream: false,
    settings: "user_cookie: u, pass_cookie: p",
    config: `authorization { user: ann, password: "a@b" }`,
  });
  const wsFactory = async (url: string) => ({
    socket: new WebSocket(url, { headers: { Cookie: "u=ann; p=a@b" } }),
  });
  await (await closing(connect({ servers: ws.url, wsFactory }))).flush();
});

it("closes a socket that wsFactory makes too late, or that wssOnly forbids", async () => {
  const sockets: WebSocket[] = [];
  const wsFactory = async () => ({ socket: sockets[sockets.push(new WebSocket(server.ws.url)) - 1] });
  await expect(wsconnect({ wssOnly: true, wsFactory })).rejects.toThrow("'wssOnly' requires wss");
  const late: Promise<unknown> = wsconnect({ timeout: 20, wsFactory: () => late.then(wsFactory) }).catch(
    (e) => e,
  );
  expect(await late).toMatchObject({ name: "TimeoutError" });
  await until(
    () => sockets.length === 2 && sockets.every(({ readyState }) => readyState === WebSocket.CLOSED),
  );
});

it("names the status with which an HTTP server turns the upgrade down", async () => {
  await expect(connect({ servers: `ws://127.0.0.1:${server.monitorPort}/none` })).rejects.toMatchObject({
    name: "ConnectionError",
    message: expect.stringContaining("404"),
  });
});

it.each([
  ["ws", "127.0.0.1", undefined],
  ["wss", "localhost", await certificates.issue(["localhost"])],
])("fails over to a server that the cluster announced, over %s", async (scheme, host, identity) => {
  const ports = [await unusedPort(), await unusedPort()];
  const start = (port: number) =>
    startWebSocketServer({
      identity,
      jetstream: false,
      config: `cluster { name: c, listen: "127.0.0.1:${port}", routes: ["nats://127.0.0.1:${ports[0]}"] }`,
    });
  const [one, two] = [await start(ports[0]), await start(ports[1])];
  const tls = identity && { ca: certificates.ca.cert };
  const nc = await closing(connect({ servers: `${scheme}://${host}:${one.ws.port}`, tls, ...QUICK }));
  await until(() => nc.getServers().some(({ src }) => src === `${two.ws.url}/`));
  await one.kill();
  await until(() => nc.info?.server_name === two.name);
  await nc.flush();
});

it("resumes a socket that gave another frame after it was paused", async () => {
  const calls: string[] = [];
  let socket: WebSocket;
  const wsFactory = async (url: string) => {
    socket = Object.assign(new WebSocket(url), {
      pause: () => calls.push("pause"),
      resume: () => calls.push("resume"),
    });
    return { socket };
  };
  const nc = await closing(wsconnect({ servers: `ws://127.0.0.1:${server.ws.port}`, wsFactory }));
  const sub = nc.subscribe("frames", { callback() {} });
  await nc.flush();
  const frame = (size: number) => Buffer.from(`MSG frames ${sub.getID()} ${size}\r\n${"x".repeat(size)}\r\n`);
  socket.emit("message", Buffer.concat(Array(11).fill(frame(100_000))), true);
  socket.emit("message", frame(1), true);
  await until(() => sub.getReceived() === 12);
  await until(() => calls.join() === "pause,resume");
});

it("replaces a socket without pause() once more waits than a server would hold", async () => {
  const sockets: WebSocket[] = [];
  const wsFactory = async (url: string) => {
    sockets.push(Object.assign(new WebSocket(url), { pause: undefined, resume: undefined }));
    return { socket: sockets.at(-1)! };
  };
  const nc = await closing(
    wsconnect({ servers: server.ws.url, wsFactory, limits: { inboundBytes: 1 }, ...QUICK }),
  );
  const events = watch(nc.status());
  const sub = nc.subscribe("frames", { callback() {} });
  await nc.flush();
  const frame = Buffer.from(`MSG frames ${sub.getID()} ${2 ** 20}\r\n${"x".repeat(2 ** 20)}\r\n`);
  for (let count = 0; count < 100; count++) sockets[0].emit("message", frame, true);
  await until(() => events.some(({ type }) => type === "reconnect"));
  expect(events.find(({ type }) => type === "error")).toMatchObject({
    error: { natsStatus: "NATS_SLOW_CONSUMER" },
  });
  expect(sub.getReceived()).toBeGreaterThan(64);
  expect(sub.getReceived()).toBeLessThan(70);
});

it("holds what is published once the socket has closed, even while a backlog is unread", async () => {
  const sockets: WebSocket[] = [];
  const wsFactory = async (url: string) => ({ socket: sockets[sockets.push(new WebSocket(url)) - 1] });
  const nc = await closing(
    wsconnect({ servers: server.ws.url, wsFactory, limits: { inboundBytes: 1 }, ...QUICK }),
  );
  const events = watch(nc.status());
  const backlog = nc.subscribe("frames", { callback: () => blockThread(5) });
  const after = nc.subscribe("after", { callback() {} });
  await nc.flush();
  const frame = Buffer.from(`MSG frames ${backlog.getID()} 500000\r\n${"x".repeat(500_000)}\r\n`);
  sockets[0].emit("message", Buffer.concat(Array(40).fill(frame)), true);
  sockets[0].emit("close", 1006, Buffer.alloc(0));
  sockets[0].terminate();
  nc.publish("after");
  await until(() => events.some(({ type }) => type === "reconnect"));
  await nc.flush();
  expect([backlog.getReceived(), after.getReceived()]).toEqual([40, 1]);
});
