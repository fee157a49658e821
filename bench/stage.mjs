// The server's side of a scenario: its messages, the peers that a client needs, and the checks after each run.
import { execFile } from "node:child_process";
import { once } from "node:events";
import { connect as connectSocket } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { Kvm } from "@nats-io/kv";
import { AckPolicy, connect, jetstreamManager, MsgHdrsImpl, nanos, StorageType } from "nats-native";
import { NatsServer } from "../scripts/lib/nats-server.mjs";
import { reservePort } from "../scripts/lib/ports.mjs";
import { TcpProxy } from "../test/support/tcp-proxy.mjs";
import { PLAIN_C } from "./clients.mjs";
import { buildLimit, buildPacer, bunCommand } from "./programs.mjs";
import { selfSigned } from "./tls.mjs";
import { ECHO, headersOf, payloadOf, READY, STREAM, SUBJECT, warmUpOf, warmUpRateOf } from "./work.mjs";

/** @typedef {import("./work.mjs").Work} Work */

const CLIENT = fileURLToPath(new URL("client.mjs", import.meta.url));
const execute = promisify(execFile);

export class Stage {
  /** @type {TcpProxy | undefined} */
  relay;

  /** @param {Work} work */
  static async open(work) {
    const tls = work.tls ? selfSigned() : undefined;
    const { port } = await reservePort();
    const webSocket = work.webSocket && `websocket { listen: "127.0.0.1:${port}", no_tls: true }`;
    const server = await NatsServer.start({ config: webSocket || tls?.config });
    tls?.remove();
    const nc = await connect({ servers: server.url, tls: tls && { ca: tls.ca } });
    const stage = new Stage(work, server, nc, await jetstreamManager(nc, { timeout: 60_000 }), tls?.ca);
    if (webSocket) stage.url = `ws://127.0.0.1:${port}`;
    if (work.roundTrip) {
      stage.relay = new TcpProxy({ port, targetPort: server.port, record: false });
      stage.relay.shape({ delay: work.roundTrip / 2 });
      await stage.relay.accept();
      stage.url = `nats://127.0.0.1:${port}`;
    }
    if (work.rate) buildPacer();
    if (work.kind === "consume") await stage.addStream();
    if (work.kind === "kvWatch") await new Kvm(nc).create(STREAM, { storage: StorageType.Memory });
    if (work.kind === "consume" || work.kind === "kvWatch") await stage.fill();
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
    this.url = server.url;
    this.nc = nc;
    this.jsm = jsm;
    this.ca = ca;
    this.total = work.count + warmUpOf(work);
    this.names = Array.from({ length: work.consumers ?? 1 }, (_, index) => `c${index}`);
  }

  async close() {
    this.relay?.close();
    await this.nc.close();
    await this.server.dispose();
  }

  /**
   * Runs a client once. Throws unless the server saw all that it should have.
   * @param {string} client
   * @param {string} [baseline] The checkout that a baseline client loads.
   * @returns {Promise<Record<string, number>>}
   */
  async run(client, baseline) {
    const { kind, core, ordered } = this.work;
    const consumes = ["consume", "latency", "offered", "busyService"].includes(kind) && !core && !ordered;
    const ownStream = kind !== "consume" && (consumes || kind === "jsPublish");
    if (ownStream) await this.addStream();
    if (consumes) for (const name of this.names) await this.addConsumer(name);
    /** @type {Promise<unknown> | undefined} */
    let published;
    const peers = [
      this.nc.subscribe(ECHO, { callback: (_, message) => void message.respond(message.data) }),
      this.nc.subscribe(READY, {
        callback: () => void (published = this.work.rate ? this.pace() : this.flood()),
      }),
    ];
    await this.nc.flush();
    const before = (await this.server.varz()).in_msgs;

    const figures = await this.spawn(client, baseline);

    await published;
    for (const peer of peers) peer.unsubscribe();
    if (consumes) for (const name of this.names) await this.checkAcks(name);
    if (kind === "publish") this.expect("publishes", (await this.server.varz()).in_msgs - before);
    if (kind === "jsPublish") this.expect("messages", (await this.jsm.streams.info(STREAM)).state.messages);
    if (ownStream) await this.jsm.streams.delete(STREAM);
    return figures;
  }

  /**
   * @param {string} client
   * @param {string} [baseline]
   */
  async spawn(client, baseline) {
    const { work, url, ca } = this;
    const flags = process.env.BENCH_NODE_FLAGS?.split(" ") ?? [];
    const [program, ...args] =
      client === PLAIN_C
        ? [buildLimit(), url, ...[warmUpOf(work), work.count, work.prefetch ?? 100].map(String)]
        : [
            ...(work.bun ? bunCommand() : [process.execPath, ...flags]),
            CLIENT,
            JSON.stringify({ client, work, url, ca, baseline }),
          ];
    const { stdout } = await execute(program, args, { timeout: 180_000 });
    return JSON.parse(stdout);
  }

  addStream() {
    return this.jsm.streams.add({
      name: STREAM,
      subjects: [SUBJECT],
      storage: this.work.file ? StorageType.File : StorageType.Memory,
    });
  }

  /** @param {string} name */
  addConsumer(name) {
    return this.jsm.consumers.add(STREAM, {
      durable_name: name,
      ack_policy: AckPolicy.Explicit,
      ack_wait: nanos(600_000),
      max_ack_pending: this.work.prefetch && 20_000,
      ...this.work.config,
    });
  }

  async fill() {
    const { work } = this;
    const js = this.jsm.jetstream();
    const count = this.total / this.names.length;
    /** @param {number} index */
    const publish = (index) => {
      const subject = work.kind === "kvWatch" ? `$KV.${STREAM}.key-${index}` : SUBJECT;
      const options = work.realistic ? { headers: MsgHdrsImpl.fromRecord(headersOf(index)) } : {};
      return js.publish(subject, payloadOf(work, index), options);
    };
    const step = payloadOf(work).length > 10_000 ? 10 : 500;
    for (let sent = 0; sent < count; sent += step)
      await Promise.all(
        Array.from({ length: Math.min(step, count - sent) }, (_, index) => publish(sent + index)),
      );
  }

  /** Publishes the warm-up and then the measured messages, each at its rate. */
  pace() {
    const { work, server } = this;
    const phases = [warmUpRateOf(work), warmUpOf(work), work.rate, work.count];
    return execute(buildPacer(), [server.port, SUBJECT, payloadOf(work).length, ...phases].map(String));
  }

  /** Publishes everything at once, over a bare socket so that the publisher is neither client. */
  async flood() {
    const socket = connectSocket({ port: this.server.port, host: "127.0.0.1" }).resume();
    const payload = payloadOf(this.work);
    const frame = `PUB ${SUBJECT} ${payload.length}\r\n${payload.toString()}\r\n`;
    socket.write('CONNECT {"verbose":false}\r\n');
    await once(socket.end(Buffer.alloc(this.total * frame.length, frame)), "close");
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
