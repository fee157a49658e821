import type { JsMsg } from "@nats-io/jetstream";
import { watch } from "../../conformance/clients.js";
import { acked, type withStream } from "../../conformance/streams.js";
import { until } from "../../support/index.js";

type Setup = Awaited<ReturnType<typeof withStream>>;

/** Connection options under which a test's fault is over as soon as the server is back. */
export const eager = { maxReconnectAttempts: -1, reconnectTimeWait: 20, reconnectJitter: 0 };

/** Acks and records what a consumer delivers. */
export async function read(consumer: any, options: object = {}) {
  const seen: string[] = [];
  const callback = (message: JsMsg) => void (acked(message), seen.push(message.string()));
  const messages = await consumer.consume({ ...options, callback });
  const events: any[] = watch(messages.status());
  const got = (payload: string | number) =>
    until(() => seen.includes(String(payload)), {
      what: () => `${payload}: ${JSON.stringify({ seen, events })}`,
    });
  return { seen, events, messages, got };
}

/** One consumer of each kind on the stream, at its default options. */
export async function readWithEveryKind({ js, stream, addConsumer, consumer }: Setup) {
  await addConsumer({ durable_name: "bound" });
  await addConsumer({ durable_name: "push", deliver_subject: `push.${stream}` });
  return {
    pull: await read(await consumer()),
    bound: await read(await js.consumers.get(stream, "bound"), { bind: true }),
    push: await read(await js.consumers.getPushConsumer(stream, "push")),
    ordered: await read(await js.consumers.get(stream)),
    orderedPush: await read(await js.consumers.getPushConsumer(stream)),
  };
}

/** The acks on the wire, each as its stream sequence and its body. */
export function acksIn(wire: string): string[] {
  const acks = wire.matchAll(/PUB (\$JS\.ACK\.\S+) [^\r]*\r\n([^\r]*)\r\n/g);
  return [...acks].map(([, subject, body]) => `${subject.split(".").at(-4)} ${body}`);
}

/** Returns a function that tells at least how many messages a consume has asked for beyond the `handled`. */
export function windowOf(messages: any): (handled: number) => number {
  let asked = 0;
  void (async () => {
    for await (const event of messages.status()) asked += event.options?.batch ?? -(event.messagesLeft ?? 0);
  })();
  return (handled) => asked - handled;
}
