// The sizes that a window and the byte budget choose, on a clock of their own.
import { afterEach, beforeEach, describe, expect, test, vi } from "vitest";
import { AckRoom } from "../../../lib/client/jetstream/consumer/ack-room.js";
import { BudgetShare, ByteBudget, Traffic } from "../../../lib/client/jetstream/consumer/byte-budget.js";
import { Credit } from "../../../lib/client/jetstream/consumer/credit.js";
import { Window } from "../../../lib/client/jetstream/consumer/window.js";

const MIB = 2 ** 20;

beforeEach(() => void vi.useFakeTimers({ toFake: ["performance", "setTimeout"] }));
afterEach(() => void vi.useRealTimers());

/** A reader of an endless backlog, which handles all that it asked for in each round trip. */
function reader({
  config,
  settings,
  ordered,
  size = 200,
  guarded = true,
  settles = true,
  ...server
}: any = {}) {
  const origin = { settled: 0 };
  const info = () => ({
    config: { ack_policy: "explicit", max_ack_pending: 1000, ...config },
    num_ack_pending: (server.others ?? 0) + sequence - origin.settled,
    num_redelivered: server.redelivered ?? 0,
  });
  let sequence = 0;
  const consumer: any = {
    cached: info(),
    cachedAt: performance.now(),
    cursor: ordered,
    probe: async () => info(),
  };
  const credit = new Credit({ messages: 0, bytes: 0 }, { messages: 0, bytes: 0 });
  const room = new AckRoom(consumer, origin, 0, true);
  const window = new Window(
    { floor: 100, least: 1, minimum: 0, keptAlive: true, ...settings },
    credit,
    consumer,
    room,
  );
  async function run(rounds: number, roundTrip = 20) {
    for (let round = 0; round < rounds; round++) {
      window.resize(size, guarded);
      const { messages } = credit.draw()!;
      window.meter.onPull(0);
      await vi.advanceTimersByTimeAsync(roundTrip);
      for (let n = 0; n < messages; n++) {
        window.meter.onArrival(++sequence, 1);
        room.onArrival(false);
        credit.arrive(0);
      }
      if (settles) origin.settled += messages;
      window.meter.onHandled(messages);
      credit.release(messages, 0);
    }
    return window.size;
  }
  return { run, window, server };
}

describe("the window of a quick reader", () => {
  test.each([
    ["four fifths of max_ack_pending", {}, 800],
    ["the same from a worker's floor of one", { settings: { floor: 1 } }, 800],
    ["what others leave of that", { others: 500 }, 300],
    ["100, however much others hold", { others: 990 }, 100],
    ["4,096 without max_ack_pending", { config: { max_ack_pending: -1 } }, 4096],
    ["4,096 on an ordered consumer", { ordered: {} }, 4096],
    ["16 MiB", { size: 32_768 }, 512],
    ["the user's own number", { settings: { fixed: 37 } }, 37],
    ["100 without acks", { config: { ack_policy: "none" } }, 100],
    ["100 under cumulative acks", { config: { ack_policy: "all" } }, 100],
    ["100 without keep-alive", { settings: { keptAlive: false } }, 100],
    ["100 without a guard", { guarded: false }, 100],
    ["100 while the user has yet to settle", { settles: false }, 100],
    ["100 under a max_deliver of 2", { config: { max_deliver: 2 } }, 100],
    ["800 under a max_deliver of 3", { config: { max_deliver: 3 }, redelivered: 100 }, 800],
    ["100 in a crash loop", { config: { max_deliver: 3 }, redelivered: 101 }, 100],
  ])("settles at %s", async (_, setup, size) => {
    expect(await reader(setup).run(25)).toBe(size);
  });

  test("grows behind a round trip that is longer than the shortest span", async () => {
    expect(await reader().run(15, 200)).toBe(800);
  });

  test("follows what others come to hold, and what they free", async () => {
    const { run, window, server } = reader();
    await run(25);
    server.others = 600;
    expect([await run(60), window.capacity()]).toEqual([200, 400]);
    server.others = 0;
    expect([await run(60), window.capacity()]).toEqual([800, 1000]);
  });

  test("falls back to its floor when the reader slows down", async () => {
    const { run } = reader();
    await run(25);
    expect(await run(3, 5000)).toBe(100);
  });
});

describe("the byte budget", () => {
  /** A consumer that has had a message, and asks for as many more as it may. */
  function pulling(budget: ByteBudget, size: number, pending: number) {
    const share = new BudgetShare(budget, new Traffic());
    share.onArrival(size, pending, false);
    const requested = Math.min(4096, share.maxRequested());
    share.setRequested(requested);
    return { share, requested };
  }

  test("keeps twenty backlogs of 1 MiB messages below what cuts a connection, and stops none", () => {
    const budget = new ByteBudget();
    const counts = Array.from({ length: 20 }, () => pulling(budget, MIB, 1).requested);
    expect(Math.min(...counts)).toBe(1);
    expect(counts.reduce((sum, count) => sum + count)).toBeLessThan(48);
  });

  test("is not touched by thousands of idle consumers, nor by those that have left", () => {
    const budget = new ByteBudget();
    for (let count = 0; count < 3000; count++)
      expect(pulling(budget, 20_000, 0).requested).toBeGreaterThan(100);
    for (let count = 0; count < 10; count++) pulling(budget, MIB, 1).share.leave();
    expect(pulling(budget, MIB, 1).requested).toBe(pulling(new ByteBudget(), MIB, 1).requested);
  });

  test("asks for one message after a trip, whatever small ones were still on their way", () => {
    const { share } = pulling(new ByteBudget(), 100, 1);
    share.onTripped();
    share.onArrival(100, 1, false);
    expect(share.maxRequested()).toBe(1);
    share.onPull();
    share.onArrival(MIB, 1, false);
    expect(share.maxRequested()).toBe(14);
  });
});
