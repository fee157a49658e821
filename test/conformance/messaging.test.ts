import { beforeAll, expect, test, vi } from "vitest";
import {
  cleanup,
  type NatsServer,
  serverIsAtLeast,
  startProxy,
  startServer,
  until,
} from "../support/index.js";
import { collect, failure, onBoth, watch } from "./clients.js";

let server: NatsServer;
let servers: string;
beforeAll(async () => {
  server = await startServer({ jetstream: false, config: "max_payload: 65536" });
  servers = server.url;
});

test("messages arrive in order with their fields, and are counted", async () => {
  const result = await onBoth(async ({ connect }) => {
    const nc = await connect({ servers });
    const sub = nc.subscribe("fields.>", { max: 5 });
    nc.publish("fields.empty");
    nc.publish("fields.größe", "héllo 🌍\r\nPING\r\n", { reply: "answer.here" });
    nc.publish("fields.view", new TextEncoder().encode("0123456789").subarray(2, 5));
    nc.publish("fields.bom", "\ufeffmarked");
    nc.publish("fields.large", "x".repeat(65536));
    const messages = await collect(sub, (m) => [
      m.subject,
      m.reply,
      m.sid,
      m.data.length,
      m.string().slice(0, 20),
    ]);
    return { messages, stats: nc.stats() };
  });
  expect(result).toEqual({
    messages: [
      ["fields.empty", "", 1, 0, ""],
      ["fields.größe", "answer.here", 1, 19, "héllo 🌍\r\nPING\r\n"],
      ["fields.view", "", 1, 3, "234"],
      ["fields.bom", "", 1, 9, "marked"],
      ["fields.large", "", 1, 65536, "x".repeat(20)],
    ],
    stats: { inMsgs: 5, outMsgs: 5, inBytes: 65567, outBytes: 65567 },
  });
});

test("json() takes a reviver, and throws for what is not JSON", async () => {
  const result = await onBoth(async ({ connect }) => {
    const nc = await connect({ servers });
    const sub = nc.subscribe("json", { max: 2 });
    nc.publish("json", '{"n":2}');
    nc.publish("json", "{");
    const [good, bad] = await collect(sub);
    return [good.json((key, value) => (key === "n" ? value * 2 : value)), await failure(() => bad.json())];
  });
  expect(result).toMatchObject([{ n: 4 }, { error: "SyntaxError" }]);
});

test("headers keep case, order, repeats, empty values and the status line", async () => {
  const result = await onBoth(async ({ connect, headers }) => {
    const nc = await connect({ servers });
    const sub = nc.subscribe("headers", { max: 3 });
    const h = headers(404, "No Such Order");
    h.append("zulu", "1");
    h.append("ALPHA", "");
    h.append("alpha", "é: a\0b");
    h.append("zulu", "2");
    nc.publish("headers", "body", { headers: h });
    nc.publish("headers", "", { headers: headers(200, "OK") });
    nc.publish("headers", "none");
    const messages = await collect(sub, (m) => [m.headers?.status, m.headers, m.data]);
    return { messages, stats: nc.stats() };
  });
  expect(result).toMatchObject({
    messages: [
      [
        "404 No Such Order",
        [
          ["zulu", ["1", "2"]],
          ["ALPHA", [""]],
          ["alpha", ["é: a\0b"]],
        ],
        "body",
      ],
      ["200 OK", [], ""],
      [undefined, undefined, "none"],
    ],
  });
});

test("both clients put the same bytes on the wire", async () => {
  const wire = await onBoth(async ({ connect, headers }) => {
    const proxy = await startProxy(server);
    const nc = await connect({ servers: proxy.url });
    proxy.clear();
    const h = headers();
    h.set("Key", "value");
    nc.subscribe("wire.a", { queue: "q", max: 3 });
    nc.subscribe("wire.b").unsubscribe();
    nc.publish("wire.c", "one");
    nc.publish("wire.c", "two", { reply: "r", headers: h });
    await nc.flush();
    return proxy.wire().replace("PONG\r\n", "").replace(/ +/g, " ").replaceAll(" \r", "\r");
  });
  expect(wire).toContain("SUB wire.a q 1\r\nUNSUB 1 3\r\nSUB wire.b 2\r\nUNSUB 2\r\nPUB wire.c 3\r\none\r\n");
});

test("a queue group shares its messages, while others get them all", async () => {
  const result = await onBoth(async ({ connect, id }) => {
    const nc = await connect({ servers });
    const subs = ["workers", "workers", undefined].map((queue) => nc.subscribe(id, { queue }));
    for (let n = 0; n < 200; n++) nc.publish(id);
    await nc.flush();
    const [a, b, all] = subs.map((sub) => sub.getReceived());
    return { shared: a + b, both: a > 0 && b > 0, all };
  });
  expect(result).toEqual({ shared: 200, both: true, all: 200 });
});

test("max and unsubscribe(max) end a subscription, with a callback too", async () => {
  const result = await onBoth(async ({ connect }) => {
    const nc = await connect({ servers });
    const seen: string[] = [];
    const callback = nc.subscribe("max", { max: 2, callback: (_, m) => void seen.push(m.string()) });
    const later = nc.subscribe("max");
    const passed = nc.subscribe("max");
    later.unsubscribe(3);
    const maxima = [callback, later, passed].map((sub) => sub.getMax());
    for (const text of "ab") nc.publish("max", text);
    await nc.flush();
    passed.unsubscribe(1);
    for (const text of "cd") nc.publish("max", text);
    await callback.closed;
    const texts = await Promise.all([later, passed].map((sub) => collect(sub, (m) => m.string())));
    return [seen, ...texts, maxima];
  });
  expect(result).toEqual([
    ["a", "b"],
    ["a", "b", "c"],
    ["a", "b"],
    [2, 3, undefined],
  ]);
});

