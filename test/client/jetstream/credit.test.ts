import fc from "fast-check";
import { expect, test } from "vitest";
import { type Amount, Credit } from "../../../lib/client/jetstream/consumer/credit.js";

const seeded = { seed: 20260101, numRuns: 400 };

/** A credit, a server that serves its requests as nats-server does, and a user. */
class World {
  readonly credit: Credit;
  readonly requests: Amount[] = [];
  readonly held: number[] = [];
  done = 0;

  constructor(
    readonly limit: Amount,
    share: number,
    readonly stream: number[],
  ) {
    const threshold = {
      messages: Math.floor(limit.messages * share),
      bytes: Math.floor(limit.bytes * share),
    };
    this.credit = new Credit(limit, threshold);
    this.refill();
  }

  refill() {
    const amount = this.credit.draw();
    if (!amount) return;
    expect(amount.messages).toBeGreaterThan(0);
    expect(amount.bytes > 0).toBe(this.limit.bytes > 0);
    this.requests.push(amount);
  }

  serve() {
    const [request] = this.requests;
    const [size] = this.stream;
    if (!request || size === undefined) return;
    if (this.limit.bytes > 0 && size > request.bytes) {
      this.credit.waitForRoom(request.bytes);
      return this.expire();
    }
    this.held.push(this.stream.shift()!);
    this.credit.arrive(size);
    request.messages--;
    if (this.limit.bytes > 0) request.bytes -= size;
    // Bytes that run out exactly end a request without a status.
    if (this.limit.bytes > 0 && request.bytes === 0) this.requests.shift();
    else if (request.messages === 0) this.expire();
  }

  expire() {
    const request = this.requests.shift();
    if (request) this.credit.cancel(request.messages, request.bytes);
    this.refill();
  }

  finish() {
    const size = this.held.shift();
    if (size === undefined) return;
    this.done++;
    this.credit.release(1, size);
    this.refill();
  }

  disconnect() {
    this.requests.length = 0;
    this.credit.forget();
    this.refill();
  }
}

const worlds = fc
  .tuple(
    fc.record({ messages: fc.integer({ min: 1, max: 12 }), bytes: fc.constantFrom(0, 10, 24, 60) }),
    fc.constantFrom(0, 0.5, 0.75, 1),
    fc.array(fc.integer({ min: 1, max: 10 }), { maxLength: 60, size: "max" }),
  )
  .map((given) => () => new World(given[0], given[1], [...given[2]]));
const steps = fc.array(
  fc.constantFrom("serve", "serve", "serve", "finish", "finish", "expire", "disconnect"),
  {
    maxLength: 150,
    size: "max",
  },
);
const sum = (numbers: number[]) => numbers.reduce((total, each) => total + each, 0);

test("what is held and what the server may still send never exceed the limit", () => {
  const property = fc.property(worlds, steps, (make, order) => {
    const world = make();
    const { limit, held, requests } = world;
    return order.every((step) => {
      world[step]();
      const messages = held.length + sum(requests.map((request) => request.messages));
      const bytes = sum(held) + sum(requests.map((request) => request.bytes));
      return messages <= limit.messages && (limit.bytes === 0 || bytes <= limit.bytes);
    });
  });
  fc.assert(property, seeded);
});

test("after any history the rest of the stream arrives, without a request having to expire", () => {
  const property = fc.property(worlds, steps, (make, order) => {
    const world = make();
    const total = world.stream.length;
    for (const step of order) world[step]();
    for (let round = 0; round < total * 20 && world.done < total; round++) {
      world.serve();
      world.finish();
    }
    return world.done === total;
  });
  fc.assert(property, seeded);
});

test("asks for nothing above the threshold, and for all that is free at it", () => {
  const credit = new Credit({ messages: 10, bytes: 0 }, { messages: 7, bytes: 0 });
  expect(credit.draw()).toEqual({ messages: 10, bytes: 0 });
  const draws = [1, 2, 3].map(() => (credit.arrive(0), credit.release(1, 0), credit.draw()));
  expect(draws).toEqual([undefined, undefined, { messages: 3, bytes: 0 }]);
});
