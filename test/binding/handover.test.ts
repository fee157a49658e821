// While traffic is sparse the JS thread reads and writes the socket itself. These tests start in that state.
import { readdirSync, readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import type { JsMsg, NatsConnection } from "nats-native";
import { beforeAll, describe, expect, it } from "vitest";
import {
  blockThread,
  makeCertificates,
  type NatsServer,
  startProxy,
  startServer,
  tlsConfig,
  until,
} from "../support/index.js";
import { filled, nothingLive, observer, open } from "./setup.js";

const LINUX = process.platform === "linux";

/** Publishes a message whenever the last has come, until `handle` returns true. It need not ack. */
async function converse(nc: NatsConnection, handle: (message: JsMsg) => boolean, config = {}, options = {}) {
  const { name, consumer } = await filled(nc, 1, config);
  const messages = await consumer.consume({
    ...options,
    callback(message) {
      const last = handle(message);
      message.ack();
      if (last) messages.stop();
      else nc.publish(name);
    },
  });
  expect(await messages.closed()).toBeUndefined();
}

describe.each(["TCP", "TLS"])("over %s", (transport) => {
  let server: NatsServer;
  let options = {};
  beforeAll(async () => {
    const certificates = await makeCertificates();
    if (transport === "TLS") options = { tls: { ca: certificates.ca.cert } };
    server = await startServer({ config: transport === "TLS" ? tlsConfig(certificates.server) : "" });
  });

  const observe = (subject: string) => observer({ ...options, servers: server.url }, subject);

  it("an ack or a publish leaves though the handler blocks on its next line", async () => {
    const { nc } = await open(server, options);
    const [acks, publishes] = [await observe("$JS.ACK.>"), await observe("side")];
    await converse(nc, (message) => {
      if (message.seq % 40 === 0) {
        message.ack();
        expect(acks(message.seq)).toBe(true);
      } else if (message.seq % 40 === 20) {
        nc.publish("side");
        expect(publishes((message.seq + 20) / 40)).toBe(true);
      }
      return message.seq === 400;
    });
  });

  it("so does each after a run of slow handlers, whose commands are left to gather", async () => {
    const { nc } = await open(server, options);
    const [acks, publishes] = [await observe("$JS.ACK.>"), await observe("side")];
    const { consumer } = await filled(nc, 200);
    const left: boolean[] = [];
    const messages = await consumer.consume({
      callback(message) {
        blockThread(0.3);
        message.ack();
        if (message.seq % 40 === 0) {
          left.push(acks(message.seq));
        } else if (message.seq % 40 === 20) {
          nc.publish("side");
          left.push(publishes((message.seq + 20) / 40));
        }
        if (message.seq === 200) messages.stop();
      },
    });
    expect(await messages.closed()).toBeUndefined();
    expect(left).toEqual(Array(10).fill(true));
  });

  it("keep-alive goes on while the handler blocks", async () => {
    const { nc } = await open(server, options);
    const acks = await observe("$JS.ACK.>");
    const handle = ({ seq }: JsMsg) => seq === 50 && (expect(acks(seq + 2)).toBe(true), true);
    await converse(nc, handle, { ack_wait: 1.5e9 }, { keepAlive: true });
  });

  it("ackSync gets its answer", async () => {
    const { nc } = await open(server, options);
    await converse(nc, (message) => {
      if (message.seq % 20 === 0) expect(message.ackSync({ timeout: 20_000 })).toBe(true);
      return message.seq === 200;
    });
  });

  it("nothing is lost or reordered as the socket passes between the threads", async () => {
    const { nc } = await open(server, options);
    let [sent, received] = [0, 0];
    const misplaced: string[] = [];
    nc.subscribe("mixed", {
      callback: (_, m) => void (Number(m.string()) === received++ || misplaced.push(m.string().trim())),
    });
    const send = (size = 0) => nc.publish("mixed", String(sent++).padEnd(size));
    const disturbances = [
      () => Array.from({ length: 2000 }, () => send()),
      () => (send(), blockThread(12)),
      () => send(500_000),
      () => sleep(12),
    ];
    for (let round = 0; round < 24; round++) {
      for (const end = performance.now() + 30; performance.now() < end; await nc.flush()) send();
      await disturbances[round % disturbances.length]();
    }
    await nc.flush();
    expect([received, misplaced]).toEqual([sent, []]);
  });

  it("connections that are cut leave no descriptor behind", async () => {
    const proxy = await startProxy(server);
    const descriptors = () => (LINUX ? readdirSync("/proc/self/fd").length : 0);
    const before = descriptors();
    const { nc, statuses } = await open(proxy, options);
    for (let cuts = 1; cuts <= 5; cuts++) {
      for (let pings = 0; pings < 20; pings++) await nc.flush();
      proxy.cut();
      await until(() => statuses.filter(({ type }) => type === "reconnect").length === cuts);
    }
    await nc.close();
    await nothingLive();
    await until(() => descriptors() <= before);
  });
});

describe.runIf(LINUX)("the I/O thread", () => {
  async function start() {
    const { nc } = await open(await startServer());
    const read = (task: string, file: string) => readFileSync(`/proc/self/task/${task}/${file}`, "utf8");
    const thread = readdirSync("/proc/self/task").find((task) => read(task, "comm") === "nats-native\n")!;
    return { nc, wakeUps: () => Number(/voluntary_ctxt_switches:\s*(\d+)/.exec(read(thread, "status"))![1]) };
  }

  it("sleeps through most messages of a conversation", async () => {
    const { nc, wakeUps } = await start();
    let [before, fewest] = [-Infinity, Infinity];
    await converse(nc, ({ seq }) => {
      if (seq % 20 === 0) [fewest, before] = [Math.min(fewest, wakeUps() - before), wakeUps()];
      return fewest < 10 || seq === 20_000;
    });
    expect(fewest).toBeLessThan(10);
  });

  it("sleeps through a backlog whose every ack is awaited", async () => {
    const { nc, wakeUps } = await start();
    const { consumer } = await filled(nc, 2000);
    let [before, fewest] = [-Infinity, Infinity];
    for await (const message of await consumer.consume({ max_messages: 100 })) {
      await message.ackAck();
      if (message.seq % 20 === 0) [fewest, before] = [Math.min(fewest, wakeUps() - before), wakeUps()];
      if (fewest < 10 || message.seq === 1000) break;
    }
    expect(fewest).toBeLessThan(10);
  });

  it("stops waking once traffic does", async () => {
    const { nc, wakeUps } = await start();
    await converse(nc, ({ seq }) => seq === 200);
    await until(async () => wakeUps() === (await sleep(200).then(wakeUps)));
  });
});
