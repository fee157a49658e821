// Usage: npm run test:memory [-- names]
// Long runs that fail if the resident size keeps growing, or if a native object outlives its connection. Then the
// loads of memory-loads.mjs, which fail above a resident size.
import { createRequire } from "node:module";
import { NatsServer } from "./lib/nats-server.mjs";
import { checkLoad, loads, residentMib } from "./memory-loads.mjs";

/** @type {typeof import("../lib/index.js")} */
const { AckPolicy, connect, jetstream, jetstreamManager, liveObjects, StorageType } = createRequire(
  import.meta.url,
)("nats-native");

/** Each run is ten rounds. The first four let the allocators and V8's heap reach their working size. */
const ROUNDS = 10;
const WARM_ROUNDS = 4;
const ALLOWED_MIB = 12;
const PAYLOAD = new Uint8Array(128);

const server = await NatsServer.start();

/** @typedef {import("../lib/index.js").NatsConnection} Connection */

/**
 * Gives a consumer of a new stream of `count` messages.
 * @param {Connection} nc
 * @param {number} count
 */
async function filled(nc, count) {
  const jsm = await jetstreamManager(nc, { timeout: 60_000 });
  for await (const name of jsm.streams.names()) await jsm.streams.delete(name);
  await jsm.streams.add({ name: "M", subjects: ["m"], storage: StorageType.Memory });
  const js = jetstream(nc, { timeout: 60_000 });
  for (let sent = 1; sent <= count; sent++) {
    // The server drops what is published too far ahead of its storing.
    if (sent % 2000 === 0 || sent === count) await js.publish("m", PAYLOAD);
    else nc.publish("m", PAYLOAD);
  }
  const config = { durable_name: "c", ack_policy: AckPolicy.Explicit, max_ack_pending: -1, ack_wait: 600e9 };
  await jsm.consumers.add("M", config);
  return js.consumers.get("M", "c");
}

/**
 * @param {Connection} nc
 * @param {number} count
 * @param {{ ack: boolean, keepAlive?: boolean }} how
 */
async function consume(nc, count, { ack, keepAlive }) {
  let left = count;
  for await (const message of await (await filled(nc, count)).consume({ max_messages: 2000, keepAlive })) {
    if (ack) message.ack();
    if (--left === 0) break;
  }
}

/** @type {Record<string, { total: string, round(nc: Connection, index: number): Promise<void> }>} */
const runs = {
  messages: { total: "5,000,000 acked", round: (nc) => consume(nc, 500_000, { ack: true, keepAlive: true }) },
  unsettled: { total: "1,000,000 dropped unsettled", round: (nc) => consume(nc, 100_000, { ack: false }) },
  backlog: {
    total: "backlogs of 50,000, the last of 500,000",
    round: (nc, index) => consume(nc, index === ROUNDS ? 500_000 : 50_000, { ack: true }),
  },
  large: {
    total: "20,000 requests and replies of 30 KB to 1 MB",
    async round(nc, index) {
      const echo = nc.subscribe("echo", { callback: (_, message) => void message.respond(message.data) });
      const payload = Buffer.alloc(1_000_000, index);
      for (let count = 0; count < 2000; count += 4) {
        const sizes = [1, 2, 3, 4].map((each) => 30_000 + (((count + each) * 7919 * 61) % 970_000));
        await Promise.all(
          sizes.map((size) => nc.request("echo", payload.subarray(0, size), { timeout: 60_000 })),
        );
      }
      echo.unsubscribe();
    },
  },
  fetches: {
    total: "100,000",
    async round(nc) {
      const consumer = await filled(nc, 10_000);
      for (let count = 0; count < 10_000; count++) {
        for await (const message of await consumer.fetch({ max_messages: 1 })) message.ack();
      }
    },
  },
  connections: {
    total: "1,000, each with a read on a helper thread",
    async round(nc) {
      await filled(nc, 1);
      for (let count = 0; count < 100; count++) {
        const other = await connect({ servers: server.url });
        await (await jetstream(other).streams.get("M")).getMessage({ seq: 1 });
        await other.close();
      }
    },
  },
};

try {
  for (const name of process.argv.length > 2 ? process.argv.slice(2) : Object.keys({ ...runs, ...loads })) {
    if (name in loads) {
      if (!(await checkLoad(name))) process.exitCode = 1;
      continue;
    }
    const nc = await connect({ servers: server.url });
    const sizes = [];
    const seconds = [];
    for (let index = 1; index <= ROUNDS; index++) {
      const start = performance.now();
      await runs[name].round(nc, index);
      seconds.push(((performance.now() - start) / 1000).toFixed(1));
      sizes.push(await residentMib());
    }
    await nc.close();
    const growth = sizes[ROUNDS - 1] - Math.max(...sizes.slice(0, WARM_ROUNDS));
    const live = Object.entries(liveObjects()).filter(([, count]) => count !== 0);
    const ok = growth <= ALLOWED_MIB && live.length === 0;
    console.log(`${ok ? "ok" : "FAILED"} ${name} (${runs[name].total}) ${live.join(" ")}`);
    console.log(`  RSS in MiB: ${sizes.map(Math.round).join(" ")}\n  seconds:    ${seconds.join(" ")}`);
    if (!ok) process.exitCode = 1;
  }
} finally {
  await server.dispose();
}
