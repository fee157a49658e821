// An option that is `undefined` has its default. Each row runs twice: with only the options that it needs, and with
// every other name that the type declarations have, set to `undefined`.
import { readdirSync, readFileSync } from "node:fs";
import * as nats from "nats-native";
import { instrument } from "nats-native/otel";
import { fakeContext, fakeMessage } from "nats-native/testing";
import { expect, test } from "vitest";
import { open } from "../client/connection/setup.js";
import {
  cleanup,
  makeCertificates,
  serverIsAtLeast,
  startProxy,
  startServer,
  startWebSocketServer,
  tlsConfig,
  until,
} from "../support/index.js";
import { collect } from "./clients.js";

const NAMES = new Set(
  ["dist", "node_modules/@nats-io/nats-core/lib", "node_modules/@nats-io/jetstream/lib"].flatMap((folder) => {
    const url = new URL(`../../${folder}/`, import.meta.url);
    return readdirSync(url, { recursive: true, encoding: "utf8" })
      .filter((file) => file.endsWith(".d.ts"))
      .flatMap((file) => readFileSync(new URL(file, url), "utf8").match(/(?<=^ +)\w+(?=\??:)/gm) ?? []);
  }),
);

type Options = (needed?: object) => any;
const plain: Options = (needed) => ({ ...needed });
const padded: Options = (needed) => ({ ...Object.fromEntries([...NAMES].map((name) => [name])), ...needed });

const certs = await makeCertificates();
const [server, tlsServer, wsServer] = await Promise.all([
  startServer(),
  startServer({ jetstream: false, config: tlsConfig(certs.server) }),
  startWebSocketServer(),
]);
const HAS = { "2.11": await serverIsAtLeast("2.11"), "2.12": await serverIsAtLeast("2.12") };
let sites = 0;

/** A connection whose wire is recorded, and a stream that holds "first" and has the consumers "pull" and "push". */
async function makeSite() {
  const proxy = await startProxy(server);
  const nc = await open({ servers: proxy.url });
  const [js, jsm] = [nats.jetstream(nc), await nats.jetstreamManager(nc)];
  const stream = `SITE${++sites}X`;
  const subject = `${stream}.a`;
  const newer = HAS["2.12"] && { allow_atomic: true, allow_msg_schedules: true };
  await jsm.streams.add({ name: stream, subjects: [`${stream}.*`], allow_direct: true, ...newer });
  await js.publish(subject, "first");
  await jsm.consumers.add(stream, { durable_name: "pull", ack_policy: "explicit" });
  await jsm.consumers.add(stream, { durable_name: "push", ack_policy: "explicit", deliver_subject: stream });
  nc.subscribe("echo", { callback: (_, m) => void m.respond(m.data) });
  const pull = await js.consumers.get(stream, "pull");
  /** The first line on the wire after one that starts with `command`. */
  const sent = (command: string) => proxy.wire().split(command)[1]?.split("\r\n")[1];
  const stored = async (seq: number) => {
    const message = await jsm.streams.getMessage(stream, { seq });
    return [message?.string(), message?.header.keys()];
  };
  return {
    nc,
    js,
    jsm,
    stream,
    subject,
    pull,
    stored,
    firstPull: () => sent("PUB $JS.API.CONSUMER.MSG.NEXT"),
  };
}
type Site = Awaited<ReturnType<typeof makeSite>>;

async function first<T>(source: AsyncIterable<T>): Promise<T> {
  for await (const item of source) return item;
  throw new Error("nothing came");
}

const text = (message: { string(): string } | null) => message!.string();
const configOf = async (consumer: nats.Consumer | nats.PushConsumer) => {
  const { name, deliver_subject, ...config } = (await consumer.info(true)).config;
  return config;
};

async function settingsOf(connecting: Promise<nats.NatsConnection>) {
  const nc = await connecting;
  cleanup(() => nc.close());
  const { options, limits, log } = (nc as any).protocol;
  return [options, limits, Object.keys(log).filter((level) => log[level])];
}

/** Starts a worker whose handler fails once, and stops it after the retry. */
async function worked(o: Options, { firstPull }: Site, start: (handler: () => void) => Promise<nats.Worker>) {
  let calls = 0;
  const worker = await start(() => {
    if (++calls === 1) throw new Error("once");
  });
  await until(() => calls === 2);
  return [firstPull(), await worker.stop(o())];
}
const RETRY = { backoff: [1], onError() {} };

