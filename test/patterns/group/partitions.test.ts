// A group that is joined by name, and finds its partitions in the stream.
import { ConsumerConfigError, InvalidArgumentError, jetstream, nanos, StreamConfigError } from "nats-native";
import { expect } from "vitest";
import { startServer, until } from "../../support/index.js";
import { collect } from "../rig.js";
import { even, idle, it, logging, namesOf, partitionedStream } from "./setup.js";

const server = await startServer();
const books = { name: "books" };
const configs = async ({ jsm, stream }) =>
  (await jsm.consumers.list(stream).next()).map(({ config }) => config);

it("replicas that start together create the consumers, and read every message", async () => {
  const t = await partitionedStream(server.url, 4, { retention: "workqueue" });
  await t.publish(40);
  const options = { name: "books", config: { ack_wait: nanos(7000) } };
  const clients = await Promise.all([1, 2, 3].map(() => logging(server.url)));
  const groups = await Promise.all(clients.map(({ js }) => js.joinGroup(t.stream, options, idle)));
  await even(groups, namesOf("books", 4));
  await until(() => groups.reduce((sum, group) => sum + group.stats().completed, 0) === 40);
  expect(await configs(t)).toMatchObject(
    namesOf("books", 4).map((durable_name, partition) => ({
      durable_name,
      filter_subject: `p.${partition}.*`,
      ack_policy: "explicit",
      ack_wait: nanos(7000),
      max_ack_pending: 10_000,
    })),
  );
  expect(clients.flatMap(({ lines }) => lines)).toEqual([]);
});

for (const [n, [src, dest, filter]] of [
  ["*.*", "{{wildcard(1)}}.x.{{wildcard(2)}}.{{ Partition(3, 1, 2) }}", "*.x.*.2"],
  ["*.>", "{{partition(3,1)}}.$1.>", "2.*.>"],
  ["*.*", "p.{{partition(3,1)}}.{{split(1,-)}}.{{wildcard(2)}}", "p.2.>"],
].entries()) {
  it(`finds the partition in ${dest}`, async () => {
    const subject_transform = { src: `t${n}.${src}`, dest };
    const t = await partitionedStream(server.url, 3, {
      subjects: [subject_transform.src],
      subject_transform,
    });
    for (let key = 0; key < 20; key++) await t.js.publish(`t${n}.a-${key}.b`);
    const group = await t.js.joinGroup(t.stream, { name: "books", config: undefined }, idle);
    await until(() => group.stats().completed === 20);
    expect((await configs(t))[2].filter_subject).toBe(filter);
  });
}

it("finds the partitions in the transform of a source", async () => {
  const t = await partitionedStream(server.url, 1, { subject_transform: undefined });
  const subject_transforms = [{ src: `${t.stream}.*`, dest: "{{partition(2,1)}}.{{wildcard(1)}}" }];
  await t.jsm.streams.add({ name: "SOURCING", sources: [{ name: t.stream, subject_transforms }] });
  await t.publish(10);
  const group = await t.js.joinGroup("SOURCING", books, idle);
  await until(() => group.stats().completed === 10);
  expect(group.assignments()).toEqual(namesOf("books", 2));
});

it("keeps a consumer that exists, and fits new ones to a limit on max_ack_pending", async () => {
  const t = await partitionedStream(server.url, 2, { consumer_limits: { max_ack_pending: 500 } });
  const own = {
    durable_name: "books-0",
    filter_subject: "p.0.>",
    ack_policy: "explicit",
    max_ack_pending: 300,
  };
  await t.jsm.consumers.add(t.stream, own);
  await expect(
    t.js.joinGroup(t.stream, { ...books, config: { max_ack_pending: 501 } }, idle),
  ).rejects.toThrow(/cannot create the consumer books-1: .*max ack pending/);
  await t.js.joinGroup(t.stream, books, idle);
  expect(await configs(t)).toMatchObject([own, { max_ack_pending: 500 }]);
});

