const SENT = 1;
const RECEIVED = 2;
const CONFIRMED = 4;

/** The messages for one reader, by the number in each: which were stored, and which it has finished with. */
export class Ledger {
  /** A byte for each message, since a Set cannot hold a long run's. */
  #flags = new Uint8Array(1024);
  #lastSequence = 0;
  /** For each key, the highest sequence that was handled. @type {Map<number, number>} */
  #lastOfKey = new Map();
  /** How many numbers have been given out. */
  issued = 0;
  /** Acknowledged by the server. */
  sent = 0;
  received = 0;
  duplicated = 0;
  /** Sent and not received: once the readers have caught up, these are lost. */
  outstanding = 0;
  /** What the reader's kind rules out, such as a repeat after a confirmed ack. @type {string[]} */
  forbidden = [];
  /** The highest numbers so far. */
  latestSent = -1;
  latestReceived = -1;

  /** @param {string} name */
  constructor(name) {
    this.name = name;
    this.subject = `soak.${name.replaceAll(" ", "-")}`;
  }

  issue() {
    if (this.issued === this.#flags.length) {
      const larger = new Uint8Array(this.issued * 2);
      larger.set(this.#flags);
      this.#flags = larger;
    }
    return this.issued++;
  }

  /** @param {number} number */
  onSent(number) {
    this.sent++;
    if (!(this.#flags[number] & RECEIVED)) this.outstanding++;
    this.#flags[number] |= SENT;
    this.latestSent = Math.max(this.latestSent, number);
  }

  /** @param {number} number */
  onReceived(number) {
    const flags = this.#flags[number];
    if (!(number < this.issued)) this.forbidden.push(`${number} was never published`);
    if (flags & CONFIRMED) this.forbidden.push(`${number} came again after a confirmed ack`);
    if (flags & RECEIVED) return void this.duplicated++;
    this.received++;
    if (flags & SENT) this.outstanding--;
    this.#flags[number] |= RECEIVED;
    this.latestReceived = Math.max(this.latestReceived, number);
  }

  /**
   * For a reader that is promised each stored message once and in order. A repeat under a later sequence means that
   * a resend was stored twice.
   * @param {number} number
   * @param {number} sequence
   */
  onReceivedInOrder(number, sequence) {
    if (sequence <= this.#lastSequence) {
      this.forbidden.push(`sequence ${sequence} came after ${this.#lastSequence}`);
    } else if (this.#flags[number] & RECEIVED) {
      this.forbidden.push(`${number} was stored again as sequence ${sequence}`);
    }
    this.#lastSequence = sequence;
    this.onReceived(number);
  }

  /**
   * For a worker that is promised each key's order. Repeats are allowed, but not a first run after a later message.
   * @param {number} number
   * @param {number} sequence
   * @param {number} key
   */
  onHandledInOrder(number, sequence, key) {
    const last = this.#lastOfKey.get(key) ?? 0;
    if (sequence > last) this.#lastOfKey.set(key, sequence);
    else if (!(this.#flags[number] & RECEIVED))
      this.forbidden.push(`sequence ${sequence} came after ${last}`);
    this.onReceived(number);
  }

  /** @param {number} number */
  onConfirmed(number) {
    this.#flags[number] |= CONFIRMED;
  }

  /** The numbers of the outstanding messages. */
  missing() {
    const numbers = [];
    for (let number = 0; number < this.issued; number++)
      if (this.#flags[number] === SENT) numbers.push(number);
    return numbers;
  }
}
