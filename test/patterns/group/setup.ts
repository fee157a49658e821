import { randomUUID } from "node:crypto";
import { nanos } from "nats-native";
import { open } from "../rig.js";

/** A stream whose subjects `<stream>.<key>` the server sorts into partitions, with a consumer for each. */
export async function partitioned(url: string | string[], count: number, config = {}, options = {}) {
  const { nc, js, jsm } = await open(url, options);
  const stream = randomUUID();
  const subject_transform = { src: `${stream}.*`, dest: `p.{{partition(${count},1)}}.{{wildcard(1)}}` };
  await jsm.streams.add({ name: stream, subjects: [`${stream}.*`], subject_transform, ...config });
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
