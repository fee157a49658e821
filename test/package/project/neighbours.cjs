// Prints which errors are instances of the classes that this package, and then the project's own nats.js, exports.
const ours = require("nats-native");

const failure = (promise) =>
  promise.then(
    () => undefined,
    (error) => error,
  );

async function main() {
  const nc = await ours.connect({ servers: process.env.NATS_URL });
  const jsm = await ours.jetstreamManager(nc);
  const noStream = await failure(jsm.consumers.add("NONE", { durable_name: "c", ack_policy: "explicit" }));
  const noOne = await failure(nc.request("no.one"));
  const alone = {
    JetStreamApiError: noStream instanceof ours.JetStreamApiError,
    StreamNotFoundError: noStream instanceof ours.StreamNotFoundError,
    JetStreamNotEnabled:
      (await failure(jsm.jetstream().publish("no.stream"))) instanceof ours.JetStreamNotEnabled,
    RequestError: noOne instanceof ours.RequestError,
  };

  // Copies are linked at each connect.
  const theirs = require("@nats-io/transport-node");
  const { Kvm } = require("@nats-io/kv");
  const second = await ours.connect({ servers: process.env.NATS_URL });
  second.subscribe("silent");
  const bucket = await new Kvm(ours.jetstream(second)).create("b");
  await bucket.put("k", "1");
  const beside = {
    RequestError: noOne instanceof theirs.RequestError,
    TimeoutError:
      (await failure(second.request("silent", "", { timeout: 10 }))) instanceof theirs.TimeoutError,
    value: (await bucket.get("k")).string(),
  };
  await Promise.all([nc.close(), second.close()]);
  console.log(JSON.stringify({ alone, beside }));
}

void main();
