// What is measured, and the ratios that are aimed at.
import { AckPolicy } from "@nats-io/jetstream";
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
  OFFICIAL_TUNED,
  OVERRIDE,
  PLAIN_C,
} from "./clients.mjs";

/**
 * @typedef {import("./work.mjs").Work} Work
 * @typedef {"at most" | "at least"} Bound
 * @typedef {[metric: string, ours: string, peer: string, bound: Bound, ratio: number]} Target
 * @typedef {{ name: string, title: string, work: Work, clients: string[], metrics: string[], targets: Target[] }} Scenario
 */

const PAIR = [NATIVE, OFFICIAL];
const TRIO = [...PAIR, OFFICIAL_TUNED];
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

/** @type {(rate: number, jsThread: number, ...clients: string[]) => Target[]} */
const gains = (rate, jsThread, ...clients) => [
  atLeast("rate", rate, ...clients),
  atMost("jsThread", jsThread, ...clients),
];

const ORDERS = { size: 230, json: true };
const REALISTIC = { ...ORDERS, realistic: true };
const noMoreCpu = atMost("cpu", 1);
const boundedMemory = atMost("rss", 1.3);

/** @type {(more: Partial<Work>) => Work} */
const service = (more) => ({ kind: "busyService", count: 5000, rate: 5000, ...more });

/** @type {(rate: number) => Scenario} */
const offered = (rate) =>
  scenario(
    `offered-${rate / 1000}k`,
    `${rate.toLocaleString("en-US")} a second offered`,
    { kind: "offered", count: rate, rate, prefetch: 4000 },
    PAIR,
    [...LATENCY, "jsThread", "cpu"],
    atMost("p50", 1),
    noMoreCpu,
  );

