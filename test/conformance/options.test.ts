import { beforeAll, expect, test } from "vitest";
import { type NatsServer, startMockServer, startProxy, startServer, until } from "../support/index.js";
import { failure, native, onBoth } from "./clients.js";

let server: NatsServer;
let servers: string;
beforeAll(async () => {
  server = await startServer({ jetstream: false });
  servers = server.url;
});

/** The pool that the options lead to. Nothing is dialled: the handler that is shown the pool gives up. */
async function poolOf(connect: typeof native.connect, options: object): Promise<string[]> {
  let listens: string[] = [];
  const reconnectToServer = (pool: readonly { listen: string }[]) => {
    listens = pool.map(({ listen }) => listen);
    throw new Error("seen");
  };
  const error = await failure(connect({ ...options, noRandomize: true, reconnectToServer }));
  expect(error.message).toBe("client option reconnectToServer handler failed: seen");
  return listens;
}

test.each([
  [{}, ["127.0.0.1:4222"]],
  [{ servers: "" }, ["127.0.0.1:4222"]],
  [{ servers: [] }, ["127.0.0.1:4222"]],
  [{ port: 1234 }, ["127.0.0.1:1234"]],
  [{ servers: "Nats.Example" }, ["nats.example:4222"]],
  [{ servers: " a.example:80 " }, ["a.example:80"]],
  [{ servers: ["nats://a.example:1/", "tls://b.example"] }, ["a.example:1", "b.example:4222"]],
  [{ servers: ["::1", "[::1]:5", "nats://[2001:db8::1]"] }, ["[::1]:4222", "[::1]:5", "[2001:db8::1]:4222"]],
  [{ servers: "[::ffff:127.0.0.1]:7" }, ["127.0.0.1:7"]],
  [{ servers: "nats://user:secret@a.example:9" }, ["a.example:9"]],
])("%j means the servers %j", async (options, expected) => {
  expect(await onBoth(({ connect }) => poolOf(connect, options))).toEqual(expected);
});

test.each([
  [" a.example:1 , nats://b.example,", ["a.example:1", "b.example:4222"]],
  ["nats://user:1234@a.example:9", ["a.example:9"]],
  ["user:p.w@[::1]:9", ["[::1]:9"]],
])("%j, which nats.js misreads, means %j", async (servers, expected) => {
  expect(await poolOf(native.connect, { servers })).toEqual(expected);
});

test("the defaults are those of nats.js", async () => {
  const result = await onBoth(async ({ connect }) => {
    const { authenticator, reconnectDelayHandler, ...options } = ((await connect({ servers })) as any)
      .options;
    return options;
  });
  expect(result).toMatchObject({ maxReconnectAttempts: 10, reconnectTimeWait: 2000, pingInterval: 120_000 });
});

test("an option that is undefined has its default, and a foreign one is let through", async () => {
  const options = Object.freeze({
    servers,
    reconnect: undefined,
    maxReconnectAttempts: undefined,
    queue: "q",
  });
  const nc: any = await native.connect(options);
  expect(nc.options).toMatchObject({ reconnect: true, maxReconnectAttempts: 10 });
});

test.each([
  {},
  { name: 'my "app"\r\nPING', noEcho: true, verbose: true, pedantic: true, noAsyncTraces: true },
])("%j gives the same CONNECT, and a connection that works", async (options) => {
  const result = await onBoth(async ({ connect }) => {
    const proxy = await startProxy(server);
    const nc = await connect({ servers: proxy.url, ...options });
    const sub = nc.subscribe("echo");
    nc.publish("echo");
    await nc.flush();
    const { lang, version, ...fields } = JSON.parse(/^CONNECT (.*)/.exec(proxy.wire())![1]);
    await nc.close();
    return { fields, echoed: sub.getReceived() };
  });
  expect(result).toMatchObject({
    fields: { headers: true, no_responders: true, ...(options.name && { name: options.name, echo: false }) },
    echoed: options.noEcho ? 0 : 1,
  });
});

test.each([true, false])("a host name connects with resolve: %s", async (resolve) => {
  const result = await onBoth(async ({ connect }) =>
    (await connect({ servers: `localhost:${server.port}`, resolve })).getServer(),
  );
  expect(result).toBe(`localhost:${server.port}`);
});

