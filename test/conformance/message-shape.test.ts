import { deepStrictEqual } from "node:assert";
import { inspect } from "node:util";
import { MsgHdrsImpl } from "@nats-io/nats-core";
import { expect, test } from "vitest";
import { startServer, until } from "../support/index.js";
import { collect, native, official } from "./clients.js";
import { withStream } from "./streams.js";

const server = await startServer();

const RECORDS: Record<string, string[]>[] = [
  { "Content-Type": ["application/json"], Tenant: ["a"], Trace: ["1", "2"] },
  { "Content-Type": ["application/json"], Tenant: ["a"], Trace: ["1", "2"] },
  { tenant: ["Zoë €"], Tenant: [""], Token: ["x".repeat(5000)] },
];

/** The same deliveries from each client: through a consumer of one name, made anew for each. */
async function deliveries() {
  const { js, jsm, stream, subject, addConsumer, info } = await withStream(official, server);
  for (const record of RECORDS) await js.publish(subject, "{}", { headers: MsgHdrsImpl.fromRecord(record) });
  const read = async (client) => {
    await jsm.consumers.delete(stream, "c");
    await addConsumer();
    await until(async () => (await info()).num_pending === RECORDS.length);
    const nc = await client.connect({ servers: server.url });
    const consumer = await client.jetstream(nc).consumers.get(stream, "c");
    return collect<any>(await consumer.fetch({ max_messages: RECORDS.length }));
  };
  return { theirs: await read(official), ours: await read(native) };
}

const views: Record<string, (value: any) => unknown> = {
  itself: (value) => value,
  "its spread": (value) => ({ ...value }),
  "its properties": (value) => Object.entries(Object.getOwnPropertyDescriptors(value)),
  "its JSON": (value) => JSON.stringify(value),
  "its clone": (value) => structuredClone(value),
  "its print": (value) => inspect(value),
};

test.each(["headers", "info"])("%s cannot be told from that of nats.js", async (field) => {
  const { theirs, ours } = await deliveries();
  expect(ours).toHaveLength(RECORDS.length);
  for (const [name, view] of Object.entries(views)) {
    const [actual, expected] = [ours, theirs].map((messages) => messages.map((each) => view(each[field])));
    expect(actual, name).toStrictEqual(expected);
    // This compares prototypes too.
    deepStrictEqual(actual, expected);
  }
});

test("headers are of the official class, and iterate as sent", async () => {
  const { theirs, ours } = await deliveries();
  ours.forEach(({ headers }, index) => {
    expect(headers).toBeInstanceOf(MsgHdrsImpl);
    expect([...headers]).toEqual(Object.entries(RECORDS[index]));
    expect(theirs[index].headers.equals(headers)).toBe(true);
  });
});

test("a change to headers or info stays with its own message", async () => {
  for (const [first, second] of Object.values(await deliveries())) {
    first.headers.append("Tenant", "b");
    first.headers.delete("Trace");
    first.info.stream = "changed";
    expect([first.headers.values("Tenant"), first.info.stream]).toEqual([["a", "b"], "changed"]);
    expect(second.headers.toRecord()).toEqual(RECORDS[1]);
    expect(second.info.stream).toMatch(/^S\d+$/);
  }
});
