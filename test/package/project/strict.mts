import {
  connect,
  jetstream,
  jetstreamManager,
  type JsMsg,
  type NatsConnection,
  type StoredMsg,
} from "nats-native";
import { fakeMessage } from "nats-native/testing";
import { scenario } from "./scenario.cjs";

export async function firstSequence(nc: NatsConnection): Promise<number | undefined> {
  const consumer = await jetstream(nc).consumers.get("ORDERS", "billing");
  const msg: JsMsg | null = await consumer.next();
  // @ts-expect-error -- an error only as long as the types are not `any`
  msg?.nak("later");
  return msg?.seq;
}

export async function stored(nc: NatsConnection): Promise<(StoredMsg | null)[]> {
  const jsm = await jetstreamManager(nc);
  const found = [await jsm.streams.getMessage("S", { seq: 1 }), await jsm.direct.getMessage("S", { seq: 1 })];
  for await (const message of await jsm.direct.getBatch("S", { seq: 1 })) found.push(message);
  await jsm.direct.getLastMessagesFor("S", { multi_last: ["a"], callback: (_, last) => found.push(last) });
  return found;
}

export const revived = (msg: JsMsg): Date => msg.json<Date>((_, value) => new Date(value as string));

export const fake: JsMsg = fakeMessage({ subject: "orders.new" });

void scenario({ connect, jetstream, jetstreamManager }).then(console.log);
