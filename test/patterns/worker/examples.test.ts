import { connect, jetstreamManager } from "nats-native";
import { expect, test } from "vitest";
import { runFixture, startFixture, startServer, until } from "../../support/index.js";

const example = (name: string) => new URL(`../../../examples/${name}.mjs`, import.meta.url);
const env = (url: string) => ({ NATS_URL: url, PORT: "0", HOST: "127.0.0.1" });

test("the service works, tells probes of an outage, outlives it and stops on SIGTERM", async () => {
  const server = await startServer();
  const service = startFixture(example("service"), { env: env(server.url) });
  await service.printed("sent example.invoices.ada on attempt 1");
  await service.printed("sent example.invoices.bob on attempt 2");
  await service.printed("dead-lettered example.invoices.eve");
  const probe = () => fetch(/http:\S+health/.exec(service.stdout)![0]);
  expect(await (await probe()).json()).toMatchObject({ ready: true, inFlight: 0, pending: 0 });

  await server.stop();
  await until(async () => (await probe()).status === 503);
  await server.restart();
  await until(async () => (await probe()).status === 200);
  const nc = await connect({ servers: server.url });
  const jsm = await jetstreamManager(nc);
  await jsm.jetstream().publish("example.invoices.kim", '{"cents":1}');
  await service.printed("sent example.invoices.kim");

  service.child.kill("SIGTERM");
  expect(await service.result()).toMatchObject({ status: 0, stdout: expect.stringContaining('"aborted":0') });
  expect(await jsm.consumers.info("EXAMPLE_INVOICES", "mailer")).toMatchObject({
    num_pending: 0,
    num_ack_pending: 0,
  });
  expect((await jsm.streams.info("EXAMPLE_DEAD")).state.messages).toBe(1);
  await nc.close();
});

test("the threads share their jobs", async () => {
  const { status, stdout } = await runFixture(example("threads"), { env: env((await startServer()).url) });
  const counts = [...stdout.matchAll(/hashed (\d+)/g)].map(([, count]) => Number(count));
  expect(status).toBe(0);
  expect(counts.filter((count) => count > 0)).toHaveLength(3);
  expect(counts.reduce((sum, count) => sum + count)).toBe(300);
});
