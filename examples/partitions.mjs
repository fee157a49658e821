// Order across replicas. The server sorts orders into partitions by key, and a pinned consumer gives each partition to
// one replica at a time. Three replicas share the partitions, stand by for each other, and are restarted in turn.
// It needs nats-server 2.11. NATS_URL may list the nodes of a cluster.
import { fork } from "node:child_process";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { AckPolicy, connect, jetstreamManager, nanos } from "nats-native";

const REPLICAS = 3;
const PARTITIONS = [0, 1, 2, 3, 4, 5];
const KEYS = 24;

const servers = (process.env.NATS_URL ?? "nats://127.0.0.1:4222").split(",");
const nc = await connect({ servers, maxReconnectAttempts: -1 });
const jsm = await jetstreamManager(nc, { timeout: 15_000 });
const js = jsm.jetstream();
await (process.argv[2] === undefined ? demonstrate() : serve(Number(process.argv[2])));
await nc.drain();

/** One replica, until SIGTERM. @param {number} replica */
async function serve(replica) {
  const terminated = once(process, "SIGTERM");
  let booked = 0;
  /** @param {import("nats-native").JsMsg} order */
  const handle = async (order) => {
    await js.send("example.booked", JSON.stringify({ ...order.json(), replica }));
    if (++booked === 1) process.send?.("ready");
  };
  /** @param {number} partition */
  const start = async (partition) => {
    const consumer = await js.consumers.get("EXAMPLE_PARTITIONS", `books-${partition}`);
    return consumer.process(handle, { group: "books", key: ({ subject }) => subject, concurrency: 4 });
  };
  const workers = PARTITIONS.map(start);
  await Promise.all(workers);

  // A replica that comes up claims its share. The others leave those partitions, and then stand by for them again.
  /** @param {number} partition */
  const leave = async (partition) => {
    await (await workers[partition]).stop();
    await sleep(1000);
    return start(partition);
  };
  const claims = nc.subscribe("example.claims", {
    callback(_, claim) {
      const owner = Number(claim.string());
      for (const each of PARTITIONS)
        if (each % REPLICAS === owner && owner !== replica) workers[each] = leave(each);
    },
  });
  nc.publish("example.claims", String(replica));
  // A standby that returns early can win the pin first.
  const claiming = setInterval(() => booked || nc.publish("example.claims", String(replica)), 3000);

  await terminated;
  clearInterval(claiming);
  claims.unsubscribe();
  await Promise.all(workers.map(async (worker) => (await worker).stop()));
  process.disconnect();
}

async function demonstrate() {
  const num_replicas = Math.min(3, servers.length);
  await jsm.streams.add({
    name: "EXAMPLE_PARTITIONS",
    subjects: ["example.accounts.*"],
    subject_transform: {
      src: "example.accounts.*",
      dest: `example.partition.{{partition(${PARTITIONS.length},1)}}.{{wildcard(1)}}`,
    },
    num_replicas,
  });
  // This stream stands for the database.
  await jsm.streams.add({ name: "EXAMPLE_BOOKED", subjects: ["example.booked"], num_replicas });
  for (const partition of PARTITIONS) {
    await jsm.consumers.add("EXAMPLE_PARTITIONS", {
      durable_name: `books-${partition}`,
      filter_subject: `example.partition.${partition}.*`,
      ack_policy: AckPolicy.Explicit,
      priority_policy: /** @type {import("nats-native").PriorityPolicy} */ ("pinned_client"),
      priority_groups: ["books"],
      // How long a partition waits for a replica that has crashed.
      priority_timeout: nanos(10_000),
      ack_wait: nanos(5000),
    });
  }

  /** @param {number} replica */
  const launch = async (replica) => {
    const child = fork(new URL(import.meta.url), [String(replica)]);
    await once(child, "message");
    return child;
  };
  /** @param {import("node:child_process").ChildProcess} child */
  const terminate = (child) => child.kill() && once(child, "exit");

  let rounds = 0;
  const restarted = new AbortController();
  const publishing = (async () => {
    for (; !restarted.signal.aborted; rounds++, await sleep(50)) {
      const keys = Array.from({ length: KEYS }, (_, key) => key);
      await Promise.all(
        keys.map((key) => js.send(`example.accounts.${key}`, JSON.stringify({ key, round: rounds }))),
      );
    }
  })();
  const children = await Promise.all(Array.from({ length: REPLICAS }, (_, replica) => launch(replica)));
  for (const [replica, child] of children.entries()) {
    await terminate(child);
    children[replica] = await launch(replica);
    console.log(`Restarted replica ${replica}.`);
  }
  restarted.abort();
  await publishing;

  const next = Array(KEYS).fill(0);
  const handled = Array(REPLICAS).fill(0);
  let misplaced = 0;
  for await (const message of await (await js.consumers.get("EXAMPLE_BOOKED")).consume()) {
    /** @type {{ key: number, round: number, replica: number }} */
    const { key, round, replica } = message.json();
    if (round !== next[key]++) misplaced++;
    handled[replica]++;
    if (message.seq === rounds * KEYS) break;
  }
  await Promise.all(children.map(terminate));
  for (const name of ["EXAMPLE_PARTITIONS", "EXAMPLE_BOOKED"]) await jsm.streams.delete(name);
  console.log(
    `The replicas handled ${handled.join(", ")} of ${rounds * KEYS} orders; ${misplaced} were out of order.`,
  );
  if (misplaced > 0) process.exitCode = 1;
}
