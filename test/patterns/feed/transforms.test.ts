import { JetStreamApiCodes } from "nats-native";
import { expect, test } from "vitest";
import { startServer } from "../../support/index.js";
import { collect, open, rig } from "../rig.js";

const server = await startServer();
const label = (message) => `${message.type} ${message.subject} ${message.string()}`;

test("follows a subject that its stream transforms into, through an outage", async () => {
  const subject_transform = { src: "s.>", dest: "out.>" };
  const { js, admin, goDown, proxy } = await rig(server, { subjects: ["s.>"], subject_transform });
  await admin.js.publish("s.a", "1");
  await admin.js.publish("s.b", "other");
  const seen = collect(await js.feed("out.a", { snapshot: true }), label);
  await admin.js.publish("s.a", "2");
  await seen.reach(2);
  await goDown();
  await admin.js.publish("s.a", "3");
  await proxy.accept();
  expect(await seen.reach(3)).toEqual(["snapshot out.a 1", "update out.a 2", "recovered out.a 3"]);
});

test("finds the one stream whose functions or sources can give the subject", async () => {
  const { js, jsm } = await open(server.url);
  for (const name of ["x", "y"]) {
    const subject_transform = { src: `${name}.*`, dest: `part.{{partition(1,1)}}.${name}.{{wildcard(1)}}` };
    await jsm.streams.add({ name, subjects: [`${name}.*`], subject_transform });
  }
  const subject_transforms = [{ src: "part.*.x.*", dest: "copy.$1.$2" }];
  await jsm.streams.add({ name: "COPY", sources: [{ name: "x", subject_transforms }] });
  const seen = [collect(await js.feed("part.0.x.*"), label), collect(await js.feed("copy.>"), label)];
  await js.publish("x.a", "1");
  expect(await Promise.all(seen.map((each) => each.reach(1)))).toEqual([
    ["update part.0.x.a 1"],
    ["update copy.0.a 1"],
  ]);
  await expect(js.feed("part.>")).rejects.toThrow(/spans the streams x, y/);
  await expect(js.feed("part.0.z.a")).rejects.toMatchObject({ code: JetStreamApiCodes.StreamNotFound });
});

test("refuses a subject that its stream stores under another", async () => {
  const { js, jsm } = await open(server.url);
  const subject_transform = { src: "in.*", dest: "moved.{{wildcard(1)}}" };
  await jsm.streams.add({ name: "MOVED", subjects: ["in.*", "moved.*"], subject_transform });
  await expect(js.feed("in.a")).rejects.toMatchObject({
    name: "StreamConfigError",
    setting: "subject_transform",
  });
  await (await js.feed("moved.a")).close();
});
