// Keeps a table of prices: from a snapshot, then from updates, through an outage and through one that loses data.
import { once } from "node:events";
import { createConnection, createServer } from "node:net";
import { pipeline } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { connect, jetstream, jetstreamManager, nuid } from "nats-native";

const url = process.env.NATS_URL ?? "nats://127.0.0.1:4222";
const line = await breakableLine(url);
const publisher = await connect({ servers: url });
const reader = await connect({
  servers: line.url,
  maxReconnectAttempts: -1,
  reconnectTimeWait: 50,
  ignoreClusterUpdates: true,
});
const jsm = await jetstreamManager(publisher);
const stream = `PRICES_${nuid.next()}`;
await jsm.streams.add({ name: stream, subjects: [`${stream}.*`] });
try {
  await demonstrate(jsm, reader, stream, line.duringOutage);
} finally {
  await jsm.streams.delete(stream);
  await Promise.all([publisher.drain(), reader.drain()]);
}

/**
 * @param {import("nats-native").JetStreamManager} jsm
 * @param {import("nats-native").NatsConnection} reader
 * @param {string} stream
 * @param {(action: () => Promise<unknown>) => Promise<void>} duringOutage
 */
async function demonstrate(jsm, reader, stream, duringOutage) {
  const js = jsm.jetstream();
  await js.send(`${stream}.eur`, "1.07");
  await js.send(`${stream}.eur`, "1.08");
  await js.send(`${stream}.gbp`, "1.27");

  /** @type {Map<string, string>} */
  const prices = new Map();
  const feed = await jetstream(reader).feed(`${stream}.*`, {
    snapshot: true,
    direct: true,
    onReset: () => {
      console.log("reset");
      prices.clear();
    },
  });
  const following = Promise.all([
    (async () => {
      for await (const message of feed) {
        const currency = message.subject.slice(stream.length + 1);
        prices.set(currency, message.string());
        console.log(`${message.type}: ${currency} ${message.string()}`);
      }
    })(),
    (async () => {
      for await (const { type } of feed.status()) console.log(`  status: ${type}`);
    })(),
  ]);
  const until = async (/** @type {string} */ currency, /** @type {string} */ price) => {
    while (prices.get(currency) !== price) await sleep(10);
  };

  await feed.ready();
  console.log(`ready, with ${prices.size} prices`);
  await js.send(`${stream}.eur`, "1.09", { qos: "direct" });
  await until("eur", "1.09");

  await duringOutage(() => js.send(`${stream}.gbp`, "1.28"));
  await until("gbp", "1.28");

  await duringOutage(async () => {
    await js.send(`${stream}.gbp`, "1.29");
    await jsm.streams.purge(stream);
    await js.send(`${stream}.chf`, "1.13");
  });
  await until("chf", "1.13");

  await feed.close();
  await following;
  console.log(`The table is ${JSON.stringify(Object.fromEntries(prices))}`);
}

/**
 * A relay to the server, which stands for a network that fails.
 * @param {string} target
 */
async function breakableLine(target) {
  const url = new URL(target.includes("://") ? target : `nats://${target}`);
  const address = { host: url.hostname, port: Number(url.port || 4222) };
  /** @type {import("node:net").Socket | undefined} */
  let client;
  let down = false;
  const relay = createServer((socket) => {
    if (down) socket.destroy();
    else pipeline((client = socket), createConnection(address), socket, () => undefined);
  });
  await once(relay.listen(0, "127.0.0.1").unref(), "listening");
  url.host = `127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (relay.address()).port}`;
  return {
    url: url.href,
    duringOutage: async (/** @type {() => Promise<unknown>} */ action) => {
      down = true;
      client?.destroy();
      await action();
      down = false;
    },
  };
}
