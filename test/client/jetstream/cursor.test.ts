import { DeliverPolicy } from "@nats-io/jetstream";
import fc from "fast-check";
import { expect, test } from "vitest";
import { nanosOf } from "../../../lib/client/jetstream/time.js";
import { OrderedCursor } from "../../../lib/client/jetstream/consumer/cursor.js";

const created = "2026-01-01T00:00:10Z";
const cursorFor = (config: object) => new OrderedCursor({ config: config as any, created });

test("whatever is lost, repeated or rewound, the user gets each message once and in order", () => {
  const streams = fc.uniqueArray(fc.integer({ min: 1, max: 99 }), { maxLength: 40, size: "max" });
  const faults = fc.array(fc.constantFrom("none", "none", "none", "lose", "repeat", "rewind", "replace"), {
    maxLength: 80,
    size: "max",
  });
  const property = fc.property(streams, faults, (unsorted, order) => {
    const stream = unsorted.toSorted((a, b) => a - b);
    const cursor = cursorFor({ deliver_policy: DeliverPolicy.All });
    const seen: number[] = [];
    let unsent = [...stream];
    let delivered = 0;
    for (let step = 0; unsent.length > 0 || !cursor.confirm(delivered); step++) {
      const fault = order[step] ?? "none";
      if (cursor.broken || fault === "replace") {
        const { opt_start_seq = 1 } = cursor.resumption();
        unsent = stream.filter((sequence) => sequence >= opt_start_seq);
        delivered = 0;
        cursor.restart();
      } else if (fault === "rewind") {
        if (seen.length > 0) cursor.rewind(seen.pop()!);
      } else {
        const sequence = unsent.shift()!;
        delivered++;
        const arrivals = { none: 1, lose: 0, repeat: 2 }[fault];
        for (let i = 0; i < arrivals; i++)
          if (cursor.advance(delivered, { seq: sequence, timestampNanos: 0n })) seen.push(sequence);
      }
    }
    expect(seen).toEqual(stream);
  });
  fc.assert(property, { seed: 20260101, numRuns: 500 });
});

test.each([
  ["a repeat, from a replica that lags", 50n, false],
  ["new, from a stream that was made again", 90n, true],
])("a replacement's message from before the cursor is %s", (_, timestampNanos, accepted) => {
  const cursor = cursorFor({});
  cursor.advance(1, { seq: 7, timestampNanos: 70n });
  cursor.restart();
  expect(cursor.advance(1, { seq: 5, timestampNanos })).toBe(accepted);
  expect([cursor.broken, cursor.resumption().opt_start_seq]).toEqual([!accepted, accepted ? 6 : 8]);
});

test("before any message, a replacement starts where the first did", () => {
  const last = { deliver_policy: DeliverPolicy.LastPerSubject, filter_subject: "a" };
  expect(cursorFor({ ...last, metadata: { "_nats.level": "1" } }).resumption()).toEqual(last);
  expect(cursorFor({ deliver_policy: DeliverPolicy.New }).resumption()).toEqual({
    deliver_policy: DeliverPolicy.StartTime,
    opt_start_time: created,
  });
});

test.each([
  ["older than its consumer", "00:00:09", "00:00:09", 8],
  ["newer than its consumer", "00:00:11", "00:00:12", 1],
  ["said to be newer than its own messages", "00:00:11", "00:00:09", 8],
])("a stream that is %s is resumed accordingly", (_, born, first, start) => {
  const cursor = cursorFor({});
  cursor.advance(1, { seq: 7, timestampNanos: nanosOf(created) + 1_000_000_000n });
  const state: any = { messages: 1, first_ts: `2026-01-01T${first}Z` };
  cursor.follow({ created: `2026-01-01T${born}Z`, state, config: {} }, created);
  expect(cursor.resumption().opt_start_seq).toBe(start);
});
