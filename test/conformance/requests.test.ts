import { Svcm } from "@nats-io/services";
import type { NatsConnection } from "@nats-io/transport-node";
import type { NatsConnection as OurConnection } from "nats-native";
import { beforeAll, describe, expect, test, vi } from "vitest";
import { cleanup, type NatsServer, startProxy, startServer } from "../support/index.js";
import { collect, failure, native, onBoth } from "./clients.js";

const LONG = 50_000;

let server: NatsServer;
let servers: string;
beforeAll(async () => {
  server = await startServer({ jetstream: false });
  servers = server.url;
});

function answer(nc: NatsConnection, subject: string, replies: string[]): void {
  nc.subscribe(subject, { callback: (_, m) => replies.forEach((text) => m.respond(text)) });
}

async function subscriptionsOf(nc: NatsConnection): Promise<number> {
  await nc.flush();
  return (await server.connz({ cid: nc.info!.client_id })).connections[0].subscriptions;
}

describe.each([false, true])("with noMux: %s", (noMux) => {
  test("each request gets its own reply, headers included", async () => {
    const result = await onBoth(async ({ connect, headers, id }) => {
      const nc = await connect({ servers, inboxPrefix: "my.inbox" });
      nc.subscribe(id, { callback: (_, m) => void m.respond(m.data, { headers: m.headers }) });
      const ask = async (text: string) => {
        const h = headers();
        h.set("Text", text);
        const m = await nc.request(id, text, { timeout: LONG, noMux, headers: h });
        return [m.data, m.headers?.get("Text"), m.subject.startsWith("my.inbox.")];
      };
      const result = [await Promise.all(["a", "b"].map(ask)), await subscriptionsOf(nc)];
      await nc.close();
      return result;
    });
    expect(result).toEqual([
      [
        ["a", "a", true],
        ["b", "b", true],
      ],
      noMux ? 1 : 2,
    ]);
  });

  test("a request fails at once without responders, and at its timeout without a reply", async () => {
    const result = await onBoth(async ({ connect, RequestError }) => {
      const nc = await connect({ servers });
      nc.subscribe("mute");
      const unheard = await failure(nc.request("nobody", "", { timeout: LONG, noMux }));
      const late = await failure(nc.request("mute", "", { timeout: 20, noMux }));
      const known = unheard instanceof RequestError && unheard.isNoResponders();
      return [unheard, unheard.cause, known, late, await subscriptionsOf(nc)];
    });
    expect(result).toMatchObject([
      { error: "RequestError", message: "no responders: 'nobody'" },
      { error: "NoRespondersError" },
      true,
      { error: "TimeoutError" },
      noMux ? 1 : 2,
    ]);
  });

  test.each([
    [{ strategy: "count", maxMessages: 3, maxWait: LONG }, ["a", "b", "c"]],
    [{ strategy: "sentinel", maxWait: LONG }, ["a", "b", ""]],
    [{ strategy: "stall", maxWait: LONG }, ["a", "b"]],
  ] as const)("requestMany ends by %o", async (options, replies) => {
    const result = await onBoth(async ({ connect, id }) => {
      const nc = await connect({ servers });
      answer(nc, id, [...replies]);
      const texts = await collect(await nc.requestMany(id, "", { ...options, noMux }), (m) => m.data);
      const left = await subscriptionsOf(nc);
      await nc.close();
      return [texts, left];
    });
    expect(result).toEqual([replies, noMux ? 1 : 2]);
  });

  test("requestMany ends by its timer, and fails without responders", async () => {
    const result = await onBoth(async ({ connect }) => {
      const nc = await connect({ servers });
      nc.subscribe("mute");
      return [
        await collect(await nc.requestMany("mute", "", { maxWait: 20, noMux })),
        await failure(collect(await nc.requestMany("nobody", "", { maxWait: LONG, noMux }))),
      ];
    });
    expect(result).toEqual([[], { error: "NoRespondersError", message: "no responders: 'nobody'" }]);
  });

  test("requestMany stops at its count, and lets go when its reader does", async () => {
    const nc = await native.connect({ servers });
    answer(nc, "many", ["a", "b", "c"]);
    const options = Object.freeze({ strategy: "count", maxMessages: 2, maxWait: LONG, noMux } as const);
    expect(await collect(await nc.requestMany("many", "", options), (m) => m.string())).toEqual(["a", "b"]);
    for await (const _ of await nc.requestMany("many", "", { maxWait: LONG, noMux })) break;
    expect(await subscriptionsOf(nc)).toBe(noMux ? 1 : 2);
  });

  test("`stall` takes over from the default maxWait at the first reply, and the trace options are sent", async () => {
    const proxy = await startProxy(server);
    const nc = await native.connect({ servers: proxy.url });
    nc.subscribe(`twice.${noMux}`, { callback: (_, m) => void m.respond("a") });
    vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
    cleanup(() => void vi.useRealTimers());
    const replies = [];
    for await (const m of await nc.requestMany(`twice.${noMux}`, "", {
      strategy: "stall",
      stall: 5000,
      noMux,
    })) {
      if (replies.push(m.string()) === 2) break;
      vi.advanceTimersByTime(4999);
      nc.publish(m.subject, "b");
    }
    vi.useRealTimers();
    expect(replies).toEqual(["a", "b"]);
    await failure(nc.request("nobody", "", { timeout: LONG, traceDestination: "trace", noMux }));
    expect(proxy.wire()).toContain("Nats-Trace-Dest: trace");
  });

  test("closing fails the requests that wait", async () => {
    const nc = await native.connect({ servers });
    nc.subscribe("mute");
    const one = failure(nc.request("mute", "", { timeout: LONG, noMux }));
    const many = failure(collect(await nc.requestMany("mute", "", { maxWait: LONG, noMux })));
    await nc.close();
    for (const error of [await one, await many]) {
      expect(error).toMatchObject({ name: "RequestError", message: "connection closed" });
    }
  });

  test("a drain waits for a reply that is on its way", async () => {
    const [nc, responder] = [await native.connect({ servers }), await native.connect({ servers })];
    responder.subscribe("tardy", { callback: (_, m) => void setTimeout(() => m.respond("here"), 20) });
    await responder.flush();
    const reply = nc.request("tardy", "", { timeout: LONG, noMux });
    await (nc as OurConnection).drain({ timeout: LONG });
    expect((await reply).string()).toBe("here");
  });
});