test("`port` alone connects, and a server that refuses is passed over", async () => {
  const down = await startProxy(server);
  down.refuse();
  const result = await onBoth(async ({ connect }) => [
    (await connect({ port: server.port })).getServer(),
    (await connect({ servers: [down.url, servers], noRandomize: true })).getServer(),
  ]);
  expect(result).toEqual([`127.0.0.1:${server.port}`, `127.0.0.1:${server.port}`]);
});

test("a first connect fails when refused or not greeted in time", async () => {
  const down = await startProxy(server);
  down.refuse();
  const mute = await startMockServer({ info: false });
  const result = await onBoth(async ({ connect }) => {
    const refused = await failure(connect({ servers: down.url }));
    return [refused, (refused.cause as any).code, await failure(connect({ servers: mute.url, timeout: 30 }))];
  });
  expect(result).toMatchObject([{ error: "ConnectionError" }, "ECONNREFUSED", { error: "TimeoutError" }]);
});

test("waitOnFirstConnect outlasts maxReconnectAttempts", async () => {
  const result = await onBoth(async ({ connect }) => {
    const late = await startProxy(server);
    late.refuse();
    let attempts = 0;
    const connecting = connect({
      servers: late.url,
      waitOnFirstConnect: true,
      maxReconnectAttempts: 1,
      reconnectTimeWait: 2,
      reconnectJitter: 0,
      reconnectToServer: () => (attempts++, null),
    });
    await until(() => attempts > 3);
    await late.accept();
    return (await connecting).isClosed();
  });
  expect(result).toBe(false);
});

test("`servers` with `port`, and a wildcard inboxPrefix are refused", async () => {
  const result = await onBoth(async ({ connect }) => {
    const wrong = [
      { servers, port: server.port },
      { servers, inboxPrefix: "a.*" },
    ];
    return Promise.all(wrong.map((options) => failure(connect(options))));
  });
  expect(result).toMatchObject([
    { error: "InvalidArgumentError", message: "'servers','port' are mutually exclusive" },
    { message: expect.stringContaining("wildcards") },
  ]);
});

test.each<[string, object]>([
  ["servers", { servers: " , " }],
  ["servers", { servers: [undefined] }],
  ["servers", { servers: 4222 }],
  ["servers", { servers: "a.example:99999" }],
  ["servers", { servers: "a.example b.example" }],
  ["servers", { servers: "nats://user:hunter2,x@a.example" }],
  ["port", { port: Infinity }],
  ["timeout", { timeout: NaN }],
  ["pingInterval", { pingInterval: -1 }],
  ["reconnectTimeWait", { reconnectTimeWait: "soon" }],
  ["maxPingOut", { maxPingOut: 1.5 }],
  ["name", { name: Symbol() }],
  ["pass", { user: "u", pass: Buffer.from("hunter2") }],
  ["authenticator", { authenticator: "hunter2" }],
  ["reconnectDelayHandler", { reconnectDelayHandler: 5 }],
  ["inboxPrefix", { inboxPrefix: "a b" }],
  ["wsFactory", { wsFactory() {} }],
  ["tls", { servers: "tls://a.example", tls: null }],
  ["tls.password", { tls: { password: "hunter2" } }],
  ["tls.minVersion", { tls: { minVersion: "1.2" } }],
  ["limits.inboundBytes", { limits: { inboundBytes: 0 } }],
  ["limits.outbound", { limits: { outbound: 1 } }],
  ["closeTimeout", { closeTimeout: Infinity }],
  ["log.level", { log: { level: "warn" } }],
  ["log.listener", { log: { listener: console } }],
  ["log.handler", { log: { handler() {} } }],
])("a wrong '%s' is refused by name before any dialling: %o", async (name, options) => {
  const reconnectToServer = () => expect.unreachable("the options were accepted");
  const error = await failure(native.connect({ ...options, reconnectToServer }));
  expect(error).toBeInstanceOf(native.InvalidArgumentError);
  expect(error.message).toContain(`'${name}'`);
  expect(error.message).not.toContain("hunter2");
});
