// Order across replicas. The server sorts orders into partitions by key, and a group shares the partitions among three
// identical replicas, which are restarted in turn. NATS_URL may list the nodes of a cluster.
import { fork } from "node:child_process";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { connect, jetstreamManager } from "nats-native";

const REPLICAS = 3;
const PARTITIONS = 6;
const KEYS = 24;

const servers = (process.env.NATS_URL ?? "nats://127.0.0.1:4222").split(",");
const nc = await connect({ servers, maxReconnectAttempts: -1 });
const jsm = await jetstreamManager(nc, { timeout: 15_000 });
const js = jsm.jetstream();
await (process.argv[2] === undefined ? demonstrate() : serve());
await nc.drain();

/** One replica, until SIGTERM or the end of its parent. */
async function serve() {
  const terminated = Promise.race([once(process, "SIGTERM"), once(process, "disconnect")]);
  const group = await js.joinGroup("EXAMPLE_PARTITIONS", { name: "books" }, (consumer) =>
    consumer.process((order) => js.send("example.booked", order.data), {
      key: ({ subject }) => subject,
      concurrency: 4,
    }),
  );
  process.send?.(group.assignments());
  await Promise.race([terminated, group.closed()]);
  await group.stop();
  if (process.connected) process.disconnect();
}

async function demonstrate() {
  const num_replicas = Math.min(3, servers.length);
  await jsm.streams.add({
    name: "EXAMPLE_PARTITIONS",
    subjects: ["example.accounts.*"],
    subject_transform: {
      src: "example.accounts.*",
      dest: `example.partition.{{partition(${PARTITIONS},1)}}.{{wildcard(1)}}`,
    },
    num_replicas,
  });
  // This stream stands for the database.
  await jsm.streams.add({ name: "EXAMPLE_BOOKED", subjects: ["example.booked"], num_replicas });

  const launch = async () => {
    const child = fork(new URL(import.meta.url), ["replica"]);
    const [share] = await once(child, "message");
    console.log(`A replica has started, on ${share.join(", ")}.`);
    return child;
  };
  /** @param {import("node:child_process").ChildProcess} child */
  const terminate = (child) => child.kill() && once(child, "exit");

  let rounds = 0;
  const restarted = new AbortController();
  const publishing = (async () => {
    for (; !restarted.signal.aborted; rounds++, await sleep(200)) {
      const keys = Array.from({ length: KEYS }, (_, key) => key);
      await Promise.all(
        keys.map((key) => js.send(`example.accounts.${key}`, JSON.stringify({ key, round: rounds }))),
      );
    }
  })();
  const children = await Promise.all(Array.from({ length: REPLICAS }, launch));
  for (const [replica, child] of children.entries()) {
    await terminate(child);
    children[replica] = await launch();
  }
  restarted.abort();
  await publishing;

  const next = Array(KEYS).fill(0);
  let misplaced = 0;
  for await (const message of await (await js.consumers.get("EXAMPLE_BOOKED")).consume()) {
    /** @type {{ key: number, round: number }} */
    const { key, round } = message.json();
    if (round !== next[key]++) misplaced++;
    if (message.seq === rounds * KEYS) break;
  }
  await Promise.all(children.map(terminate));
  for (const name of ["EXAMPLE_PARTITIONS", "EXAMPLE_BOOKED"]) await jsm.streams.delete(name);
  console.log(`The replicas handled ${rounds * KEYS} orders; ${misplaced} were out of order.`);
  if (misplaced > 0) process.exitCode = 1;
}
