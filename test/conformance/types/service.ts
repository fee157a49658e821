// A service written for nats.js. It is compiled as it stands, and again with only its imports changed.
import { readFileSync } from "node:fs";
import {
  AckPolicy,
  type ConsumeOptions,
  type Consumer,
  type ConsumerMessages,
  type ConsumerNotification,
  DeliverPolicy,
  jetstream,
  JetStreamApiCodes,
  JetStreamApiError,
  type JetStreamClient,
  jetstreamManager,
  type JetStreamManager,
  type JsMsg,
  type PubAck,
  type StoredMsg,
  type Stream,
} from "@nats-io/jetstream";
import { Kvm } from "@nats-io/kv";
import { Objm } from "@nats-io/obj";
import {
  connect,
  type ConnectionOptions,
  credsAuthenticator,
  errors,
  headers,
  type Msg,
  nanos,
  type NatsConnection,
  type NodeConnectionOptions,
  type Status,
  type Subscription,
  type TlsOptions,
} from "@nats-io/transport-node";

interface Order {
  id: string;
}

function describe(status: Status): string {
  switch (status.type) {
    case "disconnect":
    case "reconnect":
    case "ldm":
      return status.server;
    case "error":
      return status.error.message;
    case "slowConsumer":
      return `${status.sub.getSubject()} has ${status.pending}`;
    case "update":
    case "ping":
    case "reconnecting":
    case "staleConnection":
    case "forceReconnect":
    case "close":
      return status.type;
    default:
      return "an event of a later version";
  }
}

async function open(tls: TlsOptions): Promise<NatsConnection> {
  const common: ConnectionOptions = {
    servers: ["a:4222"],
    authenticator: credsAuthenticator(readFileSync("a.creds")),
    tls,
  };
  const options: NodeConnectionOptions = { ...common, tls: { ...tls, rejectUnauthorized: true } };
  const nc = await connect(options);
  for await (const status of nc.status()) console.log(describe(status));
  return nc;
}

async function ensureStream(jsm: JetStreamManager): Promise<Stream> {
  try {
    await jsm.streams.info("ORDERS");
  } catch (error) {
    if (!(error instanceof JetStreamApiError) || error.code !== JetStreamApiCodes.StreamNotFound) throw error;
    await jsm.streams.add({ name: "ORDERS", subjects: ["orders.>"], max_age: nanos(60_000) });
  }
  await jsm.consumers.add("ORDERS", { durable_name: "billing", ack_policy: AckPolicy.Explicit });
  return jsm.streams.get("ORDERS");
}

async function bill(message: JsMsg): Promise<void> {
  const bytes: Uint8Array = message.data;
  if (message.info.deliveryCount > 3 || bytes.length === 0) return message.term("hopeless");
  if (!message.json<Order>().id) return message.nak(1000);
  await message.ackAck({ timeout: 500 });
}

export async function main(): Promise<void> {
  await using nc = await open({ caFile: "ca.pem" });
  const js: JetStreamClient = jetstream(nc, { domain: "hub", timeout: 1000 });
  const stream = await ensureStream(await jetstreamManager(nc, { checkAPI: false }));
  const stored: StoredMsg | null = await stream.getMessage({ seq: 1 });
  await (await new Kvm(js).create("state")).put("last", stored?.string() ?? "");
  await new Objm(nc).create("invoices");

  const health: Subscription = nc.subscribe("health", {
    queue: "q",
    callback: (_error, m: Msg) => void m.respond("ok"),
  });
  const h = headers();
  h.set("Tenant", "a");
  const ack: PubAck = await js.publish("orders.new", "{}", {
    msgID: "1",
    headers: h,
    expect: { lastSequence: 0 },
  });
  await nc.request("stock", `${ack.seq}`, { timeout: 100 }).catch((error: unknown) => {
    if (!(error instanceof errors.RequestError && error.isNoResponders())) throw error;
  });

  const consumer: Consumer = await js.consumers.get("ORDERS", "billing");
  const options: ConsumeOptions = { max_messages: 100, abort_on_missing_resource: true };
  const messages: ConsumerMessages = await consumer.consume(options);
  const notifications: AsyncIterable<ConsumerNotification> = messages.status();
  for await (const each of notifications) if (each.type === "heartbeats_missed") messages.stop();
  for await (const message of messages) await bill(message);
  for await (const message of await consumer.fetch({ max_bytes: 1024, expires: 1000 })) await bill(message);
  await consumer.consume({ callback: (message) => void bill(message) });
  const ordered = await js.consumers.get("ORDERS", { deliver_policy: DeliverPolicy.Last });
  (await ordered.next())?.working();
  await health.drain();
}
