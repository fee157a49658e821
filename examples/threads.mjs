// Work for several cores: each thread has its own connection, and the server shares one consumer among them.
import { pbkdf2Sync } from "node:crypto";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { isMainThread, parentPort, Worker, workerData } from "node:worker_threads";
import { AckPolicy, connect, jetstream, jetstreamManager, nuid, StorageType } from "nats-native";

const THREADS = 3;
const JOBS = 300;

if (isMainThread) await coordinate();
else if (parentPort) await work(parentPort, workerData);

async function coordinate() {
  const servers = process.env.NATS_URL ?? "nats://127.0.0.1:4222";
  const nc = await connect({ servers });
  const jsm = await jetstreamManager(nc);
  // A name of its own, since NATS_URL may lead to a server that has other work.
  const stream = `HASHES_${nuid.next()}`;
  await jsm.streams.add({ name: stream, subjects: [stream], storage: StorageType.Memory });
  try {
    await jsm.consumers.add(stream, { durable_name: "hasher", ack_policy: AckPolicy.Explicit });
    const threads = Array.from(
      { length: THREADS },
      () => new Worker(new URL(import.meta.url), { workerData: { servers, stream } }),
    );
    await Promise.all(threads.map((thread) => once(thread, "message")));

    await Promise.all(
      Array.from({ length: JOBS }, (_, job) => jsm.jetstream().publish(stream, `job ${job}`)),
    );
    while ((await jsm.consumers.info(stream, "hasher")).ack_floor.stream_seq < JOBS) await sleep(50);
    for (const [index, thread] of threads.entries()) {
      thread.postMessage("stop");
      const [count] = await once(thread, "message");
      console.log(`Thread ${index + 1} hashed ${count} of ${JOBS} jobs.`);
    }
  } finally {
    await jsm.streams.delete(stream);
    await nc.drain();
  }
}

/**
 * @param {import("node:worker_threads").MessagePort} parent
 * @param {{ servers: string, stream: string }} settings
 */
async function work(parent, { servers, stream }) {
  const nc = await connect({ servers });
  const consumer = await jetstream(nc).consumers.get(stream, "hasher");
  let count = 0;
  // However long this blocks the thread, keep-alive holds the message. A small prefetch shares the work evenly.
  await consumer.process(
    (message) => {
      pbkdf2Sync(message.data, "salt", 5000, 32, "sha256");
      count++;
    },
    { prefetch: 1 },
  );
  await nc.flush();
  parent.postMessage("ready");
  await once(parent, "message");
  await nc.drain();
  parent.postMessage(count);
}
