// Bills each order once, though the shop sends some twice and the receiver is restarted in between.
import { connect, jetstream, jetstreamManager, nuid } from "nats-native";

const nc = await connect({ servers: process.env.NATS_URL ?? "nats://127.0.0.1:4222" });
const jsm = await jetstreamManager(nc);
const stream = `ORDERS_${nuid.next()}`;
await jsm.streams.add({ name: stream, subjects: [`${stream}.*`] });
try {
  await sendAndBill(jetstream(nc), stream, [1, 2, 1, 3]);
  await sendAndBill(jetstream(nc), stream, [2, 3, 4]);
} finally {
  await Promise.allSettled([jsm.streams.delete(stream), jsm.streams.delete(`KV_${stream}`)]);
  await nc.drain();
}

/**
 * Each call opens a new receiver, which knows of the last one only through the bucket.
 * @param {import("nats-native").JetStreamClient} js
 * @param {string} stream Also names the bucket.
 * @param {number[]} orders The last is a new one.
 */
async function sendAndBill(js, stream, orders) {
  for (const order of orders) await js.send(`${stream}.new`, JSON.stringify({ order }));

  const orderOf = (/** @type {import("nats-native").JsMsg} */ message) =>
    /** @type {{ order: number }} */ (message.json()).order;
  const dedupe = { window: 10_000, id: orderOf, bucket: stream };
  const receiver = await js.receiver(stream, { durable_name: "billing" }, { dedupe });
  /** @type {number[]} */
  const billed = [];
  for await (const batch of receiver) {
    billed.push(...batch.map(orderOf));
    await receiver.acknowledgeAndResume();
    if (billed.at(-1) === orders.at(-1)) await receiver.close();
  }
  console.log(`Sent ${orders.join(", ")}; billed ${billed.join(", ")}.`);
}
