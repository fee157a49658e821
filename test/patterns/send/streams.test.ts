// Sends to streams that are not set up by default.
import { nanos, StreamConfigError, TimeoutError } from "nats-native";
import { expect, test } from "vitest";
import { startServer, until } from "../../support/index.js";
import { rig } from "../rig.js";

const server = await startServer();

test("stores no header but the message id", async () => {
  const { js, jsm, name } = await rig(server);
  await js.send(`${name}.a`, "x");
  expect((await jsm.streams.getMessage(name, { seq: 1 }))?.header.keys()).toEqual(["Nats-Msg-Id"]);
});

test.each(["persistent", "non-persistent"] as const)(
  "does not resend a %s message past the duplicate window",
  async (qos) => {
    const { js, name, proxy, state } = await rig(server, { duplicate_window: nanos(100) });
    await js.send(`${name}.a`, "first", { qos });
    proxy.stall("toClient");
    const sent = js.send(`${name}.a`, "second", { qos, timeout: 600_000 }).catch((error) => error);
    await until(async () => (await state()).messages === 2);
    const storedAt = performance.now();
    await until(() => performance.now() > storedAt + 100);
    proxy.cut();
    proxy.resume("toClient");
    const error = await sent;
    expect(error).toBeInstanceOf(TimeoutError);
    expect(error.message).toContain("perhaps stored");
    expect(error.cause).toBeInstanceOf(StreamConfigError);
    expect(error.cause.setting).toBe("duplicate_window");
    expect((await state()).messages).toBe(2);
  },
);

test("a stream with sources stores a send once, although the connection breaks before the ack", async () => {
  const origin = await rig(server);
  const { js, name, proxy, state } = await rig(server, { sources: [{ name: origin.name }] });
  await js.send(`${name}.a`, "first");
  proxy.stall("toClient");
  const sent = js.send(`${name}.a`, "second").then(
    ({ duplicate }) => duplicate,
    ({ cause }) => cause.setting,
  );
  await until(async () => (await state()).messages === 2);
  proxy.cut();
  proxy.resume("toClient");
  // Before 2.14 such a stream has a window.
  expect([true, "duplicate_window"]).toContain(await sent);
  expect((await state()).messages).toBe(2);
});
