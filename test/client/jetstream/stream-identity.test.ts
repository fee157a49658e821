import { expect, test } from "vitest";
import { identityOf, wasRecreated } from "../../../lib/client/jetstream/stream-identity.js";

test("a stream whose creation time a restart has moved is as old as its first message", () => {
  const created = "2026-01-01T00:00:02Z";
  const born = (state: any) => identityOf({ created, state, config: {} }).created;
  expect(born({ messages: 1, first_ts: "2026-01-01T00:00:01.5Z" })).toBe(1767225601_500_000_000n);
  expect(born({ messages: 1, first_ts: "2026-01-01T00:00:03Z" })).toBe(1767225602_000_000_000n);
  expect(born({ messages: 0, first_ts: "0001-01-01T00:00:00Z" })).toBe(1767225602_000_000_000n);
});

test("a stream is another if it is younger than what was seen of it, or has not got as far", () => {
  const now = { created: 100n, lastSequence: 7 };
  expect(wasRecreated(now, { time: 100n, sequence: 7 })).toBe(false);
  expect(wasRecreated(now, { time: 99n })).toBe(true);
  expect(wasRecreated(now, { sequence: 8 })).toBe(true);
  expect(wasRecreated({ lastSequence: 7 }, { time: 99n })).toBe(false);
});

test.each([
  ["a lone stream that has lost its end", 1, 8, 18, "n1", true],
  ["a replica that lags", 3, 8, 18, "", false],
  ["an empty replica without a leader", 3, 0, 0, "", false],
  ["a replicated stream that is empty again", 3, 0, 0, "n1", true],
  ["a replicated stream that is filling again", 3, 8, 30, "n1", true],
])("%s, after message 10 was stored at second 20", (_, num_replicas, last_seq, second, leader, recreated) => {
  const at = (seconds: number) => new Date(seconds * 1000).toISOString();
  const state = { messages: last_seq, first_seq: 1, first_ts: at(11), last_seq, last_ts: at(second) };
  const identity = identityOf({ created: at(10), state, config: { num_replicas }, cluster: { leader } });
  expect(wasRecreated(identity, { message: { sequence: 10, time: 20_000_000_000n } })).toBe(recreated);
});
