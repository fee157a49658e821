// Sends at each quality of service to a file stream and a memory stream, and shows what each has stored.
import { connect, jetstream, jetstreamManager, nuid, StorageType, StreamConfigError } from "nats-native";

const nc = await connect({ servers: process.env.NATS_URL ?? "nats://127.0.0.1:4222" });
const jsm = await jetstreamManager(nc);
for (const storage of [StorageType.File, StorageType.Memory]) {
  const name = `PRICES_${nuid.next()}`;
  await jsm.streams.add({ name, subjects: [`${name}.*`], storage });
  try {
    console.log(`To a ${storage} stream:`);
    const subscription = nc.subscribe(`${name}.*`, { callback: () => undefined });
    await sendEach(jetstream(nc), `${name}.eur`);
    await subscription.drain();
    const { state } = await jsm.streams.info(name);
    console.log(`  a subscriber saw ${subscription.getReceived()}, and the stream has ${state.messages}`);
  } finally {
    await jsm.streams.delete(name);
  }
}
await nc.drain();

/**
 * @param {import("nats-native").JetStreamClient} js
 * @param {string} subject
 */
async function sendEach(js, subject) {
  await js.send(subject, "1.07", { qos: "direct" });
  console.log("  direct: sent, with no acknowledgement");
  const { seq } = await js.send(subject, "1.08", { qos: "non-persistent" });
  console.log(`  non-persistent: accepted as message ${seq}`);
  try {
    const ack = await js.send(subject, "1.09", { timeout: 15_000 });
    console.log(`  persistent: accepted as message ${ack.seq}`);
  } catch (error) {
    if (!(error instanceof StreamConfigError)) throw error;
    console.log(`  persistent: refused, since ${error.message}`);
  }
}
