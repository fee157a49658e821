import { setTimeout as sleep } from "node:timers/promises";
import { headers, jetstream, nanos, TimeoutError } from "nats-native";
import { describe, expect, test, vi } from "vitest";
import { Pin } from "../../../lib/patterns/worker/pin.js";
import { serverIsAtLeast, startServer, until } from "../../support/index.js";
import { nextBatch, texts } from "./receiver/rig.js";
import { never, range, setup } from "./setup.js";

const server = await startServer();
const group = "g";
const key = () => "k";
const pinned = (timeout = 120_000) =>
  setup(server.url, {
    priority_policy: "pinned_client",
    priority_groups: [group],
    priority_timeout: nanos(timeout),
  });

describe.runIf(await serverIsAtLeast("2.11"))("on a pinned consumer", () => {
  test("a worker must name a group", async () => {
    await expect((await pinned()).consumer.process(never)).rejects.toMatchObject({ setting: "group" });
  });

  test("a pin id that a message was stored with is not taken for the worker's own", async () => {
    const t = await pinned();
    const forwarded = headers();
    forwarded.set("Nats-Pin-Id", "of-the-stage-before");
    await Promise.all(range(300).map(() => t.js.publish(`${t.stream}.a`, "", { headers: forwarded })));
    await t.jsm.consumers.add(t.stream, {
      durable_name: "overflow",
      ack_policy: "explicit",
      priority_policy: "overflow",
      priority_groups: [group],
    });
    for (const name of ["work", "overflow"]) {
      const worker = await (await t.js.consumers.get(t.stream, name)).process(() => undefined, { group });
      await until(() => worker.stats().completed === 300);
    }
  });

  test("last_per_subject is refused, since renewing the pin would skip messages", async () => {
    const t = await pinned();
    const { config } = await t.info();
    const last = { durable_name: "last", name: "last", deliver_policy: "last_per_subject", metadata: {} };
    await t.jsm.consumers.add(t.stream, { ...config, ...last, filter_subject: `${t.stream}.*` });
    await expect(
      (await t.js.consumers.get(t.stream, "last")).process(never, { group }),
    ).rejects.toMatchObject({
      setting: "deliver_policy",
    });
  });

  test("a standby takes over at a stop in the second of two priority groups", async () => {
    const config = { priority_policy: "pinned_client", priority_timeout: nanos(120_000) };
    const t = await setup(server.url, { ...config, priority_groups: ["other", group] });
    const first = await t.consumer.process(() => undefined, { group });
    await t.publish(1);
    await t.finished();
    const standby = await (await t.join()).consumer.process(() => undefined, { group });
    expect(standby.health().state).toBe("standby");
    await first.stop();
    await t.publish(2);
    await until(() => standby.stats().completed === 1);
  });

  test("pause and resume keep the pin", async () => {
    const t = await pinned();
    const worker = await t.consumer.process(() => undefined, { group });
    await t.publish(1);
    await t.finished();
    await until(async () => (await t.info()).num_waiting > 0);
    worker.pause();
    await until(async () => (await t.info()).num_waiting === 0);
    worker.resume();
    await t.publish(2);
    await until(() => worker.stats().completed === 2);
  });

  test("a handler longer than priority_timeout keeps the standby out", async () => {
    const t = await pinned(1000);
    await t.publish(1, 2, 3);
    const first = await t.consumer.process(({ seq }) => seq === 1 && sleep(2500), { group, prefetch: 0 });
    await until(() => first.stats().inFlight === 1);
    const standby = await (await t.join()).consumer.process(() => undefined, { group });
    expect(standby.health()).toMatchObject({ state: "standby", ready: true });
    await t.finished();
    expect([first.stats().completed, standby.stats().completed]).toEqual([3, 0]);
  });

  test.each(["process", "processBatch"])("standbys of %s take over at each stop, in order", async (form) => {
    const t = await pinned();
    await t.publish(...range(300));
    const done: number[] = [];
    const handler = async (input) => {
      await sleep(3);
      done.push(...[input].flat().map(({ seq }) => seq));
    };
    // The second holds fewer than the first hands back.
    const start = async (prefetch: number) => {
      const options = {
        group,
        key,
        prefetch,
        deadLetter: t.deadLetter,
        ...(form === "processBatch" && { size: 2 }),
      };
      return (await t.join()).consumer[form](handler, options);
    };
    const fleet = [await start(40), await start(5), await start(40)];
    for (let stop = 0; stop < 10; stop++) {
      const active = await until(() => fleet.find((each) => each.stats().completed >= 2), { interval: 1 });
      await active.stop();
      fleet[fleet.indexOf(active)] = await start(stop % 2 ? 5 : 40);
      if (done.length === 300) break;
    }
    await t.finished();
    expect(done).toEqual(range(300).map((n) => n + 1));
  });

  test("the next worker waits for a message that reached no one, and lets none overtake it", async () => {
    const t = await pinned();
    await t.jsm.consumers.update(t.stream, "work", { ack_wait: nanos(1000) });
    await t.publish(1, 2, 3);
    await t.consumer.next({ group });
    await t.jsm.consumers.unpin(t.stream, "work", group);
    const done: number[] = [];
    await t.consumer.process(({ seq }) => void done.push(seq), { group, key });
    await t.finished();
    expect(done).toEqual([1, 2, 3]);
  });

  test("the pin is given up although a look-up times out", async () => {
    const t = await pinned();
    await t.publish(1);
    const pin = new Pin(t.consumer as any, group, () => id);
    const id = (await t.consumer.next({ group })).headers.get("Nats-Pin-Id");
    const holder = async () => (await t.info()).priority_groups[0].pinned_client_id;
    expect(await holder()).toBe(pin.id);
    vi.spyOn(t.consumer as any, "probe").mockRejectedValueOnce(new TimeoutError());
    await pin.release();
    expect(await holder()).toBeUndefined();
  });

  test("an API without UNPIN is asked once", async () => {
    const t = await pinned();
    await t.publish(1);
    const real: any = t.consumer;
    const probe = vi.fn(() => real.probe());
    const context = Object.create(real.context, { prefix: { value: "partial.API" } });
    const pin = new Pin(
      Object.create(real, { probe: { value: probe }, context: { value: context } }),
      group,
      () => id,
    );
    const id = (await t.consumer.next({ group })).headers.get("Nats-Pin-Id");
    await pin.release();
    expect(probe).toHaveBeenCalledOnce();
    expect(t.log).toContainEqual(expect.stringContaining("stays pinned until its timeout: nothing answers"));
  });

  test("a receiver holds the pin, and gives it up when it closes", async () => {
    const t = await pinned();
    const open = async () =>
      jetstream((await t.join()).nc).receiver(t.stream, "work", { group, maxBatchWait: 10 });
    const first = await open();
    await t.publish("a");
    expect(texts(await nextBatch(first))).toEqual(["a"]);
    await first.acknowledgeAndResume();
    const second = await open();
    expect(second.health().state).toBe("standby");
    await first.close();
    await t.publish("b");
    expect(texts(await nextBatch(second))).toEqual(["b"]);
  });
});
