// Loads under which the resident size has a bound, for memory.mjs. Each runs in a child process, which is this file.
import { fork } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { NatsServer } from "./lib/nats-server.mjs";
import { reservePort } from "./lib/ports.mjs";

/** @type {typeof import("../lib/index.js")} */
const { connect, jetstream, jetstreamManager } = createRequire(import.meta.url)("nats-native");

const FLOOD = { seconds: 8, size: 16_000, perSecond: 6250 };

/** @typedef {{ mib: number, note: string, ok?: boolean }} Result */

/** @type {Record<string, { what: string, allowedMib: number, floods?: "tcp" | "ws", run(servers: string): Promise<Result> }>} */
export const loads = {
  overload: { what: "peak, taking 16 of 100 MB/s", allowedMib: 200, floods: "tcp", run: takeFlood },
  "overload-ws": { what: "the same over WebSocket", allowedMib: 200, floods: "ws", run: takeFlood },
  "large-in": {
    what: "peak, for a backlog of 500 MB in messages of 250 KB, in one long run of callbacks",
    allowedMib: 150,
    async run(servers) {
      const nc = await connect({ servers });
      const [js, jsm] = [jetstream(nc, { timeout: 60_000 }), await jetstreamManager(nc)];
      await jsm.streams.add({ name: "L", subjects: ["l"], storage: "memory" });
      const payload = Buffer.alloc(250_000, 1);
      for (let count = 0; count < 2000; count++) await js.publish("l", payload);
      await jsm.consumers.add("L", { durable_name: "c", ack_policy: "explicit" });
      let intact = 0;
      const messages = await (
        await js.consumers.get("L", "c")
      ).consume({
        callback(message) {
          if (payload.equals(message.data)) intact++;
          message.ack();
          if (message.seq === 2000) messages.stop();
        },
      });
      await messages.closed();
      return { mib: peakMib(), note: `${intact} intact`, ok: intact === 2000 };
    },
  },
  "large-out": {
    what: "peak, for 2 GB of publishes of up to 1 MB, as bytes and as text, 20 at a time",
    allowedMib: 120,
    async run(servers) {
      const nc = await connect({ servers, reconnect: false });
      const [bytes, text] = [Buffer.alloc(1_000_000, 1), "x".repeat(1_000_000)];
      for (let count = 1; count <= 4000; count++) {
        const size = (count * 7919 * 61) % 1_000_000;
        nc.publish("out", count % 2 === 0 ? bytes.subarray(0, size) : text.slice(0, size));
        if (count % 20 === 0) await nc.flush();
      }
      return { mib: peakMib(), note: `${nc.stats().outMsgs} sent` };
    },
  },
  subscriptions: {
    what: "growth for five bytes in each of 10,000 busy loops",
    allowedMib: 60,
    run: (servers) => fillSubscriptions(servers, 10_000, 0),
  },
  sparse: {
    what: "the same for 1,000, with 32 KB of other traffic after each message",
    allowedMib: 60,
    run: (servers) => fillSubscriptions(servers, 1000, 32_000),
  },
  bursts: {
    what: "growth of 1,000 connections after 1 MB each way, all at once",
    allowedMib: 150,
    async run(servers) {
      const connections = [];
      for (let count = 0; count < 1000; count++) connections.push(await connect({ servers }));
      const before = await residentMib();
      const payload = Buffer.alloc(1_000_000, 1);
      for (const [index, nc] of connections.entries()) {
        nc.subscribe(`burst.${index}`, { callback() {} });
        nc.publish(`burst.${index}`, payload);
      }
      await Promise.all(connections.map((nc) => nc.flush()));
      await residentMib();
      await sleep(3500);
      return { mib: (await residentMib()) - before, note: `from ${Math.round(before)} MiB` };
    },
  },
};

