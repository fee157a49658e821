// Replicas in processes of their own on three nodes, judged by the ledger that they write.
import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "vitest";
import { type Cluster, type Fixture, startCluster, until } from "../../support/index.js";
import { fleet, outOfOrder } from "../worker/replicas.js";
import { isEven, it as concurrently, partitioned } from "./setup.js";

const [steady, failing] = await Promise.all([startCluster(), startCluster()]);
const it = (name: string, run: () => Promise<void>) => concurrently(name, run, 240_000);

/** A group of six partitions, with no member yet, and a publisher that goes on until `verify`. */
async function service(cluster: Cluster) {
  const { js, stream, consumers } = await partitioned(
    cluster.urls,
    6,
    { num_replicas: 3 },
    { maxReconnectAttempts: -1 },
  );
  const { spawn, events } = fleet({ stream, consumers, form: "keyed" });
  const keys = new Map<number, string>();
  let publishing = true;
  const published = (async () => {
    for (let n = 0; publishing; n++, await sleep(25)) {
      const key = `k${n % 24}`;
      const publish = () =>
        js.publish(`${stream}.${key}`, "{}", { msgID: `${n}`, timeout: 1000 }).catch(() => undefined);
      keys.set((await until(publish, { timeout: 60_000 })).seq, key);
    }
  })();

  const members: Fixture[] = [];
  const shareOf = async (member: Fixture) => {
    const from = member.stdout.length;
    member.child.stdin.write("\n");
    const [, list] = await until(() => /assignments (.*)\.\n/.exec(member.stdout.slice(from)));
    return list.split(",").filter(Boolean);
  };
  /** The shares are even, and every member has had a message. */
  const settled = () =>
    until(
      async () => {
        if (!isEven(await Promise.all(members.map(shareOf)), consumers)) return false;
        const workers = new Set(events().map(({ pid }) => pid));
        return members.every(({ child }) => workers.has(child.pid!));
      },
      { timeout: 60_000, interval: 100 },
    );
  const add = (count: number) =>
    Promise.all(
      Array.from({ length: count }, () =>
        members[members.push(spawn(cluster.urls)) - 1].printed("started", 60_000),
      ),
    );
  const stop = (count: number) =>
    Promise.all(
      members.splice(0, count).map(async (member) => {
        member.child.kill("SIGTERM");
        expect(await member.result(30_000)).toMatchObject({ status: 0, stderr: "" });
      }),
    );
  const verify = async () => {
    publishing = false;
    await published;
    const done = () => new Set(events().flatMap(({ event, seq }) => (event === "done" ? seq : [])));
    await until(() => done().size === keys.size, { timeout: 60_000, interval: 100 });
    expect(outOfOrder(events(), keys)).toEqual([]);
  };
  return { js, stream, members, settled, add, stop, verify };
}

it("none is lost or out of order through scaling and a rolling deploy", async () => {
  const { settled, add, stop, verify } = await service(steady);
  await add(1).then(settled);
  await add(4).then(settled);
  await stop(3).then(settled);
  await add(1).then(() => stop(1));
  await add(1).then(settled);
  await verify();
});

it("none is lost or out of order when a replica freezes and returns", async () => {
  const { members, settled, add, verify } = await service(steady);
  await add(2).then(settled);
  const frozen = members.pop()!;
  frozen.child.kill("SIGSTOP");
  await settled();
  frozen.child.kill("SIGCONT");
  members.push(frozen);
  await settled();
  await verify();
});

it("none is lost or out of order through kill -9 and a node's death", async () => {
  const { js, stream, members, settled, add, verify } = await service(failing);
  await add(3).then(settled);
  members.shift()!.child.kill("SIGKILL");
  await settled();
  const { cluster: placed } = await (await js.streams.get(`KV_groups_${stream}`)).info();
  await failing.node(placed!.leader).kill();
  await add(1).then(settled);
  await verify();
});
