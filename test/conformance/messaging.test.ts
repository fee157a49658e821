import { beforeAll, expect, test } from "vitest";
import { startServer, type NatsServer } from "../support/index.js";
import { collect, failure, onBoth } from "./clients.js";

let server: NatsServer;
beforeAll(async () => {
  server = await startServer({ jetstream: false });
});

test("a subscription with a max ends by itself", async () => {
  const result = await onBoth(async ({ connect, id }) => {
    const nc = await connect({ servers: server.url });
    const subscription = nc.subscribe(`${id}.*`, { max: 2 });
    for (const token of ["a", "b", "c"]) nc.publish(`${id}.${token}`, token);
    return collect(subscription, (m) => [m.subject, m.data]);
  });
  expect(result).toEqual([
    ["ID.a", "a"],
    ["ID.b", "b"],
  ]);
});

test("a request that nobody listens to fails at once", async () => {
  const result = await onBoth(async ({ connect }) => {
    const nc = await connect({ servers: server.url });
    return failure(nc.request("nobody"));
  });
  expect(result).toEqual({ error: "RequestError", message: "no responders: 'nobody'" });
});
