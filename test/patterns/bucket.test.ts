// The buckets that groups, trials and the duplicate filter keep.
import { JetStreamApiError } from "nats-native";
import { expect } from "vitest";
import { Bucket } from "../../lib/patterns/bucket.js";
import { startServer, until } from "../support/index.js";
import { idle, it, partitionedStream } from "./group/setup.js";

const ACCOUNTS = {
  required: "max_mem: 0, max_file: 64MB, max_bytes_required: true",
  tight: "max_mem: 0, max_file: 1280KB, max_bytes_required: true",
  capped: "max_mem: 0, max_file: 64MB, max_bytes_required: true, disk_max_stream_bytes: 512KB",
  memory: "max_mem: 16MB, max_file: 0",
  single: "max_streams: 1",
  plain: "max_file: 1GB",
};
const account = ([user, limits]) =>
  `${user} { users: [{ user: ${user}, password: p }], jetstream { ${limits} } }`;
const server = await startServer({
  config: `accounts {\n${Object.entries(ACCOUNTS).map(account).join("\n")}\n}`,
});
const streamIn = (user: string, config = {}) => partitionedStream(server.url, 1, config, { user, pass: "p" });

const dedupe = { window: 1000, bucket: "ids" };
const openReceiver = (js, stream: string, consumer = { durable_name: "billing" }) =>
  js.receiver(stream, consumer, { dedupe, maxBatchWait: 0 });

for (const [user, config] of Object.entries({
  required: { max_bytes: 2 ** 20 },
  tight: { max_bytes: 2 ** 19 },
  capped: { max_bytes: 2 ** 19 },
  memory: { storage: "memory" },
})) {
  it(`every bucket is created and written on an account with ${ACCOUNTS[user]}`, async () => {
    const { js, jsm, stream, publish, lines } = await streamIn(user, config);
    await publish(1);
    const receiver = await openReceiver(js, stream);
    await receiver[Symbol.asyncIterator]().next();
    await receiver.acknowledgeAndResume();

    // A message that has been delivered often gets a trial.
    await jsm.consumers.add(stream, {
      durable_name: "books-0",
      filter_subject: "p.0.*",
      ack_policy: "explicit",
    });
    const consumer = await js.consumers.get(stream, "books-0");
    for (let deliveries = 0; deliveries < 4; deliveries++) (await consumer.next())!.nak();
    const group = await js.joinGroup(stream, { name: "books" }, (each) =>
      each.process(() => {}, { maxAttempts: 9 }),
    );
    await until(() => group.stats().completed === 1);

    for (const bucket of ["ids", `groups_${stream}`, "nats_native_trials"]) {
      const info = await jsm.streams.info(`KV_${bucket}`);
      expect([info.config.storage, info.state.last_seq > 0], bucket).toEqual([
        config.storage ?? "file",
        true,
      ]);
    }
    expect(lines).toEqual([]);
  });
}

it("an account without room gets an error that names the bucket and its purpose", async () => {
  const { js, stream } = await streamIn("single");
  const errors = await Promise.all(
    [openReceiver(js, stream), js.joinGroup(stream, { name: "books" }, idle)].map((each) =>
      each.catch((e) => e),
    ),
  );
  expect(errors).toEqual([expect.any(JetStreamApiError), expect.any(JetStreamApiError)]);
  expect(errors[0].stack).toMatch(/KV bucket ids, which .* duplicate filter: maximum number of streams/);
  expect(errors[1].stack).toMatch(
    /KV bucket groups_.*, which lists the members of groups: maximum number of streams/,
  );
});

it("a bucket opens although a node still calls it missing after its creation", async () => {
  const { nc, js, stream } = await streamIn("plain");
  // This API passes requests on to the server's, and answers the first two about the bucket as such a node does.
  let denials = 2;
  nc.subscribe("lagging.>", {
    callback(_, request) {
      const path = request.subject.slice("lagging.".length);
      if (path === "STREAM.INFO.KV_late" && denials-- > 0)
        request.respond(
          JSON.stringify({ error: { code: 404, err_code: 10059, description: "stream not found" } }),
        );
      else nc.publish(`$JS.API.${path}`, request.data, { reply: request.reply });
    },
  });
  const spec = { name: "late", purpose: "is new", stream, bytes: { min: 1, max: 1 } };
  const bucket = new Bucket({ ...js.context, prefix: "lagging" }, spec);
  expect(await bucket.list(10_000)).toMatchObject({ keys: [], config: { name: "KV_late" } });
  expect(denials).toBeLessThan(0);
});

it("a bucket has no size limit where none is required", async () => {
  const { js, jsm, stream } = await streamIn("plain", { max_bytes: 2 ** 16 });
  await openReceiver(js, stream);
  expect((await jsm.streams.info("KV_ids")).config.max_bytes).toBe(-1);
});