/** @param {string} servers */
async function takeFlood(servers) {
  const nc = await connect({ servers, reconnectTimeWait: 100 });
  let [taken, next, cuts, gaps] = [0, -1, 0, 0];
  void (async () => {
    for await (const { type } of nc.status()) if (type === "disconnect") cuts++;
  })();
  nc.subscribe("flood", {
    callback(_, { data }) {
      const number = Buffer.from(data.subarray(0, 4)).readUInt32LE();
      if (taken++ > 0 && number !== next) gaps++;
      next = number + 1;
      for (const end = performance.now() + 1; performance.now() < end;);
    },
  });
  await nc.flush();
  process.send?.("ready");
  await sleep(FLOOD.seconds * 1000);
  // Only the server may lose messages, by cutting off a slow consumer.
  const note = `${taken} taken, ${gaps} gaps, ${cuts} cuts by the server`;
  return { mib: peakMib(), note, ok: taken > 0 && gaps <= cuts };
}

/**
 * @param {string} servers
 * @param {number} count
 * @param {number} filler
 */
async function fillSubscriptions(servers, count, filler) {
  const nc = await connect({ servers });
  const subscriptions = Array.from({ length: count }, (_, index) => nc.subscribe(`s.${index}`));
  // Each loop takes one message and does not come back.
  for (const each of subscriptions) void each[Symbol.asyncIterator]().next();
  nc.subscribe("filler", { callback() {} });
  await nc.flush();
  const before = await residentMib();
  for (let round = 0; round < 5; round++) {
    for (let index = 0; index < count; index++) {
      nc.publish(`s.${index}`, "x");
      if (filler > 0) nc.publish("filler", Buffer.alloc(filler));
      if (index % 100 === 99) await nc.flush();
    }
  }
  const mib = (await residentMib()) - before;
  const waiting = subscriptions.reduce((sum, each) => sum + each.getPending(), 0);
  return { mib, note: `${waiting} wait`, ok: waiting === 4 * count };
}

/** On Linux, maxRSS starts from that of the parent. */
function peakMib() {
  const status = process.platform === "linux" ? readFileSync("/proc/self/status", "utf8") : "";
  return Number(/VmHWM:\s*(\d+)/.exec(status)?.[1] ?? process.resourceUsage().maxRSS) / 1024;
}

export async function residentMib() {
  for (let pass = 0; pass < 2; pass++) {
    globalThis.gc?.();
    await new Promise(setImmediate);
  }
  return process.memoryUsage.rss() / 2 ** 20;
}

/**
 * @param {string} servers
 * @param {AbortSignal} signal
 */
async function flood(servers, signal) {
  const nc = await connect({ servers, closeTimeout: 0 });
  const payload = Buffer.alloc(FLOOD.size);
  for (let sent = 0, start = performance.now(); !signal.aborted; await sleep(5)) {
    for (
      const due = ((performance.now() - start) / 1000) * FLOOD.perSecond, most = sent + 200;
      sent < Math.min(due, most);
    ) {
      payload.writeUInt32LE(sent++);
      nc.publish("flood", payload);
    }
    await Promise.race([nc.flush(), sleep(1000)]);
  }
  await nc.close();
}

/** @param {string} name */
export async function checkLoad(name) {
  const { what, allowedMib, floods } = loads[name];
  const { port, release } = await reservePort();
  const webSocket = `127.0.0.1:${port}`;
  const server = await NatsServer.start({ config: `websocket { listen: "${webSocket}", no_tls: true }` });
  const child = fork(
    fileURLToPath(import.meta.url),
    [name, floods === "ws" ? `ws://${webSocket}` : server.url],
    {
      execArgv: ["--expose-gc", "--max-old-space-size=192"],
    },
  );
  const done = new AbortController();
  const next = async () => (await Promise.race([once(child, "message"), once(child, "disconnect")]))[0];
  try {
    const flooding = floods && (await next()) && flood(server.url, done.signal);
    /** @type {Result} */
    const { mib, note, ok = true } = (await next()) ?? { mib: NaN, note: "the process ended" };
    done.abort();
    await flooding;
    const passed = ok && mib < allowedMib;
    console.log(
      `${passed ? "ok" : "FAILED"} ${name} (${what})\n  ${Math.round(mib)} MiB, of ${allowedMib} allowed; ${note}`,
    );
    return passed;
  } finally {
    child.kill("SIGKILL");
    await server.dispose();
    release();
  }
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  process.on("disconnect", () => process.exit());
  process.send?.(await loads[process.argv[2]].run(process.argv[3]));
}
