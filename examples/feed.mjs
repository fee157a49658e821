// Keeps a table of prices: from a snapshot, then from updates, through an outage and through one that loses data.
import { setTimeout as sleep } from "node:timers/promises";
import { connect, jetstream, jetstreamManager, nuid } from "nats-native";
import { NatsServer } from "../scripts/lib/nats-server.mjs";

const server = process.env.NATS_URL ? undefined : await NatsServer.start();
try {
  const servers = process.env.NATS_URL ?? server?.url;
  const [publisher, reader] = await Promise.all([
    connect({ servers }),
    connect({ servers, reconnectTimeWait: 1000 }),
  ]);
  const jsm = await jetstreamManager(publisher);
  const stream = `PRICES_${nuid.next()}`;
  await jsm.streams.add({ name: stream, subjects: [`${stream}.*`] });
  try {
    await demonstrate(jsm, reader, stream);
  } finally {
    await jsm.streams.delete(stream);
    await Promise.all([publisher.drain(), reader.drain()]);
  }
} finally {
  await server?.dispose();
}

/**
 * @param {import("nats-native").JetStreamManager} jsm
 * @param {import("nats-native").NatsConnection} reader
 * @param {string} stream
 */
async function demonstrate(jsm, reader, stream) {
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

  await duringOutage(reader, () => js.send(`${stream}.gbp`, "1.28"));
  await until("gbp", "1.28");

  await duringOutage(reader, async () => {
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
 * Drops a connection, and runs `action` in the second that it takes to come back.
 * @param {import("nats-native").NatsConnection} nc
 * @param {() => Promise<unknown>} action
 */
async function duringOutage(nc, action) {
  const statuses = nc.status();
  await nc.reconnect();
  for await (const { type } of statuses) if (type === "disconnect") break;
  await action();
}
