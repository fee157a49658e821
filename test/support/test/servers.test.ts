import { existsSync } from "node:fs";
import { connect as connectTcp } from "node:net";
import { jetstream, jetstreamManager } from "@nats-io/jetstream";
import { connect } from "@nats-io/transport-node";
import { beforeAll, describe, expect, test } from "vitest";
import {
  cleanup,
  makeCertificates,
  startCluster,
  startFixture,
  startServer,
  tlsConfig,
  until,
} from "../index.js";

async function open(options) {
  const nc = await connect({ reconnect: false, ...options });
  cleanup(() => nc.close());
  return nc;
}

function refuses(port) {
  return new Promise((resolve) => {
    const socket = connectTcp(port, "127.0.0.1");
    socket.on("error", (error: any) => resolve(error.code === "ECONNREFUSED"));
    socket.on("connect", () => resolve(!socket.destroy()));
  });
}

describe("a server", () => {
  test.each(["stop", "kill"])("keeps its port and store over %s and restart", async (end) => {
    const server = await startServer({ config: "jetstream { domain: hub }" });
    const nc = await open({ servers: server.url });
    expect(nc.info).toMatchObject({ version: server.version, domain: "hub" });
    await (await jetstreamManager(nc)).streams.add({ name: "S", subjects: ["s"] });
    await jetstream(nc).publish("s", "kept");
    expect((await server.connz()).num_connections).toBe(1);

    await server[end]();
    expect(await refuses(server.port)).toBe(true);
    await server.restart();
    const jsz = await server.jsz();
    expect(jsz).toMatchObject({ streams: 1, messages: 1 });
    expect(jsz.config.store_dir).toContain(server.storeDir);
  });

  test("runs without JetStream when asked", async () => {
    const server = await startServer({ jetstream: false });
    expect((await open({ servers: server.url })).info?.jetstream).toBeFalsy();
  });

  test("reloads its configuration, and reports one that it refuses", async () => {
    const server = await startServer();
    await server.reload("max_payload: 1234");
    expect((await server.varz()).max_payload).toBe(1234);
    await expect(server.reload("no_such_key: 1")).rejects.toThrow(/Failed to reload/);
    await expect(startServer({ config: "no_such_key: 1" })).rejects.toThrow(/did not start.*no_such_key/s);
  });

  test("answers nothing while paused", async () => {
    const server = await startServer();
    const nc = await open({ servers: server.url });
    await server.pause();
    await expect(nc.request("nobody", "", { timeout: 100 })).rejects.toThrow(/timeout/);
    server.resume();
    await expect(nc.request("nobody", "", { timeout: 20_000 })).rejects.toThrow(/no responders/);
  });

  test("warns its clients in lame-duck mode, then exits", async () => {
    const server = await startServer();
    const nc = await open({ servers: server.url });
    const statuses = nc.status();
    // The server lists a client for such news only after its first PONG.
    await nc.flush();
    await server.lameDuck();
    const seen = [];
    for await (const { type } of statuses) seen.push(type);
    expect(seen).toContain("ldm");
    await server.exited();
    expect(server.running).toBe(false);
  });

  test.each([
    ["kill", { status: null, signal: "SIGKILL" }],
    ["exit", { status: 3, signal: null }],
  ])("does not outlive its owner's %s, even paused", async (end, outcome) => {
    const owner = startFixture(new URL("fixtures/hold-server.mjs", import.meta.url), { args: [end] });
    await owner.printed("}\n");
    if (end === "kill") owner.child.kill("SIGKILL");
    expect(await owner.result()).toMatchObject(outcome);
    const { port, dir } = JSON.parse(owner.stdout);
    await until(async () => !existsSync(dir) && (await refuses(port)));
  });
});

test("a cluster takes three replicas at once, and outlasts its leader", async () => {
  const cluster = await startCluster();
  const leader = await cluster.metaLeader();
  const nc = await open({ servers: cluster.nodes.find((node) => node !== leader)?.url });
  const info = await (await jetstreamManager(nc)).streams.add({ name: "S", num_replicas: 3 });
  expect(cluster.nodes).toContain(cluster.node(info.cluster?.leader));
  await jetstream(nc).publish("S", "kept");

  await leader.stop();
  expect(await cluster.metaLeader()).not.toBe(leader);
  await leader.restart();
  await cluster.healthy();
  await until(async () => (await leader.jsz()).messages === 1);
});

describe("certificates", () => {
  let certs;
  beforeAll(async () => {
    certs = await makeCertificates();
  });

  test("serve for mutual TLS through the intermediate", async () => {
    const config = tlsConfig(certs.server, { clientCa: certs.ca, handshakeFirst: true });
    const server = await startServer({ config });
    const { cert, key } = certs.client;
    await open({ servers: server.url, tls: { ca: certs.ca.cert, cert, key, handshakeFirst: true } });
    expect((await server.connz({ auth: true })).connections[0].tls_peer_certs[0].subject).toBe("CN=client");
  });

  test.each([
    ["expired", "ca", /expired/],
    ["wrongHost", "ca", /altnames/],
    ["server", "otherCa", /unable to verify/],
  ])("%s under %s is refused for its own fault", async (identity, root, fault) => {
    const server = await startServer({ config: tlsConfig(certs[identity]) });
    await expect(open({ servers: server.url, tls: { caFile: certs[root].certFile } })).rejects.toThrow(fault);
  });
});
