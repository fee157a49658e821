import { jetstream } from "nats-native";
import { expect, test } from "vitest";
import { startServer, until } from "../support/index.js";
import { statusesOf } from "./worker/receiver/rig.js";
import { collect, open } from "./rig.js";

const server = await startServer({
  config: `authorization { users: [
    { user: idle, password: p, permissions: { publish: { deny: "$JS.API.CONSUMER.MSG.NEXT.>" } } }
    { user: blind, password: p, permissions: { publish: { deny: "$JS.API.STREAM.INFO.>" } } }
  ] }`,
});

test("a receiver and a feed that may not pull end with the server's refusal", async () => {
  const { js, jsm } = await open(server.url, { user: "idle", pass: "p" });
  await jsm.streams.add({ name: "S", subjects: ["S.*"] });
  const refusal = { name: "PermissionViolationError", message: expect.stringContaining("MSG.NEXT") };

  const receiver = await js.receiver("S", { durable_name: "c" });
  expect(await collect(receiver).end).toMatchObject(refusal);
  expect(await statusesOf(receiver).reach(1)).toEqual(["fatal-error"]);

  const feed = await js.feed("S.*");
  expect(await collect(feed).end).toMatchObject(refusal);
  expect(await feed.closed()).toMatchObject(refusal);
});

test("ackSync after a reconnect is sent unchecked for a user who may not ask about the stream", async () => {
  const { nc, js, jsm } = await open(server.url, { user: "blind", pass: "p" });
  await jsm.streams.add({ name: "B", subjects: ["b"] });
  await jsm.consumers.add("B", { durable_name: "c", ack_policy: "explicit" });
  await Promise.all([js.publish("b"), js.publish("b")]);
  const held = await collect(await (await js.consumers.get("B", "c")).fetch({ max_messages: 2 })).reach(2);
  const statuses = collect(nc.status(), ({ type }) => type);
  await nc.reconnect();
  await until(() => statuses.items.includes("reconnect"));
  expect(held.map((message) => message.ackSync())).toEqual([true, true]);
  expect((await jsm.consumers.info("B", "c")).num_ack_pending).toBe(0);
});

test("a refusal by the server of a domain, which names the subject without it, is no timeout", async () => {
  const own = await startServer({
    config: `jetstream { domain: hub }, authorization { users: [
      { user: u, password: p, permissions: { publish: { deny: "$JS.API.STREAM.NAMES" } } }
    ] }`,
  });
  const js = jetstream((await open(own.url, { user: "u", pass: "p" })).nc, { domain: "hub" });
  await expect(js.feed("a")).rejects.toThrow(/Permissions Violation.*STREAM.NAMES/);
});
