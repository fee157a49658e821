// Drains a backlog. Every client runs the same handler.
import { formOf } from "../clients.mjs";
import { startCosts, startTimers } from "../meter.mjs";
import { payloadOf, STREAM, warmUpOf } from "../work.mjs";
import { startConsumers } from "./delivery.mjs";

/** @typedef {import("nats-native").JsMsg} JsMsg */

/** Counts and warm-ups are multiples of it. */
const CHECKPOINT = 250;

/** @param {import("../client.mjs").Run} run */
export async function consume(run) {
  const { work } = run;
  const { count, consumers = 1, ordered, realistic, timers, loop } = work;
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

  const checkpoint = () => {
    if (seen === warmUp) {
      costs = startCosts();
      if (timers) gaps = startTimers();
    }
    if (seen === total) finish();
  };
  // A worker acks when its handler returns, and so does the loop that awaits ackAck().
  const acks = !ordered && loop !== "ackAck" && !formOf(run.client).startsWith("process");

  /** @param {JsMsg} message */
  const handle = (message) => {
    const { subject, seq, data } = message;
    sink += subject.length + data.length + data[0];
    sequences += seq;
    if (realistic) {
      sink += /** @type {{ id: number }} */ (message.json()).id + message.info.deliveryCount;
      sink += message.headers?.get("Tenant").length || NaN;
    }
    // The server takes acks in order, so confirming the last puts the time for all of them into the rate.
    if (seq === each && !ordered) confirmations.push(message.ackAck());
    else if (acks) message.ack();
    // A branch that was first taken as the measurement starts would have V8 discard the optimized handler there.
    if (++seen % CHECKPOINT === 0) checkpoint();
  };

  await startConsumers(run, handle);
  await finished;
  await Promise.all(confirmations);
  const figures = { ...costs?.(count), ...gaps?.() };

  if (sequences !== (consumers * each * (each + 1)) / 2 || Number.isNaN(sink)) {
    throw new Error("some messages came twice, or not at all");
  }
  return figures;
}

/**
 * The official KV client, on each library's JetStream client, reads a bucket's values.
 * @param {import("../client.mjs").Run} run
 */
export async function kvWatch({ work, js }) {
  const { Kvm } = await import("@nats-io/kv");
  const bucket = await new Kvm(js).open(STREAM);
  const [warmUp, size] = [warmUpOf(work), payloadOf(work).length];
  let seen = 0;
  let costs = startCosts();
  for await (const { key, value, revision } of await bucket.watch()) {
    if (revision !== ++seen || !key || value.length !== size) throw new Error(`entry ${seen} is wrong`);
    if (seen === warmUp) costs = startCosts();
    if (seen === warmUp + work.count) return costs(work.count);
  }
  throw new Error("the watch ended early");
}