it("a stream without partitions is refused with a transform that works", async () => {
  const t = await partitionedStream(server.url, 1, {
    subjects: ["plain.*.eu.*"],
    subject_transform: undefined,
  });
  const error = await t.js.joinGroup(t.stream, books, idle).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(StreamConfigError);
  const [, src, dest] = /subject_transform: { src: "(.*)", dest: "(.*)" }/.exec(error.message)!;

  const unusable = "{{split(1,-)}}.{{partition(2,1)}}.{{wildcard(2)}}";
  await t.jsm.streams.update(t.stream, { subject_transform: { src, dest: unusable } });
  await expect(t.js.joinGroup(t.stream, books, idle)).rejects.toThrow("a consumer cannot filter by");

  await t.jsm.streams.update(t.stream, { subject_transform: { src, dest } });
  await t.js.publish("plain.7.eu.paid");
  const group = await t.js.joinGroup(t.stream, books, idle);
  await until(() => group.stats().completed === 1);
});

it("a consumer with another filter is refused with the filter that works, and nothing is created", async () => {
  const t = await partitionedStream(server.url, 3);
  for (const filter of [
    {},
    { filter_subject: "p.0.*" },
    { filter_subject: "p.1.alice" },
    { filter_subject: "p.*.*" },
    { filter_subjects: ["p.1.*", "p.2.*"] },
  ]) {
    await t.jsm.consumers.add(t.stream, { durable_name: "books-1", ack_policy: "explicit", ...filter });
    const error = await t.js.joinGroup(t.stream, books, idle).catch((thrown) => thrown);
    expect(error).toBeInstanceOf(ConsumerConfigError);
    expect(error.message).toMatch(/books-1.*needs filter_subject: "p\.1\.\*"/);
    await t.jsm.consumers.delete(t.stream, "books-1");
    expect(await configs(t)).toEqual([]);
  }
});

it("options that are undefined have their defaults", async () => {
  const t = await partitionedStream(server.url, 1);
  const js = jetstream(t.nc, { apiPrefix: undefined, domain: undefined, timeout: undefined });
  const config = { ack_policy: undefined, max_ack_pending: undefined, filter_subject: undefined };
  const group = await js.joinGroup(t.stream, { ...books, config }, idle);
  expect(await configs(t)).toMatchObject([
    { ack_policy: "explicit", max_ack_pending: 10_000, filter_subject: "p.0.*" },
  ]);
  expect(await group.stop({ timeout: undefined })).toEqual({ completed: 0, returned: 0, aborted: 0 });
});

it("bad options are named, and create nothing", async () => {
  const t = await partitionedStream(server.url, 2);
  for (const [options, type, named] of [
    ["books", InvalidArgumentError, "consumers"],
    [{}, InvalidArgumentError, "name"],
    [{ name: "a.b" }, InvalidArgumentError, "name"],
    [{ ...books, partitions: 2 }, InvalidArgumentError, "partitions"],
    [{ ...books, config: 7 }, InvalidArgumentError, "config"],
    [{ ...books, config: { filter_subject: "p.>" } }, InvalidArgumentError, "config.filter_subject"],
    [{ ...books, config: { ack_policy: "none" } }, ConsumerConfigError, "ack_policy"],
    [{ ...books, config: { ack_wait: 30_000 } }, ConsumerConfigError, "ack_wait"],
  ]) {
    const error = await t.js.joinGroup(t.stream, options, idle).catch((thrown) => thrown);
    expect(error).toBeInstanceOf(type);
    expect(error.message).toContain(`'${named}'`);
  }
  expect(await configs(t)).toEqual([]);
});

it("a changed transform is reported, and the group is not ready until it is changed back", async () => {
  const t = await partitionedStream(server.url, 2);
  const statuses = collect(t.nc.status());
  const group = await t.js.joinGroup(t.stream, books, idle);
  expect(group.health()).toMatchObject({ ready: true, state: "running" });
  await t.repartition(3);
  await until(() => !group.health().ready);
  expect(group.health().state).toBe("stalled");
  await expect(t.js.joinGroup(t.stream, books, idle)).rejects.toThrow("only one has books-2");
  await t.repartition(2);
  await until(() => group.health().ready);
  expect(statuses.items).toEqual([{ type: "error", error: expect.any(StreamConfigError) }]);
  expect(t.lines).toEqual([expect.stringMatching(/from .*partition\(2,1\).* to .*partition\(3,1\)/)]);
});

it("warns of messages that were left in a partition that no longer exists", async () => {
  const t = await partitionedStream(server.url, 2);
  await (await t.js.joinGroup(t.stream, books, idle)).stop();
  await t.publish(20);
  await t.repartition(1);
  await t.js.joinGroup(t.stream, books, idle);
  expect(t.lines).toEqual([expect.stringMatching(/books-1 has \d+ messages that its group will not read/)]);
});
