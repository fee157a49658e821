// Windows against a model of the server and the network, on a clock of its own.
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { ByteBudget } from "../../../lib/client/jetstream/consumer/byte-budget.js";
import { WindowCredit } from "../../../lib/client/jetstream/consumer/window-credit.js";
import { SHORT_PULL_MS } from "../../../lib/client/jetstream/consumer/withdrawal.js";

const MIB = 2 ** 20;
const explicit = { ack_policy: "explicit", max_ack_pending: 1000 };

/** One connection. Time moves in steps of a millisecond. */
class Network {
  now = 0;
  readonly budget = new ByteBudget();
  readonly readers: Reader[] = [];
  /** Bytes that the server has sent and the client has not had. */
  onTheWay = 0;
  mostOnTheWay = 0;
  private readonly events = new Map<number, (() => void)[]>();

  constructor(readonly roundTrip: number) {}

  send(action: () => void, after = 0) {
    const at = this.now + after + Math.ceil(this.roundTrip / 2);
    if (!this.events.has(at)) this.events.set(at, []);
    this.events.get(at)!.push(action);
  }

  async run(milliseconds: number) {
    for (const end = this.now + milliseconds; this.now < end;) {
      this.now++;
      for (const action of this.events.get(this.now) ?? []) action();
      this.events.delete(this.now);
      for (const reader of this.readers) reader.work();
      await null;
    }
  }
}

class Reader {
  readonly credit: WindowCredit;
  /** Messages that it handles in a millisecond. */
  pace = 1000;
  handled = 0;
  most = 0;
  mostBytes = 0;
  unsettled = 0;
  private next = 0;
  private generation = 0;
  private effort = 0;

  constructor(
    readonly network: Network,
    readonly setup: any = {},
  ) {
    const { config = explicit, ordered = false, settings } = setup;
    this.credit = new WindowCredit(
      { floor: 100, fixed: undefined, minimum: 0, keptAlive: true, ...settings },
      {
        stream: `S${network.readers.push(this)}`,
        ordered,
        budget: network.budget,
        config: () => config,
        maxPayload: () => MIB,
        unsettled: () => this.unsettled,
        now: () => network.now,
        wake: () => this.refill(),
      },
    );
    this.refill();
  }

  work() {
    this.effort = Math.min(this.effort + this.pace, Math.max(1, this.pace));
    for (; this.effort >= 1 && this.credit.held.messages > 0; this.effort--) {
      this.handled++;
      if (this.setup.neverSettles) this.unsettled++;
      this.credit.release(1);
      this.refill();
    }
  }

  private refill() {
    const { credit, network } = this;
    const idle = credit.requested.messages === 0;
    const amount = credit.draw();
    if (!amount) return;
    if (idle) this.generation++;
    const { generation } = this;
    const expires = credit.short ? SHORT_PULL_MS : 30_000;
    this.most = Math.max(this.most, credit.requested.messages + credit.held.messages);
    network.send(() => this.serve(amount, expires, generation));
  }

  /** The server's side of one pull. */
  private serve({ messages, bytes }, expires: number, generation: number) {
    const { credit, network } = this;
    const { count = Infinity, sizeOf = () => 200, deliveries = { sequence: 0 } } = this.setup;
    this.setup.deliveries = deliveries;
    let left = bytes || Infinity;
    for (; messages > 0 && this.next < count && sizeOf(this.next) <= left; messages--) {
      const size = sizeOf(this.next++);
      const [sequence, pending] = [++deliveries.sequence, count - this.next];
      left -= size;
      network.mostOnTheWay = Math.max(network.mostOnTheWay, (network.onTheWay += size));
      network.send(() => {
        network.onTheWay -= size;
        credit.arrive(size, sequence, pending);
        this.mostBytes = Math.max(this.mostBytes, credit.held.bytes);
        if (credit.requested.messages === 0) this.refill();
      });
    }
    // A pull whose bytes run out exactly gets no status, and one that finds nothing stays open until it expires.
    if (!bytes || left === 0) return;
    const open = messages > 0 && this.next === count;
    const end = () => {
      if (generation !== this.generation) return;
      credit.cancel(messages, left);
      if (messages > 0 && !open) credit.waitForRoom(left);
      this.refill();
    };
    network.send(end, open ? expires : 0);
  }
}

/** Messages a second in the second half of its first second. */
async function rate(roundTrip: number, setup: object) {
  const network = new Network(roundTrip);
  const reader = new Reader(network, setup);
  await network.run(500);
  const before = reader.handled;
  await network.run(500);
  return 2 * (reader.handled - before);
}