/** Makes "first" a dead letter, and gives the name of the stream that holds it. */
async function deadStream({ jsm, pull, stream }: Site) {
  await jsm.streams.add({ name: `${stream}_DEAD`, subjects: [`${stream}_DEAD.>`] });
  const worker = await pull.process((m, { deadLetter }) => (m.seq === 1 ? deadLetter("bad") : undefined), {
    deadLetter: `${stream}_DEAD.a`,
    onError() {},
  });
  await until(async () => (await pull.info()).ack_floor.stream_seq === 1);
  await worker.stop();
  return `${stream}_DEAD`;
}

const ROWS: [name: string, run: (o: Options, site: Site) => unknown, oldestServer?: keyof typeof HAS][] = [
  [
    "connect",
    (o) => settingsOf(nats.connect(o({ servers: server.url, log: o({ listener() {} }), limits: o() }))),
  ],
  [
    "connect with TLS",
    (o) => settingsOf(nats.connect(o({ servers: tlsServer.url, tls: o({ ca: certs.ca.cert }) }))),
  ],
  [
    "connect with node:tls",
    (o) =>
      settingsOf(nats.connect(o({ servers: tlsServer.url, tls: o({ ca: certs.ca.cert, ciphers: "HIGH" }) }))),
  ],
  ["wsconnect", (o) => settingsOf(nats.wsconnect(o({ servers: wsServer.ws.url })))],
  ["buildAuthenticator", (o) => nats.buildAuthenticator(o({ token: "secret" }))()],
  ["drain", (o, { nc }) => nc.drain(o()).then(() => nc.isClosed())],
  [
    "subscribe and publish",
    async (o, { nc }) => {
      const sub = nc.subscribe("plain", o());
      nc.publish("plain", "text", o());
      const { reply, headers, data } = await first(sub);
      return [reply, headers, data, sub.getMax()];
    },
  ],
  ["request", (o, { nc }) => nc.request("echo", "text", o()).then(text)],
  ["requestMany", async (o, { nc }) => text(await first(await nc.requestMany("echo", "text", o())))],
  [
    "respond and respondRequest",
    async (o, { nc }) => {
      nc.subscribe("ask", { callback: (_, m) => void m.respond("text", o()) });
      const sub = nc.subscribe("relay");
      nc.publish("relay", "", { reply: "ask" });
      return text(await (await first(sub)).respondRequest("", o()));
    },
  ],
  [
    "jetstream",
    async (o, { nc, subject }) => {
      const js = nats.jetstream(nc, o());
      return [js.getOptions(), await js.publish(subject)];
    },
  ],
  ["jetstreamManager", async (o, { nc }) => (await nats.jetstreamManager(nc, o())).getOptions()],
  [
    "js.publish",
    (o, { js, subject, stored }) => js.publish(subject, "x", o({ expect: o() })).then(() => stored(2)),
  ],
  [
    "js.send",
    (o, { js, subject, stored }) => js.send(subject, "x", o({ expect: o() })).then(() => stored(2)),
  ],
  ["js.send, direct", async (o, { js, subject }) => [await js.send(subject, "x", o({ qos: "direct" }))]],
  [
    "a schedule",
    async (o, { js, stream, subject, stored }) => {
      const schedule = o({ specification: new Date(Date.now() + 3_600_000), target: `${stream}.due` });
      await js.publish(subject, "x", { schedule });
      return stored(2);
    },
    "2.12",
  ],
  [
    "an atomic batch",
    async (o, { js, subject, stored }) => {
      const batch = await js.startBatch(subject, "x", o());
      batch.add(subject, "y", o());
      await batch.commit(subject, "z", o());
      return Promise.all([2, 3, 4].map(stored));
    },
    "2.12",
  ],
  ["streams.add", async (o, { jsm, stream }) => (await jsm.streams.add(o({ name: `${stream}_NEW` }))).config],
  ["streams.info", async (o, { jsm, stream }) => (await jsm.streams.info(stream, o())).state.messages],
  ["streams.purge", (o, { jsm, stream }) => jsm.streams.purge(stream, o())],
  ["streams.getMessage", (o, { jsm, stream }) => jsm.streams.getMessage(stream, o({ seq: 1 })).then(text)],
  [
    "stream.getMessage",
    async (o, { js, stream }) => text(await (await js.streams.get(stream)).getMessage(o({ seq: 1 }))),
  ],
  ["direct.getMessage", (o, { jsm, stream }) => jsm.direct.getMessage(stream, o({ seq: 1 })).then(text)],
  [
    "direct.getBatch",
    async (o, { jsm, stream }) => collect(await jsm.direct.getBatch(stream, o({ seq: 1 })), text),
    "2.11",
  ],
  [
    "direct.getLastMessagesFor",
    async (o, { jsm, stream, subject }) =>
      collect(await jsm.direct.getLastMessagesFor(stream, o({ multi_last: [subject] })), text),
    "2.11",
  ],
  [
    "consumers.add",
    async (o, { jsm, stream }) => (await jsm.consumers.add(stream, o({ name: "new" }), o())).config,
  ],
  ["an ordered consumer", async (o, { js, stream }) => configOf(await js.consumers.get(stream, o()))],
  [
    "an ordered push consumer",
    async (o, { js, stream }) =>
      configOf(await js.consumers.getPushConsumer(stream, o({ name_prefix: "p" }))),
  ],
  [
    "a bound push consumer",
    async (o, { js, stream }) => {
      const consumer = await js.consumers.getBoundPushConsumer(o({ deliver_subject: stream }));
      return text(await first(await consumer.consume(o())));
    },
  ],
  ["consume", async (o, { pull, firstPull }) => [text(await first(await pull.consume(o()))), firstPull()]],
  [
    "consume with keepAlive and dedupe",
    async (o, { pull }) =>
      text(await first(await pull.consume({ keepAlive: o(), dedupe: o({ window: 10 }) }))),
  ],
  ["fetch", async (o, { pull, firstPull }) => [text(await first(await pull.fetch(o()))), firstPull()]],
  [
    "next and ackAck",
    async (o, { pull, firstPull }) => [await (await pull.next(o()))!.ackAck(o()), firstPull()],
  ],
  [
    "ackSync",
    async (o, { stream }) => {
      // Not through the proxy, which runs on the thread that this blocks.
      const pull = await nats.jetstream(await open({ servers: server.url })).consumers.get(stream, "pull");
      return (await pull.next())!.ackSync(o());
    },
  ],
  ["process", (o, site) => worked(o, site, (handler) => site.pull.process(handler, o(RETRY)))],
  ["processBatch", (o, site) => worked(o, site, (handler) => site.pull.processBatch(handler, o(RETRY)))],
  [
    "a receiver",
    async (o, { js, stream, firstPull }) => {
      const receiver = await js.receiver(stream, o({ durable_name: "new" }), o());
      const { value: batch } = await receiver[Symbol.asyncIterator]().next();
      await receiver.acknowledgeAndResume(o());
      await receiver.remove(o());
      await receiver.close(o());
      return [batch.map(text), firstPull()];
    },
  ],
  [
    "a feed",
    async (o, { js, subject }) => {
      const feed = await js.feed(subject, o());
      await feed.ready();
      await js.publish(subject, "live");
      const message = await first(feed);
      return [message.type, text(message)];
    },
  ],
  [
    "js.joinGroup",
    async (o, { js, jsm, stream }) => {
      const name = `${stream}_PARTS`;
      const subject_transform = { src: `${name}.*`, dest: "p.{{partition(1,1)}}.{{wildcard(1)}}" };
      await jsm.streams.add({ name, subjects: [`${name}.*`], subject_transform });
      const group = await js.joinGroup(name, o({ name: stream, config: o() }), (c) => c.process(() => {}));
      const { config } = await jsm.consumers.info(name, group.assignments()[0]);
      return [config, await group.stop(o())];
    },
  ],
  ["js.deadLetters", async (o, site) => collect(site.js.deadLetters(await deadStream(site), o()), text)],
  ["js.redrive", async (o, site) => site.js.redrive(await deadStream(site), o({ everyConsumer: true }))],
  ["consumer.redrive", async (o, site) => site.pull.redrive(await deadStream(site), () => {}, o())],
  ["instrument", (o) => [instrument(o()).disable()]],
  [
    "fakeMessage",
    (o) => [fakeMessage(o())].map(({ subject, seq, data, headers }) => [subject, seq, data, headers]),
  ],
  ["fakeContext", (o) => fakeContext(o()).attempt],
];

test("the names come from both packages' declarations", () => {
  expect([...NAMES]).toEqual(
    expect.arrayContaining(["reconnect", "apiPrefix", "closeTimeout", "concurrency"]),
  );
});

test.each(ROWS.filter(([, , oldest]) => !oldest || HAS[oldest]))("%s", async (_, run) => {
  const outcomes = [];
  for (const options of [plain, padded]) {
    const site = await makeSite();
    outcomes.push(JSON.stringify(await run(options, site)).replaceAll(site.stream, "STREAM"));
    await site.nc.close();
  }
  expect(outcomes[1]).toBe(outcomes[0]);
});
