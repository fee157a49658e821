import { AsyncLocalStorage } from "node:async_hooks";
import { setTimeout as sleep } from "node:timers/promises";
import { deferred, InvalidArgumentError, KeepAliveExpiredError, nanos, TimeoutError } from "nats-native";
import { beforeAll, describe, expect, test } from "vitest";
import { type NatsServer, startProxy, startServer, until } from "../../support/index.js";
import { deliveryClock } from "../../util/delivery-clock.js";
import { bySubject, fail, never, numerically, range, setup } from "./setup.js";

let server: NatsServer;
beforeAll(async () => void (server = await startServer()));

/** A consumer behind a proxy, and the bodies of the acks that it has sent. */
async function watched(config?: Parameters<typeof setup>[1]) {
  const proxy = await startProxy(server, { record: true });
  const t = await setup(server.url, config);
  const acks = () =>
    [...String(proxy.wire("toServer")).matchAll(/PUB \$JS\.ACK\S+ +\d+\r\n(.*)\r\n/g)].map(
      ([, body]) => body,
    );
  const delays = () =>
    acks()
      .flatMap((body) => /"delay": ?(\d+)/.exec(body)?.[1] ?? [])
      .map((ns) => Number(ns) / 1e6);
  return { ...t, ...(await t.join({ servers: proxy.url })), acks, delays };
}

describe("handlers", () => {
  test("run one at a time by default, in order, and a return sends one ack and nothing else", async () => {
    const t = await watched();
    await t.publish(...range(20));
    const events: string[] = [];
    await t.consumer.process(async (message) => {
      events.push(`+${message.string()}`);
      await sleep(1);
      events.push(`-${message.string()}`);
    });
    await t.finished();
    expect(events).toEqual(range(20).flatMap((n) => [`+${n}`, `-${n}`]));
    expect(t.acks()).toEqual(Array(20).fill("+ACK"));
  });

  test.each([0, 5])("fill 'concurrency', with no more than a 'prefetch' of %i waiting", async (prefetch) => {
    const t = await setup(server.url);
    await t.publish(...range(50));
    const gates: (() => void)[] = [];
    const worker = await t.consumer.process(() => new Promise<void>((open) => gates.push(open)), {
      concurrency: 8,
      prefetch,
    });
    await until(async () => gates.length >= 8 && (await t.info()).num_ack_pending >= 8 + prefetch);
    expect(await t.info()).toMatchObject({ num_ack_pending: 8 + prefetch, num_waiting: 0 });
    await until(() => worker.health().pending === 42 - prefetch);
    expect(worker.health()).toMatchObject({ ready: true, inFlight: 8 });
    // Each place that is freed is taken again, although all the others stay busy.
    for (let started = 8; started < 30; started++) {
      expect(gates).toHaveLength(started);
      gates[started - 1]();
      await until(() => gates.length > started, { interval: 1 });
    }
  });

  test("that are quick get a larger prefetch by default", async () => {
    const t = await setup(server.url);
    await t.publish(...range(2000));
    let handled = 0;
    await t.consumer.process(() => ++handled > 500 && never());
    await until(async () => (await t.info()).delivered.stream_seq > 520);
    expect((await t.info()).num_ack_pending).toBeLessThanOrEqual(800);
  });

  test("keep a settlement of their own, even if they then throw", async () => {
    const t = await watched();
    await t.publish("term", "nak", "ack");
    const errors: string[] = [];
    await t.consumer.process(
      (message) => {
        if (message.redelivered) return;
        message[message.string() as "term" | "nak" | "ack"]();
        if (message.string() === "ack") fail();
      },
      { onError: (error) => errors.push(error.message) },
    );
    await t.finished();
    expect(t.acks().sort()).toEqual(["+ACK", "+ACK", "+TERM", "-NAK"]);
    expect(errors).toEqual(["boom"]);
  });

  test("leave the event loop to others while a backlog waits", async () => {
    const t = await setup(server.url);
    await t.publish(...range(200));
    const gate = deferred<void>();
    let handled = 0;
    let handledByNextPass = 0;
    await t.consumer.process(
      async () => {
        await gate;
        work(1);
        if (++handled === 1) setImmediate(() => (handledByNextPass = handled));
      },
      { prefetch: 200 },
    );
    await until(async () => (await t.info()).num_ack_pending === 200);
    await t.nc.flush();
    const work = await deliveryClock();
    gate.resolve();
    await t.finished();
    expect(handledByNextPass).toBeGreaterThan(0);
    expect(handledByNextPass).toBeLessThan(50);
  });

  test("start from the async context of process(), whatever ran before them", async () => {
    const t = await setup(server.url);
    const storage = new AsyncLocalStorage<string>();
    const seen = new Set<string | undefined>();
    const worker = await storage.run("process", () =>
      t.consumer.process(
        async (message, { attempt }) => {
          seen.add(storage.getStore());
          storage.enterWith(message.string());
          if (message.seq % 2) await sleep(1);
          if (storage.getStore() !== message.string()) seen.add("another message's");
          if (message.seq % 5 === 0 && attempt === 1) fail();
        },
        { concurrency: 3, key: bySubject, backoff: [1], onError: () => storage.enterWith("onError") },
      ),
    );
    worker.pause();
    await t.publish(...range(60));
    storage.run("resume", () => worker.resume());
    await t.finished();
    expect([...seen]).toEqual(["process"]);
  });

  test("go on under a consumer's max_batch and max_expires", async () => {
    const t = await setup(server.url, { max_batch: 3, max_expires: nanos(2000) });
    await t.publish(...range(20));
    await t.consumer.process(() => undefined, { concurrency: 10 });
    expect((await t.finished()).delivered.consumer_seq).toBe(20);
  });

  test("are spared a duplicate, even one prefetched with its twin", async () => {
    const t = await setup(server.url);
    await t.publish("a", "b", "b", "a", "c");
    const seen: string[] = [];
    await t.consumer.process(async (message) => void seen.push(await sleep(5, message.string())), {
      prefetch: 10,
      dedupe: { window: 10, id: bySubject },
    });
    await t.finished();
    expect(seen).toEqual(["a", "b", "c"]);
  });
});

