import {
  AckPolicy,
  connect,
  type ConnectionOptions,
  type ConsumerConfig,
  jetstream,
  jetstreamManager,
  type JsMsg,
  nanos,
  StorageType,
  type StreamConfig,
} from "nats-native";
import { collect } from "../../conformance/clients.js";
import { cleanup, until } from "../../support/index.js";

let serial = 0;

/** A stream with the consumer "work" and a dead-letter stream, under names that no other test has. */
export async function setup(
  url: string,
  config: Partial<ConsumerConfig> & { ackWait?: number } = {},
  options: ConnectionOptions = {},
  storing: Partial<StreamConfig> = {},
) {
  const { ackWait, ...rest } = config;
  const stream = `JOBS${++serial}`;
  const deadStream = `DEAD${serial}`;
  const deadLetter = `dead.${serial}`;
  const storage = { storage: StorageType.Memory, ...storing };
  const log: string[] = [];
  const open = async (more: ConnectionOptions = {}) => {
    const nc = await connect({ servers: url, log: { listener: (_, text) => log.push(text) }, ...more });
    cleanup(() => nc.close());
    return nc;
  };
  const jsm = await jetstreamManager(await open({ reconnectTimeWait: 50, maxReconnectAttempts: -1 }));
  await jsm.streams.add({ name: stream, subjects: [`${stream}.>`], ...storage });
  await jsm.streams.add({ name: deadStream, subjects: [deadLetter], ...storage, allow_rollup_hdrs: true });
  await jsm.consumers.add(stream, {
    durable_name: "work",
    ack_policy: AckPolicy.Explicit,
    ...(ackWait && { ack_wait: nanos(ackWait) }),
    ...rest,
  });
  /** The consumer, on a connection of its own. */
  const join = async (more?: ConnectionOptions) => {
    const nc = await open(more);
    return { nc, consumer: await jetstream(nc).consumers.get(stream, "work") };
  };
  const js = jsm.jetstream();
  const info = () => jsm.consumers.info(stream, "work");
  /** The consumer's info, if the server has nothing to deliver and awaits no ack. */
  const isFinished = async () => {
    // Not by num_pending, which counts a message only a moment after it is stored.
    const { last_seq } = (await jsm.streams.info(stream)).state;
    const now = await info();
    return now.delivered.stream_seq >= last_seq && now.num_ack_pending === 0 && now;
  };
  return {
    ...(await join(options)),
    ...{ js, jsm, stream, deadStream, deadLetter, log, join, info, isFinished },
    /** Takes `count` messages this often and hands them back, as that many deploys would. */
    async redeliver(count: number, times: number) {
      const consumer = await js.consumers.get(stream, "work");
      for (let round = 0; round < times; round++) {
        const taken = await collect(await consumer.fetch({ max_messages: count }));
        for (const message of taken) message.nak();
      }
    },
    /** Each payload goes to a subject that ends in its first character. */
    publish: (...payloads: (string | number)[]) =>
      Promise.all(payloads.map((each) => js.publish(`${stream}.${String(each)[0]}`, String(each)))),
    finished: () => until(isFinished),
    dead: async () => {
      const { state } = await jsm.streams.info(deadStream);
      const stored = range(state.messages).map((at) => jsm.streams.getMessage(deadStream, { seq: at + 1 }));
      return (await Promise.all(stored)).map((message) => message!);
    },
  };
}

export const range = (length: number) => Array.from({ length }, (_, at) => at);
export const bySubject = (message: JsMsg) => message.subject;
export const never = () => new Promise<never>(() => undefined);
export const numerically = (a: number, b: number) => a - b;

export function fail(text = "boom"): never {
  throw new Error(text);
}
