import { connect, jetstream, jetstreamManager, type JsMsg, type NatsConnection } from "nats-native";
import { fakeMessage } from "nats-native/testing";
import { scenario } from "./scenario.cjs";

export async function firstSequence(nc: NatsConnection): Promise<number | undefined> {
  const consumer = await jetstream(nc).consumers.get("ORDERS", "billing");
  const msg: JsMsg | null = await consumer.next();
  // @ts-expect-error -- an error only as long as the types are not `any`
  msg?.nak("later");
  return msg?.seq;
}

export const fake: JsMsg = fakeMessage({ subject: "orders.new" });

void scenario({ connect, jetstream, jetstreamManager }).then(console.log);
