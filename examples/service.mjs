// A worker as a service: it reconnects for ever, answers probes on /health, and stops cleanly on SIGTERM or Ctrl-C.
import { once } from "node:events";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { AckPolicy, connect, jetstreamManager } from "nats-native";

const nc = await connect({
  servers: process.env.NATS_URL ?? "nats://127.0.0.1:4222",
  // By default a connection gives up after ten attempts.
  maxReconnectAttempts: -1,
  waitOnFirstConnect: true,
  log: { level: "info" },
});
const jsm = await jetstreamManager(nc);
await jsm.streams.add({ name: "EXAMPLE_INVOICES", subjects: ["example.invoices.*"] });
await jsm.streams.add({ name: "EXAMPLE_DEAD", subjects: ["example.dead.invoices"] });
await jsm.consumers.add("EXAMPLE_INVOICES", { durable_name: "mailer", ack_policy: AckPolicy.Explicit });
const js = jsm.jetstream();
const consumer = await js.consumers.get("EXAMPLE_INVOICES", "mailer");

const worker = await consumer.process(sendInvoice, {
  concurrency: 8,
  key: (message) => message.subject,
  timeout: 60_000,
  maxAttempts: 5,
  backoff: [200, 1000, 5000],
  deadLetter: "example.dead.invoices",
  onError: (error, message) => console.log(`message ${message.seq} failed: ${error.message}`),
});
for (const signal of ["SIGTERM", "SIGINT"]) {
  // Within the 30 seconds that Kubernetes allows by default.
  process.once(signal, () => void worker.stop({ timeout: 20_000 }));
}

const probes = createServer((request, response) => {
  if (request.url !== "/health") {
    response.writeHead(404).end();
    return;
  }
  const health = worker.health();
  response.writeHead(health.ready ? 200 : 503, { "content-type": "application/json" });
  response.end(JSON.stringify(health));
});
await once(probes.listen(Number(process.env.PORT ?? 0), process.env.HOST ?? "127.0.0.1"), "listening");
const { port } = /** @type {import("node:net").AddressInfo} */ (probes.address());
console.log(`Health is at http://127.0.0.1:${port}/health\nCtrl-C stops the service.`);

await js.publish("example.invoices.ada", JSON.stringify({ cents: 1999 }));
await js.publish("example.invoices.bob", JSON.stringify({ cents: 500, flaky: true }));
await js.publish("example.invoices.eve", JSON.stringify({ cents: -1 }));

const failure = await worker.closed();
console.log(`Stopped: ${JSON.stringify(await worker.stop())}`);
probes.close();
probes.closeAllConnections();
if (!nc.isClosed()) await nc.drain({ timeout: 5000 });
if (failure) throw failure;

/**
 * @param {import("nats-native").JsMsg} message
 * @param {import("nats-native").HandlerContext} context
 */
async function sendInvoice(message, { signal, attempt, deadLetter }) {
  /** @type {{ cents: number, flaky?: boolean }} */
  const invoice = message.json();
  if (invoice.cents < 0) {
    await deadLetter("the amount is negative");
    console.log(`dead-lettered ${message.subject}`);
    return;
  }
  await sleep(100, undefined, { signal });
  if (invoice.flaky && attempt === 1) throw new Error("the mail server is busy");
  console.log(`sent ${message.subject} on attempt ${attempt}`);
}
