// Each way to receive, on a subject of its own in one stream with three replicas.
import { setImmediate as nextTurn } from "node:timers/promises";
import { AckPolicy, nanos } from "nats-native";
import { until } from "./cluster.mjs";
import { Ledger } from "./ledger.mjs";
import { SEND_TIMEOUT_MS } from "./publisher.mjs";

/**
 * @typedef {import("nats-native").JetStreamManager} Manager
 * @typedef {import("nats-native").JsMsg} JsMsg
 * @typedef {object} Reading
 * @property {Promise<unknown>} ended Settles when the reader has ended, with the error if there was one.
 * @property {() => Promise<unknown>} stop
 * @property {() => Promise<import("nats-native").ConsumerInfo | undefined>} info
 * @typedef {(jsm: Manager, ledger: Ledger) => Promise<Reading>} Start
 */

export const STREAM = "SOAK";
/** Short, since what a fault catches on its way counts towards `max_ack_pending` until then. */
const ACK_WAIT_MS = 5000;
/** Bounds the store in a long run. It is well above the time for which a reader may stall. */
const MAX_AGE_MS = 180_000;
/** A handler fails on the first delivery of one message in this many. */
const FAIL_EVERY = 5000;
const RETRY_DELAY_MS = 50;

/** @param {{ string(): string }} message */
const numberOf = (message) => Number(message.string());
/** @param {JsMsg} message */
const fails = (message) => numberOf(message) % FAIL_EVERY === FAIL_EVERY - 1 && !message.redelivered;

/**
 * @param {import("nats-native").Consumer | import("nats-native").PushConsumer} consumer
 * @param {(message: JsMsg) => void} handle
 * @returns {Promise<Reading>}
 */
async function consume(consumer, handle) {
  const messages = await consumer.consume();
  const read = async () => {
    for await (const message of messages) handle(message);
  };
  return { ended: read(), stop: () => messages.close(), info: () => consumer.info() };
}

/**
 * @param {Ledger} ledger
 * @returns {(message: JsMsg) => void}
 */
const acking = (ledger) => (message) => {
  const number = numberOf(message);
  ledger.onReceived(number);
  if (number % 4 !== 0) return message.ack();
  message.ackAck().then(
    () => ledger.onConfirmed(number),
    () => undefined,
  );
};

/**
 * @param {Ledger} ledger
 * @returns {(message: JsMsg) => void}
 */
const inOrder = (ledger) => (message) => ledger.onReceivedInOrder(numberOf(message), message.seq);

/**
 * Stands for a write to a database, which takes all of the messages or none. With `keyOf` it checks their order.
 * @param {Ledger} ledger
 * @param {(message: JsMsg) => number} [keyOf]
 * @returns {(messages: JsMsg[]) => Promise<void>}
 */
function storeFor(ledger, keyOf) {
  /** @type {Set<number>} */
  const failed = new Set();
  /** @param {JsMsg} message */
  const failsOnce = (message) => fails(message) && failed.size < failed.add(message.seq).size;
  return async (messages) => {
    await nextTurn();
    if (messages.some(failsOnce)) throw new Error("a planned failure");
    for (const message of messages) {
      if (keyOf) ledger.onHandledInOrder(numberOf(message), message.seq, keyOf(message));
      else ledger.onReceived(numberOf(message));
    }
  };
}

/**
 * @param {(consumer: import("nats-native").Consumer, ledger: Ledger) => Promise<import("nats-native").Worker>} start
 * @returns {Start}
 */
const working = (start) => async (jsm, ledger) => {
  const consumer = await jsm.jetstream().consumers.get(STREAM, ledger.name);
  const worker = await start(consumer, ledger);
  return { ended: worker.closed(), stop: () => worker.stop(), info: () => consumer.info() };
};

const RETRYING = { backoff: [RETRY_DELAY_MS], onError() {} };
/** @param {JsMsg} message */
const key = (message) => numberOf(message) % 32;

