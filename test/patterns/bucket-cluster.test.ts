// Opening groups, receivers and their buckets on three nodes.
import { jetstream, TimeoutError } from "nats-native";
import { expect } from "vitest";
import { startCluster, until } from "../support/index.js";
import { idle, it, logging, partitionedStream } from "./group/setup.js";

const [cluster, failing] = await Promise.all([startCluster(), startCluster()]);
const books = { name: "books" };
const withBucket = (bucket: string) => ({ dedupe: { window: 10, bucket } });
const billing = { durable_name: "billing" };

it("twelve replicas create the same buckets and consumers at once", async () => {
  const { jsm, stream } = await partitionedStream(cluster.urls, 2, { num_replicas: 3 });
  const clients = await Promise.all(Array.from({ length: 12 }, (_, n) => logging(cluster.urls[n % 3])));
  await Promise.all(
    clients.flatMap(({ js }) => [
      js.joinGroup(stream, books, idle),
      js.receiver(stream, billing, withBucket("raced")),
    ]),
  );
  for (const bucket of ["raced", `groups_${stream}`])
    expect((await jsm.streams.info(`KV_${bucket}`)).config.num_replicas).toBe(3);
});

it("a bucket that keeps one replica when its stream gets three is warned of, with the remedy", async () => {
  const { js, jsm, stream, lines } = await partitionedStream(cluster.urls, 1);
  await js.receiver(stream, billing, withBucket("scaled"));
  await js.joinGroup(stream, books, idle);
  expect(lines).toEqual([]);
  await jsm.streams.update(stream, { num_replicas: 3 });
  await js.receiver(stream, billing, withBucket("scaled"));
  for (const bucket of ["scaled", `groups_${stream}`]) {
    const remedy = `jsm.streams.update("KV_${bucket}", { num_replicas: 3 })`;
    await until(() => lines.some((line) => line.includes(remedy)));
  }
});

it("while a node is down, groups and receivers open, and a bucket that was only there is named", async () => {
  const admin = await partitionedStream(failing.urls, 2, { num_replicas: 3 });
  const { stream } = admin;
  const lost = await admin.jsm.streams.add({ name: "KV_lost", subjects: ["$KV.lost.>"] });
  const victim = failing.node(lost.cluster!.leader);
  const { nc } = await logging(failing.nodes.find((node) => node !== victim)!.url);
  await victim.kill();

  // Creating a bucket and then a consumer can take two elections in a row.
  const js = jetstream(nc, { timeout: 10_000 });
  const [group] = await Promise.all([
    js.joinGroup(stream, books, idle),
    ...[1, 2, 3, 4].map((n) => js.receiver(stream, { durable_name: `r${n}` }, withBucket("outage"))),
  ]);
  await until(() => group.assignments().length === 2);
  const impatient = jetstream(nc, { timeout: 500 });
  await until(() => impatient.receiver(stream, "r1"));
  const error = await impatient.receiver(stream, "r1", withBucket("lost")).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(TimeoutError);
  expect(error.message).toContain("cannot open the KV bucket lost, which keeps the ids");
}, 120_000);
