// A fetch ends by its deadline, and a close ends after its loop.
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { collect, native, watch } from "../../conformance/clients.js";
import { acked, range, withStream } from "../../conformance/streams.js";
import { cleanup, startProxy, startServer, until } from "../../support/index.js";
import { eager } from "./reading.js";

const server = await startServer();
const expires = 1000;

describe("next and fetch", () => {
  async function behindProxy() {
    const proxy = await startProxy(server);
    const setup = await withStream(native, proxy, { connection: eager });
    const [durable, ordered] = [await setup.consumer(), await setup.js.consumers.get(setup.stream)];
    const all = async () =>
      Promise.all([
        durable.next({ expires }),
        ordered.next({ expires }),
        collect(await durable.fetch({ expires })),
      ]);
    return { ...setup, proxy, all };
  }

  test("end during an outage, whether they began before it or in it", async () => {
    const { nc, proxy, all, waiting, consumer } = await behindProxy();
    const [late, status] = [await consumer(), watch(nc.status())];
    const early = all();
    await waiting(2);
    proxy.refuse();
    proxy.cut();
    await until(() => status.some(({ type }) => type === "disconnect"));
    expect(await Promise.all([early, late.next({ expires })])).toEqual([[null, null, []], null]);
  });

  test("end while the connection keeps breaking, and ask only for the time that is left", async () => {
    const { proxy, all } = await behindProxy();
    const cuts = setInterval(() => proxy.cut(), 300);
    cleanup(() => clearInterval(cuts));
    expect(await all()).toEqual([null, null, []]);
    const asked = [...proxy.wire().matchAll(/"expires":(\d+)/g)].map(([, nanos]) => Number(nanos) / 1e6);
    expect(asked[0]).toBe(expires);
    expect(Math.min(...asked)).toBeLessThan(expires - 250);
  });
});

describe("close", () => {
  test("that the loop starts without awaiting it resolves after the loop, so no ack is lost", async () => {
    const { nc, consumer, stream } = await withStream(native, server, { messages: 3 });
    const messages = await (await consumer()).consume();
    let shutDown;
    for await (const message of messages) {
      await until(() => messages.getReceived() === 3);
      shutDown ??= messages.close().then(() => nc.close());
      await sleep(message.seq === 1 ? 1200 : 0);
      message.ack();
    }
    await shutDown;
    const other = await native.jetstreamManager(await native.connect({ servers: server.url }));
    await until(async () => (await other.consumers.info(stream, "c")).ack_floor.stream_seq === 3);
  });

  test("from elsewhere waits for a loop that is slow", async () => {
    const { consumer } = await withStream(native, server, { messages: 1 });
    const messages = await (await consumer()).consume();
    const steps: string[] = [];
    void (async () => {
      for await (const message of messages) {
        steps.push("begun");
        await sleep(1200);
        steps.push(`acked ${acked(message)}`);
      }
    })();
    await until(() => steps.length);
    await messages.close();
    expect(steps).toEqual(["begun", "acked 1"]);
  });
});

test("a loop of next() shares one subscription, gives each call its own time, and leaves nothing behind", async () => {
  const proxy = await startProxy(server);
  const { nc, consumer } = await withStream(native, proxy, { messages: 22 });
  const c = await consumer();
  proxy.clear();
  const seen = [];
  for (let n = 0; n < 20; n++) seen.push(acked((await c.next({ expires }))!));
  seen.push(...(await Promise.all([c.next({ expires }), c.next({ expires })])).map((m) => acked(m!)).sort());
  expect([seen, await c.next({ expires })]).toEqual([range(1, 22), null]);
  await nc.flush();
  const count = (pattern: RegExp) => proxy.wire().match(pattern)?.length;
  expect([count(/^SUB /gm), count(/^UNSUB /gm), count(/"expires":1000000000/g)]).toEqual([2, 2, 23]);
});
