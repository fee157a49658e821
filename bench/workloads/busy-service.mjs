// A service with other work: messages come at a fixed rate, and every pass of the event loop spins for a while.
import { setTimeout as sleep } from "node:timers/promises";
import { dueTimeOf, median, sharedNow, spin, startTimers } from "../meter.mjs";
import { ECHO, READY, warmUpOf } from "../work.mjs";
import { startConsumers, startSubscriber } from "./delivery.mjs";
import { startHttp } from "./http.mjs";

const REQUEST_PAUSE_MS = 50;

/**
 * Measures while the messages after the warm-up fall due. Then the handler and the other work stop spinning, so that
 * a client that fell behind ends soon, and still has to deliver every message.
 * @param {import("../client.mjs").Run} run
 */
export async function busyService(run) {
  const { work, nc } = run;
  const { count, rate = NaN, busy = 0, otherWork = 0 } = work;
  const warmUp = warmUpOf(work);
  // All times are in microseconds. The first message sets these two.
  let [start, end] = [Infinity, Infinity];
  let seen = 0;
  let handled = 0;
  let lastDue = 0;
  let behind = 0;
  let otherTime = 0;
  /** @type {(value?: unknown) => void} */
  let finish = () => {};
  const finished = new Promise((resolve) => (finish = resolve));

  /** @param {{ data: Uint8Array }} message */
  const handle = ({ data }) => {
    const [now, due] = [sharedNow(), dueTimeOf(data)];
    if (due <= lastDue) throw new Error("a message came twice, or out of order");
    lastDue = due;
    if (seen === 0) [start, end] = [due + (warmUp / rate) * 1e6, due + ((warmUp + count) / rate) * 1e6];
    if (now < end) spin(busy);
    if (now >= start && now < end) {
      handled++;
      behind = Math.max(behind, now - due);
    }
    if (++seen === warmUp + count) finish();
  };

  const doOtherWork = () => {
    const now = sharedNow();
    if (now >= end) return;
    spin(otherWork);
    otherTime += Math.max(0, Math.min(sharedNow(), end) - Math.max(now, start));
    setImmediate(doOtherWork);
  };

  if (work.core) startSubscriber(run, handle);
  else {
    await startConsumers(run, (message) => {
      handle(message);
      message.ack();
    });
  }
  await nc.request(ECHO);
  const http = work.http ? await startHttp(otherWork) : undefined;
  nc.publish(READY);
  await nc.flush();
  if (!http) setImmediate(doOtherWork);
  const timers = http && startTimers();

  const requests = [];
  do {
    await sleep(REQUEST_PAUSE_MS);
    if (http) continue;
    const sent = sharedNow();
    await nc.request(ECHO, "", { timeout: 60_000 });
    if (sharedNow() >= start) requests.push((sharedNow() - sent) / 1000);
  } while (sharedNow() < end);
  const served = { ...timers?.(), ...(await http?.(start, end)) };
  await finished;

  return {
    ...served,
    rate: (handled / (end - start)) * 1e6,
    behind: behind / 1000,
    otherShare: (otherTime / (end - start)) * 100,
    request: median(requests),
    longestRequest: Math.max(...requests),
  };
}
