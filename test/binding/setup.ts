import { once } from "node:events";
import { Worker } from "node:worker_threads";
import { AckPolicy, connect, jetstream, jetstreamManager, liveObjects, StorageType } from "nats-native";
import type { ConnectionOptions, ConsumerConfig, JsMsg, NatsConnection, Status } from "nats-native";
import { blockThread, cleanup, startFixture, until } from "../support/index.js";

export const NOTHING_LIVE = {
  connections: 0,
  sockets: 0,
  threads: 0,
  subscriptions: 0,
  keepAlives: 0,
  bufferBytes: 0,
};

/** A connection that the test's end closes, and every status that it has had. */
export async function open(server: { url: string }, options: ConnectionOptions = {}) {
  const nc = await connect({
    servers: server.url,
    reconnectTimeWait: 10,
    reconnectJitter: 0,
    closeTimeout: 200,
    ...options,
  });
  cleanup(() => nc.close());
  const statuses: Status[] = [];
  void (async () => {
    for await (const status of nc.status()) statuses.push(status);
  })();
  const seen = (type: Status["type"]) =>
    until(() => statuses.find((each) => each.type === type), { what: type });
  return { nc, statuses, seen };
}

let streams = 0;

/** A new stream of `count` messages, whose name is also its subject, with the consumer "c". */
export async function filled(nc: NatsConnection, count: number, config: Partial<ConsumerConfig> = {}) {
  const name = `S${++streams}`;
  const jsm = await jetstreamManager(nc);
  const js = jetstream(nc);
  await jsm.streams.add({ name, subjects: [name], storage: StorageType.Memory });
  await jsm.consumers.add(name, { durable_name: "c", ack_policy: AckPolicy.Explicit, ...config });
  await Promise.all(Array.from({ length: count }, (_, index) => js.publish(name, `${index + 1}`)));
  return { name, consumer: await js.consumers.get(name, "c"), info: () => jsm.consumers.info(name, "c") };
}

export async function all(messages: AsyncIterable<JsMsg> | Promise<AsyncIterable<JsMsg>>) {
  const gathered: JsMsg[] = [];
  for await (const message of await messages) gathered.push(message);
  return gathered;
}

/** The result blocks until this many messages, with this body if given, have passed. It says whether they did. */
export async function observer(options: ConnectionOptions, subject: string, body?: string) {
  const count = new Int32Array(new SharedArrayBuffer(4));
  const workerData = { options, subject, body, count };
  const worker = new Worker(new URL("fixtures/observer.mjs", import.meta.url), { workerData });
  cleanup(() => worker.terminate());
  await once(worker, "message");
  const reached = (wanted: number) => {
    for (let seen; (seen = Atomics.load(count, 0)) < wanted;) {
      if (Atomics.wait(count, 0, seen, 20_000) === "timed-out") return false;
    }
    return true;
  };
  return Object.assign(reached, { seen: () => Atomics.load(count, 0) });
}

/** Like `until`, but runs nothing else on this thread meanwhile. */
export function blockUntil(condition: () => boolean) {
  for (const deadline = performance.now() + 20_000; !condition(); blockThread(2)) {
    if (performance.now() > deadline) throw new Error(`Blocked for 20 s until ${condition}`);
  }
}

/** Starts a script in fixtures/, under the sanitizer if this run has one. */
export function fixture(name: string, settings: object) {
  return startFixture(new URL(`fixtures/${name}.mjs`, import.meta.url), {
    args: [JSON.stringify(settings)],
    env: { LD_PRELOAD: process.env.SANITIZER_PRELOAD },
  });
}

export const CLEAN_EXIT = { status: 0, signal: null, stderr: "" };

export const nothingLive = () =>
  until(() => Object.values(liveObjects()).every((count) => count === 0), {
    what: () => JSON.stringify(liveObjects()),
  });
