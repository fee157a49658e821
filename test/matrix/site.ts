// One case's own streams on a deployment, and the clients that use them.
import { AckPolicy, type ConsumerConfig, jetstreamManager, type StreamConfig } from "@nats-io/jetstream";
import { connect as connectOfficial } from "@nats-io/transport-node";
import { connect, type ConnectionOptions, jetstream, type JetStreamOptions } from "nats-native";
import { cleanup, type NatsServer, startProxy, until } from "../support/index.js";

/** A way to reach JetStream. */
export interface Access {
  server: NatsServer;
  login?: ConnectionOptions;
  api?: JetStreamOptions;
}

export interface Layout {
  /** Made in this order. The one called `name` is read. */
  streams: Partial<StreamConfig>[];
  /** The first token of the subjects that are written, where it differs from that of those read. */
  written?: string;
  /** The first token of the subjects that are read, where it is not `name`. */
  read?: string;
}

export interface SetUp {
  /** How the client under test gets in. */
  client: Access;
  /** How the operator does, if in another way. */
  operator?: Access;
  layout?: (name: string) => Layout;
  /** Added to the config of each stream, the dead letters' too. */
  stream?: Partial<StreamConfig>;
  consumer?: Partial<ConsumerConfig>;
  /** The stream's name, where it must be known beforehand. */
  name?: string;
}

export const CONSUMER = "reader";
let sites = 0;

export type Site = Awaited<ReturnType<typeof openSite>>;

/** The operator uses nats.js, so that what it sees does not depend on the client under test. */
export async function openSite(setUp: SetUp) {
  const { client, operator = client, name = `S${++sites}` } = setUp;
  const admin = await connectOfficial({ servers: operator.server.url, ...(operator.login as object) });
  cleanup(() => admin.close());
  const jsm = await jetstreamManager(admin, { timeout: 20_000, ...operator.api });
  const layout = setUp.layout?.(name) ?? { streams: [{ name, subjects: [`${name}.>`] }] };
  const { read = name, written = read } = layout;
  const dead = { name: `${name}_DEAD`, subjects: [`dead.${name}`] };
  for (const config of [...layout.streams, dead])
    await jsm.streams.add({ ...setUp.stream, ...config } as StreamConfig);
  await jsm.consumers.add(name, {
    durable_name: CONSUMER,
    ack_policy: AckPolicy.Explicit,
    ...setUp.consumer,
  });

  const proxy = await startProxy(client.server);
  const nc = await connect({
    servers: proxy.url,
    ignoreClusterUpdates: true,
    reconnectTimeWait: 20,
    reconnectJitter: 0,
    maxReconnectAttempts: -1,
    closeTimeout: 200,
    ...client.login,
  });
  cleanup(() => nc.close());
  /** What the server has complained of, such as a missing permission. */
  const errors: string[] = [];
  void (async () => {
    for await (const status of nc.status()) if (status.type === "error") errors.push(String(status.error));
  })();

  const state = async (stream = name) => (await jsm.streams.info(stream)).state;
  const nextStatus = async (wanted: string) => {
    for await (const { type } of nc.status()) if (type === wanted) return;
  };
  let stored = 0;
  return {
    name,
    nc,
    js: jetstream(nc, { timeout: 20_000, ...client.api }),
    errors,
    proxy,
    admin,
    jsm,
    written,
    read,
    deadLetter: dead.subjects[0],
    deadStream: dead.name,
    state,
    /** Publishes each value on a subject of its own, and waits until the stream that is read has them. */
    async store(...values: string[]) {
      await Promise.all(values.map((value) => jsm.jetstream().publish(`${written}.${value}`, value)));
      stored += values.length;
      await until(async () => (await state()).last_seq >= stored);
    },
    /** Waits until the server has no message left for the consumer, delivered or not. */
    async settled() {
      let last = "";
      const done = async () => {
        const { num_pending, num_ack_pending, delivered } = await jsm.consumers.info(name, CONSUMER);
        last = JSON.stringify({ num_pending, num_ack_pending, delivered });
        return delivered.stream_seq >= stored && num_pending + num_ack_pending === 0;
      };
      await until(done, { interval: 25, what: () => `every message to be settled: ${last} ${errors}` });
    },
    /** Cuts the client off while `meanwhile` runs. */
    async outage(meanwhile: () => unknown) {
      const down = nextStatus("disconnect");
      proxy.refuse();
      proxy.cut();
      await down;
      await meanwhile();
      const up = nextStatus("reconnect");
      await proxy.accept();
      await up;
    },
  };
}
