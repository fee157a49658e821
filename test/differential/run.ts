// Runs a program on nats.js and on this package side by side, and counts what became of the messages.
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { jetstream, jetstreamManager } from "@nats-io/jetstream";
import { connect, nanos } from "@nats-io/transport-node";
import { cleanup, startFixture, startProxy, until } from "../support/index.js";
import type { Program } from "./program.js";

const MODULES = {
  theirs: ["@nats-io/transport-node", "@nats-io/jetstream"],
  ours: [process.env.DIFFERENTIAL_MODULE ?? "nats-native"],
};
const ACK_WAIT_MS = 1000;
/** A reader that gets no new message for this long has stalled. */
const STALL_MS = 10_000;

export interface Outcome {
  /** By consumer: messages that no handler had, and that the server will not deliver again. */
  gone: number[];
  /** Messages that no handler had, although the server could have delivered them. */
  undelivered: number;
  /** Beyond the program's own cuts. */
  disconnects: number;
  crashes: string[];
}

let streams = 0;

export async function runOnBoth(program: Program, server: { url: string; port: number }) {
  const nc = await connect({ servers: server.url });
  cleanup(() => nc.close());
  const jsm = await jetstreamManager(nc, { timeout: 30_000 });
  const stream = `S${++streams}`;
  await jsm.streams.add({
    name: stream,
    subjects: [`${stream}.>`],
    storage: "memory",
    num_replicas: program.replicas,
  });
  cleanup(() => jsm.streams.delete(stream));

  const js = jetstream(nc, { timeout: 30_000 });
  const consumerOf = (position: number) => position % program.consumers;
  let published = 0;
  async function publish(runs: Program["stored"]) {
    for (const { count, size } of runs) {
      const payload = Buffer.alloc(size);
      const inFlight = Math.min(500, Math.ceil(4e6 / size));
      for (let left = count; left > 0; left -= inFlight) {
        const subjects = Array.from({ length: Math.min(left, inFlight) }, () => {
          const position = published++;
          return `${stream}.${consumerOf(position)}.${Math.floor(position / program.consumers) % program.subjects}`;
        });
        await Promise.all(subjects.map((subject) => js.publish(subject, payload)));
      }
    }
  }
  await publish(program.stored);

  const middle = await jsm.streams.getMessage(stream, { seq: Math.ceil(published / 2) });
  const patient = program.restart !== "at once, and ack_wait never passes";
  const config = {
    ...JSON.parse(JSON.stringify(program.config)),
    ...(program.config.ack_policy !== "none" && { ack_wait: nanos(patient ? ACK_WAIT_MS : 600_000) }),
    ...(program.config.deliver_policy === "by_start_sequence" && { opt_start_seq: middle.seq }),
    ...(program.config.deliver_policy === "by_start_time" && { opt_start_time: middle.timestamp }),
  };
  const namesOf = (client: string) =>
    Array.from({ length: program.consumers }, (_, index) => `${client}-${index}`);
  const expected: number[] = [];
  for (const client of Object.keys(MODULES)) {
    for (const [index, durable_name] of namesOf(client).entries()) {
      const info = await jsm.consumers.add(stream, {
        ...config,
        durable_name,
        filter_subject: `${stream}.${index}.*`,
      });
      expected[index] = info.num_pending;
    }
  }
  const live = program.live.reduce((sum, { count }) => sum + count, 0);
  for (let position = published; position < published + live; position++) expected[consumerOf(position)]++;
  const total = expected.reduce((sum, count) => sum + count);

  // Live messages are published once both clients read.
  let unready = 2;
  const publishing = until(() => unready === 0, { timeout: 60_000 }).then(() => publish(program.live));
  let allPublished = false;

  async function run(client: keyof typeof MODULES): Promise<Outcome> {
    const proxy = await startProxy(server, { record: false });
    proxy.shape({ delay: program.delay });
    const names = namesOf(client);
    const seen = names.map(() => new Set<string>());
    const cutsAt = program.endings.filter(({ by }) => by === "cut").map(({ at }) => at * total);
    const crashes: string[] = [];
    let distinct = 0;
    let disconnects = 0;
    let started = false;

    /** What the server still owes each consumer: in all, and within this program's time. And how many it has sent. */
    async function owed() {
      const infos = new Map();
      for await (const info of jsm.consumers.list(stream)) infos.set(info.name, info);
      return Promise.all(
        names.map(async (name) => {
          const { num_pending, num_ack_pending, delivered } =
            infos.get(name) ?? (await jsm.consumers.info(stream, name));
          return {
            all: num_pending + num_ack_pending,
            due: num_pending + (patient ? num_ack_pending : 0),
            sent: delivered.consumer_seq,
          };
        }),
      );
    }

    /** True if it ended as it was told, and false if it ran out of messages or stalled. */
    async function deploy(ending?: Program["endings"][number]): Promise<boolean> {
      const { style, max_messages, handlerTime } = program;
      const after = ending && Math.max(1, Math.ceil(ending.at * total) - distinct);
      const settings = {
        modules: MODULES[client],
        url: proxy.url,
        stream,
        names,
        style,
        max_messages,
        handlerTime,
      };
      const lastDelivery = (await owed()).map(({ sent }) => sent);
      const reader = startFixture(new URL("fixtures/reader.mjs", import.meta.url), {
        args: [JSON.stringify({ ...settings, ending: ending?.by, after })],
      });
      let progressed = Infinity;
      let connected = false;
      let cutting = false;
      let exited = false;
      reader.child.stdin.on("error", () => {});
      createInterface({ input: reader.child.stdout })
        .on("close", () => (exited = true))
        .on("line", (line) => {
          if (!started) unready--;
          started = true;
          if (line === "ready") {
            connected = true;
            progressed = performance.now();
          } else if (line === "disconnected") {
            if (!cutting) disconnects++;
            cutting = false;
          } else {
            const [index, sequence, delivery] = line.split(" ");
            lastDelivery[index] = Math.max(lastDelivery[index], Number(delivery));
            if (seen[index].has(sequence)) return;
            seen[index].add(sequence);
            progressed = performance.now();
            if (++distinct < (cutsAt[0] ?? Infinity) || !connected || cutting) return;
            cutsAt.shift();
            cutting = true;
            proxy.cut();
          }
        });

      let finished = false;
      while (!exited && !finished) {
        await sleep(100 + program.consumers);
        if (!allPublished) progressed = Math.max(progressed, performance.now());
        else if (connected)
          finished =
            performance.now() - progressed > STALL_MS ||
            (await owed()).every(({ due, sent }, index) => due === 0 && sent <= lastDelivery[index]);
      }
      const told = exited;
      reader.child.stdin.write("\n");
      const { status, signal, stderr } = await reader.result(60_000);
      if (status !== 0 && !(signal === "SIGKILL" && ending?.by === "kill"))
        crashes.push(`${signal ?? status}: ${stderr}`);
      return told;
    }

    let goesOn = true;
    for (const ending of program.endings.filter(({ by }) => by !== "cut")) {
      goesOn &&= await deploy(ending);
      if (goesOn && program.restart === "after ack_wait") await sleep(2 * ACK_WAIT_MS);
    }
    // After an early end too, since that reader may have reached its ending while it finished.
    await deploy();

    const rest = await owed();
    const unseen = seen.map(({ size }, index) => expected[index] - size);
    return {
      gone: unseen.map((count, index) => Math.max(0, count - rest[index].all)),
      undelivered: unseen.reduce((sum, count, index) => sum + Math.min(count, rest[index].due), 0),
      disconnects,
      crashes,
    };
  }

  const [theirs, ours] = await Promise.all([
    run("theirs"),
    run("ours"),
    publishing.then(() => (allPublished = true)),
  ]);
  return { theirs, ours, total };
}
