import { RetentionPolicy } from "@nats-io/jetstream";
import { startCluster } from "../support/index.js";
import { everyForm } from "./matrix.js";

const { nodes } = await startCluster();

for (const retention of Object.values(RetentionPolicy)) {
  for (const num_replicas of [1, 3]) {
    everyForm(
      `${retention} retention, replicas: ${num_replicas}`,
      {
        client: { server: nodes[0] },
        layout: (name) => ({ streams: [{ name, subjects: [`${name}.>`], retention, num_replicas }] }),
      },
      retention === RetentionPolicy.Workqueue
        ? { feed: { name: "StreamConfigError", setting: "retention" } }
        : {},
    );
  }
}
