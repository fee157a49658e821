import { setTimeout as sleep } from "node:timers/promises";
import { AckPolicy, jetstream, jetstreamManager } from "nats-native";
import { until } from "./cluster.mjs";
import { Ledger } from "./ledger.mjs";

export const STREAM = "SOAK";
const SUBJECT = "soak";
const PER_TICK = 10;
const TICK_MS = 20;

/** Publishes numbered messages at a steady rate. Only those that the server acknowledged count as sent. */
export class Publisher {
  /** @type {number[]} */
  sent = [];
  next = 0;
  /** The highest number acknowledged. */
  latest = -1;
  #running = true;
  /** @type {Set<Promise<unknown>>} */
  #pending = new Set();

  /** @param {import("nats-native").NatsConnection} nc */
  async run(nc) {
    const js = jetstream(nc);
    for (; this.#running; await sleep(TICK_MS)) {
      for (let i = 0; i < PER_TICK; i++) {
        const number = this.next++;
        const publish = js
          .publish(SUBJECT, String(number))
          .then(() => {
            this.sent.push(number);
            this.latest = Math.max(this.latest, number);
          })
          .catch(() => undefined)
          .finally(() => this.#pending.delete(publish));
        this.#pending.add(publish);
      }
    }
  }

  async stop() {
    this.#running = false;
    await Promise.all(this.#pending);
  }
}

/**
 * Makes the stream and reads it with each kind of consumer, all at their default options.
 * @param {import("nats-native").NatsConnection} nc
 */
export async function startConsumers(nc) {
  const jsm = await jetstreamManager(nc, { checkAPI: false });
  await until("the stream", () => jsm.streams.add({ name: STREAM, subjects: [SUBJECT], num_replicas: 3 }));
  const ack_policy = AckPolicy.Explicit;
  await jsm.consumers.add(STREAM, { durable_name: "pull", ack_policy });
  await jsm.consumers.add(STREAM, { durable_name: "push", ack_policy, deliver_subject: "pushed" });
  const { consumers } = jsm.jetstream();
  const handles = {
    pull: await until("the pull consumer", () => consumers.get(STREAM, "pull")),
    push: await until("the push consumer", () => consumers.getPushConsumer(STREAM, "push")),
    ordered: await consumers.get(STREAM),
    "ordered push": await consumers.getPushConsumer(STREAM),
  };

  // Until it has a leader, a 2.10 server says that a new push consumer is bound.
  await until("the push consumer to be free", async () => !(await handles.push.info()).push_bound);

  const ledgers = [];
  for (const [name, handle] of Object.entries(handles)) {
    const ledger = new Ledger(name, name.startsWith("ordered"));
    ledgers.push(ledger);
    void consume(await handle.consume(), ledger);
  }
  return { handles, ledgers };
}

/**
 * @param {import("nats-native").ConsumerMessages} messages
 * @param {Ledger} ledger
 */
async function consume(messages, ledger) {
  /** @type {Set<number>} */
  const confirmed = new Set();
  for await (const message of messages) {
    const { seq } = message;
    ledger.record(Number(message.string()), seq);
    if (ledger.ordered) continue;
    if (confirmed.has(seq)) ledger.forbidden++;
    if (seq % 2 === 0) message.ack();
    else {
      message.ackAck().then(
        () => confirmed.add(seq),
        () => undefined,
      );
    }
  }
}
