// Sends to streams that are not set up by default.
import { InvalidArgumentError, nanos, RetentionPolicy, StreamConfigError, TimeoutError } from "nats-native";
import { expect, test } from "vitest";
import { startServer, until } from "../../support/index.js";
import { collect, numbered, rig } from "../rig.js";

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

test.each([
  ["the default", "persistent", 5000, ""],
  ["the default", "non-persistent", 5000, ""],
  ["a lowered", "persistent", 600, "max_control_line: 512"],
] as const)(
  "a subject above %s max_control_line costs one cut, and no other send (%s)",
  async (_, qos, length, config) => {
    // A work queue may forget an id, so a send that was written into the cut might not be resent.
    const { js, nc, name, state } = await rig(await startServer({ config }), {
      retention: RetentionPolicy.Workqueue,
    });
    const statuses = collect(nc.status(), ({ type }) => type);
    const send = (token: string) =>
      js.send(`${name}.${token}`, "x", { qos, timeout: 30_000 }).catch((error) => error);
    const long = "x".repeat(length);
    const [before, refused, after] = [numbered(50, "a"), [long, long, `${long}x`], numbered(2000, "b")].map(
      (tokens) => Promise.all(tokens.map(send)),
    );
    for (const error of [...(await refused), await send(long)]) {
      expect(error).toBeInstanceOf(InvalidArgumentError);
      expect(error).toMatchObject({ stored: "no", message: expect.stringContaining("max_control_line") });
    }
    const acks = [...(await before), ...(await after), await send("x".repeat(400))];
    expect(acks.filter((ack) => ack instanceof Error)).toEqual([]);
    expect((await state()).messages).toBe(acks.length);
    expect(statuses.items.filter((type) => type === "disconnect")).toHaveLength(1);
  },
);

test("a long subject within a raised limit is stored, although a publish beside it is refused", async () => {
  const { js, nc, name } = await rig(await startServer({ config: "max_control_line: 8192" }));
  const send = (length: number) =>
    js.send(`${name}.${"x".repeat(length)}`, "", { qos: "non-persistent", timeout: 30_000 });
  nc.publish("y".repeat(9000));
  expect((await send(5000)).seq).toBe(1);
  const sent = send(6000);
  nc.publish("y".repeat(9000));
  expect((await sent).seq).toBe(2);
});
