// The server's side of a scenario: its messages, the peers that a client needs, and the checks after each run.
import { execFile, execFileSync } from "node:child_process";
import { connect as connectSocket } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { AckPolicy, connect, headers, jetstreamManager, nanos, StorageType } from "nats-native";
import { NatsServer } from "../scripts/lib/nats-server.mjs";
import { buildLimit } from "./limit.mjs";
import { sharedNow } from "./meter.mjs";
import { record, startReplay } from "./replay.mjs";
import { payloadOf, PLAIN_C, STREAM, SUBJECT, warmUpOf } from "./scenarios.mjs";
import { selfSigned } from "./tls.mjs";

/** @typedef {import("./scenarios.mjs").Work} Work */

const CLIENT = fileURLToPath(new URL("client.mjs", import.meta.url));
const OFFERED_PER_MILLISECOND = 20;

export class Stage {
  /** @type {import("./replay.mjs").Recording | undefined} */
  recording;

  /** @param {Work} work */
  static async open(work) {
    const tls = work.tls ? selfSigned() : undefined;
    const server = await NatsServer.start({ config: tls?.config });
    tls?.remove();
    const nc = await connect({ servers: server.url, tls: tls && { ca: tls.ca } });
    const stage = new Stage(work, server, nc, await jetstreamManager(nc, { timeout: 60_000 }), tls?.ca);
    if (work.kind === "consume") await stage.fill();
    if (work.replay)
      stage.recording = await record(server.port, await stage.addConsumer("c0", -1), stage.total);
    if (work.oneCore)
      execFileSync("taskset", ["--all-tasks", "--cpu-list", "--pid", "0", String(server.pid)]);
    return stage;
  }

  /**
   * @param {Work} work
   * @param {NatsServer} server
   * @param {import("nats-native").NatsConnection} nc
   * @param {import("nats-native").JetStreamManager} jsm
   * @param {string | undefined} ca
   */
  constructor(work, server, nc, jsm, ca) {
    this.work = work;
    this.server = server;
    this.nc = nc;
    this.jsm = jsm;
    this.ca = ca;
    this.total = work.count + warmUpOf(work);
    this.names = Array.from({ length: work.consumers ?? 1 }, (_, index) => `c${index}`);
  }

  async close() {
    await this.nc.close();
    await this.server.dispose();
  }

  /**
   * Runs a client once. Throws unless the server saw all that it should have.
   * @param {string} client
   * @returns {Promise<Record<string, number>>}
   */
  async run(client) {
    if (this.recording) return this.runOnReplay(client, this.recording);
    const { kind } = this.work;
    const consumes = ["consume", "latency", "offered", "idle"].includes(kind);
    const ownStream = kind !== "consume" && (consumes || kind === "jsPublish");
    if (ownStream) await this.addStream();
    if (consumes) for (const name of this.names) await this.addConsumer(name);
    const peer =
      kind === "request"
        ? this.nc.subscribe(SUBJECT, { callback: (_, message) => void message.respond(message.data) })
        : this.nc.subscribe("bench-ready", { callback: () => void this.feed() });
    await this.nc.flush();
    const before = (await this.server.varz()).in_msgs;

    const figures = await this.spawn(client, this.server.url);

    peer.unsubscribe();
    if (consumes) for (const name of this.names) await this.checkAcks(name);
    if (kind === "publish") this.expect("publishes", (await this.server.varz()).in_msgs - before);
    if (kind === "jsPublish") this.expect("messages", (await this.jsm.streams.info(STREAM)).state.messages);
    if (ownStream) await this.jsm.streams.delete(STREAM);
    return figures;
  }

  /**
   * @param {string} client
   * @param {import("./replay.mjs").Recording} recording
   */
  async runOnReplay(client, recording) {
    const replay = await startReplay(recording);
    const figures = await this.spawn(client, replay.url);
    replay.close();
    this.expect("acks", replay.acks());
    return figures;
  }

  /**
   * @param {string} client
   * @param {string} url
   */
  async spawn(client, url) {
    const { work, ca } = this;
    const flags = process.env.BENCH_NODE_FLAGS?.split(" ") ?? [];
    const command =
      client === PLAIN_C
        ? [buildLimit(), url, ...[warmUpOf(work), work.count, (work.prefetch ?? 4000) || 100].map(String)]
        : [process.execPath, ...flags, CLIENT, JSON.stringify({ client, work, url, ca })];
    const [program, ...args] = work.oneCore ? ["taskset", "--cpu-list", "0", ...command] : command;
    const { stdout } = await promisify(execFile)(program, args, { timeout: 180_000 });
    return JSON.parse(stdout);
  }

  addStream() {
    return this.jsm.streams.add({ name: STREAM, subjects: [SUBJECT], storage: StorageType.Memory });
  }

  /** @param {string} name */
  addConsumer(name, maxAckPending = this.work.prefetch === 0 ? undefined : 20_000) {
    return this.jsm.consumers.add(STREAM, {
      durable_name: name,
      ack_policy: this.work.ackAll ? AckPolicy.All : AckPolicy.Explicit,
      ack_wait: nanos(600_000),
      max_ack_pending: maxAckPending,
    });
  }

  async fill() {
    await this.addStream();
    const payload = payloadOf(this.work);
    const three = headers();
    for (const name of ["Tenant", "Trace-Id", "Content-Type"]) three.set(name, `some-${name.toLowerCase()}`);
    const options = this.work.headers ? { headers: three } : {};
    const js = this.jsm.jetstream();
    const count = this.total / this.names.length;
    for (let sent = 0; sent < count; sent += 200) {
      const length = Math.min(200, count - sent);
      await Promise.all(Array.from({ length }, () => js.publish(SUBJECT, payload, options)));
    }
  }

  /** Publishes over a bare socket, so that the publisher is neither client. */
  async feed() {
    const socket = connectSocket({ port: this.server.port, host: "127.0.0.1", noDelay: true }).resume();
    socket.write('CONNECT {"verbose":false}\r\n');
    const payload = payloadOf(this.work);
    const line = Buffer.from(`PUB ${SUBJECT} ${payload.length}\r\n`);
    const frame = Buffer.concat([line, payload, Buffer.from("\r\n")]);
    const started = performance.now();
    for (let sent = 0; sent < this.total; await sleep(1)) {
      const due =
        this.work.kind === "offered" ? (performance.now() - started) * OFFERED_PER_MILLISECOND : Infinity;
      const count = Math.floor(Math.min(due, this.total)) - sent;
      frame.writeDoubleBE(sharedNow(), line.length);
      socket.write(Buffer.alloc(count * frame.length, frame));
      sent += count;
    }
    socket.end();
  }

  /** @param {string} name */
  async checkAcks(name) {
    let info = await this.jsm.consumers.info(STREAM, name);
    for (let polls = 0; info.num_ack_pending > 0 && polls < 100; polls++) {
      await sleep(20);
      info = await this.jsm.consumers.info(STREAM, name);
    }
    this.expect("deliveries", info.delivered.consumer_seq * this.names.length);
    this.expect("acks", info.ack_floor.stream_seq * this.names.length);
    await this.jsm.consumers.delete(STREAM, name);
  }

  /**
   * @param {string} what
   * @param {number} count
   */
  expect(what, count) {
    if (count !== this.total) throw new Error(`the server saw ${count} ${what}, not ${this.total}`);
  }
}
