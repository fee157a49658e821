import { AckPolicy, connect, jetstream, jetstreamManager, nuid, StorageType } from "nats-native";
import { cleanup, startProxy } from "../../support/index.js";

/** A stream and a durable consumer of their own, behind a proxy that records the wire. */
export async function orders(
  server,
  { consumer: config = {}, connection = {}, proxy: given = undefined } = {},
) {
  const proxy = given ?? (await startProxy(server, { record: true }));
  const admin = await connect({ servers: server.url });
  const nc = await connect({ servers: proxy.url, closeTimeout: 200, ...connection });
  cleanup(() => Promise.all([nc.close(), admin.close()]));

  const stream = `S${nuid.next()}`;
  const jsm = await jetstreamManager(admin);
  await jsm.streams.add({ name: stream, subjects: [`${stream}.>`], storage: StorageType.Memory });
  await jsm.consumers.add(stream, { durable_name: "billing", ack_policy: AckPolicy.Explicit, ...config });
  const js = jetstream(nc);
  const consumer = await js.consumers.get(stream, "billing");
  const subject = `${stream}.new`;
  const publish = (payload: any = "order", options = {}) =>
    jetstream(admin).publish(subject, payload, options);

  return {
    ...{ nc, admin, js, jsm, proxy, stream, subject, consumer, publish },
    state: () => jsm.consumers.info(stream, "billing"),
    async one(payload?: any, options?: object) {
      await publish(payload, options);
      return (await consumer.next())!;
    },
    /** The body of each ack that has reached the wire. */
    async acks() {
      await nc.flush();
      const wire = String(await proxy.wire("toServer"));
      return [...wire.matchAll(/PUB \$JS\.ACK\S+ (?:\S+ )?(\d+)\r\n/g)].map(({ 0: line, 1: size, index }) =>
        wire.slice(index + line.length, index + line.length + Number(size)),
      );
    },
  };
}
