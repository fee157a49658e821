// What is measured, and the ratios that are aimed at.

/**
 * @typedef {object} Work
 * @property {"consume" | "latency" | "offered" | "subscribe" | "publish" | "jsPublish" | "request" | "idle"} kind
 * @property {number} count Messages measured, after a warm-up of a fifth as many.
 * @property {number} [size] Payload bytes; 128 unless given.
 * @property {number} [prefetch] Zero for the client's and the server's defaults; 4,000 unless given.
 * @property {number} [consumers]
 * @property {number} [busy] Microseconds that the handler spins for.
 * @property {boolean} [json] The handler calls json().
 * @property {boolean} [headers] Messages have three headers, and the handler reads one.
 * @property {boolean} [ackAll]
 * @property {boolean} [timers] A 1 ms timer runs meanwhile.
 * @property {boolean} [tls]
 * @property {boolean} [oneCore] The server and the client share one core.
 * @property {boolean} [replay] The server only writes recorded frames.
 *
 * @typedef {[metric: string, ours: string, peer: string, bound: "at most" | "at least", ratio: number]} Target
 * @typedef {{ name: string, title: string, work: Work, clients: string[], metrics: string[], targets: Target[] }} Scenario
 */

export const NATIVE = "native";
export const NATIVE_ITERATOR = "native for-await";
export const NATIVE_WORKER = "native process()";
export const OFFICIAL = "nats.js";
export const OFFICIAL_ITERATOR = "nats.js for-await";
/** The official JetStream client on this package's connection, as under an npm override. */
export const OVERRIDE = "override";
export const PLAIN_C = "C";

const PAIR = [NATIVE, OFFICIAL];
const STYLES = [NATIVE, NATIVE_ITERATOR, OFFICIAL, OFFICIAL_ITERATOR];
const COST = ["rate", "jsThread", "cpu", "rss"];
const LATENCY = ["p50", "p99", "p999"];

/** @type {(metric: string, ratio: number, ours?: string, peer?: string) => Target} */
const atMost = (metric, ratio, ours = NATIVE, peer = OFFICIAL) => [metric, ours, peer, "at most", ratio];
/** @type {(metric: string, ratio: number, ours?: string, peer?: string) => Target} */
const atLeast = (metric, ratio, ours = NATIVE, peer = OFFICIAL) => [metric, ours, peer, "at least", ratio];

/** @type {(name: string, title: string, work: Work, clients: string[], metrics: string[], ...targets: Target[]) => Scenario} */
const scenario = (name, title, work, clients, metrics, ...targets) => ({
  name,
  title,
  work,
  clients,
  metrics,
  targets,
});

/** @type {(count: number, more?: Partial<Work>) => Work} */
const consume = (count, more) => ({ kind: "consume", count, ...more });

const threefold = [NATIVE, NATIVE_ITERATOR].map((ours) => atLeast("rate", 3, ours, OFFICIAL_ITERATOR));
const promptTimers = [atMost("gap", 0.1), atMost("gap", 0.1, NATIVE_ITERATOR, OFFICIAL_ITERATOR)];

// prettier-ignore
export const SCENARIOS = [
  scenario("consume", "128 B", consume(300_000), [...STYLES, NATIVE_WORKER, OVERRIDE, PLAIN_C], COST,
    atMost("jsThread", 1 / 8),
    atMost("jsThread", 1 / 20, NATIVE_ITERATOR, OFFICIAL_ITERATOR),
    atMost("cpu", 1 / 2.5),
    atLeast("rate", 0.95, NATIVE, PLAIN_C),
    atLeast("rate", 0.95, NATIVE_ITERATOR, PLAIN_C),
    ...threefold,
    atLeast("rate", 0.7, NATIVE_WORKER, NATIVE)),
  scenario("defaults", "128 B, default options", consume(100_000, { prefetch: 0 }), [...STYLES, PLAIN_C], COST,
    ...threefold),
  scenario("ack-all", "AckPolicy.All", consume(200_000, { ackAll: true }), [...PAIR, PLAIN_C], COST,
    atLeast("rate", 2, NATIVE, PLAIN_C)),
  scenario("json", "1 KiB with json()", consume(80_000, { size: 1024, json: true }), PAIR, COST),
  scenario("large", "16 KiB, 1,000 prefetched", consume(30_000, { size: 16_384, prefetch: 1000 }), PAIR, COST,
    atLeast("rate", 1)),
  scenario("headers", "128 B with headers", consume(100_000, { headers: true }), PAIR, COST),
  scenario("tls", "128 B over TLS", consume(150_000, { tls: true }), PAIR, COST, atLeast("rate", 1)),
  scenario("many", "100 consumers, default options", consume(100_000, { consumers: 100, prefetch: 0 }), PAIR, COST),
  scenario("one-core", "Client and server on one core", consume(100_000, { oneCore: true }), STYLES, COST),
  scenario("replay", "Replay server", consume(400_000, { replay: true }), STYLES, COST),
  scenario("timers", "Timers, empty handler", consume(100_000, { timers: true }), STYLES, ["gap", "loopDelay"],
    ...promptTimers),
  scenario("timers-busy", "Timers, 10 µs handler", consume(60_000, { timers: true, busy: 10 }), STYLES,
    ["gap", "loopDelay"], ...promptTimers),
  scenario("latency", "Publish to delivery, one in flight", { kind: "latency", count: 8000 }, PAIR, LATENCY,
    atMost("p50", 1), atMost("p99", 0.8)),
  scenario("offered", "Publish to delivery, 20,000 a second", { kind: "offered", count: 40_000 }, PAIR, LATENCY),
  scenario("request", "Request and reply, one in flight", { kind: "request", count: 8000 }, PAIR, LATENCY,
    atMost("p50", 1)),
  scenario("subscribe", "Core subscribe", { kind: "subscribe", count: 300_000 }, PAIR, COST, atMost("jsThread", 0.5)),
  scenario("publish", "Core publish", { kind: "publish", count: 400_000 }, PAIR, COST, atMost("jsThread", 0.5)),
  scenario("js-publish", "js.publish, 1,000 in flight", { kind: "jsPublish", count: 50_000 }, PAIR, COST,
    atMost("jsThread", 0.5)),
  scenario("idle", "Idle consumer", { kind: "idle", count: 0 }, PAIR, ["idleCpu", "wakeUps"]),
];

/** @type {Record<string, string>} */
export const METRICS = {
  rate: "messages/s",
  jsThread: "JS thread, µs/message",
  cpu: "process, µs/message",
  rss: "peak RSS, MiB",
  gap: "longest timer gap, ms",
  loopDelay: "event-loop delay p99, ms",
  p50: "p50, µs",
  p99: "p99, µs",
  p999: "p99.9, µs",
  idleCpu: "CPU, ms/s",
  wakeUps: "wake-ups/s",
};

export const STREAM = "BENCH";
export const SUBJECT = "bench.orders";

/** @param {Work} work */
export const warmUpOf = ({ count }) => Math.ceil(count / 5000) * 1000;

/** @param {Work} work */
export function payloadOf({ size = 128, json }) {
  if (!json) return Buffer.alloc(size, "x");
  const lines = Array.from({ length: 16 }, (_, index) => ({
    sku: `sku-${index}`,
    quantity: index,
    cents: 1999,
  }));
  const bare = JSON.stringify({ id: 1, lines, note: "" });
  return Buffer.from(JSON.stringify({ id: 1, lines, note: "x".repeat(size - bare.length) }));
}
