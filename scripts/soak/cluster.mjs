import { setTimeout as sleep } from "node:timers/promises";
import { NatsServer } from "../lib/nats-server.mjs";
import { reservePort } from "../lib/ports.mjs";

/** Longer than any recovery that counts as one. */
const PATIENCE_MS = 60_000;
const ADMISSION_MS = 3000;

/**
 * The first truthy value of `condition`, for which a throw means "not yet".
 * @template T
 * @param {string} what
 * @param {() => T | Promise<T>} condition
 * @returns {Promise<NonNullable<T>>}
 */
export async function until(what, condition) {
  let cause;
  for (const deadline = performance.now() + PATIENCE_MS; performance.now() < deadline; await sleep(25)) {
    try {
      const value = await condition();
      if (value) return value;
    } catch (error) {
      cause = error;
    }
  }
  throw new Error(`Waited ${PATIENCE_MS} ms for ${what}.`, { cause });
}

/** Three JetStream nodes, n1 to n3. */
export async function startNodes() {
  const ports = await Promise.all([1, 2, 3].map(async () => (await reservePort()).port));
  const routes = JSON.stringify(ports.map((port) => `nats://127.0.0.1:${port}`));
  const nodes = await Promise.all(
    ports.map((port, index) =>
      NatsServer.start({
        name: `n${index + 1}`,
        config: `cluster { name: soak, listen: "127.0.0.1:${port}", routes: ${routes} }`,
      }),
    ),
  );
  // When nodes start together, a 2.10 leader now and then never admits one, until that one starts again.
  await until("every node to join", async () => {
    await sleep(ADMISSION_MS);
    const views = await Promise.all(nodes.map(async (node) => (await node.jsz()).meta_cluster));
    /** @type {{ leader: string, replicas: { name: string }[] }} */
    const { leader, replicas } = views.find((view, index) => view.leader === nodes[index].name);
    const members = [leader, ...replicas.map(({ name }) => name)];
    const outsider = nodes.find(({ name }) => !members.includes(name));
    await outsider?.restart();
    return !outsider;
  });
  return nodes;
}

/** @param {NatsServer[]} nodes */
export async function untilHealthy(nodes) {
  for (const node of nodes) {
    await until(`${node.name} to be healthy`, async () => (await node.monitor("healthz")).status === "ok");
  }
}
