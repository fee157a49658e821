// Each feature, as a user who has exactly what docs/permissions.md lists for it, wherever JetStream is.
import { readFileSync } from "node:fs";
import { jetstreamManager } from "@nats-io/jetstream";
import type { JetStreamOptions } from "nats-native";
import { describe, expect, test } from "vitest";
import { collect, open } from "../patterns/rig.js";
import { type NatsServer, scoped, startServer, until, unusedPort } from "../support/index.js";
import { scenarios } from "./scenarios.js";
import { CONSUMER, type Layout, openSite, type Site } from "./site.js";

const page = readFileSync(new URL("../../docs/permissions.md", import.meta.url), "utf8");
const rows = page.split("\n").map((line) => line.split(" | "));

/** The subjects in the row whose first cell is this feature, or lists it. */
function listed(feature: string): string[] {
  const [, ...cells] =
    rows.find(([first]) => first === `| ${feature}`) ??
    rows.find(([first]) => first.startsWith("| ") && first.slice(2).split(", ").includes(feature))!;
  return [...cells.join().matchAll(/`((?:\$|PREFIX)[^`]+)`/g)].map(([, subject]) => subject);
}

const failAll = async (site: Site) => {
  await site.store("a", "b");
  const consumer = await site.js.consumers.get(site.name, CONSUMER);
  const worker = await consumer.process((_, { deadLetter }) => deadLetter(), { deadLetter: site.deadLetter });
  await site.settled();
  await worker.stop();
  return consumer;
};

interface Case {
  rows: string[];
  run: (site: Site) => Promise<unknown>;
  layout?: (name: string) => Layout;
}

const CONSUME = ["`consume`"];
const WORK = [...CONSUME, "`deadLetter`"];
const cases: Record<string, Case> = {
  consume: { rows: CONSUME, run: scenarios.consume },
  fetch: { rows: CONSUME, run: scenarios.fetch },
  process: { rows: WORK, run: scenarios.process },
  processBatch: { rows: WORK, run: scenarios.processBatch },
  receiver: { rows: WORK, run: scenarios.receiver },
  feed: { rows: ["`feed`"], run: scenarios.feed },
  send: { rows: ["`send`"], run: scenarios.send },
  transformedFeed: {
    rows: ["`feed`", "`feed` on a subject that a transform gives"],
    run: scenarios.feed,
    layout: (name) => {
      const subject_transform = { src: `in.${name}.>`, dest: `out.${name}.>` };
      const streams = [{ name, subjects: [`in.${name}.>`], subject_transform }];
      return { streams, written: `in.${name}`, read: `out.${name}` };
    },
  },
  redrive: {
    rows: [...WORK, "`js.deadLetters`", "`consumer.redrive`", "`js.redrive`"],
    async run(site) {
      const consumer = await failAll(site);
      const letters = collect(site.js.deadLetters(site.deadStream), (letter) => letter.string());
      expect([await letters.end, letters.items]).toEqual([undefined, ["a", "b"]]);
      expect(await consumer.redrive(site.deadStream, () => {}, { limit: 1 })).toMatchObject({ redriven: 1 });
      expect(await site.js.redrive(site.deadStream)).toEqual({ redriven: 1, failed: 0, skipped: 0 });
    },
  },
  trials: {
    rows: WORK,
    async run(site) {
      await site.store("suspect");
      // So many deliveries without an outcome make a worker mark the message before it runs.
      const other = await site.jsm.jetstream().consumers.get(site.name, CONSUMER);
      for (let count = 0; count < 10; count++) (await other.next())!.nak();
      let marks = 0;
      const consumer = await site.js.consumers.get(site.name, CONSUMER);
      const filter = { subjects_filter: `$KV.nats_native_trials.${site.name}.>` };
      const count = async () => {
        const { subjects = {} } = (await site.jsm.streams.info("KV_nats_native_trials", filter)).state;
        marks = Object.keys(subjects).length;
      };
      await consumer.process(count, { deadLetter: site.deadLetter, maxAttempts: 2 });
      await site.settled();
      expect(marks).toBe(1);
    },
  },
  group: {
    rows: [...CONSUME, "`joinGroup`", "`joinGroup` with a list of consumers"],
    async run(site) {
      await site.store("a");
      const group = await site.js.joinGroup(site.name, [CONSUMER], (consumer) => consumer.process(() => {}));
      await site.settled();
      await group.stop();
    },
  },
  namedGroup: {
    rows: [...CONSUME, "`joinGroup`", "`joinGroup` with a `name`"],
    layout: (name) => {
      const subject_transform = {
        src: `in.${name}.*`,
        dest: `out.${name}.{{partition(1,1)}}.{{wildcard(1)}}`,
      };
      return { streams: [{ name, subjects: [`in.${name}.*`], subject_transform }], written: `in.${name}` };
    },
    async run(site) {
      await site.jsm.consumers.delete(site.name, CONSUMER);
      await site.store("a");
      const group = await site.js.joinGroup(site.name, { name: "books" }, (consumer) =>
        consumer.process(() => {}),
      );
      await until(() => group.stats().completed === 1);
      await group.stop();
    },
  },
  dedupe: {
    rows: [...CONSUME, "A `dedupe` bucket"],
    async run(site) {
      await site.jsm.jetstream().publish(`${site.written}.a`, "", { msgID: "id" });
      const dedupe = { window: 10, bucket: `${site.name}_ids` };
      const receiver = await site.js.receiver(site.name, CONSUMER, { dedupe, maxBatchWait: 1 });
      await receiver[Symbol.asyncIterator]().next();
      await receiver.acknowledgeAndResume();
      await receiver.close();
      expect((await site.state(`KV_${dedupe.bucket}`)).messages).toBeGreaterThan(0);
    },
  },
};

const streamOf = (place: string, form: string) => `${place}_${form}`;

/** A user for each case. `row` names the row of the page that says how its subjects change in this place. */
function usersFor(place: string, row?: string) {
  const [api = "$JS.API.", kv = "$KV."] = row ? listed(row) : [];
  return Object.entries(cases).map(([form, { rows }]) => {
    const stream = streamOf(place, form);
    const names = { STREAM: stream, CONSUMER, DEAD: `${stream}_DEAD`, BUCKET: `${stream}_ids` };
    const subjects = rows.flatMap(listed).map((subject) =>
      subject
        // The token after `API` is the API's own word.
        .replace(/(?<!API\.|ADVISORY\.)(STREAM|CONSUMER|DEAD|BUCKET)/g, (word) => names[word])
        .replace(/^\$JS\.API\.|^\$KV\./, (start) => (start === "$KV." ? kv : api))
        .replace("DOMAIN", "hub")
        .replace("PREFIX", "owner.api"),
    );
    // A group of one partition has one consumer.
    if (form === "namedGroup") subjects.push(...subjects.map((each) => each.replace(CONSUMER, "books-0")));
    if (rows.includes("`deadLetter`")) subjects.push(`dead.${stream}`);
    if (rows.includes("`deadLetter`") && place === "imported")
      subjects.push("$JS.API.STREAM.NAMES", `$JS.API.STREAM.INFO.${names.DEAD}`);
    if (form === "send" || form === "redrive") subjects.push(`in.${stream}.>`);
    const isEvent = (subject: string) => subject.startsWith("$JS.EVENT");
    const permissions = {
      publish: subjects.filter((each) => !isEvent(each)),
      subscribe: ["_INBOX.>", ...subjects.filter(isEvent)],
    };
    return { user: stream, password: "p", permissions };
  });
}

const json = (value: unknown) => JSON.stringify(value, null, 1);
const operator = { user: "operator", password: "p" };
const authorization = (users: object[]) =>
  `no_auth_user: operator, authorization { timeout: 30, users: ${json([operator, ...users])} }`;
const address = `127.0.0.1:${await unusedPort()}`;
const [plain, hub, shared] = await Promise.all([
  startServer({ config: authorization(usersFor("plain")) }),
  startServer({
    config: `jetstream { domain: hub }, leafnodes { listen: "${address}" }
      ${authorization(usersFor("domain", "A `domain`, on a server of that domain"))}`,
  }),
  startServer({
    // The page's own accounts, with users, and with the subjects that the cases publish to.
    config:
      `no_auth_user: operator, authorization { timeout: 30 }\n${/```text\n(accounts.*?)```/s.exec(page)![1]}`
        .replace("OWNER {", `OWNER {\nusers: ${json([operator])}`)
        .replace("GUEST {", () => `GUEST {\nusers: ${json(usersFor("imported", "An `apiPrefix`"))}`)
        .replace(/^.*"orders\.>".*$/gm, (line) =>
          ["in", "dead"].map((each) => line.replace("orders", each)).join("\n"),
        ),
  }),
]);
const leaf = await startServer({
  config: `jetstream { domain: leaf }, leafnodes { remotes: [{ url: "nats://operator:p@${address}" }] }
    ${authorization(usersFor("leaf", "A `domain`, from a leaf node or any other server"))}`,
});
const { nc } = await open(leaf.url);
await until(() => jetstreamManager(nc, { domain: "hub", timeout: 500 }));

describe.concurrent.each<[string, NatsServer, NatsServer, JetStreamOptions]>([
  ["plain", plain, plain, {}],
  ["domain", hub, hub, { domain: "hub" }],
  ["leaf", leaf, hub, { domain: "hub" }],
  ["imported", shared, shared, { apiPrefix: "owner.api" }],
])("the documented permissions: %s", (place, server, home, api) => {
  for (const [form, { run, layout }] of Object.entries(cases)) {
    // These publish to the same subjects as `consume` and `process`.
    if (place !== "plain" && ["fetch", "processBatch", "receiver"].includes(form)) continue;
    test(`${form} works`, () =>
      scoped(async () => {
        const name = streamOf(place, form);
        const site = await openSite({
          name,
          layout: layout ?? (() => ({ streams: [{ name, subjects: [`in.${name}.>`] }], read: `in.${name}` })),
          client: { server, login: { user: name, pass: "p" }, api },
          operator: { server: home },
        });
        await run(site);
        expect(site.errors).toEqual([]);
      }));
  }
});
