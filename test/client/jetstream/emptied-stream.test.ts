// Streams that come back with other messages under the same sequences.
import { setTimeout as sleep } from "node:timers/promises";
import { AckPolicy, liveObjects, nanos, StorageType } from "nats-native";
import { expect, test } from "vitest";
import { startCluster, startServer, until } from "../../support/index.js";
import { collect, occurrences, open, rig } from "../../patterns/rig.js";

const explicit = { durable_name: "c", ack_policy: AckPolicy.Explicit };

test("after its node's restart empties a memory stream, no old ack lands and no new message is skipped", async () => {
  const cluster = await startCluster();
  const { js, nc, admin, name, put, goDown, proxy } = await rig(
    cluster.nodes[0],
    { storage: StorageType.Memory },
    { ignoreClusterUpdates: true },
  );
  await admin.jsm.consumers.add(name, explicit);
  await put("old1", "old2", "old3");
  const held = collect(await (await js.consumers.get(name, "c")).fetch({ max_messages: 3 }));
  const ordered = collect(await (await js.consumers.get(name)).consume(), (message) => message.string());
  const feed = await js.feed(`${name}.>`, { history: 5 });
  const [fed, statuses] = [
    collect(feed, (message) => message.string()),
    collect(feed.status(), ({ type }) => type),
  ];
  await Promise.all([held.reach(3), ordered.reach(3), fed.reach(3)]);

  await goDown();
  for (const message of held.items) message.ack();
  const node = cluster.node((await admin.jsm.streams.info(name)).cluster!.leader!);
  await node.stop();
  await node.restart();
  await cluster.healthy();
  const other = await open(node.url);
  const info = () => other.jsm.consumers.info(name, "c");
  await until(() => info().catch(() => undefined));
  const fresh = ["a", "b", "c", "d", "e"];
  for (const value of fresh) await other.js.publish(`${name}.${value}`, value);
  await collect(await (await other.js.consumers.get(name, "c")).fetch({ max_messages: 5 })).reach(5);

  await proxy.accept();
  expect((await ordered.reach(8)).slice(3)).toEqual(fresh);
  expect((await fed.reach(8)).slice(3)).toEqual(fresh);
  expect(statuses.items.at(-1)).toBe("data-resync");
  await nc.flush();
  expect(occurrences(proxy.wire(), "+ACK")).toBe(0);
  expect((await info()).num_ack_pending).toBe(5);
});

test.each([true, false])(
  "keep-alive goes on after a reconnect only in the same stream (made again: %s)",
  async (again) => {
    const { js, nc, admin, name, put, goDown, proxy, remake } = await rig(await startServer());
    await admin.jsm.consumers.add(name, { ...explicit, ack_wait: nanos(150) });
    await put("old");
    await (await js.consumers.get(name, "c")).next({ keepAlive: true });
    await until(() => occurrences(proxy.wire(), "+WPI") > 0);
    await goDown();
    if (again) await remake().then(() => put("new"));
    // Past the time of the next renewal.
    await sleep(60);
    proxy.clear();
    await proxy.accept();
    await until(() => (again ? liveObjects().keepAlives === 0 : occurrences(proxy.wire(), "+WPI") > 0));
    await nc.flush();
    if (again) expect(occurrences(proxy.wire(), "+WPI")).toBe(0);
  },
);
