// What is measured, and the ratios that are aimed at.
import {
  BARE_SOCKET,
  NATIVE,
  NATIVE_BATCH,
  NATIVE_ITERATOR,
  NATIVE_SEND,
  NATIVE_WITH_ID,
  NATIVE_WORKER,
  OFFICIAL,
  OFFICIAL_ITERATOR,
  OVERRIDE,
  PLAIN_C,
} from "./clients.mjs";

/**
 * @typedef {object} Work
 * @property {"consume" | "kvWatch" | "busyService" | "latency" | "offered" | "request" | "subscribe" | "publish"
 *   | "jsPublish" | "pipelined" | "idle"} kind
 * @property {number} count Messages measured, after a warm-up.
 * @property {number} [rate] Messages a second that pacer.c offers.
 * @property {number} [size] Payload bytes; 128 unless given.
 * @property {number} [prefetch] Zero for the client's and the server's defaults; 4,000 unless given.
 * @property {number} [peerPrefetch] For nats.js, where its default gets it cut as a slow consumer.
 * @property {number} [roundTrip] Milliseconds that a relay adds between the client and the server.
 * @property {number} [consumers]
 * @property {number} [busy] Microseconds that the handler spins for.
 * @property {number} [otherWork] Microseconds that each pass of the event loop spins for.
 * @property {boolean} [http] The other work is done in HTTP requests, from another thread, and not in every pass.
 * @property {boolean} [file] The stream is stored in files.
 * @property {boolean} [core] A core subscription takes the consumer's place.
 * @property {boolean} [ordered] The consumer is an ordered one, which has no acks.
 * @property {boolean} [fetch] One fetch() follows another, in place of consume().
 * @property {boolean} [json] The handler calls json().
 * @property {boolean} [headers] Messages have three headers, and the handler reads one.
 * @property {boolean} [ackAll]
 * @property {boolean} [timers] A 1 ms timer runs meanwhile, or starts each request.
 * @property {boolean} [tls]
 * @property {boolean} [webSocket] Both clients use the `ws` package.
 * @property {boolean} [bun] The client runs on Bun.
 * @property {boolean} [oneCore] The server and the client share one core.
 * @property {boolean} [replay] The server only writes recorded frames.
 *
 * @typedef {"at most" | "at least" | "below" | "no worse"} Bound "no worse" is "at most", within the rounds' spread.
 * @typedef {[metric: string, ours: string, peer: string, bound: Bound, ratio: number]} Target
 * @typedef {{ name: string, title: string, work: Work, clients: string[], metrics: string[], targets: Target[] }} Scenario
 */

const PAIR = [NATIVE, OFFICIAL];
const ITERATORS = [NATIVE_ITERATOR, OFFICIAL_ITERATOR];
const STYLES = [NATIVE, NATIVE_ITERATOR, OFFICIAL, OFFICIAL_ITERATOR];
const COST = ["rate", "jsThread", "cpu", "rss"];
const LATENCY = ["p50", "p99", "p999"];
const HTTP = ["rate", "served", "httpP50", "httpP99", "gap"];
const SERVICE = ["rate", "behind", "otherShare", "request", "longestRequest"];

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

const nearC = [NATIVE, NATIVE_ITERATOR].map((ours) => atLeast("rate", 0.95, ours, PLAIN_C));
const answersSooner = [atMost("p50", 0.85), atMost("p99", 0.9), atMost("p999", 1.1)];
const promptTimers = [atMost("gap", 0.1), atMost("gap", 0.1, NATIVE_ITERATOR, OFFICIAL_ITERATOR)];

/** @type {(name: string, title: string, load: { busy: number, otherWork: number }) => Scenario[]} */
function busyService(name, title, load) {
  /** @type {Work} */
  const work = { kind: "busyService", count: 5000, rate: 5000, prefetch: 0, ...load };
  const keepsUp = [atLeast("rate", 0.95), atLeast("rate", 0.95, ...ITERATORS)];
  const worker = atLeast("rate", 0.95, NATIVE_WORKER, OFFICIAL_ITERATOR);
  // Beyond four fifths of the thread, the other work comes first.
  const owed = load.busy * 5000 <= 0.8e6;
  // prettier-ignore
  return [
    scenario(`${name}-core`, `Core, ${title}`, { ...work, core: true }, STYLES, SERVICE, ...(owed ? keepsUp : [])),
    scenario(`${name}-js`, `JetStream, ${title}`, work, [...STYLES, NATIVE_WORKER], SERVICE,
      ...(owed ? [...keepsUp, worker] : [])),
  ];
}

