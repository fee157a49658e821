// Publishes, consumes and acknowledges. It is handed the client, so each caller can import that its own way.
const assert = require("node:assert/strict");
const { randomUUID } = require("node:crypto");
const Module = require("node:module");

const MESSAGES = 50;
/** Under an emulator, compiling the JS alone can outlast the default timeouts. */
const PATIENT = { timeout: 60_000 };

/** The path of the addon that this process has loaded. */
function loadedAddon() {
  // Bun and Deno list no libraries in their reports, and Jest keeps modules out of the cache.
  const files = [...(process.report.getReport().sharedObjects ?? []), ...Object.keys(Module._cache)];
  return files.find((path) => /nats.native[\w.]*\.node$/.test(path));
}

/** Fills a new stream, and makes a consumer for it. */
async function prepare({ connect, jetstream, jetstreamManager }, options = {}) {
  const nc = await connect({ servers: process.env.NATS_URL, ...options });
  const stream = randomUUID();
  const jsm = await jetstreamManager(nc, PATIENT);
  await jsm.streams.add({ name: stream, subjects: [stream] });
  await jsm.consumers.add(stream, { durable_name: "reader", ack_policy: "explicit" });

  // The last is larger than a batch, a ring entry and a TLS record.
  const sent = Array.from({ length: MESSAGES }, (_, n) => `é${n}`.repeat(n === MESSAGES - 1 ? 50_000 : 1));
  const js = jetstream(nc, PATIENT);
  for (const text of sent) await js.publish(stream, Uint8Array.from(Buffer.from(text)));
  return { nc, js, stream, sent, consumer: await js.consumers.get(stream, "reader") };
}

async function scenario(client, options) {
  const { nc, js, stream, sent, consumer } = await prepare(client, options);
  const received = [];
  for await (const msg of await consumer.consume()) {
    received.push(msg.string());
    assert.equal(await msg.ackAck(PATIENT), true);
    if (received.length === MESSAGES) break;
  }
  assert.deepEqual(received, sent);
  // This one runs on a helper thread.
  const stored = await (await js.streams.get(stream)).getMessage({ seq: 1 });
  assert.equal(stored.string(), sent[0]);
  await nc.drain();
  return loadedAddon();
}

module.exports = { MESSAGES, prepare, scenario };
