import { expect, test } from "vitest";
import { startServer } from "../support/index.js";
import { statusesOf } from "../receiver/rig.js";
import { collect, open } from "./rig.js";

const server = await startServer({
  config: `authorization { users: [
    { user: idle, password: p, permissions: { publish: { deny: "$JS.API.CONSUMER.MSG.NEXT.>" } } }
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
