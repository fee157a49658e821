// A mock server says what a real one cannot be made to, and fake timers show when the client goes on.
import { afterEach, describe, expect, test, vi } from "vitest";
import { collect, native, watch } from "../../conformance/clients.js";
import { startMockServer, unusedPort } from "../../support/index.js";

afterEach(() => void vi.useRealTimers());

interface Script {
  /** The status line, with any headers, that answers the nth pull. */
  answer?: (pull: number) => string | undefined;
  /** Added to the consumer's info, or false for no answer. */
  info?: () => object | false;
  options?: object;
  clustered?: boolean;
  ordered?: boolean;
  fetches?: boolean;
  /** How many messages the consumer always says are pending. */
  pending?: number;
}

async function consuming({
  answer,
  info = () => ({}),
  options,
  clustered,
  ordered,
  fetches,
  pending = 0,
}: Script) {
  const consumer: any = {
    stream_name: "S",
    name: "c",
    created: "2026-01-01T00:00:00Z",
    config: { ack_policy: "explicit", max_ack_pending: 1000 },
    delivered: { consumer_seq: 0 },
    cluster: clustered ? { leader: "n1" } : undefined,
    ...{ num_waiting: 1, num_pending: pending, num_ack_pending: 0 },
  };
  const pulls: string[] = [];
  const asked: string[] = [];
  const mock = await startMockServer({
    onCommand({ op, subject = "", reply = "" }) {
      if (op !== "PUB") return;
      if (subject.includes(".MSG.NEXT.")) {
        const status = answer?.(pulls.length);
        pulls.push(reply);
        if (status) tell(reply, status);
      } else if (/\.(STREAM\.INFO|CONSUMER\.CREATE)\./.test(subject)) {
        asked.push(subject);
        send(reply, { data: JSON.stringify({ ...consumer, state: {} }) });
      } else if (subject.includes(".CONSUMER.INFO.")) {
        asked.push(subject);
        const fields = info();
        if (fields) send(reply, { data: JSON.stringify({ ...consumer, ...fields }) });
      }
    },
  });
  function send(subject: string, content: object) {
    const [client] = mock.clients;
    const { sid } = client.commands.find(
      (c) => c.op === "SUB" && subject.startsWith(c.subject!.slice(0, -1)),
    )!;
    client.deliver({ subject, sid, ...content });
  }
  const tell = (subject: string, status: string) => send(subject, { headers: `NATS/1.0 ${status}\r\n\r\n` });

  const nc = await native.connect({ servers: mock.url });
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "setInterval", "clearInterval", "performance"] });
  const { consumers } = native.jetstream(nc);
  const handle = ordered ? await consumers.get("S") : consumers.getConsumerFromInfo(consumer);
  const messages = await (fetches
    ? handle.fetch(options)
    : handle.consume({ ...options, callback: () => {} }));
  const fetched = fetches && collect(messages, ({ seq }) => seq).catch((error) => error);
  /** Lets every exchange that needs no timer run to its end, or to a bound if it has none. */
  async function settle() {
    for (let quiet = 0, round = 0; quiet < 2 && round < 50; round++) {
      const before = pulls.length + asked.length;
      await nc.flush();
      quiet = pulls.length + asked.length === before ? quiet + 1 : 0;
    }
  }
  async function pass(milliseconds: number) {
    for (let passed = 0; passed < milliseconds; passed += 250) {
      await vi.advanceTimersByTimeAsync(250);
      await settle();
    }
  }
  const deliver = (n: number) => send(pulls.at(-1)!, { reply: `$JS.ACK.S.c.1.${n}.${n}.1.${pending}` });
  const events = watch(messages.status());
  await settle();
  return { pulls, asked, events, tell, deliver, settle, pass, mock, fetched };
}

const left = (messages: unknown, bytes: unknown) =>
  `\r\nNats-Pending-Messages: ${messages}\r\nNats-Pending-Bytes: ${bytes}`;

