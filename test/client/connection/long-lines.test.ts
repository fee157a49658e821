import { InvalidArgumentError } from "nats-native";
import { expect, test } from "vitest";
import { collect, open } from "../../patterns/rig.js";
import { startServer, until } from "../../support/index.js";

async function subscribed(length: number, config = "") {
  const { nc } = await open((await startServer({ config, jetstream: false })).url);
  const statuses = collect(nc.status(), ({ type }) => type);
  const subject = "x".repeat(length);
  const [other, long] = ["other", subject].map((each) =>
    collect(nc.subscribe(each), (message) => message.string()),
  );
  return { nc, subject, statuses, other, long };
}

test("a subscription above max_control_line gets one error, and the connection stays up", async () => {
  const { nc, statuses, other, long } = await subscribed(5000);
  const error = await long.end;
  expect(error).toBeInstanceOf(InvalidArgumentError);
  expect(error.message).toContain("max_control_line");
  nc.publish("other", "alive");
  await other.reach(1);
  expect(statuses.items).toEqual(["error"]);
});

test("under a raised limit it works, and gets what is published right after it", async () => {
  const { nc, subject, long } = await subscribed(5000, "max_control_line: 8192");
  const payload = Buffer.from("first");
  nc.publish(subject, payload);
  payload.fill("!");
  await nc.flush();
  nc.publish(subject, "second");
  expect(await long.reach(2)).toEqual(["first", "second"]);
});

test("under a lowered limit it ends too, and the connection recovers", async () => {
  const { nc, other, long } = await subscribed(1000, "max_control_line: 512");
  expect(await long.end).toBeInstanceOf(InvalidArgumentError);
  await until(() =>
    nc.flush().then(
      () => true,
      () => false,
    ),
  );
  nc.publish("other", "alive");
  await other.reach(1);
});

test("a close sends what waits for the answer about a long subscription", async () => {
  const server = await startServer({ jetstream: false });
  const [{ nc }, listener] = [await open(server.url, { closeTimeout: 20_000 }), await open(server.url)];
  const subject = "y".repeat(300);
  const heard = collect(listener.nc.subscribe(subject));
  await listener.nc.flush();
  nc.subscribe("x".repeat(5000));
  nc.publish(subject);
  await nc.close();
  expect(await nc.closed()).toBeUndefined();
  await heard.reach(1);
  await until(async () => (await server.connz()).num_connections === 1);
});
