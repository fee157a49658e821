// Plain JavaScript, so that a worker thread or a fixture can load it without a compiler.
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { ShapedPipe } from "./shaped-pipe.mjs";

/** @typedef {"toServer" | "toClient"} Direction */

/**
 * @typedef {object} Chunk One read, as it reached the proxy.
 * @property {Direction} direction
 * @property {number} connection Counts from 0, in the order accepted.
 * @property {number} time From `Date.now()`.
 * @property {Uint8Array} data
 */

/** @type {Direction[]} */
const BOTH = ["toServer", "toClient"];

/** Conditions hold for open connections and later ones, in both directions unless one is named. */
export class TcpProxy {
  #listener = createServer({ allowHalfOpen: true, noDelay: true }, (client) => this.#link(client));
  /** @type {Set<{ sockets: import("node:net").Socket[], pipes: ShapedPipe[] }>} */
  #links = new Set();
  /** @type {Record<Direction, import("./shaped-pipe.mjs").Conditions>} */
  #conditions = { toServer: {}, toClient: {} };
  /** @type {Chunk[]} */
  #chunks = [];
  #accepted = 0;
  #targetPort;
  #record;

  /** @param {{ port: number, targetPort: number, record: boolean }} options */
  constructor({ port, targetPort, record }) {
    this.port = port;
    this.url = `nats://127.0.0.1:${port}`;
    this.#targetPort = targetPort;
    this.#record = record;
  }

  /** Listens, at first or again after `refuse`. */
  async accept() {
    if (!this.#listener.listening) await once(this.#listener.listen(this.port, "127.0.0.1"), "listening");
  }

  /** New connections get ECONNREFUSED. Open ones go on. */
  refuse() {
    if (this.#listener.listening) this.#listener.close();
  }

  /** Drops every open connection, with whatever the proxy holds of it. */
  cut() {
    for (const { sockets } of this.#links) for (const socket of sockets) socket.destroy();
    this.#links.clear();
  }

  /**
   * Replaces the delay, the rate and the splitting; `{}` ends them.
   * @param {import("./shaped-pipe.mjs").Shape} shape
   * @param {Direction} [direction]
   */
  shape({ delay, bytesPerSecond, split }, direction) {
    this.#change({ delay, bytesPerSecond, split }, direction);
  }

  /**
   * Stops reading and forwarding, so that the sender's socket fills.
   * @param {Direction} [direction]
   */
  stall(direction) {
    this.#change({ stalled: true }, direction);
  }

  /** @param {Direction} [direction] */
  resume(direction) {
    this.#change({ stalled: false }, direction);
  }

  /**
   * What has reached the proxy, as text.
   * @param {Direction} [direction] "toServer" by default.
   * @param {number} [connection] All of them by default.
   */
  wire(direction = "toServer", connection) {
    const chunks = this.chunks(direction).filter(
      (chunk) => chunk.connection === (connection ?? chunk.connection),
    );
    return Buffer.concat(chunks.map(({ data }) => data)).toString();
  }

  /** @param {Direction} [direction] "toServer" by default. */
  chunks(direction = "toServer") {
    if (!this.#record) throw new Error("This proxy was started with record: false.");
    return this.#chunks.filter((chunk) => chunk.direction === direction);
  }

  /** Forgets what has been recorded. */
  clear() {
    this.#chunks = [];
  }

  connections() {
    return { accepted: this.#accepted, open: this.#links.size };
  }

  close() {
    this.refuse();
    this.cut();
  }

  /**
   * @param {import("./shaped-pipe.mjs").Conditions} change
   * @param {Direction} [direction]
   */
  #change(change, direction) {
    for (const each of direction ? [direction] : BOTH) Object.assign(this.#conditions[each], change);
    for (const { pipes } of this.#links) for (const pipe of pipes) pipe.pump();
  }

  /** @param {import("node:net").Socket} client */
  #link(client) {
    const connection = this.#accepted++;
    const server = connect({ host: "127.0.0.1", port: this.#targetPort, allowHalfOpen: true, noDelay: true });
    const sockets = [client, server];
    const pipes = BOTH.map((direction, index) => {
      const source = sockets[index];
      source.on("error", () => {}); // "close" follows, and the pipe passes it on.
      source.on("close", () => sockets.every((socket) => socket.destroyed) && this.#links.delete(link));
      if (this.#record) {
        source.on("data", (data) => this.#chunks.push({ direction, connection, time: Date.now(), data }));
      }
      return new ShapedPipe(source, sockets[1 - index], this.#conditions[direction]);
    });
    const link = { sockets, pipes };
    this.#links.add(link);
  }
}
