/** What one consumer has been given, by the number in each message. */
export class Ledger {
  /** @type {Set<number>} */
  #seen = new Set();
  #lastSequence = 0;
  duplicated = 0;
  /** Deliveries that the consumer's kind rules out: out of order, or after a confirmed ack. */
  forbidden = 0;
  /** The highest number so far. */
  latest = -1;

  /**
   * @param {string} name
   * @param {boolean} ordered
   */
  constructor(name, ordered) {
    this.name = name;
    this.ordered = ordered;
  }

  get received() {
    return this.#seen.size;
  }

  /**
   * @param {number} number
   * @param {number} sequence
   */
  record(number, sequence) {
    if (this.#seen.has(number)) this.duplicated++;
    if (this.ordered && sequence <= this.#lastSequence) this.forbidden++;
    this.#seen.add(number);
    this.#lastSequence = sequence;
    this.latest = Math.max(this.latest, number);
  }

  /** @param {number[]} sent */
  lost(sent) {
    return sent.filter((number) => !this.#seen.has(number)).length;
  }
}
