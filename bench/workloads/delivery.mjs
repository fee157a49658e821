// Hands messages to a handler, in the form that the client's name gives.
import { formOf } from "../clients.mjs";
import { STREAM, SUBJECT } from "../work.mjs";

/** @typedef {import("../client.mjs").Run} Run */
/** @typedef {import("nats-native").JsMsg} JsMsg */
/** @typedef {import("nats-native").Consumer} Consumer */
/** @typedef {(message: JsMsg) => void} Handle */

const POOL_SIZE = 32;

/**
 * @template T
 * @param {AsyncIterable<T>} messages
 * @param {(message: T) => void} handle
 */
async function iterate(messages, handle) {
  for await (const message of messages) handle(message);
}

/**
 * @param {Run} run
 * @param {(message: import("nats-native").Msg) => void} handle
 */
export function startSubscriber({ client, nc }, handle) {
  if (formOf(client) === "for-await") return void iterate(nc.subscribe(SUBJECT), handle);
  nc.subscribe(SUBJECT, {
    callback: (error, message) => {
      if (error) throw error;
      handle(message);
    },
  });
}

/**
 * @param {Run} run
 * @param {Handle} handle
 */
export async function startConsumers({ client, work, js }, handle) {
  const { consumers = 1, ordered, loop, tuned = 1000 } = work;
  const form = formOf(client);
  const prefetch = form === "tuned" ? tuned : work.prefetch;
  const options = prefetch ? { max_messages: prefetch } : {};
  const names = Array.from({ length: consumers }, (_, index) => (ordered ? undefined : `c${index}`));
  for (const consumer of await Promise.all(names.map((name) => js.consumers.get(STREAM, name)))) {
    if (loop === "fetch") void fetchAll(consumer, handle, prefetch);
    else if (loop === "next") void nextAll(consumer, handle);
    else if (loop === "ackAck") void confirmEach(consumer, handle);
    else if (loop === "pool") void (form === "process()" ? workerPool : ownPool)(consumer, handle);
    else if (form === "process()") await consumer.process(async (message) => handle(message), { prefetch });
    else if (form === "processBatch()")
      await consumer.processBatch(
        async (batch) => batch.forEach(handle),
        prefetch ? { size: 500, prefetch: prefetch - 500 } : {},
      );
    else if (form === "for-await") void iterate(await consumer.consume(options), handle);
    else await consumer.consume({ ...options, callback: handle });
  }
}

/** @type {(consumer: Consumer, handle: Handle, batch?: number) => Promise<void>} */
async function fetchAll(consumer, handle, batch = 100) {
  for (let left = (await consumer.info(true)).num_pending; left > 0; left -= batch)
    await iterate(await consumer.fetch({ max_messages: Math.min(batch, left) }), handle);
}

/** @type {(consumer: Consumer, handle: Handle) => Promise<void>} */
async function nextAll(consumer, handle) {
  for (let left = (await consumer.info(true)).num_pending; left > 0; left--) {
    const message = await consumer.next();
    if (!message) throw new Error(`next() gave nothing, with ${left} messages left`);
    handle(message);
  }
}

/** @type {(consumer: Consumer, handle: Handle) => Promise<void>} */
async function confirmEach(consumer, handle) {
  for await (const message of await consumer.consume()) {
    handle(message);
    await message.ackAck();
  }
}

/** @param {JsMsg} message */
const keyOf = (message) => /** @type {{ customer: string }} */ (message.json()).customer;

/**
 * Waits for one pass of the event loop, as for the quickest I/O, and then handles the message.
 * @type {(handle: Handle) => (message: JsMsg) => Promise<void>}
 */
const afterIo = (handle) => async (message) => {
  await new Promise(setImmediate);
  handle(message);
};

/** @type {(consumer: Consumer, handle: Handle) => Promise<void>} */
async function workerPool(consumer, handle) {
  await consumer.process(afterIo(handle), { concurrency: POOL_SIZE, key: keyOf });
}

/**
 * What a user of nats.js writes for the same: a bounded pool, with a chain of promises for each key.
 * @type {(consumer: Consumer, handle: Handle) => Promise<void>}
 */
async function ownPool(consumer, handle) {
  const run = afterIo(handle);
  /** @type {Map<string, Promise<void>>} */
  const lastOfKey = new Map();
  let running = 0;
  /** @type {(value?: unknown) => void} */
  let onRoom = () => {};
  for await (const message of await consumer.consume()) {
    if (running === POOL_SIZE) await new Promise((resolve) => (onRoom = resolve));
    running++;
    const key = keyOf(message);
    const task = (lastOfKey.get(key)?.then(() => run(message)) ?? run(message)).then(() => {
      if (lastOfKey.get(key) === task) lastOfKey.delete(key);
      running--;
      onRoom();
    });
    lastOfKey.set(key, task);
  }
}
