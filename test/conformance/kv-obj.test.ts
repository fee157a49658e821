import { createHash, randomBytes } from "node:crypto";
import { Kvm, KvWatchInclude } from "@nats-io/kv";
import { Objm } from "@nats-io/obj";
import { describe, expect, test } from "vitest";
import { startServer, until } from "../support/index.js";
import { type Client, collect, failure, onBoth, watch } from "./clients.js";

const server = await startServer();
let buckets = 0;

describe.each(["connection", "JetStream client"])("on a %s", (base) => {
  async function open(client: Client) {
    const nc = await client.connect({ servers: server.url });
    return base === "connection" ? nc : client.jetstream(nc);
  }
  const entry = (e: any) => `${e.operation} ${e.key}=${e.string()} @${e.revision}`;

  test("@nats-io/kv puts, gets, updates, deletes and lists", async () => {
    const result = await onBoth(async (client) => {
      const kv = await new Kvm(await open(client)).create(`b${++buckets}`, { history: 5 });
      await kv.create("a", "1");
      await kv.update("a", "2", 1);
      await kv.put("b", "3");
      await kv.put("c", "4");
      await kv.delete("b");
      const stale = await failure(kv.update("a", "x", 1));
      return {
        got: [entry(await kv.get("a")), entry(await kv.get("a", { revision: 1 })), await kv.get("z")],
        stale: stale.name,
        keys: await collect(await kv.keys()),
        history: await collect(await kv.history({ key: ["a", "b"] }), entry),
        none: await collect(await kv.history({ key: "z" })),
        destroyed: await kv.destroy(),
      };
    });
    expect(result).toEqual({
      got: ["PUT a=2 @2", "PUT a=1 @1", null],
      stale: "JetStreamApiError",
      keys: ["a", "c"],
      history: ["PUT a=1 @1", "PUT a=2 @2", "PUT b=3 @3", "DEL b= @5"],
      none: [],
      destroyed: true,
    });
  });

  test("@nats-io/kv watches, and lets go of the server when stopped", async () => {
    const result = await onBoth(async (client) => {
      const kv = await new Kvm(await open(client)).create(`b${++buckets}`, { history: 5 });
      await kv.put("a", "1");
      await kv.put("a", "2");
      const includes = [KvWatchInclude.LastValue, KvWatchInclude.AllHistory, KvWatchInclude.UpdatesOnly];
      const watchers = await Promise.all(includes.map((include) => kv.watch({ include })));
      const seen = watchers.map(watch);
      await until(() => seen[0].length === 1 && seen[1].length === 2);
      await kv.purge("a");
      await until(() => seen.every((entries) => entries.at(-1)?.operation === "PURGE"));
      for (const watcher of watchers) watcher.stop();
      for (const watcher of watchers)
        await until(async () => !(await (watcher as any)._data.info()).push_bound);
      return seen.map((entries) => entries.map(entry));
    });
    expect(result).toEqual([
      ["PUT a=2 @2", "PURGE a= @3"],
      ["PUT a=1 @1", "PUT a=2 @2", "PURGE a= @3"],
      ["PURGE a= @3"],
    ]);
  });

  test("@nats-io/obj stores, reads, lists, watches and deletes", async () => {
    const blob = randomBytes(3_000_000);
    const digest = (bytes: Uint8Array | null) => createHash("sha256").update(bytes!).digest("hex");
    const result = await onBoth(async (client) => {
      const store = await new Objm(await open(client)).create(`b${++buckets}`);
      const changes = watch(await store.watch());
      const { size } = await store.putBlob({ name: "big" }, blob);
      await store.putBlob({ name: "small" }, Buffer.from("x"));
      const read = digest(await store.getBlob("big"));
      await store.delete("small");
      await until(() => changes.at(-1)?.deleted);
      const names = (await store.list()).map(({ name }) => name);
      return [size, read, names, changes[0].name, await store.getBlob("none")];
    });
    expect(result).toEqual([blob.length, digest(blob), ["big"], "big", null]);
  });
});
