// What lib/client/compat assumes of the internals of @nats-io/nats-core.
import { readdirSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import type { ServerInfo } from "@nats-io/nats-core";
import { connect as officialConnect } from "@nats-io/transport-node";
import { connect, Feature } from "nats-native";
import { describe, expect, test, vi } from "vitest";
import {
  noFeatures,
  OfficialQueue,
  parseSemVer,
  withOfficialDefaults,
} from "../../../lib/client/compat/core.js";
import { resolveServer, ServerPool } from "../../../lib/client/compat/server-pool.js";
import { cleanup, startServer } from "../../support/index.js";

test("a version is parsed, and decides the features", () => {
  expect(parseSemVer("2.11.3-RC.1")).toEqual({ major: 2, minor: 11, micro: 3 });
  expect(() => parseSemVer("new")).toThrow();
  const features = noFeatures();
  expect(features.get(Feature.JS_PRIORITY_GROUPS)).toEqual({ ok: false, min: "2.11.0" });
  features.update("2.11.0");
  expect(features.get(Feature.JS_PRIORITY_GROUPS).ok).toBe(true);
});

test("the defaults supply a server, one authenticator and a reconnect delay", () => {
  const options = withOfficialDefaults({ user: "u", pass: "p", reconnectTimeWait: 7, reconnectJitter: 0 });
  expect(options).toMatchObject({ servers: ["127.0.0.1:4222"], resolve: true, ignoreAuthErrorAbort: false });
  expect(options.authenticator()).toEqual({ user: "u", pass: "p" });
  expect(options.reconnectDelayHandler()).toBe(7);
});

test("a queue gives its reader what waits before its error, and tells of its end", async () => {
  const onEnd = vi.fn();
  const queue = new OfficialQueue<number>(onEnd);
  const seen: number[] = [];
  queue.push(1);
  const read = async () => {
    for await (const item of queue) {
      if (seen.push(item) > 1) continue;
      queue.push(2);
      queue.end(new Error("over"));
    }
  };
  await expect(read()).rejects.toThrow("over");
  expect(seen).toEqual([1, 2]);
  expect(onEnd).toHaveBeenCalledOnce();
});

describe("the server pool", () => {
  const listens = (servers: readonly { listen: string }[]) => servers.map(({ listen }) => listen);
  const announcing = (...connect_urls: string[]) => ({ connect_urls }) as ServerInfo;

  test("goes round its servers, and is empty once each is removed", () => {
    const pool = new ServerPool(["nats://A:1", "b"], false);
    expect(listens([1, 2, 3, 4].map(() => pool.next()!))).toEqual(["a:1", "a:1", "b:4222", "a:1"]);
    expect(pool.current).toMatchObject({ hostname: "a", port: 1, reconnects: 0, lastConnect: 0 });
    pool.removeCurrent();
    expect(pool.next()?.listen).toBe("b:4222");
    pool.removeCurrent();
    expect(pool.next()).toBeUndefined();
  });

  test("selects a server by a copy of it, and keeps its counts over a replacement", () => {
    const pool = new ServerPool(["a:1", "b:2"], false);
    pool.select(pool.list()[1])!.reconnects = 3;
    expect(listens(pool.list(true))).toEqual(["b:2", "a:1"]);
    const [first] = pool.list();
    pool.replace(["b:2"]);
    expect(pool.select(first)).toBeUndefined();
    expect(pool.list()).toMatchObject([{ listen: "b:2", reconnects: 3 }]);
  });

  test("follows announcements, and lends a TLS name to the announced", () => {
    const pool = new ServerPool(["seed:1"], false);
    expect(pool.update(announcing("127.0.0.1:2"), true)).toEqual({ added: ["127.0.0.1:2"], deleted: [] });
    expect(pool.list()[1]).toMatchObject({ gossiped: true, tlsName: "seed" });
    expect(pool.update(announcing(), true)).toEqual({ added: [], deleted: ["127.0.0.1:2"] });
  });

  test("resolves a name to addresses that keep it for TLS", async () => {
    expect(await resolveServer(new ServerPool(["localhost:9"], false).current, false)).toContainEqual(
      expect.objectContaining({ hostname: "127.0.0.1", port: 9, tlsName: "localhost" }),
    );
  });
});

describe("the connection", () => {
  async function open(dial: (options: object) => Promise<any>) {
    const nc = await dial({ servers: (await startServer({ jetstream: false })).url });
    cleanup(() => nc.close());
    return nc;
  }

  test("has every member that the official packages read of theirs", async () => {
    const [ours, theirs] = await Promise.all([open(connect), open(officialConnect)]);
    const used = ["jetstream", "kv", "obj", "services"].flatMap((name) => {
      const lib = dirname(createRequire(import.meta.url).resolve(`@nats-io/${name}`));
      return readdirSync(lib)
        .filter((file) => file.endsWith(".js"))
        .flatMap((file) => [...readFileSync(join(lib, file), "utf8").matchAll(/\bnci?\s*\.(\w+)/g)])
        .map(([, member]) => member);
    });
    expect(used).toEqual(expect.arrayContaining(["_resub", "features", "addCloseListener"]));
    // Ours has a `protocol` too, but not nats.js's.
    expect(used).not.toContain("protocol");
    expect(used.filter((member) => member in theirs && !(member in ours))).toEqual([]);
  });

  test.each([
    ["nats.js", officialConnect],
    ["this package", connect],
  ])("of %s moves a subscription, stops a status iterator and tells close listeners", async (_, dial) => {
    const nc = await open(dial);
    expect(nc.getServerVersion()).toEqual(parseSemVer(nc.info.version));
    expect((await nc.context()).server.time).toBeInstanceOf(Date);

    const subjects: string[] = [];
    nc._resub(nc.subscribe("old", { callback: (_: unknown, m: any) => subjects.push(m.subject) }), "new");
    nc.publish("old");
    nc.publish("new");
    await nc.flush();
    expect(subjects).toEqual(["new"]);

    const statuses = nc.status();
    statuses.stop();
    expect(await statuses[Symbol.asyncIterator]().next()).toMatchObject({ done: true });

    const [kept, removed] = [1, 2].map(() => ({ connectionClosedCallback: vi.fn() }));
    nc.addCloseListener(kept);
    nc.addCloseListener(removed);
    nc.removeCloseListener(removed);
    await nc.close();
    await nc.closed();
    expect(kept.connectionClosedCallback).toHaveBeenCalledOnce();
    expect(removed.connectionClosedCallback).not.toHaveBeenCalled();
  });
});