/** @type {Record<string, Start>} */
const DURABLE = {
  pull: async (jsm, ledger) => consume(await jsm.jetstream().consumers.get(STREAM, "pull"), acking(ledger)),

  async push(jsm, ledger) {
    // Until it has a leader, a 2.10 server says that a new push consumer is bound, and this throws.
    return consume(await jsm.jetstream().consumers.getPushConsumer(STREAM, "push"), acking(ledger));
  },

  worker: working((consumer, ledger) => {
    const store = storeFor(ledger);
    return consumer.process((message) => store([message]), { ...RETRYING, concurrency: 64 });
  }),

  keyed: working((consumer, ledger) => {
    const store = storeFor(ledger, key);
    return consumer.process((message) => store([message]), { ...RETRYING, concurrency: 16, key });
  }),

  batch: working((consumer, ledger) =>
    consumer.processBatch(
      storeFor(ledger, () => 0),
      RETRYING,
    ),
  ),

  async receiver(jsm, ledger) {
    const receiver = await jsm.jetstream().receiver(STREAM, "receiver");
    const store = storeFor(ledger);
    const read = async () => {
      for await (const batch of receiver) {
        try {
          await store(batch);
        } catch (error) {
          await receiver.nakAndResume(RETRY_DELAY_MS, error);
          continue;
        }
        await receiver.acknowledgeAndResume().then(
          () => batch.forEach((message) => ledger.onConfirmed(numberOf(message))),
          () => undefined,
        );
      }
    };
    return {
      ended: read(),
      stop: () => receiver.close(),
      info: () => jsm.consumers.info(STREAM, "receiver"),
    };
  },
};

/** @type {Record<string, Start>} */
const ORDERED = {
  async ordered(jsm, ledger) {
    const consumer = await jsm.jetstream().consumers.get(STREAM, { filter_subjects: ledger.subject });
    return consume(consumer, inOrder(ledger));
  },

  async "ordered push"(jsm, ledger) {
    const { consumers } = jsm.jetstream();
    return consume(
      await consumers.getPushConsumer(STREAM, { filter_subjects: [ledger.subject] }),
      inOrder(ledger),
    );
  },

  async feed(jsm, ledger) {
    const onReset = () => ledger.forbidden.push("a resync, though nothing in the gap was removed");
    const feed = await jsm.jetstream().feed(ledger.subject, { onReset });
    const read = async () => {
      for await (const message of feed) ledger.onReceivedInOrder(numberOf(message), Number(message.seq));
    };
    const info = async () =>
      (await jsm.consumers.list(STREAM).next()).find(({ name }) => name.startsWith("feed_"));
    return { ended: read(), stop: () => feed.close(), info };
  },
};

export class Reader {
  #start;
  /** @type {Reading | undefined} */
  #reading;

  /**
   * @param {Manager} jsm
   * @param {string} name
   * @param {Start} start
   */
  constructor(jsm, name, start) {
    this.ledger = new Ledger(name);
    this.#start = () => start(jsm, this.ledger);
  }

  async start() {
    const reading = (this.#reading = await until(`${this.ledger.name} to start`, this.#start));
    /** @param {unknown} error */
    const onEnd = (error) => {
      if (this.#reading === reading) this.ledger.forbidden.push(`it ended by itself: ${String(error)}`);
    };
    reading.ended.then(onEnd, onEnd);
  }

  async stop() {
    const reading = this.#reading;
    this.#reading = undefined;
    await reading?.stop();
  }

  /** The name of the node that leads its consumer. */
  async leader() {
    return (await this.#reading?.info())?.cluster?.leader;
  }
}

/**
 * Makes the stream and its durable consumers, and starts to read.
 * @param {Manager} jsm
 * @returns {Promise<Record<string, Reader>>}
 */
export async function startReaders(jsm) {
  await until("the stream", () =>
    jsm.streams.add({
      name: STREAM,
      subjects: ["soak.*"],
      num_replicas: 3,
      max_age: nanos(MAX_AGE_MS),
      duplicate_window: nanos(2 * SEND_TIMEOUT_MS),
    }),
  );
  /** @type {Record<string, Reader>} */
  const readers = {};
  for (const [name, start] of Object.entries({ ...DURABLE, ...ORDERED })) {
    const reader = (readers[name] = new Reader(jsm, name, start));
    if (name in DURABLE) {
      await until(`the consumer ${name}`, () =>
        jsm.consumers.add(STREAM, {
          durable_name: name,
          filter_subject: reader.ledger.subject,
          ack_policy: AckPolicy.Explicit,
          ack_wait: nanos(ACK_WAIT_MS),
          ...(name === "push" && { deliver_subject: "pushed" }),
        }),
      );
    }
    await reader.start();
  }
  return readers;
}