describe("a failure", () => {
  test("is retried after each step of 'backoff', the last of which repeats", async () => {
    const t = await watched();
    await t.publish("x");
    const attempts: number[] = [];
    await t.consumer.process((_, { attempt }) => attempts.push(attempt) < 5 && fail(), { backoff: [10, 30] });
    await t.finished();
    expect(attempts).toEqual([1, 2, 3, 4, 5]);
    expect(t.delays()).toEqual([10, 30, 30, 30]);
  });

  test("waits a second by default, and goes to the log without its payload", async () => {
    const t = await watched();
    await t.publish("secret", "1");
    await t.consumer.process((message) => message.json() && fail("no stock"));
    await until(() => t.delays().length >= 2);
    expect(t.delays().slice(0, 2)).toEqual([1000, 1000]);
    expect(t.log).toContain(`message 1 of ${t.stream} failed: SyntaxError`);
    expect(t.log).toContain(`message 2 of ${t.stream} failed: Error: no stock`);
    expect(t.log.join()).not.toContain("secret");
  });

  test("asks a 'backoff' function, and falls back to the default if its answer is no delay", async () => {
    const t = await watched();
    await t.publish("x");
    const errors: Error[] = [];
    await t.consumer.process(() => fail("7"), {
      backoff: (attempt, error) => (attempt < 3 ? attempt * Number(error.message) : NaN),
      onError: (error) => errors.push(error),
    });
    await until(() => t.delays().length === 3);
    expect(t.delays()).toEqual([7, 14, 30_000]);
    expect(errors[3]).toBeInstanceOf(InvalidArgumentError);
  });

  test("allows for what the consumer's own backoff adds to a delay", async () => {
    const t = await watched({ backoff: [nanos(5000), nanos(5100), nanos(5300)], max_deliver: 20 });
    await t.publish("x");
    const times: number[] = [];
    await t.consumer.process(() => times.push(performance.now()) < 4 && fail(), {
      backoff: [150],
      maxAttempts: 5,
    });
    await t.finished();
    expect(t.delays()).toEqual([150, 50, 1]);
    for (const at of [1, 2, 3]) expect(times[at] - times[at - 1]).toBeGreaterThan(145);
  });

  test("reaches onError as an Error whatever was thrown, and survives onError's own", async () => {
    const t = await setup(server.url);
    await t.publish(0, 1, 2);
    const thrown = [undefined, "text", Object.create(null)];
    const errors: unknown[] = [];
    await t.consumer.process(
      (message, { attempt }) => attempt === 1 && Promise.reject(thrown[message.seq - 1]),
      {
        backoff: [0],
        onError: (error, { seq }) => {
          errors.push([seq, error instanceof Error, error.cause]);
          return seq === 1 ? fail("sync") : Promise.reject(new Error("async"));
        },
      },
    );
    await t.finished();
    expect(errors).toEqual(thrown.map((cause, at) => [at + 1, true, cause]));
    expect(t.log.filter((line) => line.includes("made 'onError' throw"))).toHaveLength(3);
  });

  test("by 'timeout' aborts the signal and frees the place of a handler that never ends", async () => {
    const t = await setup(server.url);
    await t.publish("x");
    const signals: AbortSignal[] = [];
    const errors: Error[] = [];
    await t.consumer.process((_, { signal }) => signals.push(signal) === 1 && never(), {
      timeout: 30,
      backoff: [1],
      onError: (error) => errors.push(error),
    });
    await t.finished();
    expect(errors).toEqual([expect.any(TimeoutError)]);
    expect(signals.map(({ reason }) => reason)).toEqual([errors[0], undefined]);
  });

  test.each([false, true])(
    "by keepAlive.max takes a message from a hung handler (after a pause: %s)",
    async (pause) => {
      const t = await setup(server.url);
      await t.publish("x");
      const signals: AbortSignal[] = [];
      const errors: Error[] = [];
      const worker = await t.consumer.process(
        (_, { signal }) => {
          if (signals.push(signal) > 1) return;
          if (pause) worker.pause();
          worker.resume();
          return never();
        },
        { keepAlive: { max: 300 }, onError: (error) => errors.push(error) },
      );
      expect((await t.finished()).delivered.consumer_seq).toBe(2);
      expect(errors).toEqual([expect.any(KeepAliveExpiredError)]);
      expect(signals[0].reason).toBe(errors[0]);
    },
  );

  test("does not reduce concurrency, even where max_deliver is tight", async () => {
    const t = await setup(server.url, { max_deliver: 4 });
    await t.publish(...range(8));
    const retried: number[] = [];
    const all = deferred<void>();
    await t.consumer.process(
      (message, { attempt }) => {
        if (attempt < 3) fail();
        if (retried.push(message.seq) === 8) all.resolve();
        return all;
      },
      { concurrency: 8, maxAttempts: 3, backoff: [1] },
    );
    expect((await t.finished()).delivered.consumer_seq).toBe(24);
    expect(retried.sort(numerically)).toEqual(range(8).map((n) => n + 1));
  });
});

