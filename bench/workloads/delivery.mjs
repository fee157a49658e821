// Hands messages to a handler, in the form that the client's name gives.
import { formOf, libraryOf, OFFICIAL } from "../clients.mjs";
import { STREAM, SUBJECT } from "../scenarios.mjs";

/** @typedef {import("../client.mjs").Run} Run */
/** @typedef {import("nats-native").JsMsg} JsMsg */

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
 * @param {(message: JsMsg) => void} handle
 */
export async function startConsumers({ client, work, js }, handle) {
  const { consumers = 1, ordered, fetch } = work;
  const prefetch = (libraryOf(client) === OFFICIAL ? work.peerPrefetch : undefined) ?? work.prefetch ?? 4000;
  const options = prefetch > 0 ? { max_messages: prefetch } : {};
  const names = Array.from({ length: consumers }, (_, index) => (ordered ? undefined : `c${index}`));
  const form = formOf(client);
  for (const consumer of await Promise.all(names.map((name) => js.consumers.get(STREAM, name)))) {
    if (fetch) void fetchAll(consumer, prefetch, handle);
    else if (form === "process()")
      await consumer.process(async (message) => handle(message), prefetch > 0 ? { prefetch } : {});
    else if (form === "processBatch()")
      await consumer.processBatch(
        async (batch) => batch.forEach(handle),
        prefetch > 0 ? { size: 500, prefetch: prefetch - 500 } : {},
      );
    else if (form === "for-await") void iterate(await consumer.consume(options), handle);
    else await consumer.consume({ ...options, callback: handle });
  }
}

/**
 * @param {import("nats-native").Consumer} consumer
 * @param {number} batch
 * @param {(message: JsMsg) => void} handle
 */
async function fetchAll(consumer, batch, handle) {
  for (let left = (await consumer.info(true)).num_pending; left > 0; left -= batch)
    await iterate(await consumer.fetch({ max_messages: Math.min(batch, left) }), handle);
}
