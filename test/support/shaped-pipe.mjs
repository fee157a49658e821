// One direction of one proxied connection.

/**
 * @typedef {object} Shape
 * @property {number} [delay] Milliseconds for which each byte is held.
 * @property {number} [bytesPerSecond]
 * @property {number} [split] The most bytes in one write. Writes are 1 ms apart, so that they are read apart.
 */

/** @typedef {Shape & { stalled?: boolean }} Conditions */

// Past this the source is not read, so that its sender feels a slow link.
const MAX_QUEUED_BYTES = 256 * 1024;
const THROTTLE_TICK_MS = 10;

export class ShapedPipe {
  /** @type {{ data: Buffer, arrived: number }[]} */
  #queue = [];
  #queuedBytes = 0;
  /** @type {NodeJS.Timeout | undefined} */
  #timer;
  #source;
  #sink;
  #conditions;

  /**
   * @param {import("node:net").Socket} source
   * @param {import("node:net").Socket} sink
   * @param {Conditions} conditions Shared with the proxy, which calls `pump` when it changes them.
   */
  constructor(source, sink, conditions) {
    this.#source = source;
    this.#sink = sink;
    this.#conditions = conditions;
    source.on("data", (data) => {
      this.#queue.push({ data, arrived: performance.now() });
      this.#queuedBytes += data.length;
      this.pump();
    });
    source.on("end", () => this.pump()).on("close", () => this.pump());
    sink.on("drain", () => this.pump()).on("close", () => clearTimeout(this.#timer));
    this.pump();
  }

  /** Forwards what the conditions allow now, and arranges to be called again for the rest. */
  pump() {
    const sink = this.#sink;
    if (sink.destroyed) return;
    const { stalled } = this.#conditions;
    while (!stalled && !this.#timer && !sink.writableNeedDrain && this.#queue.length > 0) this.#writeNext();

    if (stalled || this.#queuedBytes > MAX_QUEUED_BYTES) this.#source.pause();
    else this.#source.resume();

    // The end of the stream keeps its place behind the data.
    if (stalled || this.#queue.length > 0) return;
    if (this.#source.destroyed) sink.destroySoon();
    else if (this.#source.readableEnded) sink.end();
  }

  #writeNext() {
    const { delay = 0, bytesPerSecond = Infinity, split = Infinity } = this.#conditions;
    const head = this.#queue[0];
    const early = head.arrived + delay - performance.now();
    if (early > 0) return this.#rest(early);

    const piece = head.data.subarray(
      0,
      Math.min(split, Math.ceil((bytesPerSecond * THROTTLE_TICK_MS) / 1000)),
    );
    head.data = head.data.subarray(piece.length);
    if (head.data.length === 0) this.#queue.shift();
    this.#queuedBytes -= piece.length;
    this.#sink.write(piece);
    if (split < Infinity || bytesPerSecond < Infinity) this.#rest((piece.length * 1000) / bytesPerSecond);
  }

  /** @param {number} milliseconds */
  #rest(milliseconds) {
    this.#timer = setTimeout(() => {
      this.#timer = undefined;
      this.pump();
    }, Math.ceil(milliseconds));
  }
}
