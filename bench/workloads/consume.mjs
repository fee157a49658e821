// Drains a backlog. Every client runs the same handler.
import { performance } from "node:perf_hooks";
import { startCosts, startTimers } from "../meter.mjs";
import { NATIVE_WORKER, STREAM, warmUpOf } from "../scenarios.mjs";

/** @typedef {import("nats-native").JsMsg} JsMsg */

/** @param {import("../client.mjs").Run} run */
export async function consume({ client, work, js }) {
  const { count, consumers = 1, prefetch = 4000, busy = 0, json, headers, timers } = work;
  const warmUp = warmUpOf(work);
  const total = count + warmUp;
  const each = total / consumers;
  let seen = 0;
  let sequences = 0;
  let sink = 0;
  /** @type {ReturnType<typeof startCosts> | undefined} */
  let costs;
  /** @type {ReturnType<typeof startTimers> | undefined} */
  let gaps;
  /** @type {Promise<unknown>[]} */
  const confirmations = [];
  /** @type {(value?: unknown) => void} */
  let finish = () => {};
  const finished = new Promise((resolve) => (finish = resolve));

  /** @param {JsMsg} message */
  const handle = (message) => {
    const { subject, seq, data } = message;
    sink += subject.length + data.length + data[0];
    sequences += seq;
    if (json) sink += /** @type {{ id: number }} */ (message.json()).id;
    if (headers) sink += message.headers?.get("Tenant").length ?? NaN;
    if (busy > 0) for (const end = performance.now() + busy / 1000; performance.now() < end;);
    // The server takes acks in order, so confirming the last puts the time for all of them into the rate.
    if (seq === each) confirmations.push(message.ackAck());
    else message.ack();

    if (++seen === warmUp) {
      costs = startCosts();
      if (timers) gaps = startTimers();
    }
    if (seen === total) finish();
  };

  const options = prefetch > 0 ? { max_messages: prefetch } : {};
  const names = Array.from({ length: consumers }, (_, index) => `c${index}`);
  const handles = await Promise.all(names.map((name) => js.consumers.get(STREAM, name)));
  for (const consumer of handles) {
    if (client === NATIVE_WORKER) await consumer.process(async (message) => handle(message), { prefetch });
    else if (client.endsWith("for-await")) void iterate(await consumer.consume(options), handle);
    else await consumer.consume({ ...options, callback: handle });
  }
  await finished;
  await Promise.all(confirmations);
  const figures = { ...costs?.(count), ...gaps?.() };

  if (sequences !== (consumers * each * (each + 1)) / 2 || Number.isNaN(sink)) {
    throw new Error("some messages came twice, or not at all");
  }
  return figures;
}

/**
 * @param {AsyncIterable<JsMsg>} messages
 * @param {(message: JsMsg) => void} handle
 */
async function iterate(messages, handle) {
  for await (const message of messages) handle(message);
}
