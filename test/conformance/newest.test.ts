// What nats.js 3.5 adds, and the handshake as it does it.
import { setTimeout as sleep } from "node:timers/promises";
import { NatsConnectionImpl, SubscriptionImpl } from "nats-native";
import { describe, expect, test } from "vitest";
import { runFixture, startMockServer, startServer, until, unusedPort } from "../support/index.js";
import { collect, failure, native, newest, onBoth, watch } from "./clients.js";
import { makeOperator } from "./operator.js";

const { url: servers } = await startServer({ jetstream: false });
const compared = (scenario) => onBoth(scenario, newest);
const guarded = (seconds: number) =>
  startServer({ jetstream: false, config: `authorization { token: "secret", timeout: ${seconds} }` });

describe("an async authenticator", () => {
  test("is awaited, beside a plain one", async () => {
    const { url } = await guarded(20);
    const result = await compared(async ({ connect }) => {
      const slow = (_, signal) => sleep(20, { auth_token: signal.aborted ? "" : "secret" });
      return (await connect({ servers: url, authenticator: [slow, () => ({})] })).isClosed();
    });
    expect(result).toBe(false);
  });

  test("fails the connect with what it rejects with", async () => {
    const authenticator = () => Promise.reject(new RangeError("no vault"));
    expect(await compared(({ connect }) => failure(connect({ servers, authenticator })))).toEqual({
      error: "RangeError",
      message: "no vault",
    });
  });

  test("is aborted when the server gives up on a reconnect, which is a status", async () => {
    const { url } = await guarded(1.5);
    const result = await compared(async ({ connect }) => {
      const signals: AbortSignal[] = [];
      const authenticator = (_, signal) =>
        signals.push(signal) === 2 ? new Promise(() => {}) : { auth_token: "secret" };
      const nc = await connect({ servers: url, authenticator, reconnectTimeWait: 10, reconnectJitter: 0 });
      const statuses = watch(nc.status());
      await nc.reconnect();
      await until(() => statuses.some(({ type }) => type === "reconnect"));
      return [
        signals[1].aborted,
        statuses.filter(({ type }) => type === "authenticatorPending").map(({ pending }) => pending > 0),
      ];
    });
    expect(result).toEqual([true, [true]]);
  });
});

test("respondRequest answers with a request", async () => {
  const result = await compared(async ({ connect, id }) => {
    const nc = await connect({ servers });
    const answers = [];
    nc.subscribe(id, {
      callback: (_, m) =>
        void m.respondRequest("sure?", { timeout: 20_000 }).then(
          (answer) => answers.push(answer.string()),
          ({ name }) => answers.push(name),
        ),
    });
    const question = await nc.request(id, "", { timeout: 20_000 });
    question.respond("yes");
    await until(() => answers.length === 1);
    nc.publish(id);
    await until(() => answers.length === 2);
    return [question.string(), ...answers];
  });
  expect(result).toEqual(["sure?", "yes", "InvalidArgumentError"]);
});

test("requestMany ends by a function, and fails by its result or by 'timeout'", async () => {
  const result = await compared(async ({ connect, id }) => {
    const nc = await connect({ servers });
    nc.subscribe(id, { callback: (_, m) => [...m.string()].forEach((letter) => m.respond(letter)) });
    const ask = async (payload, options) =>
      collect(await nc.requestMany(id, payload, { maxWait: 50_000, ...options }), (m) => m.string());
    return [
      await ask("abc", { strategy: (m) => m.string() !== "b" }),
      await failure(ask("abc", { strategy: [() => true, () => new RangeError("enough")] })),
      await failure(ask("", { timeout: 20 })),
    ];
  });
  expect(result).toMatchObject([["a", "b"], { error: "RangeError" }, { error: "TimeoutError" }]);
});

test("waitOnFirstConnect as a function decides after each failure", async () => {
  const closed = `127.0.0.1:${await unusedPort()}`;
  const result = await compared(async ({ connect }) => {
    const calls = [];
    const waitOnFirstConnect = ({ server, attempts, error }) =>
      calls.push([server === closed, attempts, error instanceof Error]) < 3;
    const error = await failure(
      connect({ servers: closed, waitOnFirstConnect, reconnectTimeWait: 5, reconnectJitter: 0 }),
    );
    return [calls, error.name];
  });
  expect(result).toEqual([[1, 2, 3].map((attempts) => [true, attempts, true]), "ConnectionError"]);
});

test("debug as a function is given the bytes of both directions", async () => {
  const result = await compared(async ({ connect }) => {
    const wire = { ">": "", "<": "" };
    const nc = await connect({
      servers,
      debug: (way, frame) => void (wire[way] += Buffer.from(frame).toString()),
    });
    nc.subscribe("seen", { callback() {} });
    nc.publish("seen", "hello");
    await nc.flush();
    return [
      /^INFO .*MSG seen \d+ 5\r\nhello/s.test(wire[">"]),
      /^CONNECT .*PUB seen 5\r\nhello/s.test(wire["<"]),
    ];
  });
  expect(result).toEqual([true, true]);
});

describe("the second INFO", () => {
  test("with a max_payload of 0 still lets a user receive", async () => {
    const operator = makeOperator();
    const { url } = await startServer({ jetstream: false, config: operator.config });
    const result = await compared(async ({ connect, credsAuthenticator }) => {
      const as = (limits) =>
        connect({
          servers: url,
          authenticator: credsAuthenticator(Buffer.from(operator.user(limits).creds)),
        });
      const [reader, writer] = [await as({ payload: 0 }), await as({})];
      const received = collect(reader.subscribe("news", { max: 30 }));
      await reader.flush();
      for (let n = 0; n < 30; n++) writer.publish("news", "x");
      return [(await received).length, reader.info.max_payload];
    });
    expect(result).toEqual([30, 0]);
  });

  test("is taken in before connect() resolves and before a reconnect is reported", async () => {
    const { url } = await startServer({
      jetstream: false,
      config: "accounts { A { users: [{ user: u, password: p }] } }",
    });
    const nc = await native.connect({ servers: url, user: "u", pass: "p", reconnectTimeWait: 5 });
    const [first, statuses] = [nc.info, watch(nc.status())];
    await nc.flush();
    expect([nc.info, statuses]).toEqual([first, []]);
    void nc.reconnect();
    for await (const { type } of nc.status()) if (type === "reconnect") break;
    expect(nc.info.remote_account).toBe(first.remote_account);
  });
});

test("a reset socket has Node's code", async () => {
  const mock = await startMockServer();
  const nc = await native.connect({ servers: mock.url, reconnect: false });
  (await mock.client(0)).socket.resetAndDestroy();
  expect(await nc.closed()).toMatchObject({ name: "ConnectionError", code: "ECONNRESET" });
});

test.runIf(process.platform === "linux")("with no descriptor left, connect fails with EMFILE", async () => {
  const { stdout } = await runFixture(new URL("fixtures/no-descriptors.mjs", import.meta.url), {
    args: [servers],
  });
  expect(stdout.trim().split("\n")).toEqual(["EMFILE", "connected"]);
});

test("a connection and a subscription are instances of nats.js's classes, and raw commands are refused at the call", async () => {
  const nc = await native.connect({ servers });
  expect([nc instanceof NatsConnectionImpl, nc.subscribe("a") instanceof SubscriptionImpl]).toEqual([
    true,
    true,
  ]);
  expect(() => nc.protocol.sendCommand("PING\r\n")).toThrow(native.InvalidOperationError);
});
