// What the JetStream scenarios share.
import { AckPolicy, type ConsumerConfig, type ConsumerNotification, type JsMsg } from "@nats-io/jetstream";
import type { StreamConfig } from "@nats-io/jetstream";
import type { NodeConnectionOptions } from "@nats-io/transport-node";
import { until } from "../support/index.js";
import type { Client } from "./clients.js";

let streams = 0;

export interface StreamSetup {
  /** How many messages to publish, whose payloads count from "1". */
  messages?: number;
  stream?: Partial<StreamConfig>;
  /** Of the durable consumer "c". */
  consumer?: Partial<ConsumerConfig>;
  connection?: NodeConnectionOptions;
}

/** A connection, and a new stream with one durable consumer. Its name is left out of what `told` gives. */
export async function withStream(client: Client, server: { url: string }, setup: StreamSetup = {}) {
  const nc = await client.connect({ servers: server.url, ...setup.connection });
  const jsm = await client.jetstreamManager(nc);
  const js = client.jetstream(nc);
  const stream = `S${++streams}`;
  const subject = `${stream}.a`;
  const addStream = () => jsm.streams.add({ name: stream, subjects: [`${stream}.>`], ...setup.stream });
  const addConsumer = (config = setup.consumer) =>
    jsm.consumers.add(stream, { durable_name: "c", ack_policy: AckPolicy.Explicit, ...config });
  let published = 0;
  const publish = (count = 1) =>
    Promise.all(Array.from({ length: count }, () => js.publish(subject, String(++published))));
  const info = () => jsm.consumers.info(stream, "c");
  await addStream();
  await addConsumer();
  await publish(setup.messages ?? 0);
  return {
    ...{ nc, js, jsm, stream, subject, addStream, addConsumer, publish, info },
    consumer: () => js.consumers.get(stream, "c"),
    waiting: (count = 1) => until(async () => (await info()).num_waiting >= count),
    allAcked: () =>
      until(async () => {
        // Not by num_pending, which counts a message only a moment after it is stored.
        const { last_seq } = (await jsm.streams.info(stream)).state;
        const { delivered, num_ack_pending } = await info();
        return delivered.stream_seq >= last_seq && num_ack_pending === 0;
      }),
    told: (value: unknown) => JSON.parse(JSON.stringify(value).replaceAll(stream, "STREAM")),
  };
}

export function range(first: number, last: number): number[] {
  return Array.from({ length: last - first + 1 }, (_, index) => first + index);
}

export function acked(message: JsMsg): number {
  message.ack();
  return message.seq;
}

/** Acks so many messages and then breaks. Gives their sequences. */
export async function take(messages: AsyncIterable<JsMsg>, count: number): Promise<number[]> {
  const taken: number[] = [];
  for await (const message of messages) if (taken.push(acked(message)) === count) break;
  return taken;
}

/** Waits for the first notification of a type. */
export function notified(events: ConsumerNotification[], type: ConsumerNotification["type"]): Promise<any> {
  const what = () => `${type} among ${JSON.stringify(events)}`;
  return until(() => events.find((event) => event.type === type), { what });
}

/** The sequences that an iterator gives, and the error that ends it, if one does. */
export async function outcome(messages: AsyncIterable<JsMsg>): Promise<{ seen: number[]; error?: unknown }> {
  const seen: number[] = [];
  try {
    for await (const message of messages) seen.push(acked(message));
    return { seen };
  } catch (error) {
    return { seen, error };
  }
}