test("a request names its reply subject only with noMux", async () => {
  const result = await onBoth(async ({ connect, id }) => {
    const nc = await connect({ servers });
    answer(nc, id, ["a"]);
    const { subject } = await nc.request(id, "", { timeout: LONG, noMux: true, reply: "mine" });
    return [subject, await failure(nc.request(id, "", { timeout: LONG, reply: "mine" }))];
  });
  expect(result).toMatchObject(["mine", { error: "InvalidArgumentError" }]);
});

test("@nats-io/services serves, discovers and stops on the connection", async () => {
  const result = await onBoth(async ({ connect }) => {
    const nc = await connect({ servers });
    // The package has a nats-core of its own, whose types are older.
    const services = new Svcm(nc as any);
    const service = await services.add({ name: "calc", version: "1.0.0" });
    const group = service.addGroup("calc");
    group.addEndpoint("double", (_, m) => void m.respond(String(m.json<number>() * 2)));
    const refusals = group.addEndpoint("refuse");
    void collect(refusals, (m) => m.respondError(400, "no"));

    const doubled = await nc.request("calc.double", "21", { timeout: LONG });
    const refused = await nc.request("calc.refuse", "", { timeout: LONG });
    const client = services.client({ strategy: "count", maxMessages: 1, maxWait: LONG });
    const names = await collect(await client.ping(), ({ name }) => name);
    const [counts] = await collect(await client.stats(), (s) => s.endpoints?.map((e) => e.num_requests));
    await service.stop();
    const after = await failure(nc.request("calc.double", "1", { timeout: LONG }));
    return [doubled.data, refused.headers?.get("Nats-Service-Error-Code"), names, counts, after];
  });
  expect(result).toMatchObject(["42", "400", ["calc"], [1, 1], { error: "RequestError" }]);
});
