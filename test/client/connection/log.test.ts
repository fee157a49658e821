import { headers, type LogLevel, type NatsConnection } from "nats-native";
import { beforeAll, expect, test, vi } from "vitest";
import { collect, failure } from "../../conformance/clients.js";
import {
  cleanup,
  type NatsServer,
  runFixture,
  startMockServer,
  startServer,
  until,
} from "../../support/index.js";
import { behindProxy, open } from "./setup.js";

const USER = { user: "me", pass: "hunter2" };

let server: NatsServer;
beforeAll(async () => {
  const user = `{ user: me, password: hunter2, permissions: { publish: { deny: denied } } }`;
  server = await startServer({ jetstream: false, config: `authorization { timeout: 20, users: [${user}] }` });
});

function recorder(level: LogLevel) {
  const lines: string[] = [];
  return {
    lines,
    log: { level, listener: (level: LogLevel, text: string) => lines.push(`${level}: ${text}`) },
  };
}

function silenceConsole() {
  const printed = vi.spyOn(console, "error").mockImplementation(() => {});
  cleanup(() => printed.mockRestore());
  return printed;
}

async function session(level: LogLevel): Promise<string[]> {
  silenceConsole();
  const { lines, log } = recorder(level);
  const { proxy, nc, seen, events, disconnect } = await behindProxy(server, { ...USER, log });
  const h = headers();
  h.set("Authorization", "hunter2");
  nc.subscribe("logged", { callback: (_, m) => m.json() });
  nc.publish("logged", "hunter2", { headers: h });
  nc.publish("denied", "hunter2");
  await nc.flush();
  await disconnect();
  await until(() => events.filter(({ type }) => type === "reconnecting").length > 1);
  await proxy.accept();
  await seen("reconnect");
  await nc.close();
  return lines;
}

test.each([
  ["error", ["error"]],
  ["info", ["error", "info"]],
  ["debug", ["debug", "error", "info"]],
  ["trace", ["debug", "error", "info", "trace"]],
] as const)("%s logs %j", async (level, levels) => {
  const lines = await session(level);
  expect([...new Set(lines.map((line) => line.split(":")[0]))].sort()).toEqual(levels);
});

test("the log tells the connection's story, without credentials, headers or payloads", async () => {
  const text = (await session("trace")).join("\n");
  const story = [
    ...["debug: connecting to 127.0.0.1", "info: connected to", "debug: subscribing to logged"],
    ...[
      "trace: publishing 7 bytes to logged",
      "trace: received",
      "error: a subscription's callback threw SyntaxError",
    ],
    ...[
      "error: the server reported: .?Permissions Violation",
      "info: disconnected from",
      "connection refused",
    ],
    ...["info: connected to", "info: closed"],
  ];
  expect(text).toMatch(new RegExp(story.join(".*"), "s"));
  expect(text).not.toMatch(/hunter2|Authorization/);
});

test("a refused URL's credentials are not logged", async () => {
  const { lines, log } = recorder("trace");
  await failure(open({ servers: `nats://me:hunter3@127.0.0.1:${server.port}`, log }));
  expect(lines.join("\n")).toContain("Authorization Violation");
  expect(lines.join("\n")).not.toContain("hunter3");
});

test("what the I/O thread finds is logged, without the bytes that it could not parse", async () => {
  const { lines, log } = recorder("trace");
  const mock = await startMockServer({ onCommand: (_, client) => client.commands.length <= 2 });
  const stale = await open({ servers: mock.url, pingInterval: 50, maxPingOut: 1, closeTimeout: 50, log });
  await until(() => lines.filter((line) => line.startsWith("info: connected")).length > 1);
  await stale.close();
  expect(lines.join("\n")).toMatch(
    /debug: ping, with 1 unanswered.*info: disconnected .*did not answer pings/s,
  );

  const garbled = await startMockServer();
  const nc = await open({ servers: garbled.url, reconnect: false, log });
  garbled.clients[0].send("MSG a 1 1\r\nx\r\nhunter2 hunter2\r\n");
  expect(await nc.closed()).toMatchObject({ name: "ProtocolError" });
  expect(lines.at(-1)).toMatch(/^error: closed/);
  expect(lines.join("\n")).not.toContain("unter2");
});

test("a listener may throw, or publish its lines on the same connection", async () => {
  const held: { nc?: NatsConnection } = {};
  const listener = (_: LogLevel, text: string) => {
    if (text.endsWith("to work")) held.nc?.publish("log", text);
    else if (text.startsWith("publishing")) held.nc?.publish("log", "a line about a line");
    throw new Error("broken");
  };
  const nc = (held.nc = await open({ servers: server.url, ...USER, log: { level: "trace", listener } }));
  const sub = nc.subscribe("log");
  nc.publish("work");
  await sub.drain();
  expect(await collect(sub, (m) => m.string())).toEqual(["publishing 0 bytes to work"]);
});

test("debug: true is the trace log on standard error", async () => {
  const printed = silenceConsole();
  (await open({ servers: server.url, ...USER, debug: true })).publish("a", "hunter2");
  expect(printed).toHaveBeenLastCalledWith("nats-native trace: publishing 7 bytes to a");
});

test("by default nothing is printed, and the addon loads on the first connect()", async () => {
  const result = await runFixture(new URL("fixtures/quiet.cjs", import.meta.url), {
    args: [String(server.port)],
  });
  expect(result).toEqual({ status: 0, signal: null, stderr: "", stdout: "imported: 0, connected: 1\n" });
});
