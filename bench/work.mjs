// What a scenario asks of a client, and the messages that it uses.

/**
 * @typedef {object} Work
 * @property {"consume" | "kvWatch" | "busyService" | "latency" | "offered" | "request" | "subscribe" | "publish"
 *   | "jsPublish" | "pipelined" | "respond" | "connections"} kind
 * @property {number} count Messages measured, after a warm-up.
 * @property {number} [rate] Messages a second that pacer.c offers.
 * @property {number} [size] Payload bytes; 128 unless given.
 * @property {number} [prefetch] In place of the defaults of both clients. It also raises `max_ack_pending`.
 * @property {number} [tuned] The `max_messages` of nats.js when it is tuned by hand; 1,000 unless given.
 * @property {number} [inFlight] Publishes or requests at a time; 1,000 unless given.
 * @property {number} [roundTrip] Milliseconds that a relay adds between the client and the server.
 * @property {number} [consumers]
 * @property {Partial<import("nats-native").ConsumerConfig>} [config] Of each consumer.
 * @property {number} [busy] Microseconds that the handler spins for.
 * @property {number} [otherWork] Microseconds that each pass of the event loop spins for.
 * @property {boolean} [http] The other work is done in HTTP requests, from another thread, and not in every pass.
 * @property {boolean} [file] The stream is stored in files.
 * @property {boolean} [core] A core subscription takes the consumer's place.
 * @property {boolean} [ordered] The consumer is an ordered one, which has no acks.
 * @property {"fetch" | "next" | "ackAck" | "pool"} [loop] Takes the place of a plain consume(): see delivery.mjs.
 * @property {boolean} [json] Payloads are orders in JSON.
 * @property {boolean} [realistic] Messages have three headers too. The handler reads one, json() and `info`.
 * @property {boolean} [timers] A 1 ms timer runs meanwhile.
 * @property {boolean} [tls]
 * @property {boolean} [webSocket] Both clients use the `ws` package.
 * @property {boolean} [bun] The client runs on Bun.
 */

export const STREAM = "BENCH";
export const SUBJECT = "bench.orders";
/** The benchmark's own process answers requests here. */
export const ECHO = "bench-echo";
/** A client publishes here to start the publisher. */
export const READY = "bench-ready";

/**
 * Messages a second during a paced warm-up. At a low offered rate it would end before V8 had optimized either client.
 * @param {Work} work
 */
export const warmUpRateOf = ({ kind, rate = NaN }) => (kind === "offered" ? Math.max(rate, 20_000) : rate);

/** @param {Work} work */
export const warmUpOf = (work) =>
  work.rate
    ? warmUpRateOf(work) * 0.3
    : work.count < 1000
      ? work.count / 2
      : Math.ceil(work.count / 5000) * 1000;

const CUSTOMERS = 1000;

/**
 * @param {Work} work
 * @param {number} [index] The message's place in the stream.
 */
export function payloadOf({ size = 128, json }, index = 0) {
  if (!json) return Buffer.alloc(size, "x");
  const order = {
    id: index,
    customer: `customer-${index % CUSTOMERS}`,
    placed: "2026-03-14T09:26:53.589Z",
    currency: "EUR",
    lines: [
      { sku: "A-1042", quantity: 2, cents: 1999 },
      { sku: "B-77", quantity: 1, cents: 450 },
    ],
    note: "",
  };
  order.note = "x".repeat(size - JSON.stringify(order).length);
  return Buffer.from(JSON.stringify(order));
}

/**
 * The headers of a realistic message. The last differs from one message to the next.
 * @param {number} index
 */
export const headersOf = (index) => ({
  "Content-Type": ["application/json"],
  Tenant: [`tenant-${index % 10}`],
  "Trace-Id": [index.toString(16).padStart(32, "0")],
});
