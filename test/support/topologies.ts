// Servers that reach JetStream through a gateway or a leaf node.
import { jetstreamManager } from "@nats-io/jetstream";
import { connect } from "@nats-io/transport-node";
import { unusedPort } from "./cleanup.js";
import { type Cluster, startCluster } from "./cluster.js";
import { type NatsServer, startServer } from "./server.js";
import { until } from "./until.js";

async function untilJetStreamAnswers(server: NatsServer, domain?: string): Promise<void> {
  const nc = await connect({ servers: server.url });
  try {
    await until(() => jetstreamManager(nc, { timeout: 500, ...(domain && { domain }) }));
  } finally {
    await nc.close();
  }
}

/** A JetStream cluster, and across a gateway a `remote` server that has no JetStream of its own. */
export async function startSupercluster(): Promise<{ cluster: Cluster; remote: NatsServer }> {
  const cluster = await startCluster({ config: `gateway { name: test, listen: "127.0.0.1:-1" }` });
  const { port } = (await cluster.nodes[0].varz()).gateway;
  const remote = await startServer({
    jetstream: false,
    config: `
      gateway {
        name: remote, listen: "127.0.0.1:${await unusedPort()}"
        gateways: [{ name: test, url: "nats://127.0.0.1:${port}" }]
      }`,
  });
  for (const node of cluster.nodes) {
    await until(async () => (await node.monitor("gatewayz")).outbound_gateways.remote);
  }
  await untilJetStreamAnswers(remote);
  return { cluster, remote };
}

/** A `hub` and its `leaf` node. Each has JetStream, in the domain of that name. */
export async function startLeafNode(): Promise<{ hub: NatsServer; leaf: NatsServer }> {
  const address = `127.0.0.1:${await unusedPort()}`;
  const hub = await startServer({ config: `jetstream { domain: hub }, leafnodes { listen: "${address}" }` });
  const leaf = await startServer({
    config: `jetstream { domain: leaf }, leafnodes { remotes: [{ url: "nats://${address}" }] }`,
  });
  await untilJetStreamAnswers(leaf, "hub");
  await untilJetStreamAnswers(hub, "leaf");
  return { hub, leaf };
}
