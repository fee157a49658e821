// What each form goes through on each set-up. Every one has an outage, and accounts for each message.
import { RetentionPolicy } from "@nats-io/jetstream";
import { deferred, type JsMsg } from "nats-native";
import { expect } from "vitest";
import { collect, numbered } from "../patterns/rig.js";
import { until } from "../support/index.js";
import { readers, type StartReader } from "./readers.js";
import { CONSUMER, type Site } from "./site.js";

/** More than one pull's worth at the default prefetch. */
const BACKLOG = numbered(120, "a");

/** What a stream holds, as nats.js reads it. */
async function contents({ jsm, state }: Site, stream: string) {
  const { first_seq, messages } = await state(stream);
  const stored = await Promise.all(
    Array.from({ length: messages }, (_, index) =>
      jsm.streams.getMessage(stream, { seq: first_seq + index }),
    ),
  );
  return stored.map((message) => message!.string());
}

/** A backlog, a passing and a lasting failure, an ack during an outage, and a deploy with messages in hand. */
async function readDurable(site: Site, start: StartReader, deadLetters: string[]) {
  const done: string[] = [];
  const gates = new Map(
    ["outage", "deploy"].map((value) => [value, { reached: false, open: deferred<void>() }]),
  );
  let failed = false;
  async function work(messages: JsMsg[]) {
    const values = messages.map((message) => message.string());
    if (values.includes("flaky") && !failed) {
      failed = true;
      throw new Error("a passing failure");
    }
    if (values.includes("poison")) throw new Error("a lasting failure");
    for (const gate of values.flatMap((value) => gates.get(value) ?? [])) {
      gate.reached = true;
      await gate.open;
    }
    done.push(...messages.map(({ subject }) => subject));
  }
  async function startReader() {
    const reader = await start(site, work);
    const failure = reader.ended.then((error) => (error ? Promise.reject(error) : new Promise(() => {})));
    failure.catch(() => undefined);
    return { ...reader, unlessItFails: (step: Promise<unknown>) => Promise.race([step, failure]) };
  }
  const [outage, deploy] = gates.values();

  await site.store(...BACKLOG);
  const first = await startReader();
  await first.unlessItFails(site.settled());
  await site.store("flaky", "poison");
  await first.unlessItFails(site.settled());

  await site.store("outage");
  await first.unlessItFails(until(() => outage.reached));
  await site.outage(() => outage.open.resolve());
  await first.unlessItFails(site.settled());

  const later = numbered(20, "b");
  await site.store("deploy", ...later);
  await first.unlessItFails(until(() => deploy.reached));
  first.stop();
  deploy.open.resolve();
  expect(await first.ended).toBeUndefined();
  // The wait for these is shorter than ack_wait, so whatever the first did not hand back is missed.
  const second = await startReader();
  await site.store("last");
  await second.unlessItFails(site.settled());
  second.stop();
  expect(await second.ended).toBeUndefined();

  const expected = [...BACKLOG, "flaky", "outage", "deploy", ...later, "last"];
  expect(done.sort()).toEqual(expected.map((value) => `${site.read}.${value}`).sort());
  expect(await contents(site, site.deadStream)).toEqual(deadLetters);
  const { config } = await site.jsm.streams.info(site.name);
  if (config.retention !== RetentionPolicy.Limits)
    await until(async () => (await site.state()).messages === 0);
}

/** A snapshot, live messages, and those of an outage: each once, in order, and of the right type. */
async function feed(site: Site) {
  await site.store(...BACKLOG);
  const feed = await site.js.feed(`${site.read}.>`, { snapshot: true });
  const statuses = collect(feed.status(), ({ type }) => type);
  const messages = collect(feed, (message) => `${message.type} ${message.subject}`);
  await messages.reach(BACKLOG.length);
  await feed.ready();
  await site.store("live");
  await messages.reach(BACKLOG.length + 1);
  await site.outage(() => site.store("missed1", "missed2"));
  await messages.reach(BACKLOG.length + 3);
  await site.store("last");
  await messages.reach(BACKLOG.length + 4);
  await feed.close();

  const typed = (type: string, ...values: string[]) => values.map((value) => `${type} ${site.read}.${value}`);
  expect(await messages.end).toBeUndefined();
  expect(messages.items).toEqual([
    ...typed("snapshot", ...BACKLOG),
    ...typed("update", "live"),
    ...typed("recovered", "missed1", "missed2"),
    ...typed("update", "last"),
  ]);
  expect(statuses.items).toEqual(["server-down", "server-up", "data-sync"]);
  const consumers = async () => (await site.jsm.consumers.list(site.name).next()).map(({ name }) => name);
  await until(async () => String(await consumers()) === CONSUMER);
}

/** Each level, and sends made during an outage. The acknowledged ones reach the stream that is read, once. */
async function send(site: Site) {
  const { js, written, admin } = site;
  const heard = collect(admin.subscribe(`${written}.direct`), (message) => message.string());
  await admin.flush();
  const sendAll = (values: string[], qos?: "non-persistent") =>
    Promise.all(values.map((value) => js.send(`${written}.${value}`, value, { qos })));
  const [light, waiting] = [numbered(5, "n"), numbered(5, "w")];

  const acks = [...(await sendAll(BACKLOG)), ...(await sendAll(light, "non-persistent"))];
  await js.send(`${written}.direct`, "direct", { qos: "direct" });
  await heard.reach(1);
  let sending = sendAll([]);
  await site.outage(() => void (sending = sendAll(waiting)));
  acks.push(...(await sending));

  const expected = [...BACKLOG, ...light, ...waiting];
  expect(acks.map(({ seq, duplicate }) => [seq, duplicate])).toEqual(
    expected.map((_, index) => [index + 1, false]),
  );
  await until(async () => (await site.state()).messages >= expected.length);
  expect(await contents(site, site.name)).toEqual(expected);
}

export const scenarios = {
  consume: (site: Site) => readDurable(site, readers.consume, []),
  fetch: (site: Site) => readDurable(site, readers.fetch, []),
  process: (site: Site) => readDurable(site, readers.process, ["poison"]),
  processBatch: (site: Site) => readDurable(site, readers.processBatch, ["poison"]),
  receiver: (site: Site) => readDurable(site, readers.receiver, ["poison"]),
  feed,
  send,
};

export type Form = keyof typeof scenarios;
