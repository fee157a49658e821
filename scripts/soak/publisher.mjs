import { setTimeout as sleep } from "node:timers/promises";

/** @typedef {import("./ledger.mjs").Ledger} Ledger */

/** Outlasts an election, and is within the stream's duplicate window. */
export const SEND_TIMEOUT_MS = 15_000;
const TICK_MS = 20;
const MAX_IN_FLIGHT = 1000;
/** A reader this far behind is sent no more, so that on a slow machine a backlog is not taken for a stall. */
const MAX_BACKLOG = 5000;
/** One message in this many goes by `js.publish`, and the others by `js.send`. */
const PUBLISH_EVERY = 16;

/** Publishes numbered messages to each reader in turn. Only those that the server acknowledged count as sent. */
export class Publisher {
  #js;
  #ledgers;
  #running = true;
  #inFlight = 0;

  /**
   * @param {import("nats-native").JetStreamClient} js
   * @param {Ledger[]} ledgers
   */
  constructor(js, ledgers) {
    this.#js = js;
    this.#ledgers = ledgers;
  }

  /** @param {number} rate Messages a second, at most. What a fault holds up is not made up for beyond a second. */
  async run(rate) {
    const ledgers = this.#ledgers;
    let due = 0;
    for (let last = performance.now(); this.#running; await sleep(TICK_MS)) {
      const now = performance.now();
      due = Math.min(due + (rate * (now - last)) / 1000, Math.max(rate, ledgers.length));
      last = now;
      const each = Math.floor(Math.min(due, MAX_IN_FLIGHT - this.#inFlight) / ledgers.length);
      due -= each * ledgers.length;
      for (const ledger of ledgers) {
        for (let i = 0; i < each && ledger.outstanding < MAX_BACKLOG; i++) this.#publish(ledger);
      }
    }
  }

  async stop() {
    this.#running = false;
    while (this.#inFlight > 0) await sleep(TICK_MS);
  }

  /** @param {Ledger} ledger */
  #publish(ledger) {
    const number = ledger.issue();
    const acknowledged =
      number % PUBLISH_EVERY === 0
        ? this.#js.publish(ledger.subject, String(number))
        : this.#js.send(ledger.subject, String(number), { timeout: SEND_TIMEOUT_MS });
    this.#inFlight++;
    acknowledged.then(
      () => {
        this.#inFlight--;
        ledger.onSent(number);
      },
      () => this.#inFlight--,
    );
  }
}
