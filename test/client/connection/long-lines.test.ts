import { InvalidArgumentError, liveObjects } from "nats-native";
import { expect, test } from "vitest";
import { collect, open } from "../../patterns/rig.js";
import { startServer, until } from "../../support/index.js";

async function connected(config = "") {
  const server = await startServer({ config, jetstream: false });
  const { nc } = await open(server.url);
  const statuses = collect(nc.status(), ({ type }) => type);
  const listen = (subject: string) => collect(nc.subscribe(subject), (message) => message.string());
  const reconnects = () => statuses.items.filter((type) => type === "reconnect").length;
  return { server, nc, listen, reconnects };
}

test.each([
  ["the default", 4096, ""],
  ["a lowered", 512, "max_control_line: 512"],
])("subscriptions above %s max_control_line end, at the cost of one reconnect", async (_, limit, config) => {
  const { server, nc, listen, reconnects } = await connected(config);
  // One that is made after the refusal would cost another reconnect.
  await server.pause();
  // With two spaces and a sid of one digit, the first is exactly at the limit.
  const fitting = "f".repeat(limit - 3);
  const [fits, ...long] = [fitting, `${fitting}x`, `${fitting}y`, fitting + fitting].map(listen);
  await until(() => liveObjects().subscriptions === 4);
  server.resume();
  for (const { end } of long) {
    expect(await end).toBeInstanceOf(InvalidArgumentError);
    expect((await end).message).toContain("max_control_line");
  }
  await until(reconnects);
  nc.publish(fitting, "alive");
  expect(await fits.reach(1)).toEqual(["alive"]);
  expect(reconnects()).toBe(1);
});

test("under a raised limit a long subscription works, and publishes keep their order", async () => {
  const { nc, listen, reconnects } = await connected("max_control_line: 8192");
  const subject = "x".repeat(5000);
  const [all, long] = ["*", subject].map(listen);
  nc.publish(subject, "first");
  nc.publish("short", "second");
  expect([await long.reach(1), await all.reach(2)]).toEqual([["first"], ["first", "second"]]);
  expect(reconnects()).toBe(0);
});

test("a publish that is too long ends no subscription", async () => {
  const { nc, listen, reconnects } = await connected();
  const subject = "x".repeat(3000);
  const long = listen(subject);
  nc.publish("y".repeat(5000));
  await until(reconnects);
  nc.publish(subject, "alive");
  expect(await long.reach(1)).toEqual(["alive"]);
});