test("a subscription's counters follow its reader, and break unsubscribes", async () => {
  const result = await onBoth(async ({ connect }) => {
    const nc = await connect({ servers });
    const sub = nc.subscribe("counters");
    for (let n = 0; n < 3; n++) nc.publish("counters");
    await nc.flush();
    const counters = () => [sub.getReceived(), sub.getProcessed(), sub.getPending()];
    const seen = [counters()];
    for await (const _ of sub) if (seen.push(counters()) === 3) break;
    const closed = await sub.closed;
    await nc.flush();
    const { connections } = await server.connz({ cid: nc.info!.client_id });
    return [seen, closed, sub.isClosed(), sub.getSubject(), sub.getID(), connections[0].subscriptions];
  });
  expect(result).toEqual([
    [
      [3, 0, 3],
      [3, 1, 2],
      [3, 2, 1],
    ],
    undefined,
    true,
    "counters",
    1,
    0,
  ]);
});

test("a subscription's timeout fails it only if no message has come", async () => {
  const result = await onBoth(async ({ connect }) => {
    const nc = await connect({ servers });
    const silent = nc.subscribe("silent", { timeout: 20 });
    const told = new Promise((callback) => nc.subscribe("silent", { timeout: 20, callback }));
    const failures = [await failure(collect(silent)), await silent.closed, await told];
    vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
    cleanup(() => void vi.useRealTimers());
    const fed = nc.subscribe("fed", { timeout: 20 });
    nc.publish("fed");
    await nc.flush();
    vi.advanceTimersByTime(20);
    vi.useRealTimers();
    return [...failures, fed.isClosed()];
  });
  const timeout = { error: "TimeoutError", message: "timeout" };
  expect(result).toEqual([timeout, timeout, timeout, false]);
});

test("an iterator has one reader, and a callback has none", async () => {
  const result = await onBoth(async ({ connect }) => {
    const nc = await connect({ servers });
    const sub = nc.subscribe("one");
    watch(sub);
    return [await failure(collect(sub)), await failure(collect(nc.subscribe("one", { callback() {} })))];
  });
  expect(result).toMatchObject([{ error: "InvalidOperationError" }, { error: "InvalidOperationError" }]);
});

test("syncIterator reads a subscription", async () => {
  const result = await onBoth(async ({ connect, syncIterator }) => {
    const nc = await connect({ servers });
    const reader = syncIterator(nc.subscribe("sync", { max: 1 }));
    nc.publish("sync", "only");
    return [(await reader.next())?.string(), await reader.next()];
  });
  expect(result).toEqual(["only", null]);
});

test("draining a subscription yields what was on its way, and nothing later", async () => {
  const result = await onBoth(async ({ connect }) => {
    const nc = await connect({ servers });
    const sub = nc.subscribe("drained");
    nc.publish("drained", "before");
    const drained = sub.drain();
    const state = [sub.isDraining(), sub.drain() === drained];
    nc.publish("drained", "after");
    await drained;
    return [state, await collect(sub, (m) => m.data), await failure(sub.drain())];
  });
  expect(result).toMatchObject([[true, true], ["before"], { error: "InvalidOperationError" }]);
});

test("`slow` announces a backlog once", async () => {
  const result = await onBoth(async ({ connect }) => {
    const nc = await connect({ servers });
    const events = collect(nc.status());
    const sub = nc.subscribe("slow", { slow: 3 });
    for (let n = 0; n < 10; n++) nc.publish("slow");
    await nc.flush();
    await nc.close();
    return (await events).flatMap((e) => (e.type === "slowConsumer" ? [{ ...e, sub: e.sub === sub }] : []));
  });
  expect(result).toEqual([{ type: "slowConsumer", sub: true, pending: 4 }]);
});

test("publishMessage, respondMessage and respond pass a message on", async () => {
  const result = await onBoth(async ({ connect, headers }) => {
    const nc = await connect({ servers });
    const messages = watch(nc.subscribe("pass.*"));
    const h = headers();
    h.set("Key", "value");
    nc.publish("pass.first", "data", { reply: "pass.reply", headers: h });
    const first = await until(() => messages[0]);
    nc.publishMessage(first);
    const sent = [nc.respondMessage(first), first.respond("answer")];
    const last = await until(() => messages[3]);
    sent.push(last.respond(), nc.respondMessage(last));
    return { sent, messages: messages.map((m) => [m.subject, m.reply, m.data, m.headers?.get("Key")]) };
  });
  expect(result).toMatchObject({ sent: [true, true, false, false], messages: { length: 4 } });
});

test("the server's objection to a subject is a status, and the connection goes on", async () => {
  const result = await onBoth(async ({ connect }) => {
    const nc = await connect({ servers });
    const events = watch(nc.status());
    nc.subscribe("a..b");
    await until(() => events.some(({ type }) => type === "error"));
    await nc.flush();
    return events.filter(({ type }) => type !== "update");
  });
  expect(result).toEqual([{ type: "error", error: { error: "ProtocolError", message: "Invalid Subject" } }]);
});

test("traceDestination and traceOnly ask the server for a trace", async ({ skip }) => {
  skip(!(await serverIsAtLeast("2.11")), "message tracing came with 2.11");
  const result = await onBoth(async ({ connect }) => {
    const nc = await connect({ servers });
    const target = nc.subscribe("traced");
    const traces = nc.subscribe("trace", { max: 1 });
    nc.publish("traced", "", { traceDestination: "trace", traceOnly: true });
    return [await collect(traces, (m) => m.json<any>().request.header), target.getReceived()];
  });
  expect(result).toEqual([[{ "Nats-Trace-Dest": ["trace"], "Nats-Trace-Only": ["true"] }], 0]);
});
