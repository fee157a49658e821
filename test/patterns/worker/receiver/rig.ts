import { AckPolicy, type ConsumerConfig, type Receiver, type ReceiverOptions } from "nats-native";
import { until } from "../../../support/index.js";
import { collect, rig } from "../../rig.js";

/** Asks for batches without a loop, since leaving one would close the receiver. */
export async function nextBatch(receiver: Receiver) {
  const { value, done } = await receiver[Symbol.asyncIterator]().next();
  if (done) throw new Error("the receiver has ended");
  return value;
}

export const texts = (batch) => batch.map((message) => message.string());

export const statusesOf = (receiver: Receiver) => collect(receiver.status(), ({ type }) => type);

/** A rig whose receivers are made from the config of a consumer `c`. */
export async function receiving(server, settings: Partial<ConsumerConfig> = {}, connection = {}) {
  const it = await rig(server, {}, connection);
  const config = { durable_name: "c", ack_policy: AckPolicy.Explicit, ...settings };
  const info = () => it.admin.jsm.consumers.info(it.name, "c");
  return {
    ...it,
    config,
    info,
    receiver: (options: ReceiverOptions = {}, js = it.js) => js.receiver(it.name, config, options),
    allSettled: () =>
      until(async () => {
        // Not by num_pending, which counts a message only a moment after it is stored.
        const { last_seq } = await it.state();
        const { delivered, num_ack_pending } = await info();
        return delivered.stream_seq >= last_seq && num_ack_pending === 0;
      }),
    /** A stream for dead letters, and a reader of it. */
    async graveyard() {
      const deadLetter = `dead.${it.name}`;
      await it.admin.jsm.streams.add({ name: `DEAD_${it.name}`, subjects: [deadLetter] });
      return { deadLetter, dead: collect(await it.admin.js.feed(deadLetter)) };
    },
  };
}