/** @type {(rate: number, seconds: number) => Scenario} */
const offered = (rate, seconds) =>
  scenario(
    `offered-${rate / 1000}k`,
    `${rate.toLocaleString("en-US")} a second offered`,
    { kind: "offered", count: rate * seconds, rate },
    PAIR,
    [...LATENCY, "jsThread", "cpu"],
    ["p50", NATIVE, OFFICIAL, "no worse", 1],
    ["p99", NATIVE, OFFICIAL, "no worse", 1],
    rate < 20_000 ? ["jsThread", NATIVE, OFFICIAL, "below", 1] : atMost("jsThread", 0.5),
  );

/** @type {(roundTrip: number, count: number, acked: number, ordered: number) => Scenario[]} */
function behind(roundTrip, count, acked, ordered) {
  const work = consume(count, { prefetch: 0, roundTrip });
  // prettier-ignore
  return [
    scenario(`network-${roundTrip}ms`, `Defaults, ${roundTrip} ms away`, work, [NATIVE, NATIVE_WORKER, OFFICIAL], COST,
      atLeast("rate", acked), atLeast("rate", acked, NATIVE_WORKER)),
    scenario(`network-${roundTrip}ms-ordered`, `Ordered consumer, ${roundTrip} ms away`, { ...work, ordered: true }, PAIR,
      COST, atLeast("rate", ordered)),
  ];
}

/** @type {(more: Partial<Work>) => Work} */
const besideHttp = (more) => ({ kind: "busyService", http: true, prefetch: 0, count: 0, ...more });