describe.each([{}, { max_bytes: 1000 }])("with %j, a pull that is always answered by", (options) => {
  test.each([
    "503",
    "404 No Messages",
    "408 Request Timeout",
    `408 Request Timeout${left(100, 1000)}`,
    `408 Request Timeout${left(1e9, 1e9)}`,
    "409 Leadership Change",
    "409 Server Shutdown",
    "409 Consumer Deleted",
    "409 Consumer is push based",
    "409 Exceeded MaxWaiting",
    `409 Message Size Exceeds MaxBytes${left(100, 1000)}`,
    `409 Batch Completed${left(100, 1000)}`,
    "423 Nats-Wrong-Pin-Id",
    "100 FlowControl Request",
    "599 Unheard Of",
  ])("%j is repeated ever more slowly", async (status) => {
    const { pulls, pass } = await consuming({ answer: () => status, options });
    expect(pulls).toHaveLength(2);
    await pass(4000);
    const early = pulls.length;
    await pass(4000);
    expect(early).toBeLessThanOrEqual(9);
    expect(pulls.length - early).toBeGreaterThanOrEqual(1);
    expect(pulls.length - early).toBeLessThanOrEqual(3);
  });
});

test("an ordered consumer whose every replacement has a gap is replaced ever more slowly", async () => {
  const answer = () => "100 Idle Heartbeat\r\nNats-Last-Consumer: 5";
  const { pulls, pass } = await consuming({ ordered: true, answer });
  expect(pulls).toHaveLength(2);
  await pass(8000);
  expect(pulls.length).toBeGreaterThan(5);
  expect(pulls.length).toBeLessThan(13);
});

test("an ordered consumer whose server stops answering is replaced before a heartbeat is due", async () => {
  const { events, deliver, pass } = await consuming({ ordered: true, clustered: true, info: () => false });
  deliver(1);
  await pass(4500);
  expect(events.filter(({ type }) => type === "ordered_consumer_recreated")).toHaveLength(1);
});

test("a pull that a lone server has lost is repeated after two heartbeats, as in nats.js", async () => {
  const { pulls, pass, settle } = await consuming({});
  await pass(29_000);
  expect(pulls).toHaveLength(1);
  await pass(1000);
  // With the clock standing: the client first makes a round trip of its own, which `settle` does not see.
  while (pulls.length < 2) await settle();
  expect(pulls).toHaveLength(2);
});

test("a pull whose guard is used up to the byte, which ends it without a status, is soon replaced", async () => {
  const { pulls, events, deliver, settle, pass } = await consuming({ pending: 500 });
  deliver(1);
  await settle();
  expect(events.at(-1)).toMatchObject({
    options: { batch: 99, max_bytes: expect.toSatisfy((bytes) => bytes > 0) },
  });
  await pass(2500);
  await settle();
  expect(pulls).toHaveLength(3);
  expect(events.map(({ type }) => type)).toEqual(["next", "next"]);
});

test("counts that are no numbers do not stop the pulls", async () => {
  const answer = (pull: number) => (pull === 0 ? `408 Request Timeout${left("many", -5)}` : undefined);
  const { events } = await consuming({ answer });
  expect(events.at(-1)).toMatchObject({ type: "next", options: { batch: 100 } });
});

test("a leadership change brings one new pull at once, however many it ends", async () => {
  const { pulls, tell, deliver, settle, events } = await consuming({ options: { max_messages: 4 } });
  for (const n of [1, 2]) deliver(n);
  await settle();
  expect(pulls).toHaveLength(3);
  for (const pull of [...pulls]) tell(pull, "409 Leadership Change");
  await settle();
  expect(pulls).toHaveLength(4);
  expect(events.at(-1)).toMatchObject({ type: "next", options: { batch: 4 } });
});