describe("a quick reader", () => {
  test.each([2, 20, 60])(
    "behind %i ms gets many times the rate of a fixed 100 within half a second",
    async (ms) => {
      const fixed = await rate(ms, { settings: { fixed: 100 } });
      expect(await rate(ms, {})).toBeGreaterThan(7 * fixed);
      expect(await rate(ms, { ordered: true })).toBeGreaterThan(7 * fixed);
    },
  );

  test("grows from a worker's floor of one", async () => {
    const fixed = await rate(20, { settings: { fixed: 100 } });
    expect(await rate(20, { settings: { floor: 1, minimum: 1 } })).toBeGreaterThan(7 * fixed);
  });

  test("grows behind a round trip that is longer than the shortest span", async () => {
    const network = new Network(200);
    const reader = new Reader(network);
    await network.run(3000);
    expect(reader.most).toBe(800);
  });

  test.each([
    ["no acks", { config: { ack_policy: "none" } }, 100],
    ["cumulative acks", { config: { ...explicit, ack_policy: "all" } }, 100],
    ["max_deliver", { config: { ...explicit, max_deliver: 5 } }, 100],
    ["no keep-alive", { settings: { keptAlive: false } }, 100],
    ["a user that has yet to settle", { neverSettles: true }, 100],
    ["the user's own number", { settings: { fixed: 37, floor: 1 } }, 37],
    ["max_ack_pending", {}, 800],
    ["no max_ack_pending", { config: { ...explicit, max_ack_pending: -1 } }, 4096],
  ])("is bounded by %s", async (_, setup, most) => {
    const network = new Network(4);
    const reader = new Reader(network, setup);
    await network.run(500);
    expect(reader.most).toBe(most);
  });

  test("leaves a fifth of max_ack_pending free, together with the others on its consumer", async () => {
    const network = new Network(10);
    const deliveries = { sequence: 0 };
    const readers = [1, 2, 3].map(() => new Reader(network, { deliveries }));
    await network.run(2000);
    const sizes = readers.map(({ credit }) => credit.size);
    expect(Math.min(...sizes)).toBeGreaterThanOrEqual(100);
    expect(sizes[0] + sizes[1] + sizes[2]).toBeGreaterThan(600);
    expect(sizes[0] + sizes[1] + sizes[2]).toBeLessThan(900);
  });
});

test("a slow reader stays at its floor, and one that slows down asks for no more until it is back there", async () => {
  const network = new Network(20);
  const [slow, slowing] = [new Reader(network), new Reader(network)];
  slow.pace = 0.5;
  await network.run(500);
  slowing.pace = 0.5;
  await network.run(500);
  expect(slowing.credit.surplus()).toBeGreaterThan(0);
  await network.run(2500);
  expect([slow.most, slowing.most, slowing.credit.size, slowing.credit.grown]).toEqual([
    100,
    800,
    100,
    false,
  ]);
});

test("a grown window stops at its bytes when messages become large", async () => {
  const network = new Network(20);
  const reader = new Reader(network, { ordered: true, sizeOf: (n) => (n < 20_000 ? 200 : 100_000) });
  for (; reader.handled < 19_000;) await network.run(1);
  reader.pace = 2;
  await network.run(2000);
  expect(reader.handled).toBeGreaterThan(21_000);
  expect(reader.mostBytes).toBeLessThan(46 * MIB);
});

test("any mix of sizes and consumers all arrives, with less than half of max_pending on its way", async () => {
  const size = fc.oneof(
    fc.integer({ min: 50, max: 2000 }),
    fc.integer({ min: 50, max: MIB }),
    fc.constant(MIB),
  );
  const run = fc.tuple(fc.integer({ min: 1, max: 150 }), size);
  const consumers = fc.array(fc.array(run, { maxLength: 3 }), { minLength: 1, maxLength: 100, size: "max" });
  const property = fc.asyncProperty(consumers, async (streams) => {
    const network = new Network(2);
    const readers = streams.map((runs) => {
      const sizes = runs.flatMap(([count, bytes]) => Array(count).fill(bytes));
      return new Reader(network, { count: sizes.length, sizeOf: (n) => sizes[n] });
    });
    const unfinished = () => readers.filter(({ handled, setup }) => handled < setup.count).length;
    while (unfinished() > 0 && network.now < 10_000) await network.run(20);
    expect(unfinished()).toBe(0);
    expect(network.mostOnTheWay).toBeLessThan(32 * MIB);
  });
  await fc.assert(property, { seed: 20260101, numRuns: 25, endOnFailure: true });
});

test("thousands of idle consumers leave room for a busy one", async () => {
  const network = new Network(20);
  for (let count = 0; count < 3000; count++) new Reader(network, { count: 0 });
  network.readers.length = 0;
  const [small, large] = [new Reader(network), new Reader(network, { sizeOf: () => MIB })];
  await network.run(1000);
  expect(small.handled).toBeGreaterThan(20_000);
  expect(large.handled).toBeGreaterThan(100);
});
