import { jetstreamManager, StorageType } from "@nats-io/jetstream";
import { connect, type NodeConnectionOptions } from "@nats-io/transport-node";
import { unusedPort } from "./cleanup.js";
import { type NatsServer, serverIsAtLeast, startServer } from "./server.js";
import { until } from "./until.js";

const SIZE = 3;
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
      let seen = { routes: 0, status: "" };
      const ready = async () => {
        seen = { routes: (await node.monitor("routez")).num_routes, ...(await node.monitor("healthz")) };
        return seen.routes === running.length - 1 && seen.status === "ok";
      };
      const what = () => `${node.name} to be healthy, not ${JSON.stringify(seen)}`;
      await until(ready, { timeout: ELECTION_TIMEOUT_MS, interval: 50, what });
    }
  }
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
  // In 2.10 the goroutine that sends Raft traffic can read the system account before it is stored (sendq.go), and
  // the node is then mute until it restarts. With one processor, the goroutine that stores it is not overtaken.
  const env = (await serverIsAtLeast("2.11")) ? undefined : { GOMAXPROCS: "1" };
  const nodes = await Promise.all(
    ports.map((port, index) =>
      startServer({
        name: `n${index + 1}`,
        env,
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
  await cluster.healthy();
  await untilPlacementWorks({ ...connectOptions, servers: (await cluster.metaLeader()).url });
  return cluster;
}
