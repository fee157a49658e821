// The cost of connecting, subscribing and publishing.
import { nuid } from "@nats-io/nats-core";
import { formOf } from "../clients.mjs";
import { startCosts } from "../meter.mjs";
import { ECHO, payloadOf, READY, SUBJECT, warmUpOf } from "../work.mjs";

/** @typedef {import("../client.mjs").Run} Run */

/** @param {Run["work"]} work */
const windowOf = ({ inFlight = 1000 }) => inFlight;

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
  for (let sent = 0; sent < warmUpOf(work); sent += windowOf(work)) await sendWindow();
  const costs = startCosts();
  for (let sent = 0; sent < work.count; sent += windowOf(work)) await sendWindow();
  return costs(work.count);
}

/** @param {Run} run */
export function publish({ work, nc }) {
  const payload = payloadOf(work);
  const length = windowOf(work);
  return inWindows(work, () => {
    for (let index = 0; index < length; index++) nc.publish(SUBJECT, payload);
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
  return inWindows(work, () => Promise.all(Array.from({ length: windowOf(work) }, one)));
}

/** @param {Run} run */
export function pipelined({ work, nc }) {
  const payload = payloadOf(work);
  return inWindows(work, async () => {
    const requests = Array.from({ length: windowOf(work) }, () =>
      nc.request(ECHO, payload, { timeout: 60_000 }),
    );
    for (const { data } of await Promise.all(requests))
      if (data.length !== payload.length) throw new Error("a reply was damaged");
  });
}

/**
 * Repeats an action in several loops at once.
 * @param {Run["work"]} work
 * @param {number} loops
 * @param {() => Promise<unknown>} action
 */
async function inLoops(work, loops, action) {
  /** @param {number} left */
  const repeat = (left) =>
    Promise.all(
      Array.from({ length: loops }, async () => {
        while (left-- > 0) await action();
      }),
    );
  await repeat(warmUpOf(work));
  const costs = startCosts();
  await repeat(work.count);
  return costs(work.count);
}

/**
 * The client answers its own requests, on a second connection.
 * @param {Run} run
 */
export async function respond({ work, nc, open }) {
  const payload = payloadOf(work);
  const responder = await open();
  responder.subscribe(SUBJECT, { callback: (_, message) => void message.respond(message.data) });
  await responder.flush();
  const figures = await inLoops(work, windowOf(work), async () => {
    const { data } = await nc.request(SUBJECT, payload, { timeout: 60_000 });
    if (data.length !== payload.length) throw new Error("a reply was damaged");
  });
  await responder.close();
  return figures;
}

/** @param {Run} run */
export function connections({ work, open }) {
  return inLoops(work, 1, async () => (await open()).close());
}
