import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { connect as connectTcp, createServer } from "node:net";
import { connect, headers } from "@nats-io/transport-node";
import { describe, expect, test } from "vitest";
import {
  blockThread,
  cleanup,
  startMockServer,
  startProxy,
  startServer,
  startThreadedProxy,
  until,
  unusedPort,
} from "../index.js";

async function open({ url }) {
  const nc = await connect({ servers: url, reconnect: false });
  cleanup(() => nc.close());
  return nc;
}

describe.each([
  ["a proxy", startProxy],
  ["a threaded proxy", startThreadedProxy],
])("%s", (_, start) => {
  test("records both directions of each connection", async () => {
    const proxy = await start(await startMockServer());
    await open(proxy);
    const nc = await open(proxy);
    await proxy.clear();
    nc.publish("a", "é");
    await nc.flush();
    expect(await proxy.wire("toServer", 1)).toBe("PUB a 2\r\né\r\nPING\r\n");
    expect(await proxy.wire("toServer", 0)).toBe("");
    expect(await proxy.wire("toClient")).toBe("PONG\r\n");
  });

  test("stalls one direction only", async () => {
    const server = await startServer();
    const proxy = await start(server);
    const nc = await open(proxy);
    await proxy.stall("toClient");
    nc.publish("a");
    let flushed = false;
    void nc.flush().then(() => (flushed = true));
    await until(async () => (await server.varz()).in_msgs > 0);
    expect(flushed).toBe(false);
    await proxy.resume();
    await until(() => flushed);
  });

  test("cuts, refuses and accepts again", async () => {
    const proxy = await start(await startServer());
    const nc = await open(proxy);
    await proxy.refuse();
    await nc.flush();
    await proxy.cut();
    await nc.closed();
    await expect(open(proxy)).rejects.toThrow(/refused/);
    await proxy.accept();
    await open(proxy);
    expect(await proxy.connections()).toEqual({ accepted: 2, open: 1 });
  });

  test.each([
    [{}, 5_000_000, 0],
    [{ delay: 100 }, 1000, 100],
    [{ bytesPerSecond: 4_000_000 }, 600_000, 100],
    [{ split: 1 }, 50, 25],
  ])("holds back as %j says, and delivers every byte before the end", async (shape, size, leastMs) => {
    const port = await unusedPort();
    const sink = createServer().listen(port, "127.0.0.1");
    cleanup(() => sink.close());
    const proxy = await start({ port });
    await proxy.shape(shape);
    const data = randomBytes(size);
    const began = performance.now();
    connectTcp(proxy.port, "127.0.0.1").end(data).resume();
    const [socket] = await once(sink, "connection");
    expect(Buffer.concat(await socket.toArray()).equals(data)).toBe(true);
    expect(performance.now() - began).toBeGreaterThanOrEqual(leastMs);
    await until(async () => (await proxy.connections()).open === 0);
  });
});

test("a threaded proxy works while this thread is blocked", async () => {
  const proxy = await startThreadedProxy(
    await startServer({ config: 'ping_interval: "50ms", ping_max: 1000' }),
  );
  await open(proxy);
  await until(async () => {
    const began = Date.now();
    blockThread(200);
    const ended = Date.now();
    return (await proxy.chunks("toClient")).some(({ time }) => began < time && time < ended);
  });
});

test("a mock server parses a client's commands and sends what it is told to", async () => {
  const mock = await startMockServer({ info: { max_payload: 500 } });
  const nc = await open(mock);
  expect(nc.info?.max_payload).toBe(500);
  const client = await mock.client();

  const sent = headers();
  sent.set("K", "v");
  nc.publish("out", "a\r\nb", { reply: "back", headers: sent });
  const inbox = nc.subscribe("in", { queue: "q" })[Symbol.asyncIterator]();
  expect(await client.next("HPUB")).toMatchObject({
    subject: "out",
    reply: "back",
    headers: "NATS/1.0\r\nK: v\r\n\r\n",
    data: Buffer.from("a\r\nb"),
  });
  const { sid, queue } = await client.next("SUB");
  expect(queue).toBe("q");

  client.deliver({ subject: "in", sid, reply: "r", headers: "NATS/1.0\r\nA: b\r\n\r\n", data: "é" });
  const { value: msg } = await inbox.next();
  expect([msg.reply, msg.headers.get("A"), msg.string()]).toEqual(["r", "b", "é"]);
  client.close();
  await nc.closed();
});

test("until names the condition that never held, and its last error", async () => {
  const cause = new Error("not there");
  await expect(until(() => Promise.reject(cause), { timeout: 20, what: "a miracle" })).rejects.toMatchObject({
    message: "Waited 20 ms for a miracle",
    cause,
  });
});