describe("a key", () => {
  test("keeps its messages in order through retries and pauses, and never runs two", async () => {
    const t = await setup(server.url);
    const payloads = range(400).map((n) => `${"abcde"[(n * n + (n >> 2)) % 5]}${n}`);
    await t.publish(...payloads);
    const done: string[] = [];
    const running = new Set<string>();
    let overlaps = 0;
    let peak = 0;
    const worker = await t.consumer.process(
      async (message, { attempt }) => {
        if (running.has(message.subject)) overlaps++;
        peak = Math.max(peak, running.add(message.subject).size);
        if (message.seq % 23 === 0) {
          worker.pause();
          setImmediate(() => worker.resume());
        }
        await sleep(message.seq % 3);
        running.delete(message.subject);
        if (message.seq % 7 === 0 && attempt < 3) fail();
        done.push(message.string());
      },
      { concurrency: 4, prefetch: 20, key: bySubject, backoff: [2] },
    );
    expect((await t.finished()).delivered.consumer_seq).toBe(400);
    const grouped = (list: string[]) => list.toSorted((a, b) => a[0].localeCompare(b[0]));
    expect(grouped(done)).toEqual(grouped(payloads));
    expect({ overlaps, peak }).toEqual({ overlaps: 0, peak: 4 });
  });

  test("retries in place beyond ack_wait, while other keys use its place", async () => {
    const t = await setup(server.url, { ackWait: 1500 });
    await t.publish("a1", "a2", "b1", "b2");
    const runs: string[] = [];
    await t.consumer.process(
      (message, { attempt }) => {
        runs.push(`${message.string()}#${attempt}`);
        if (message.seq === 1 && attempt === 1) fail();
      },
      { key: bySubject, backoff: [2500] },
    );
    expect((await t.finished()).delivered.consumer_seq).toBe(4);
    expect(runs).toEqual(["a1#1", "b1#1", "b2#1", "a1#2", "a2#1"]);
  });

  test.each([
    [2, ["a1", "b1", "ended", "a1", "a2"]],
    [1, ["a1", "b1", "ended", "a2"]],
  ])("is held until a handler that timed out has ended (maxAttempts %i)", async (maxAttempts, expected) => {
    const t = await setup(server.url);
    await t.publish("a1", "a2", "b1");
    const gate = deferred<void>();
    const runs: string[] = [];
    await t.consumer.process((message) => runs.push(message.string()) === 1 && gate, {
      key: bySubject,
      timeout: 20,
      backoff: [0],
      maxAttempts,
    });
    await until(async () => runs.includes("b1") && (await t.info()).num_ack_pending === maxAttempts);
    runs.push("ended");
    gate.resolve();
    await t.finished();
    expect(runs).toEqual(expected);
  });

  test("function that throws, or gives an object, fails that message only", async () => {
    const t = await setup(server.url);
    await t.publish("not json", "{}", "7", "null");
    const seen: string[] = [];
    await t.consumer.process((message) => void seen.push(message.string()), {
      key: (message) => message.json(),
      maxAttempts: 2,
      backoff: [1],
      deadLetter: t.deadLetter,
    });
    await t.finished();
    expect(seen).toEqual(["7", "null"]);
    expect((await t.dead()).map((letter) => letter.string()).sort()).toEqual(["not json", "{}"]);
  });
});
