// An HTTP server on the client's event loop, and a thread that sends it one request after another.
import { once } from "node:events";
import { Agent, createServer, get } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { isMainThread, parentPort, Worker, workerData } from "node:worker_threads";
import { percentiles, sharedNow, spin } from "../meter.mjs";

const CONNECTIONS = 4;
const PAUSE_MS = 2;

/**
 * Each request spins for `work` microseconds. The result ends it, and sums up the requests answered in a period.
 * @param {number} work
 */
export async function startHttp(work) {
  const server = createServer((_, response) => {
    spin(work);
    response.end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  const load = new Worker(new URL(import.meta.url), { workerData: port });
  await once(load, "message");
  return async (/** @type {number} */ start, /** @type {number} */ end) => {
    load.postMessage("stop");
    const [requests] = /** @type {[number[][]]} */ (await once(load, "message"));
    await load.terminate();
    server.close();
    const during = requests.filter(([sent, answered]) => answered >= start && sent < end);
    const { p50, p99 } = percentiles(
      Float64Array.from(during, ([sent, answered]) => (answered - sent) / 1000),
    );
    const served = during.filter(([, answered]) => answered < end).length / ((end - start) / 1e6);
    return { served, httpP50: p50, httpP99: p99 };
  };
}

if (!isMainThread) {
  const agent = new Agent({ keepAlive: true });
  /** @type {number[][]} */
  const requests = [];
  let stopped = false;
  parentPort?.once("message", () => (stopped = true));
  const connections = Array.from({ length: CONNECTIONS }, async () => {
    for (; !stopped; await sleep(PAUSE_MS)) {
      const sent = sharedNow();
      const [response] = await once(get({ host: "127.0.0.1", port: workerData, agent }), "response");
      await once(response.resume(), "end");
      if (requests.push([sent, sharedNow()]) === CONNECTIONS) parentPort?.postMessage("started");
    }
  });
  await Promise.all(connections);
  parentPort?.postMessage(requests);
}
