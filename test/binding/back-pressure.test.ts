// At `limits.inboundBytes` a connection stops reading. Nothing is lost, and nothing that waits for the server hangs.
import { type ConnectionOptions, liveObjects, nanos, type NatsConnection } from "nats-native";
import { describe, expect, it, vi } from "vitest";
import { WebSocket } from "ws";
import type { Connection } from "../../lib/client/connection/connection.js";
import {
  blockThread,
  makeCertificates,
  startServer,
  startWebSocketServer,
  tlsConfig,
  until,
} from "../support/index.js";
import { all, blockUntil, filled, observer, open } from "./setup.js";

const certificates = await makeCertificates();
const [server, secure] = await Promise.all([
  startWebSocketServer(),
  startServer({ jetstream: false, config: tlsConfig(certificates.server) }),
]);
const limits = { inboundBytes: 100_000 };
const SIZE = 10_000;
const LONG = 50_000;

/** Has the server send `count` numbered messages. `received` is how many have come, in order. */
function flood(nc: NatsConnection, count: number, from = nc) {
  const state = { received: 0, send };
  const subject = `flood.${nc.info!.client_id}`;
  nc.subscribe(subject, {
    callback: (_, m) => void (parseInt(m.string()) === state.received && state.received++),
  });
  function send() {
    for (let n = 0; n < count; n++) from.publish(subject, String(n).padEnd(SIZE));
    return state;
  }
  return state;
}

/** A server that is not being read counts as just heard. */
const blockUntilPaused = (nc: NatsConnection) =>
  blockUntil(() => (nc as Connection).protocol.silence() === 0);

describe("at the inbound limit", () => {
  it.each<[string, { url: string }, ConnectionOptions]>([
    ["TCP", server, {}],
    ["TLS", secure, { tls: { ca: certificates.ca.cert } }],
  ])("a blocked thread holds no more over %s, loses nothing and is not stale", async (_, at, options) => {
    const { nc, statuses } = await open(at, { ...options, limits, pingInterval: 100, maxPingOut: 8 });
    const state = flood(nc, 1000).send();
    blockUntilPaused(nc);
    // Longer than the pings take to find a connection stale.
    blockThread(1000);
    blockUntil(() => liveObjects().bufferBytes < 1 << 20);
    await nc.drain();
    expect(state.received).toBe(1000);
    expect(statuses.filter(({ type }) => !["ping", "update", "close"].includes(type))).toEqual([]);
  });

  it("a blocked thread stays connected to a server whose pings it has not read", async () => {
    const impatient = await startServer({ jetstream: false, config: 'ping_interval: "1s"\nping_max: 1' });
    const { nc, statuses } = await open(impatient, { limits, reconnect: false });
    const state = flood(nc, 100).send();
    blockUntilPaused(nc);
    // The first ping leaves after 1.2 s at most, and the server gives up a second later.
    blockThread(2600);
    await nc.flush();
    expect(state.received).toBe(100);
    expect(statuses.filter(({ type }) => type !== "update")).toEqual([]);
  });

  it("a WebSocket stays paused while the client goes on writing", async () => {
    const send = vi.spyOn(WebSocket.prototype, "send");
    const { nc } = await open(server.ws, { limits });
    const socket = send.mock.contexts[0] as WebSocket;
    send.mockRestore();
    const state = flood(nc, 1500, (await open(server)).nc);
    let [frames, most] = [0, 0];
    socket.on("message", (frame: Buffer) => (frames += frame.length));
    const callback = () => {
      // Each message comes twice, for the two subscriptions, and 2% more for the protocol.
      most = Math.max(most, frames - 2.02 * state.received * SIZE);
      nc.publish("elsewhere");
      blockThread(0.5);
    };
    nc.subscribe("flood.*", { callback });
    await nc.flush();
    state.send();
    await until(() => state.received === 1500);
    expect(frames).toBeGreaterThan(1500 * SIZE);
    expect(most).toBeLessThan(2 << 20);
  });

  it("acks and keep-alive still leave", async () => {
    const watch = (body: string) => observer({ servers: server.url }, "$JS.ACK.>", body);
    const [acks, renewals] = await Promise.all([watch("+ACK"), watch("+WPI")]);
    const { nc } = await open(server, { limits });
    const { consumer } = await filled(nc, 2, { ack_wait: nanos(600) });
    const [first] = await all(consumer.fetch({ max_messages: 2, keepAlive: true }));
    flood(nc, 100).send();
    blockUntilPaused(nc);
    first.ack();
    expect(acks(1)).toBe(true);
    expect(renewals(renewals.seen() + 1)).toBe(true);
  });

  it("ackSync reads on for its answer", async () => {
    const { nc } = await open(server, { limits });
    const message = await (await filled(nc, 1)).consumer.next();
    const state = flood(nc, 500).send();
    message!.ackSync({ timeout: LONG });
    await until(() => state.received === 500);
  });

  it("ackSync fails at once if its answer is behind more than a server would hold", async () => {
    const roomy = await startServer({ config: "max_pending: 256MB" });
    const { nc } = await open(roomy, { limits });
    const { consumer, info } = await filled(nc, 1);
    const message = await consumer.next();
    const copies = Array.from({ length: 90 }, () => nc.subscribe("large", { callback() {} }));
    nc.publish("large", Buffer.alloc(1 << 20));
    expect(() => message!.ackSync({ timeout: LONG })).toThrow(/behind too many unread messages/);
    await until(async () => (await info()).num_ack_pending === 0);
    expect(copies.map((each) => each.getReceived())).toEqual(copies.map(() => 1));
  });

  it("a close is confirmed without the JS thread", async () => {
    const { nc } = await open(server, { limits, closeTimeout: LONG });
    flood(nc, 500).send();
    void nc.close();
    blockUntil(() => liveObjects().sockets === 0);
    expect(await nc.closed()).toBeUndefined();
  });
});
