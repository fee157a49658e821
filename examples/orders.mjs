// `npm start`: publishes orders, consumes them, and shows each way to settle a message.
import { performance } from "node:perf_hooks";
import { AckPolicy, connect, jetstream, jetstreamManager, nuid, StorageType } from "nats-native";

const ORDERS = 300_000;
const WINDOW = 1000;

const nc = await connect({ servers: process.env.NATS_URL ?? "nats://127.0.0.1:4222" });
console.log(`Connected to nats-server ${nc.info?.version} at ${nc.getServer()}`);
const jsm = await jetstreamManager(nc);

// Names of its own, since NATS_URL may lead to a server that has other work.
const stream = `ORDERS_${nuid.next()}`;
await jsm.streams.add({ name: stream, subjects: [`${stream}.*`], storage: StorageType.Memory });
try {
  await jsm.consumers.add(stream, {
    durable_name: "billing",
    ack_policy: AckPolicy.Explicit,
    max_ack_pending: 20_000,
  });
  const js = jetstream(nc);
  const consumer = await js.consumers.get(stream, "billing");
  await publishOrders(js, `${stream}.new`);
  await consumeOrders(consumer);
  await settleByHand(js, `${stream}.odd`, consumer);

  const { num_pending, num_ack_pending } = await consumer.info();
  console.log(
    `The server has ${num_pending} messages left to deliver, and waits for ${num_ack_pending} acks.`,
  );
} finally {
  await jsm.streams.delete(stream);
  await nc.drain();
}

/**
 * @param {import("nats-native").JetStreamClient} js
 * @param {string} subject
 */
async function publishOrders(js, subject) {
  for (let first = 0; first < ORDERS; first += WINDOW) {
    const order = (/** @type {number} */ id) => JSON.stringify({ id, item: "widget", cents: 1999 });
    await Promise.all(
      Array.from({ length: WINDOW }, (_, index) => js.publish(subject, order(first + index))),
    );
  }
  console.log(`Published ${ORDERS.toLocaleString("en")} orders.`);
}

/** @param {import("nats-native").Consumer} consumer */
async function consumeOrders(consumer) {
  const started = performance.now();
  const loopBefore = performance.eventLoopUtilization();
  let count = 0;
  let bytes = 0;
  for await (const message of await consumer.consume({ max_messages: 4000 })) {
    bytes += message.data.length;
    if (++count === ORDERS) {
      await message.ackAck();
      break;
    }
    message.ack();
    if (count % (ORDERS / 5) === 0) console.log(`  ${count.toLocaleString("en")} consumed`);
  }
  const rate = Math.round((count / (performance.now() - started)) * 1000).toLocaleString("en");
  const micros = (performance.eventLoopUtilization(loopBefore).active * 1000) / count;
  console.log(
    `Consumed ${count.toLocaleString("en")} orders (${(bytes / 1e6).toFixed(1)} MB): ${rate} a second,`,
  );
  console.log(`and the JS thread was busy for ${micros.toFixed(2)} µs per message.`);
}

/**
 * @param {import("nats-native").JetStreamClient} js
 * @param {string} subject
 * @param {import("nats-native").Consumer} consumer
 */
async function settleByHand(js, subject, consumer) {
  const next = async () => {
    const message = await consumer.next({ expires: 5000 });
    if (!message) throw new Error("no message came");
    return message;
  };
  await js.publish(subject, "try me again");
  const first = await next();
  first.nak(100);
  console.log(`nak:    message ${first.seq}, "${first.string()}"`);
  const again = await next();
  console.log(`        message ${again.seq} came back, as delivery ${again.info.deliveryCount}`);

  await js.publish(subject, "not an order");
  const broken = await next();
  broken.term("not JSON");
  console.log(`term:   message ${broken.seq}, "${broken.string()}", will not come again`);
  console.log(`ackAck: message ${again.seq}, confirmed: ${await again.ackAck()}`);
}
