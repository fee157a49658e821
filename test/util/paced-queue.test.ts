import { expect, test, vi } from "vitest";
import { PacedQueue, type QueueOwner } from "../../lib/util/paced-queue.js";
import { collect, failure } from "../conformance/clients.js";

type Item = { n: number };

function queueOf(count: number, owner: Partial<QueueOwner<Item>> = {}) {
  const finished: number[] = [];
  const onEnd = vi.fn();
  const queue = new PacedQueue<Item>({ onFinished: ({ n }) => finished.push(n), onEnd, ...owner });
  for (let n = 0; n < count; n++) queue.push({ n });
  return { queue, finished, onEnd };
}

const read = (queue: PacedQueue<Item>) => collect(queue, ({ n }) => n);

test("hands over every item in order, also those that come while it compacts", async () => {
  const { queue, finished, onEnd } = queueOf(10_000);
  const seen = await collect(queue, ({ n }) => {
    if (n < 10_000) queue.push({ n: n + 10_000 });
    else queue.end();
    return n;
  });
  expect(seen).toEqual(Array.from({ length: 20_000 }, (_, n) => n));
  expect(finished).toEqual(seen);
  expect([queue.handed, queue.length, queue.state, onEnd.mock.calls]).toEqual([
    20_000,
    0,
    "over",
    [[[], undefined]],
  ]);
});

test("an item is finished when the reader comes back, not before", async () => {
  const onStart = vi.fn();
  const { queue, finished } = queueOf(2, { onStart });
  const reader = queue[Symbol.asyncIterator]();
  expect(onStart).not.toHaveBeenCalled();
  await reader.next();
  expect([finished, queue.length, queue.state]).toEqual([[], 1, "reading"]);
  await reader.next();
  expect([finished, onStart.mock.calls.length]).toEqual([[0], 1]);
});

test("calls of next() that overlap are served in order", async () => {
  const { queue } = queueOf(0);
  const reader = queue[Symbol.asyncIterator]();
  const results = Promise.all([reader.next(), reader.next(), reader.next(), reader.next()]);
  queue.push({ n: 0 });
  queue.push({ n: 1 });
  queue.end();
  expect((await results).map(({ value, done }) => value?.n ?? done)).toEqual([0, 1, true, true]);
});

test("an error comes after what waits, once, and nothing is taken after the end", async () => {
  const { queue, finished } = queueOf(2);
  const error = new Error("first");
  queue.end(error);
  queue.end(new Error("second"));
  queue.push({ n: 2 });
  const reader = queue[Symbol.asyncIterator]();
  expect(await failure(collect(reader))).toBe(error);
  expect([finished, (await reader.next()).done]).toEqual([[0, 1], true]);
});

test("an action runs when the reader reaches it", async () => {
  const { queue, finished } = queueOf(1);
  const action = vi.fn(() => [...finished]);
  queue.pushAction(action);
  queue.push({ n: 1 });
  queue.pushAction(() => queue.end());
  expect([action.mock.calls.length, queue.length]).toEqual([0, 2]);
  expect(await read(queue)).toEqual([0, 1]);
  expect(action.mock.results).toEqual([{ type: "return", value: [0] }]);
});

test("break gives the unread items to the owner, and leaves the current one unfinished", async () => {
  const { queue, finished, onEnd } = queueOf(4);
  for await (const { n } of queue) if (n === 1) break;
  expect([finished, onEnd.mock.calls, queue.length]).toEqual([[0], [[[{ n: 2 }, { n: 3 }], { n: 1 }]], 0]);
});

test("return() releases a next() that waits", async () => {
  const { queue, onEnd } = queueOf(0);
  const reader = queue[Symbol.asyncIterator]();
  const waiting = reader.next();
  await reader.return!();
  await reader.return!();
  expect([(await waiting).done, onEnd.mock.calls.length]).toEqual([true, 1]);
});

test("an item that is not admitted is skipped, and counts as finished", async () => {
  const { queue, finished } = queueOf(5, { admits: ({ n }) => n % 2 === 1 });
  queue.end();
  expect([await read(queue), finished, queue.handed]).toEqual([[1, 3], [0, 1, 2, 3, 4], 2]);
});

test("clear() returns what waits, and the queue goes on", async () => {
  const { queue } = queueOf(2);
  expect(queue.clear()).toEqual([{ n: 0 }, { n: 1 }]);
  queue.push({ n: 2 });
  queue.end();
  expect(await read(queue)).toEqual([2]);
});

test("a second reader is refused, and cannot end the first", async () => {
  const { queue } = queueOf(1);
  const first = read(queue);
  expect((await failure(read(queue))).name).toBe("InvalidOperationError");
  await queue[Symbol.asyncIterator]().return!();
  queue.push({ n: 1 });
  queue.end();
  expect(await first).toEqual([0, 1]);
});