// prettier-ignore
export const SCENARIOS = [
  scenario("orders-loopback", "Orders", consume(100_000, REALISTIC), [...STYLES, OFFICIAL_TUNED], COST,
    ...gains(2, 0.35), noMoreCpu),
  scenario("orders-2ms", "Orders, 2 ms away", consume(60_000, { ...REALISTIC, roundTrip: 2 }), [...TRIO, NATIVE_WORKER], COST,
    atLeast("rate", 3), atLeast("rate", 3, NATIVE_WORKER)),
  scenario("orders-20ms", "Orders, 20 ms away", consume(15_000, { ...REALISTIC, roundTrip: 20 }), TRIO, COST,
    atLeast("rate", 6)),
  scenario("ordered-2ms", "Orders, ordered consumer, 2 ms away",
    consume(60_000, { ...REALISTIC, roundTrip: 2, ordered: true, tuned: 4000 }), TRIO, COST, atLeast("rate", 8)),
  scenario("pool", "32 async handlers, in order by a key from json()", consume(60_000, { ...ORDERS, loop: "pool" }),
    [NATIVE_WORKER, OFFICIAL_ITERATOR], COST,
    ...gains(2, 0.4, NATIVE_WORKER, OFFICIAL_ITERATOR), atMost("cpu", 1, NATIVE_WORKER, OFFICIAL_ITERATOR)),
  scenario("max-deliver", "max_deliver of 10, 2 ms away", consume(40_000, { ...ORDERS, roundTrip: 2, config: { max_deliver: 10 } }),
    [...PAIR, NATIVE_WORKER], COST, ...gains(3, 0.5), ...gains(3, 0.5, NATIVE_WORKER)),
  scenario("ack-all-2ms", "AckPolicy.All, 2 ms away",
    consume(40_000, { ...ORDERS, roundTrip: 2, config: { ack_policy: AckPolicy.All } }), PAIR, COST, noMoreCpu),
  scenario("ack-ack", "await ackAck() for each", consume(10_000, { ...ORDERS, loop: "ackAck" }), ITERATORS, COST,
    ...gains(1.3, 0.65, ...ITERATORS), atMost("cpu", 1, ...ITERATORS)),
  scenario("next", "next() in a loop", consume(5000, { ...ORDERS, loop: "next" }), PAIR, COST, ...gains(1.3, 0.65), noMoreCpu),
  scenario("fetch", "fetch() of 100", consume(40_000, { loop: "fetch", prefetch: 100 }), ITERATORS, COST),
  scenario("large-64k", "64 KB", consume(5000, { size: 65_536 }), PAIR, COST, ...gains(1.5, 0.3), noMoreCpu, boundedMemory),
  scenario("large-256k", "256 KB", consume(2000, { size: 262_144 }), PAIR, COST, ...gains(1.5, 0.3), noMoreCpu, boundedMemory),
  // At its defaults the server cuts nats.js off as a slow consumer.
  scenario("large-1m", "1 MB", consume(500, { size: 1_000_000, tuned: 32 }), [NATIVE, OFFICIAL_TUNED], COST,
    atLeast("rate", 1, NATIVE, OFFICIAL_TUNED), atMost("cpu", 1, NATIVE, OFFICIAL_TUNED), atMost("rss", 1.3, NATIVE, OFFICIAL_TUNED)),
  scenario("large-publish", "Core publish of 900 KB", { kind: "publish", count: 800, size: 900_000, inFlight: 10 }, PAIR, COST,
    ...gains(1, 0.5), noMoreCpu, boundedMemory),
  scenario("large-request", "request() and respond() of 256 KB, four in flight",
    { kind: "respond", count: 800, size: 262_144, inFlight: 4 }, PAIR, COST, ...gains(1.2, 0.5), noMoreCpu, boundedMemory),
  scenario("connect", "connect() and close()", { kind: "connections", count: 300 }, PAIR, COST, atLeast("rate", 0.7)),
  scenario("consume", "128 B, 4,000 prefetched", consume(150_000, { prefetch: 4000 }),
    [...PAIR, NATIVE_ITERATOR, NATIVE_WORKER, NATIVE_BATCH, OVERRIDE, PLAIN_C], COST,
    atLeast("rate", 0.95, NATIVE, PLAIN_C), atMost("jsThread", 1 / 8)),
  scenario("defaults", "128 B", consume(100_000), PAIR, COST),
  scenario("many", "100 consumers", consume(100_000, { consumers: 100 }), PAIR, COST),
  scenario("tls", "TLS, 4,000 prefetched", consume(60_000, { tls: true, prefetch: 4000 }), PAIR, COST),
  scenario("websocket", "WebSocket, 4,000 prefetched", consume(100_000, { webSocket: true, prefetch: 4000 }), PAIR, COST),
  scenario("bun", "Bun, 4,000 prefetched", consume(100_000, { bun: true, prefetch: 4000 }), PAIR, COST),
  scenario("kv-watch", "KV watch", { kind: "kvWatch", count: 30_000 }, ITERATORS, COST),
  scenario("subscribe", "Core subscribe", { kind: "subscribe", count: 300_000 }, PAIR, COST, atMost("jsThread", 0.5)),
  scenario("publish", "Core publish", { kind: "publish", count: 400_000 }, PAIR, COST, atMost("jsThread", 0.5)),
  scenario("js-publish", "js.publish(), 1,000 in flight", { kind: "jsPublish", count: 30_000 }, PAIR, COST,
    atMost("jsThread", 0.5)),
  scenario("send", "To a file stream, 1,000 in flight", { kind: "jsPublish", count: 30_000, file: true },
    [NATIVE_SEND, NATIVE_WITH_ID], COST, atLeast("rate", 0.85, NATIVE_SEND, NATIVE_WITH_ID)),
  scenario("pipelined", "request(), 1,000 in flight", { kind: "pipelined", count: 20_000 }, PAIR, COST),
  scenario("busy-core", "Core, 20 ms of other work", service({ busy: 20, otherWork: 20_000, core: true }), PAIR, SERVICE,
    atLeast("rate", 0.95)),
  scenario("busy-js", "JetStream, 20 ms of other work", service({ busy: 20, otherWork: 20_000 }), [...PAIR, NATIVE_WORKER],
    SERVICE, atLeast("rate", 0.95), atLeast("rate", 0.95, NATIVE_WORKER)),
  scenario("busy-slow", "Core, 5 ms of other work, 300 µs handler", service({ busy: 300, otherWork: 5000, core: true }), PAIR,
    SERVICE),
  scenario("http-behind", "HTTP of 20 ms beside a 1 ms core callback that is behind on 16 KiB",
    service({ http: true, count: 3000, rate: 1500, size: 16_384, busy: 1000, otherWork: 20_000, core: true }), PAIR, HTTP),
  scenario("timers", "A 1 ms timer beside a backlog of orders", consume(60_000, { ...REALISTIC, timers: true }), TRIO,
    ["gap", "loopDelay"], atMost("gap", 1)),
  scenario("latency", "Publish to delivery, one in flight", { kind: "latency", count: 10_000, prefetch: 4000 },
    [...PAIR, BARE_SOCKET], LATENCY, atMost("p50", 1), atMost("p99", 1)),
  scenario("request", "Request and reply, one in flight", { kind: "request", count: 5000 }, [...PAIR, BARE_SOCKET],
    LATENCY, atMost("p50", 1), atMost("p99", 1)),
  offered(5000),
  offered(20_000),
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
};
