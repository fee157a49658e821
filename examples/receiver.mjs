// Stores every message of a stream in SQLite exactly once, wherever the process is killed.
//
// By itself it makes a stream, stores it in a temporary database and removes both. With STREAM and DATABASE set,
// it stores that stream in that file until nothing is left, and can be killed and started again.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { AckPolicy, connect, jetstream, jetstreamManager, nanos, nuid } from "nats-native";
import sqlite from "node-sqlite3-wasm";

const { STREAM, DATABASE } = process.env;
const nc = await connect({ servers: process.env.NATS_URL ?? "nats://127.0.0.1:4222" });
try {
  if (STREAM && DATABASE) await archive(jetstream(nc), STREAM, DATABASE);
  else await demonstrate(await jetstreamManager(nc));
} finally {
  await nc.drain();
}

/** @param {import("nats-native").JetStreamManager} jsm */
async function demonstrate(jsm) {
  const js = jsm.jetstream();
  const stream = `ORDERS_${nuid.next()}`;
  await jsm.streams.add({ name: stream, subjects: [`${stream}.*`] });
  const directory = mkdtempSync(join(tmpdir(), "orders-"));
  try {
    await Promise.all(
      Array.from({ length: 1000 }, (_, id) => js.send(`${stream}.new`, JSON.stringify({ id }))),
    );
    await archive(js, stream, join(directory, "orders.db"));
  } finally {
    rmSync(directory, { recursive: true });
    await jsm.streams.delete(stream);
  }
}

/**
 * @param {import("nats-native").JetStreamClient} js
 * @param {string} stream
 * @param {string} path
 */
async function archive(js, stream, path) {
  const database = openDatabase(path);
  // Keep-alive holds a batch for as long as the commit takes, so ack_wait need only say how soon a crash is noticed.
  const config = { durable_name: "archive", ack_policy: AckPolicy.Explicit, ack_wait: nanos(2000) };
  const receiver = await js.receiver(stream, config, { maxBatchSize: 100 });
  const consumer = await js.consumers.get(stream, "archive");
  const finished = async () => {
    const { num_pending, num_ack_pending } = await consumer.info();
    return num_pending + num_ack_pending === 0;
  };
  // A service would go on until SIGTERM. This stops once the stream is stored.
  const watch = setInterval(
    () => void finished().then((done) => (done ? receiver.close() : undefined), console.error),
    200,
  );

  try {
    for await (const batch of receiver) {
      console.log(`Received ${batch.length} messages.`);
      try {
        commit(database, batch);
      } catch (error) {
        console.error(error);
        await receiver.nakAndResume(1000, error);
        continue;
      }
      // If the acks are not confirmed, part of the batch comes again, and the table's key absorbs it.
      await receiver.acknowledgeAndResume().catch(console.error);
    }
    console.log(
      `The database has ${Number(database.get("SELECT count(*) AS n FROM messages")?.n)} messages.`,
    );
  } finally {
    clearInterval(watch);
    database.close();
  }
}

/**
 * One transaction for the batch. The key makes a redelivered message change nothing.
 * @param {sqlite.Database} database
 * @param {import("nats-native").JsMsg[]} batch
 */
function commit(database, batch) {
  database.run("BEGIN");
  try {
    for (const { info, seq, subject, data } of batch) {
      const row = [info.stream, seq, subject, data];
      const { changes } = database.run(
        "INSERT INTO messages VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
        row,
      );
      // Work that must not be repeated belongs here, in the same transaction.
      if (changes > 0) {
        database.run("INSERT INTO totals VALUES (?, 1) ON CONFLICT DO UPDATE SET count = count + 1", subject);
      }
    }
    database.run("COMMIT");
  } finally {
    if (database.inTransaction) database.run("ROLLBACK");
  }
}

/** @param {string} path */
function openDatabase(path) {
  // This build of SQLite locks by making a directory, which a killed process leaves behind. Removing it is safe
  // only because one process uses the file. A native driver needs neither that nor the exclusive mode.
  rmSync(`${path}.lock`, { recursive: true, force: true });
  const database = new sqlite.Database(path);
  database.exec(`
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    CREATE TABLE IF NOT EXISTS messages (
      stream TEXT, sequence INTEGER, subject TEXT NOT NULL, data BLOB NOT NULL, PRIMARY KEY (stream, sequence));
    CREATE TABLE IF NOT EXISTS totals (subject TEXT PRIMARY KEY, count INTEGER NOT NULL);
  `);
  return database;
}
