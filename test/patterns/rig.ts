// What the tests of send, feed, receiver and the duplicate filter share.
import { connect, type ConnectionOptions, jetstream, jetstreamManager, type StreamConfig } from "nats-native";
import { cleanup, startProxy, until } from "../support/index.js";

export async function open(servers: string | string[], options: ConnectionOptions = {}) {
  const nc = await connect({
    servers,
    reconnectTimeWait: 20,
    reconnectJitter: 0,
    maxReconnectAttempts: -1,
    closeTimeout: 200,
    ...options,
  });
  cleanup(() => nc.close());
  return { nc, js: jetstream(nc), jsm: await jetstreamManager(nc, { checkAPI: false }) };
}

let streams = 0;

/** A stream `name` on `name.>`, a client behind a proxy, and an `admin` that the proxy's faults leave alone. */
export async function rig(
  server: { url: string; port: number },
  config: Partial<StreamConfig> = {},
  options: ConnectionOptions = {},
) {
  const name = `S${++streams}`;
  const admin = await open(server.url);
  const create = (changes = {}) =>
    admin.jsm.streams.add({ name, subjects: [`${name}.>`], ...config, ...changes });
  await create();
  const proxy = await startProxy(server);
  const client = await open(proxy.url, options);
  return {
    ...client,
    name,
    admin,
    proxy,
    create,
    async remake(changes = {}) {
      await admin.jsm.streams.delete(name);
      await create(changes);
    },
    /** Stores each value, in order, on the subject named by its first letter. */
    async put(...values: string[]) {
      await Promise.all(values.map((value) => admin.js.publish(`${name}.${value[0]}`, value)));
    },
    state: async () => (await admin.jsm.streams.info(name)).state,
    /** Cuts the client off until `proxy.accept()`. */
    async goDown() {
      const statuses = client.nc.status();
      proxy.refuse();
      proxy.cut();
      for await (const { type } of statuses) if (type === "disconnect") break;
    },
  };
}

/** Reads in the background. `end` resolves when the iterator does, with its error if it throws. */
export function collect<T, U = T>(source: AsyncIterable<T>, map = (item: T) => item as unknown as U) {
  const items: U[] = [];
  const end = (async () => {
    for await (const item of source) items.push(map(item));
  })().catch((error) => error);
  const reach = (count: number) =>
    until(() => items.length >= count && items, { what: () => `${count} items: ${JSON.stringify(items)}` });
  return { items, end, reach };
}

export const numbered = (count: number, prefix = "m") =>
  Array.from({ length: count }, (_, index) => `${prefix}${index + 1}`);

export const occurrences = (wire: Buffer | string, text: string) => wire.toString().split(text).length - 1;

/** An object in which each of these options, separated by spaces, is `undefined`. */
export const undefinedOptions = (names: string) =>
  Object.fromEntries(names.split(" ").map((name) => [name, undefined]));
