import type { Heartbeat as HeartbeatNotification } from "@nats-io/jetstream";
import { Heartbeat as PingTimer } from "@nats-io/nats-core/internal";

// @nats-io/transport-node exports the whole of the first.
export * from "@nats-io/nats-core/internal";
export * from "@nats-io/jetstream";

/** The two packages share this one name: a class in the first, and a consumer's notification in the second. */
export const Heartbeat = PingTimer;
export type Heartbeat = HeartbeatNotification;
