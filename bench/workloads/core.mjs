// The cost of subscribing and publishing.
import { nuid } from "@nats-io/nats-core";
import { formOf } from "../clients.mjs";
import { startCosts } from "../meter.mjs";
import { ECHO, payloadOf, READY, SUBJECT, warmUpOf } from "../scenarios.mjs";

/** @typedef {import("../client.mjs").Run} Run */

const WINDOW = 1000;

/** @param {Run} run */
export function subscribe({ work, nc }) {
  const warmUp = warmUpOf(work);
  let seen = 0;
  let bytes = 0;
  let costs = startCosts();
  return new Promise((resolve, reject) => {
    nc.subscribe(SUBJECT, {
      callback: (error, { subject, data }) => {
        if (error) return reject(error);
        bytes += subject === SUBJECT ? data.length : NaN;
        if (++seen === warmUp) costs = startCosts();
        if (seen < work.count + warmUp) return;
        if (bytes === seen * payloadOf(work).length) resolve(costs(work.count));
        else reject(new Error("a message was damaged"));
      },
    });
    nc.publish(READY);
  });
}

/**
 * @param {Run["work"]} work
 * @param {() => Promise<unknown>} sendWindow
 */
async function inWindows(work, sendWindow) {
  for (let sent = 0; sent < warmUpOf(work); sent += WINDOW) await sendWindow();
  const costs = startCosts();
  for (let sent = 0; sent < work.count; sent += WINDOW) await sendWindow();
  return costs(work.count);
}

/** @param {Run} run */
export function publish({ work, nc }) {
  const payload = payloadOf(work);
  return inWindows(work, () => {
    for (let index = 0; index < WINDOW; index++) nc.publish(SUBJECT, payload);
    return nc.flush();
  });
}

/** @param {Run} run */
export function jsPublish({ client, work, js }) {
  const payload = payloadOf(work);
  const form = formOf(client);
  const one = () =>
    form === "send()"
      ? js.send(SUBJECT, payload)
      : js.publish(SUBJECT, payload, form === "msgID" ? { msgID: nuid.next() } : undefined);
  return inWindows(work, () => Promise.all(Array.from({ length: WINDOW }, one)));
}

/** @param {Run} run */
export function pipelined({ work, nc }) {
  const payload = payloadOf(work);
  return inWindows(work, async () => {
    const requests = Array.from({ length: WINDOW }, () => nc.request(ECHO, payload, { timeout: 60_000 }));
    for (const { data } of await Promise.all(requests))
      if (data.length !== payload.length) throw new Error("a reply was damaged");
  });
}
