// Several cores for a heavy handler, in the order of each key. One worker keeps the order, and a pool does the work.
// Each document's revisions are hashed into a chain, which comes out right only if they are taken in order.
import { pbkdf2Sync } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { threadId } from "node:worker_threads";
import { AckPolicy, connect, jetstreamManager, nuid, StorageType } from "nats-native";
import { Piscina } from "piscina";

const THREADS = 3;
const DOCUMENTS = 8;
const REVISIONS = 20;

/**
 * The heavy part, which the pool's threads run.
 * @param {{ chain: string, revision: string }} task
 */
export default function extend({ chain, revision }) {
  return { chain: pbkdf2Sync(revision, chain, 5000, 32, "sha256").toString("hex"), threadId };
}

if (!Piscina.isWorkerThread) await main();

async function main() {
  const nc = await connect({ servers: process.env.NATS_URL ?? "nats://127.0.0.1:4222" });
  const jsm = await jetstreamManager(nc);
  const js = jsm.jetstream();
  const pool = new Piscina({ filename: import.meta.url, minThreads: THREADS, maxThreads: THREADS });
  // A name of its own, since NATS_URL may lead to a server that has other work.
  const stream = `DOCUMENTS_${nuid.next()}`;
  await jsm.streams.add({ name: stream, subjects: [`${stream}.*`], storage: StorageType.Memory });
  try {
    await jsm.consumers.add(stream, { durable_name: "hasher", ack_policy: AckPolicy.Explicit });
    /** @type {Map<string, string>} */
    const expected = new Map();
    for (let index = 0; index < DOCUMENTS * REVISIONS; index++) {
      // In runs of one document, which the pool alone would take at the same time.
      const subject = `${stream}.${Math.floor(index / 4) % DOCUMENTS}`;
      const revision = `revision ${index}`;
      await js.publish(subject, revision);
      expected.set(subject, extend({ chain: expected.get(subject) ?? "", revision }).chain);
    }

    /** @type {Map<string, string>} */
    const chains = new Map();
    /** @type {Set<number>} */
    const threads = new Set();
    const consumer = await js.consumers.get(stream, "hasher");
    const worker = await consumer.process(
      async (message, { signal }) => {
        // Not `message.data`: a thread would be sent the whole buffer that it shares with other messages.
        const task = { chain: chains.get(message.subject) ?? "", revision: message.string() };
        /** @type {ReturnType<typeof extend>} */
        const result = await pool.run(task, { signal });
        chains.set(message.subject, result.chain);
        threads.add(result.threadId);
      },
      // A key has one task in the pool at a time, and each thread has one.
      { key: (message) => message.subject, concurrency: THREADS },
    );
    for (;;) {
      const { num_pending, num_ack_pending } = await consumer.info();
      if (num_pending + num_ack_pending === 0) break;
      await sleep(50);
    }
    await worker.stop();

    const right = [...expected].filter(([subject, chain]) => chains.get(subject) === chain).length;
    console.log(`${right} of ${DOCUMENTS} chains are right, hashed on ${threads.size} threads.`);
    if (right < DOCUMENTS) process.exitCode = 1;
  } finally {
    await pool.close();
    await jsm.streams.delete(stream);
    await nc.drain();
  }
}
