// Random stops, restarts, pauses, slow handlers, outages and poison. Only poison is given up, and keys keep their order.
// MODEL_SEEDS=200 runs more seeds.
import { setTimeout as sleep } from "node:timers/promises";
import fc from "fast-check";
import { jetstream, nanos } from "nats-native";
import { describe, expect, test } from "vitest";
import { scoped, serverIsAtLeast, startCluster, startServer } from "../../support/index.js";
import { range, setup } from "./setup.js";

const [server, cluster] = await Promise.all([startServer(), startCluster()]);
const SEEDS = range(Number(process.env.MODEL_SEEDS ?? 3));
const MAX_ATTEMPTS = 3;
const hasPins = await serverIsAtLeast("2.11");

const message = fc.record({
  key: fc.constantFrom("a", "b", "c"),
  // How often it fails before it passes. Poison never does.
  failures: fc.oneof(
    { arbitrary: fc.constant(0), weight: 12 },
    fc.constantFrom(1, MAX_ATTEMPTS - 1, Infinity),
  ),
  slow: fc.oneof({ arbitrary: fc.constant(0), weight: 6 }, fc.integer({ min: 1, max: 25 })),
});
const step = fc.record({
  action: fc.constantFrom("restart", "restart", "abort", "abort", "pause", "outage", "recovery"),
  after: fc.nat(25),
});
const plan = fc.record({
  messages: fc.array(message, { minLength: 120, maxLength: 120 }),
  // Where three bad messages follow each other.
  run: fc.nat(117),
  steps: fc.array(step, { minLength: 30, maxLength: 30 }),
});

/** `work` resolves with false during an outage, and throws for a message that fails. */
const FORMS = {
  worker: (t, work, options) => startWorker(t, "process", work, { ...options, concurrency: 3 }),
  "keyed worker": (t, work, options) =>
    startWorker(t, "process", work, { ...options, concurrency: 3, key: ({ subject }) => subject }),
  "batch worker": (t, work, options) =>
    startWorker(t, "processBatch", work, { ...options, size: 8, wait: 2 }),
  async receiver({ nc }, work, { deadLetter, maxAttempts, stream }) {
    const receiver = await jetstream(nc).receiver(stream, "work", {
      deadLetter,
      maxAttempts,
      maxBatchSize: 8,
      maxBatchWait: 2,
    });
    const closed = new AbortController();
    void (async () => {
      for await (const batch of receiver) {
        await work(batch, closed.signal)
          .then(
            (stored) => (stored ? receiver.acknowledgeAndResume() : receiver.retryLater(3)),
            (error) => receiver.nakAndResume(1, error),
          )
          .catch(() => undefined);
      }
    })();
    return { stop: (options) => receiver.close(options).then(() => closed.abort()), pause() {}, resume() {} };
  },
};

function startWorker({ consumer }, method, work, { stream: _, ...options }) {
  const handler = async (input, { signal, retryLater }) =>
    (await work([input].flat(), signal)) || retryLater(3);
  return consumer[method](handler, { ...options, backoff: [1], onError() {} });
}

const isOrdered = (form: string) => form.includes(" ");
const cases = Object.keys(FORMS).flatMap((form) =>
  (isOrdered(form) && hasPins ? [false, true] : [false]).flatMap((pinned) =>
    [1, 3].map((replicas) => ({ form, pinned, replicas })),
  ),
);

describe.concurrent.each(cases)(
  "a $form (standbys: $pinned, replicas: $replicas)",
  ({ form, pinned, replicas }) => {
    const urls = replicas === 1 ? [server.url] : cluster.urls;
    test.each(SEEDS.slice(0, Math.ceil(SEEDS.length / replicas)))("seed %i", (seed) =>
      scoped(async () => {
        const [{ messages, run, steps }] = fc.sample(plan, { seed, numRuns: 1, unbiased: true });
        for (const each of messages.slice(run, run + 3)) each.failures = Infinity;
        const pins = {
          priority_policy: "pinned_client",
          priority_groups: ["g"],
          priority_timeout: nanos(120_000),
        };
        const t = await setup(urls[0], pinned ? pins : {}, {}, { num_replicas: replicas });
        await t.publish(...messages.map(({ key }, index) => `${key}${index}`));

        let up = true;
        const failures = messages.map((each) => each.failures);
        const done: number[] = [];
        async function work(batch, signal: AbortSignal) {
          const indexes = batch.map((each) => Number(each.string().slice(1)));
          const slow = Math.max(...indexes.map((index) => messages[index].slow));
          if (slow) await sleep(slow);
          signal.throwIfAborted();
          if (!up) return false;
          const bad = indexes.find((index) => failures[index] > 0);
          if (bad !== undefined) throw new Error(`${bad} has ${failures[bad]--} failures left`);
          return done.push(...indexes) > 0;
        }
        const options = {
          stream: t.stream,
          deadLetter: t.deadLetter,
          maxAttempts: MAX_ATTEMPTS,
          ...(pinned && { group: "g" }),
        };
        let started = 0;
        const start = async () =>
          FORMS[form](await t.join({ servers: urls[started++ % replicas] }), work, options);

        const fleet = [await start(), ...(pinned ? [await start(), await start()] : [])];
        for (const { action, after } of steps) {
          await sleep(after);
          if (action === "outage" || action === "recovery") {
            up = action === "recovery";
          } else if (action === "pause") {
            fleet[0].pause();
            await sleep(after);
            fleet[0].resume();
          } else {
            await fleet.shift().stop({ timeout: action === "abort" ? 0 : 500 });
            fleet.push(await start());
          }
        }
        up = true;
        await t.finished();

        const indexes = range(messages.length);
        const poison = indexes.filter((index) => messages[index].failures === Infinity);
        const letters = (await t.dead()).map((letter) => Number(letter.string().slice(1)));
        expect(letters.sort((a, b) => a - b)).toEqual(poison);
        const healthy = indexes.filter((index) => !poison.includes(index));
        const rank =
          { "keyed worker": (index) => messages[index].key.charCodeAt(0), "batch worker": () => 0 }[form] ??
          Number;
        const grouped = (list: number[]) => list.toSorted((a, b) => rank(a) - rank(b));
        // A receiver that is closed between storing a batch and acking it gets that again.
        expect(grouped(form === "receiver" ? [...new Set(done)] : done)).toEqual(grouped(healthy));
      }),
    );
  },
);
