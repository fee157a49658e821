import { jetstreamManager, StorageType } from "@nats-io/jetstream";
import { connect, type NodeConnectionOptions } from "@nats-io/transport-node";
import { unusedPort } from "./cleanup.js";
import { type NatsServer, startServer } from "./server.js";
import { until } from "./until.js";

const SIZE = 3;
const ADMISSION_MS = 3000;
const ELECTION_TIMEOUT_MS = 45_000;

export interface ClusterOptions {
  /** Added to each node's configuration. */
  config?: string;
  /** False keeps the nodes' addresses from clients, which would otherwise reconnect around a proxy. */
  advertise?: boolean;
  /** What a client needs to get in, when `config` asks for credentials or TLS. */
  connectOptions?: NodeConnectionOptions;
}

export class Cluster {
  constructor(readonly nodes: NatsServer[]) {}

  get urls(): string[] {
    return this.nodes.map((node) => node.url);
  }

  /** Finds a node by the name that stream and consumer info give as `cluster.leader`. */
  node(name: string | undefined): NatsServer {
    const node = this.nodes.find((candidate) => candidate.name === name);
    if (!node) throw new Error(`The cluster has no node called ${name}`);
    return node;
  }

  /** Waits until the running nodes agree on a running meta leader, and gives it. None may be paused. */
  metaLeader(): Promise<NatsServer> {
    const agreed = async () => {
      const running = this.nodes.filter((node) => node.running);
      const views = await Promise.all(running.map(async (node) => (await node.jsz()).meta_cluster?.leader));
      return running.find((node) => views.every((leader) => leader === node.name));
    };
    return until(agreed, { timeout: ELECTION_TIMEOUT_MS, interval: 50, what: "a meta leader" });
  }

  /** Waits for a meta leader, and for each running node to reach the others and to have caught up. */
  async healthy(): Promise<void> {
    await this.metaLeader();
    const running = this.nodes.filter((node) => node.running);
    for (const node of running) {
      const ready = async () =>
        (await node.monitor("routez")).num_routes === running.length - 1 &&
        (await node.monitor("healthz")).status === "ok";
      await until(ready, { timeout: ELECTION_TIMEOUT_MS, interval: 50, what: `${node.name} to be healthy` });
    }
  }
}

/** When nodes start together, a 2.10 leader now and then never admits one of them, until that one starts again. */
async function untilAllAreMembers(cluster: Cluster): Promise<void> {
  async function outsider() {
    const leader = await cluster.metaLeader();
    const { replicas = [] } = (await leader.jsz()).meta_cluster;
    return cluster.nodes.find(
      (node) => node !== leader && !replicas.some(({ name }: any) => name === node.name),
    );
  }
  let since = performance.now();
  const complete = async () => {
    const node = await outsider();
    if (node && performance.now() - since > ADMISSION_MS) {
      await node.restart();
      since = performance.now();
    }
    return !node;
  };
  await until(complete, { timeout: ELECTION_TIMEOUT_MS, interval: 50, what: "every node to join" });
}

/** A new leader refuses three replicas until it has each peer's figures, which no endpoint shows. */
async function untilPlacementWorks(options: NodeConnectionOptions): Promise<void> {
  const nc = await connect(options);
  try {
    const { streams } = await jetstreamManager(nc, { checkAPI: false });
    const probe = { name: "PLACEMENT_PROBE", num_replicas: SIZE, storage: StorageType.Memory };
    await until(() => streams.add(probe), { timeout: ELECTION_TIMEOUT_MS, interval: 50 });
    await streams.delete(probe.name);
  } finally {
    await nc.close();
  }
}

/** Three JetStream nodes, n1 to n3, ready to take a stream with three replicas. */
export async function startCluster(options: ClusterOptions = {}): Promise<Cluster> {
  const { config = "", advertise = true, connectOptions } = options;
  const ports = await Promise.all(Array.from({ length: SIZE }, unusedPort));
  const routes = JSON.stringify(ports.map((port) => `nats://127.0.0.1:${port}`));
  const nodes = await Promise.all(
    ports.map((port, index) =>
      startServer({
        name: `n${index + 1}`,
        config: `
          cluster {
            name: test, listen: "127.0.0.1:${port}", routes: ${routes}
            no_advertise: ${!advertise}
            # One route between two nodes. Over a pool, the reply that a stream or consumer exists can
            # overtake the interest in its subjects, and the next request then finds no responders.
            pool_size: -1
          }
          ${config}`,
      }),
    ),
  );
  const cluster = new Cluster(nodes);
  await untilAllAreMembers(cluster);
  await cluster.healthy();
  await untilPlacementWorks({ ...connectOptions, servers: (await cluster.metaLeader()).url });
  return cluster;
}
