import { describe, expect, test } from "vitest";
import { DeliveryScheduler } from "../../lib/util/time-budget.js";

/** An event loop on a clock that moves only by the work done in it, and one consumer for each budget. */
function simulate(costs: number[]) {
  let now = 0;
  let immediates: (() => void)[] = [];
  const scheduler = new DeliveryScheduler({
    now: () => now,
    afterPass: (callback) => immediates.push(callback),
    afterPromises: (callback) => callback(),
  });
  const consumers = costs.map((cost, index) => {
    const budget = index === 0 ? scheduler.callbacks : scheduler.iterators;
    const consumer = {
      waiting: 0,
      handled: 0,
      deferred: false,
      deliver() {
        for (consumer.deferred = false; consumer.waiting > 0; consumer.waiting--, consumer.handled++) {
          consumer.deferred = !budget.allows();
          if (consumer.deferred) return budget.defer(consumer.deliver);
          now += cost;
        }
        budget.pause();
      },
    };
    return consumer;
  });
  let passesAskedFor = 0;
  /** One pass. Returns the time that delivery took in it. */
  const pass = (other: number) => {
    const started = (now += other);
    for (const consumer of consumers) if (!consumer.deferred) consumer.deliver();
    const due = immediates;
    immediates = [];
    if (due.length > 0) passesAskedFor++;
    for (const callback of due) callback();
    return now - started;
  };
  return { consumers, consumer: consumers[0], pass, now: () => now, passesAskedFor: () => passesAskedFor };
}

const HANDLERS = [0.0005, 0.02, 1, 30];
const QUIET = 0.01;

describe("progress", () => {
  const cases = HANDLERS.flatMap((handler) => [0.05, 1, 5, 19].map((other) => [handler, other]));

  test.each(cases)(
    "a backlog of %d ms handlers gets four fifths of a loop with %d ms of other work",
    (handler, other) => {
      const { consumer, pass, now } = simulate([handler]);
      consumer.waiting = Infinity;
      while (now() < 500) pass(other);
      const [since, before] = [now(), consumer.handled];
      while (now() < since + 2000) pass(other);
      expect(((consumer.handled - before) * handler) / (now() - since)).toBeGreaterThan(0.8);
    },
  );

  test("so it does where the other work comes in bursts, with quiet passes between", () => {
    const { consumer, pass, now } = simulate([0.02]);
    consumer.waiting = Infinity;
    for (let passes = 0; passes < 600; passes++) pass(passes % 10 === 0 ? 20 : QUIET);
    expect((consumer.handled * 0.02) / now()).toBeGreaterThan(0.8);
  });

  test.each([0.1, 0.5, 0.8])("messages that need %d of a busy thread do not pile up", (share) => {
    const { consumer, pass, now } = simulate([0.02]);
    const offered = () => Math.floor((now() * share) / 0.02);
    for (let passes = 0; passes < 100; passes++) {
      consumer.waiting = offered() - consumer.handled;
      pass(20);
      if (passes > 50) expect(consumer.waiting).toBe(0);
    }
  });

  test("a prefetch is handled in the pass in which it arrives, also if some passes have none", () => {
    const { consumer, pass } = simulate([0.02]);
    for (let passes = 0; passes < 60; passes++) {
      if (passes % 3 !== 0) consumer.waiting += 100;
      pass(20);
      if (passes > 10) expect(consumer.waiting).toBe(0);
    }
  });

  test("neither budget starves the other", () => {
    const { consumers, pass } = simulate([1, 1]);
    for (const consumer of consumers) consumer.waiting = Infinity;
    for (let passes = 0; passes < 100; passes++) pass(QUIET);
    for (const { handled } of consumers) expect(handled).toBeGreaterThanOrEqual(100);
  });
});

describe("yielding", () => {
  function draining(handler: number) {
    const loop = simulate([handler]);
    loop.consumer.waiting = Infinity;
    const longest = (passes: number, other: number) =>
      Math.max(...Array.from({ length: passes }, () => loop.pass(other)));
    return { ...loop, longest };
  }

  test.each(HANDLERS)(
    "on a quiet loop, %d ms handlers take 0.5 ms of each pass, and one message more",
    (handler) => {
      const { longest } = draining(handler);
      expect(longest(1, QUIET)).toBeLessThanOrEqual(1.5 + 3 * handler);
      expect(longest(200, QUIET)).toBeLessThanOrEqual(0.6 + handler);
    },
  );

  test.each([20, 200, 5000])(
    "after %d ms of other work, delivery holds the loop for 100 ms at most",
    (other) => {
      for (const costs of [[0.02], [1], [1, 1]]) {
        const { consumers, pass } = simulate(costs);
        for (const consumer of consumers) consumer.waiting = Infinity;
        for (let passes = 0; passes < 30; passes++)
          expect(pass(other)).toBeLessThanOrEqual(100 + 2 * costs[0]);
      }
    },
  );

  test.each([4, 300])("one stall of %d ms does not lengthen that", (stall) => {
    const { longest } = draining(0.02);
    longest(10, QUIET);
    expect(Math.max(longest(1, stall), longest(200, QUIET))).toBeLessThan(0.6);
  });

  test("nor if the last backlog, long ago, ended in another", () => {
    const { consumer, longest, pass } = draining(0.02);
    longest(10, QUIET);
    consumer.waiting = 0;
    pass(QUIET);
    pass(100);
    pass(60_000);
    consumer.waiting = Infinity;
    longest(3, QUIET);
    expect(Math.max(longest(1, 10), longest(200, QUIET))).toBeLessThan(0.6);
  });

  test("nor do occasional short ones", () => {
    const { longest } = draining(0.02);
    longest(10, QUIET);
    for (let stalls = 0; stalls < 20; stalls++) {
      expect(Math.max(longest(1, 4), longest(60, QUIET))).toBeLessThan(0.6);
    }
  });

  test("the short passes return as soon as the other work ends", () => {
    const { longest } = draining(0.02);
    expect(longest(10, 20)).toBeGreaterThan(90);
    expect(longest(100, QUIET)).toBeLessThan(0.6);
  });

  test("time that the loop slept between messages is no other work", () => {
    const { consumer, pass } = simulate([0.02]);
    for (let messages = 0; messages < 500; messages++) {
      consumer.waiting = 1;
      pass(100);
      pass(QUIET); // A pending immediate keeps the loop from sleeping.
    }
    consumer.waiting = Infinity;
    expect(Math.max(pass(QUIET), pass(QUIET), pass(QUIET))).toBeLessThan(1.5);
  });

  test("sparse messages cost next to no passes of their own", () => {
    const { consumer, pass, passesAskedFor } = simulate([0.002]);
    for (let messages = 0; messages < 1000; messages++) {
      consumer.waiting = 1;
      pass(1);
    }
    expect([consumer.handled, passesAskedFor() <= 10]).toEqual([1000, true]);
  });
});