test("many requests that expire together are all renewed at once", async () => {
  const options = { max_messages: 20, threshold_messages: 19 };
  const { pulls, tell, deliver, settle, pass } = await consuming({ options });
  for (let n = 1; n <= 20; n++) deliver(n);
  await settle();
  await pass(1000);
  for (const pull of pulls.splice(0).slice(1)) tell(pull, `408 Request Timeout${left(1, 0)}`);
  await settle();
  expect(pulls).toHaveLength(20);
});

test("a 503 is reported, and a message ends the backoff", async () => {
  const { pulls, events, tell, deliver, settle, pass } = await consuming({
    answer: (pull) => (pull < 5 ? "503" : undefined),
  });
  await pass(2000);
  expect(events).toContainEqual({ type: "no_responders", code: 503 });
  expect(pulls).toHaveLength(6);
  deliver(1);
  tell(pulls[5], "503");
  await settle();
  expect(pulls).toHaveLength(7);
});

test.each(["409 Leadership Change", "409 Server Shutdown"])(
  "a fetch outlasts a 503 after %s",
  async (first) => {
    const answer = (pull: number) => [first, "503"][pull];
    const { deliver, pass, fetched } = await consuming({
      answer,
      fetches: true,
      options: { max_messages: 1 },
    });
    await pass(500);
    deliver(1);
    expect(await fetched).toEqual([1]);
  },
);

test("a fetch yields what a slow route brings after its expiry, and ends when the server falls silent", async () => {
  const { deliver, settle, pass, fetched } = await consuming({ fetches: true, options: { expires: 1000 } });
  for (let n = 1; n <= 6; n++) {
    await pass(500);
    deliver(n);
    await settle();
  }
  await pass(2500);
  expect(await fetched).toEqual([1, 2, 3, 4, 5, 6]);
});

describe("a pull that a cluster answers with nothing", () => {
  test.each([
    ["no request waits", { num_waiting: 0 }],
    ["the leader has changed", { cluster: { leader: "n2" } }],
    ["there is work for it", { num_pending: 5 }],
    ["the consumer does not answer either", false as const],
  ])("is repeated before a heartbeat is due if %s", async (_, fields) => {
    const { pulls, pass } = await consuming({ clustered: true, info: () => fields });
    await pass(1500);
    expect(pulls).toHaveLength(1);
    await pass(2000);
    expect(pulls).toHaveLength(2);
  });

  test.each([
    ["idle", {}],
    ["at max_ack_pending", { num_pending: 5, num_ack_pending: 1000 }],
    ["paused", { num_pending: 5, paused: true }],
  ])("is asked about once, and no more, while the consumer is %s", async (_, fields) => {
    const { pulls, asked, tell, pass } = await consuming({ clustered: true, info: () => fields });
    await pass(5000);
    tell(pulls[0], `408 Request Timeout${left(100, 0)}`);
    await pass(15_000);
    expect([pulls.length, asked.length]).toEqual([2, 1]);
  });

  test("is asked about again when a server leaves the cluster", async () => {
    const other = `127.0.0.1:${await unusedPort()}`;
    const { asked, pass, mock } = await consuming({ clustered: true });
    const own = `127.0.0.1:${mock.port}`;
    mock.clients[0].sendInfo({ connect_urls: [own, other] });
    await pass(6000);
    expect(asked).toHaveLength(1);
    mock.clients[0].sendInfo({ connect_urls: [own] });
    await pass(3000);
    expect(asked).toHaveLength(2);
  });

  test("is not asked about after each message of a trickle", async () => {
    const { asked, deliver, pass } = await consuming({ clustered: true, options: { max_messages: 1 } });
    for (let n = 1; n <= 7; n++) await pass(3000).then(() => deliver(n));
    expect(asked.length).toBeLessThanOrEqual(2);
  });

  test.each([
    ["with bind", { clustered: true, options: { bind: true } }],
    ["on a lone server", {}],
  ])("is not asked about %s", async (_, script) => {
    const { asked, pass } = await consuming(script);
    await pass(5000);
    expect(asked).toEqual([]);
  });
});
