// The scenario over TLS, beside node:tls and again in a worker, and two handshakes that must fail.
const assert = require("node:assert/strict");
const { once } = require("node:events");
const { createSecureContext } = require("node:tls");
const { isMainThread, Worker } = require("node:worker_threads");
const client = require("nats-native");
const { scenario } = require("./scenario.cjs");

async function main() {
  const { tls, otherCa } = JSON.parse(process.env.TLS);
  const addon = await scenario(client, { tls });
  if (!isMainThread) return;

  const connect = (changes) => client.connect({ servers: process.env.NATS_URL, tls: { ...tls, ...changes } });
  await assert.rejects(connect({ servername: "wrong.example" }), /wrong\.example/);
  await assert.rejects(connect({ ca: otherCa }), /certificate/);
  createSecureContext(tls);
  assert.deepEqual(await once(new Worker(__filename), "exit"), [0]);
  console.log(addon);
}

void main();