// prettier-ignore
export const SCENARIOS = [
  ...behind(2, 100_000, 3, 8),
  ...behind(20, 30_000, 6, 20),
  scenario("http", "HTTP beside 10,000 messages a second, 20 µs handler",
    besideHttp({ count: 20_000, rate: 10_000, busy: 20 }), PAIR, HTTP),
  scenario("http-behind", "HTTP of 20 ms beside a 1 ms core callback that is behind on 16 KiB",
    besideHttp({ count: 3000, rate: 1500, size: 16_384, busy: 1000, otherWork: 20_000, core: true }), PAIR, HTTP,
    atLeast("served", 0.5)),
  scenario("megabyte", "1 MB, defaults; nats.js with 32 prefetched",
    consume(500, { size: 1_000_000, prefetch: 0, peerPrefetch: 32 }), [NATIVE, NATIVE_BATCH, OFFICIAL], COST),
  scenario("consume", "128 B", consume(300_000), [...STYLES, NATIVE_WORKER, NATIVE_BATCH, OVERRIDE, PLAIN_C], COST,
    atMost("jsThread", 1 / 8),
    atMost("jsThread", 1 / 16, ...ITERATORS),
    atMost("cpu", 1 / 2.5),
    ...nearC,
    atMost("jsThread", 1, NATIVE_BATCH, NATIVE_ITERATOR),
    atLeast("rate", 0.7, NATIVE_WORKER, NATIVE)),
  scenario("defaults", "128 B, default options", consume(100_000, { prefetch: 0 }), [...STYLES, PLAIN_C], COST,
    atMost("jsThread", 1 / 7),
    atMost("jsThread", 1 / 12, ...ITERATORS),
    ...nearC),
  ...busyService("busy-20ms", "20 ms of other work", { busy: 20, otherWork: 20_000 }),
  ...busyService("busy-5ms", "5 ms of other work", { busy: 20, otherWork: 5000 }),
  ...busyService("busy-full", "5 ms of other work, 155 µs handler", { busy: 155, otherWork: 5000 }),
  ...busyService("busy-slow", "5 ms of other work, 300 µs handler", { busy: 300, otherWork: 5000 }),
  ...busyService("busy-quiet", "no other work, 300 µs handler", { busy: 300, otherWork: 0 }),
  scenario("ack-all", "AckPolicy.All", consume(100_000, { ackAll: true }), [...PAIR, PLAIN_C], COST,
    atLeast("rate", 2, NATIVE, PLAIN_C)),
  scenario("ordered", "Ordered consumer, default options", consume(60_000, { ordered: true, prefetch: 0 }), PAIR, COST),
  scenario("fetch", "fetch() of 100", consume(40_000, { fetch: true, prefetch: 100 }), ITERATORS, COST),
  scenario("kv-watch", "KV watch", { kind: "kvWatch", count: 30_000 }, ITERATORS, COST),
  scenario("json", "1 KiB with json()", consume(40_000, { size: 1024, json: true }), PAIR, COST),
  scenario("large", "16 KiB, 1,000 prefetched", consume(20_000, { size: 16_384, prefetch: 1000 }), PAIR, COST,
    atLeast("rate", 1)),
  scenario("headers", "128 B with headers", consume(60_000, { headers: true }), PAIR, COST),
  scenario("tls", "128 B over TLS", consume(60_000, { tls: true }), PAIR, COST, atLeast("rate", 1)),
  scenario("websocket", "128 B over WebSocket", consume(100_000, { webSocket: true }), PAIR, COST, atMost("jsThread", 1 / 3)),
  scenario("bun", "128 B on Bun", consume(100_000, { bun: true }), STYLES, COST),
  scenario("many", "100 consumers, default options", consume(100_000, { consumers: 100, prefetch: 0 }), PAIR, COST),
  scenario("one-core", "Client and server on one core", consume(80_000, { oneCore: true }), PAIR, COST),
  scenario("replay", "Replay server", consume(200_000, { replay: true }), STYLES, COST),
  scenario("timers", "Timers, empty handler", consume(60_000, { timers: true }), STYLES, ["gap", "loopDelay"],
    ...promptTimers),
  scenario("timers-busy", "Timers, 10 µs handler", consume(40_000, { timers: true, busy: 10 }), STYLES,
    ["gap", "loopDelay"], ...promptTimers),
  scenario("latency", "Publish to delivery, one in flight", { kind: "latency", count: 10_000 }, [...PAIR, BARE_SOCKET],
    LATENCY, ...answersSooner),
  scenario("request", "Request and reply, one in flight", { kind: "request", count: 8000 }, [...PAIR, BARE_SOCKET],
    LATENCY, ...answersSooner),
  scenario("request-timer", "Request from a timer", { kind: "request", count: 1000, timers: true }, PAIR, LATENCY),
  offered(1000, 2), offered(5000, 1), offered(20_000, 1), offered(50_000, 1),
  scenario("subscribe", "Core subscribe", { kind: "subscribe", count: 300_000 }, PAIR, COST, atMost("jsThread", 0.5)),
  scenario("publish", "Core publish", { kind: "publish", count: 400_000 }, PAIR, COST, atMost("jsThread", 0.5)),
  scenario("js-publish", "js.publish, 1,000 in flight", { kind: "jsPublish", count: 30_000 }, PAIR, COST,
    atMost("jsThread", 0.5)),
  scenario("send", "To a file stream, 1,000 in flight", { kind: "jsPublish", count: 30_000, file: true },
    [NATIVE, NATIVE_WITH_ID, NATIVE_SEND], COST, atLeast("rate", 0.85, NATIVE_SEND, NATIVE),
    atLeast("rate", 0.85, NATIVE_SEND, NATIVE_WITH_ID)),
  scenario("pipelined", "request(), 1,000 in flight", { kind: "pipelined", count: 20_000 }, PAIR, COST),
  scenario("idle", "Idle consumer", { kind: "idle", count: 0 }, PAIR, ["idleCpu", "wakeUps"]),
];

/** @type {Record<string, string>} */
export const METRICS = {
  rate: "messages/s",
  jsThread: "JS thread, µs/message",
  cpu: "process, µs/message",
  rss: "peak RSS, MiB",
  behind: "furthest behind, ms",
  otherShare: "other work, % of the time",
  request: "request(), ms",
  longestRequest: "longest request(), ms",
  served: "HTTP requests/s",
  httpP50: "HTTP p50, ms",
  httpP99: "HTTP p99, ms",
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
