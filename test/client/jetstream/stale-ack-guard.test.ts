// The guard's decisions, against a stand-in for the connection.
import { NoRespondersError, PermissionViolationError, RequestError } from "@nats-io/nats-core";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { StaleAckGuards } from "../../../lib/client/jetstream/acks/stale-ack-guard.js";

beforeEach(() => void vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "performance"] }));
afterEach(() => void vi.useRealTimers());

const SILENCE = new Promise(() => undefined);
const NOT_READY = { error: { code: 503, err_code: 10008, description: "temporarily unavailable" } };
const MISSING = { error: { code: 404, err_code: 10059, description: "stream not found" } };
const failure = (cause: Error) => new RequestError(cause.message, { cause });

/** A stream that was created 10 s after 1970. */
const streamInfo = (config = {}) => ({
  created: "1970-01-01T00:00:10Z",
  config,
  state: { messages: 0, last_seq: 1 },
});
const OLD = { subject: "$JS.ACK.S.C.1.1.1.9000000000.0", reply: "_INBOX.old" };
const OLD_WITH_DOMAIN = { subject: "$JS.ACK.hub.hash.S.C.1.1.1.9000000000.0.token", reply: "" };
const NEW = { subject: "$JS.ACK.S.C.1.1.1.11000000000.0", reply: "" };

/** A guard whose connection has just been lost. Its requests get `answers`, the last of them again and again. */
function disconnected(answers: unknown[], { bound = false } = {}) {
  const seen = { sent: [] as object[], dropped: [] as object[], failed: [] as string[], requests: 0 };
  const answer = () => answers[Math.min(seen.requests++, answers.length - 1)];
  const core: any = {
    connected: false,
    writable: true,
    log: {},
    addListener: vi.fn(),
    publishUnbuffered: vi.fn(),
    afterArrivals: (callback: () => void) => callback(),
    expectReply: () => ({
      cancel: vi.fn(),
      reply: async () => {
        const body = await answer();
        if (body instanceof Error) throw body;
        return { json: () => body };
      },
    }),
    requestSync: () => JSON.stringify(answer()),
    failReply: (inbox: string) => seen.failed.push(inbox),
    acks: {
      sendPrepared: (ack: object) => seen.sent.push(ack),
      discard: (ack: object) => seen.dropped.push(ack),
    },
  };
  const guard = StaleAckGuards.of({ core, prefix: "$JS.API", timeout: 5000 } as any, bound ? undefined : "S");
  const disconnect = () => {
    core.connected = false;
    core.ackKeeper.onDisconnect();
  };
  const reconnect = (wait = 0) => {
    core.connected = true;
    core.ackKeeper.onReconnect();
    return vi.advanceTimersByTimeAsync(wait);
  };
  disconnect();
  return { guard, core, seen, disconnect, reconnect };
}

test("holds acks until the stream is known, then drops those that are older than it", async () => {
  const { guard, core, seen, reconnect } = disconnected([streamInfo()]);
  for (const ack of [OLD, NEW, OLD_WITH_DOMAIN]) guard.submit(ack);
  expect(core.ackKeeper.held()).toHaveLength(3);
  expect(seen.requests).toBe(0);
  await reconnect();
  expect(seen).toMatchObject({ sent: [NEW], dropped: [OLD, OLD_WITH_DOMAIN], requests: 1 });
  expect(seen.failed).toContain(OLD.reply);

  guard.submit(NEW);
  expect(seen).toMatchObject({ sent: [NEW, NEW], requests: 1 });
});

test("drops nothing for a mirror, whose messages keep the times of their origin", async () => {
  const { guard, seen, reconnect } = disconnected([streamInfo({ mirror: { name: "origin" } })]);
  guard.submit(OLD);
  await reconnect();
  expect(seen.sent).toEqual([OLD]);
});

test("asks again while JetStream is not ready or silent", async () => {
  const { guard, seen, reconnect } = disconnected([NOT_READY, SILENCE, streamInfo()]);
  guard.submit(OLD);
  await reconnect(3000);
  expect(seen).toMatchObject({ sent: [], dropped: [OLD], requests: 3 });
});

test("sends unchecked after ten seconds without an answer", async () => {
  const { guard, seen, reconnect } = disconnected([NOT_READY]);
  guard.submit(OLD);
  await reconnect(9900);
  expect(seen.sent).toEqual([]);
  await vi.advanceTimersByTimeAsync(200);
  expect(seen.sent).toEqual([OLD]);
});

test.for([
  ["the stream is missing", MISSING, 2],
  ["nothing responds", failure(new NoRespondersError("subject")), 2],
  ["it may not ask", failure(new PermissionViolationError("denied", "publish", "subject")), 1],
] as const)("sends unchecked if %s, and asks again only if that may change", async ([, answer, requests]) => {
  const { guard, seen, reconnect } = disconnected([answer]);
  guard.submit(OLD);
  await reconnect();
  guard.submit(NEW);
  await vi.advanceTimersByTimeAsync(0);
  expect(seen).toMatchObject({ sent: [OLD, NEW], requests });
});

test("does not trust an answer from before the last disconnect", async () => {
  let answer!: (info: object) => void;
  const late = new Promise((resolve) => (answer = resolve));
  const { guard, seen, disconnect, reconnect } = disconnected([late, streamInfo()]);
  guard.submit(OLD);
  await reconnect();
  disconnect();
  await reconnect();
  answer({ ...streamInfo(), created: "1970-01-01T00:00:01Z" });
  await vi.advanceTimersByTimeAsync(0);
  expect(seen).toMatchObject({ sent: [], dropped: [OLD], requests: 2 });
});

test("asks nothing for a bound consumer", async () => {
  const { guard, seen, reconnect } = disconnected([streamInfo()], { bound: true });
  guard.submit(OLD);
  await reconnect();
  expect(seen).toMatchObject({ sent: [OLD], requests: 0 });
});

test("a blocking check fails until JetStream is ready, and is then not repeated", async () => {
  const { guard, seen, reconnect } = disconnected([NOT_READY, streamInfo()]);
  await reconnect();
  expect([1, 2, 3].map(() => guard.checkSync(1000))).toEqual([false, true, true]);
  expect(seen.requests).toBe(2);
  expect([OLD, NEW].map(({ subject }) => guard.isStale(subject))).toEqual([true, false]);
});
