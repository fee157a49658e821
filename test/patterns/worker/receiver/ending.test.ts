import { ClosedConnectionError, InvalidOperationError, JetStreamApiCodes } from "nats-native";
import { describe, expect, test } from "vitest";
import { startServer, until } from "../../../support/index.js";
import { collect, numbered } from "../../rig.js";
import { nextBatch, receiving, statusesOf, texts } from "./rig.js";

const server = await startServer();
const NEVER = 600_000;
const gone = { code: JetStreamApiCodes.ConsumerNotFound };

/** A receiver with the open batch `a`, and `b` received behind it. A hand-back is the only way for them to return. */
async function suspended(connection = {}) {
  const rig = await receiving(server, { ack_wait: NEVER * 1e6 }, connection);
  const it = await rig.receiver({ maxBatchSize: 5, maxBatchWait: 0 });
  await rig.put("a");
  await nextBatch(it);
  await rig.put("b");
  await until(() => rig.proxy.wire("toClient").includes("\r\nb\r\n"));
  await rig.nc.flush();
  const returned = async (count: number) => {
    const successor = await rig.receiver({ maxBatchSize: count, maxBatchWait: NEVER }, rig.admin.js);
    return texts(await nextBatch(successor)).sort();
  };
  return { ...rig, it, returned, statuses: statusesOf(it) };
}

describe("close", () => {
  test.each(["close", "drain"])("%s awaits the open batch, and hands back the rest", async (how) => {
    const { it, nc, info, returned, statuses } = await suspended();
    let closed = false;
    const closing = (how === "close" ? it.close() : nc.drain()).then(() => (closed = true));
    expect(await returned(1)).toEqual(["b"]);
    expect([closed, it.health().ready]).toEqual([false, false]);
    await it.acknowledgeAndResume();
    await closing;
    expect((await info()).ack_floor.stream_seq).toBe(1);
    expect([await collect(it).end, await statuses.end, statuses.items]).toEqual([
      undefined,
      undefined,
      ["ok"],
    ]);
  });

  test("hands back the open batch at its timeout", async () => {
    const { it, returned } = await suspended();
    await it.close({ timeout: 20 });
    expect(await returned(2)).toEqual(["a", "b"]);
    await expect(it.acknowledgeAndResume()).rejects.toThrow(/it is closed/);
  });

  test("meets its deadline with the server down and acks unconfirmed", async () => {
    const { it, nc, goDown } = await suspended();
    await goDown();
    const acknowledged = it.acknowledgeAndResume({ timeout: NEVER });
    await it.close({ timeout: 20 });
    await Promise.all([expect(acknowledged).rejects.toThrow(ClosedConnectionError), nc.close()]);
  });

  test("closing the connection hands back all, and ends the loop", async () => {
    const { it, nc, returned, statuses } = await suspended({ closeTimeout: 20_000 });
    await nc.close();
    expect(await returned(2)).toEqual(["a", "b"]);
    await expect(it.acknowledgeAndResume()).rejects.toThrow(ClosedConnectionError);
    expect([await collect(it).end, await statuses.end]).toEqual([undefined, undefined]);
  });

  test("a throw out of the loop hands back the batch, and acks nothing", async () => {
    const { receiver, put } = await receiving(server, { ack_wait: NEVER * 1e6 });
    await put("a");
    const failing = async () => {
      for await (const batch of await receiver()) throw new Error(batch[0].string());
    };
    await expect(failing()).rejects.toThrow("a");
    expect((await nextBatch(await receiver()))[0].info.deliveryCount).toBe(2);
  });
});

describe("remove", () => {
  test("hands over what was received, then deletes the consumer, then reports removed", async () => {
    const { it, info, statuses } = await suspended();
    const removal = it.remove();
    await expect(it.remove()).rejects.toThrow(/being removed/);
    await it.acknowledgeAndResume();
    const rest = [];
    for await (const batch of it) {
      rest.push(...texts(batch));
      expect([(await info()).name, statuses.items]).toEqual(["c", ["ok"]]);
      await it.acknowledgeAndResume();
    }
    await Promise.all([removal, statuses.end]);
    expect([rest, statuses.items]).toEqual([["b"], ["ok", "removed"]]);
    await expect(info()).rejects.toMatchObject(gone);
    await expect(it.remove()).rejects.toThrow(InvalidOperationError);
    expect(await statusesOf(it).reach(1)).toEqual(["removed"]);
  });

  test("takes no more from a long backlog", async () => {
    const { receiver, put } = await receiving(server);
    await put(...numbered(100));
    const it = await receiver({ maxBatchSize: 10, maxBatchWait: NEVER });
    await nextBatch(it);
    const removal = it.remove();
    await it.acknowledgeAndResume();
    const rest = collect(it);
    await Promise.all([removal, rest.end]);
    expect(rest.items).toEqual([]);
  });

  test("does not wait for ever for a loop that never begins", async () => {
    const { receiver, put, info } = await receiving(server);
    await put("a");
    const it = await receiver();
    await until(async () => (await info()).num_ack_pending);
    await it.remove();
    await expect(info()).rejects.toMatchObject(gone);
  });

  test("works after a close", async () => {
    const { receiver, info } = await receiving(server);
    const it = await receiver();
    await it.close();
    await it.remove();
    await expect(info()).rejects.toMatchObject(gone);
  });

  test("is refused by a static receiver, which goes on", async () => {
    const { js, jsm, name, config, put } = await receiving(server);
    await jsm.consumers.add(name, config);
    const it = await js.receiver(name, "c");
    await expect(it.remove()).rejects.toThrow(InvalidOperationError);
    await put("a");
    expect(texts(await nextBatch(it))).toEqual(["a"]);
  });

  test("waits while the connection is down", async () => {
    const { receiver, info, goDown, proxy } = await receiving(server);
    const it = await receiver();
    const statuses = statusesOf(it);
    await goDown();
    const removal = it.remove();
    expect((await info()).name).toBe("c");
    await proxy.accept();
    await Promise.all([removal, statuses.end]);
    expect(statuses.items).toEqual(["ok", "connecting", "removed"]);
    await expect(info()).rejects.toMatchObject(gone);
  });

  test("can be aborted, after which it deletes nothing and receives as before", async () => {
    const { receiver, put, info, goDown, proxy } = await receiving(server);
    const it = await receiver();
    const statuses = statusesOf(it);
    await expect(it.remove({ signal: {} as never })).rejects.toThrow(/'signal'/);
    await expect(it.remove({ signal: AbortSignal.abort("early") })).rejects.toBe("early");
    await goDown();
    await expect(it.remove({ signal: AbortSignal.timeout(30) })).rejects.toMatchObject({
      name: "TimeoutError",
    });
    await proxy.accept();
    await put("a");
    expect(texts(await nextBatch(it))).toEqual(["a"]);
    await it.acknowledgeAndResume();
    expect(await statuses.reach(3)).toEqual(["ok", "connecting", "ok"]);
    await it.remove();
    await expect(info()).rejects.toMatchObject(gone);
  });

  test("fails if the connection closes while it waits", async () => {
    const { receiver, nc, goDown } = await receiving(server);
    const it = await receiver();
    await goDown();
    await Promise.all([expect(it.remove()).rejects.toThrow(ClosedConnectionError), nc.close()]);
  });
});
