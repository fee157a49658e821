// The time that a delivery or a request takes.
import { performance } from "node:perf_hooks";
import { dueTimeOf, percentiles, sharedNow, startCosts } from "../meter.mjs";
import { ECHO, payloadOf, READY, STREAM, SUBJECT, warmUpOf } from "../work.mjs";

/** @typedef {import("../client.mjs").Run} Run */

/**
 * Consumes and acks, and takes a sample in microseconds from each message.
 * @param {Run} run
 * @param {(message: import("nats-native").JsMsg) => number} sample
 * @param {(seen: number) => void} wantMore Called at the start, and after each message but the last.
 */
async function sampleDeliveries({ work, js, nc }, sample, wantMore) {
  const samples = new Float64Array(work.count + warmUpOf(work));
  const consumer = await js.consumers.get(STREAM, "c0");
  const warmUp = warmUpOf(work);
  let seen = 0;
  let costs = startCosts();
  await new Promise((resolve, reject) => {
    /** @param {import("nats-native").JsMsg} message */
    const callback = (message) => {
      samples[seen++] = sample(message);
      message.ack();
      if (seen === warmUp) costs = startCosts();
      if (message.seq !== seen) reject(new Error(`message ${message.seq} came in place ${seen}`));
      else if (seen === samples.length) resolve(undefined);
      else wantMore(seen);
    };
    consumer
      .consume({ max_messages: work.prefetch, callback })
      .then(() => nc.flush())
      .then(() => wantMore(0), reject);
  });
  return { ...costs(work.count), ...percentiles(samples.subarray(warmUp)) };
}

/** @param {Run} run */
export function latency(run) {
  const payload = payloadOf(run.work);
  let sent = 0;
  const send = () => {
    sent = performance.now();
    run.nc.publish(SUBJECT, payload);
  };
  return sampleDeliveries(run, () => (performance.now() - sent) * 1000, send);
}

/**
 * Another process publishes at a fixed rate, with the time at which it was due in each payload.
 * @param {Run} run
 */
export function offered(run) {
  return sampleDeliveries(
    run,
    ({ data }) => sharedNow() - dueTimeOf(data),
    (seen) => seen === 0 && run.nc.publish(READY),
  );
}

/** @param {Run} run */
export async function request({ work, nc }) {
  const payload = payloadOf(work);
  const samples = new Float64Array(work.count + warmUpOf(work));
  for (let index = 0; index < samples.length; index++) {
    const sent = performance.now();
    const { data } = await nc.request(ECHO, payload);
    samples[index] = (performance.now() - sent) * 1000;
    if (data.length !== payload.length) throw new Error("a reply was damaged");
  }
  return percentiles(samples.subarray(warmUpOf(work)));
}
