import { randomUUID } from "node:crypto";
import { nanos } from "nats-native";
import { test } from "vitest";
import { scoped, until } from "../../support/index.js";
import { open } from "../rig.js";

export const it = (name: string, run: () => Promise<void>, timeout?: number) =>
  test.concurrent(name, () => scoped(run), timeout);
export const key = ({ subject }) => subject;
export const idle = (consumer) => consumer.process(() => undefined, { key });
export const namesOf = (group: string, count: number) =>
  Array.from({ length: count }, (_, n) => `${group}-${n}`);

/** A client that keeps its log's warnings and errors. */
export async function logging(url: string | string[], options = {}) {
  const lines: string[] = [];
  const listener = (level, text) => (level === "error" || text.startsWith("warning")) && lines.push(text);
  return { ...(await open(url, { ...options, log: { level: "info", listener } })), lines };
}

/** A stream whose subjects `<stream>.<key>` the server sorts into partitions. */
export async function partitionedStream(url: string | string[], count: number, config = {}, options = {}) {
  const client = await logging(url, options);
  const stream = randomUUID();
  const transform = (count: number) => ({
    src: `${stream}.*`,
    dest: `p.{{partition(${count},1)}}.{{wildcard(1)}}`,
  });
  await client.jsm.streams.add({
    name: stream,
    subjects: [`${stream}.*`],
    subject_transform: transform(count),
    ...config,
  });
  return {
    ...client,
    stream,
    repartition: (count: number) =>
      client.jsm.streams.update(stream, { subject_transform: transform(count) }),
    /** A message for each of `keys` keys. */
    publish: (keys: number) =>
      Promise.all(Array.from({ length: keys }, (_, key) => client.js.publish(`${stream}.${key}`))),
  };
}

/** The same with a consumer for each partition. */
export async function partitioned(url: string | string[], count: number, config = {}, options = {}) {
  const { nc, js, jsm, stream } = await partitionedStream(url, count, config, options);
  const consumers = Array.from({ length: count }, (_, partition) => `c${partition}`);
  for (const [partition, durable_name] of consumers.entries()) {
    const filter_subject = `p.${partition}.*`;
    await jsm.consumers.add(stream, {
      durable_name,
      filter_subject,
      ack_policy: "explicit",
      ack_wait: nanos(2000),
    });
  }
  return { nc, js, jsm, stream, consumers };
}

/** Whether every consumer has one member, and the shares differ by one at most. */
export function isEven(shares: string[][], consumers: string[]): boolean {
  const sizes = shares.map(({ length }) => length);
  return (
    shares.flat().sort().join() === consumers.toSorted().join() &&
    Math.max(...sizes) - Math.min(...sizes) <= 1
  );
}

export const even = (groups, consumers: string[]) =>
  until(
    () =>
      isEven(
        groups.map((group) => group.assignments()),
        consumers,
      ),
    { timeout: 30_000 },
  );
