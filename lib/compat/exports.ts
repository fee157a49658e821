import type { Heartbeat as HeartbeatNotification } from "@nats-io/jetstream";
import { jserrors } from "@nats-io/jetstream/internal";
import { Heartbeat as PingTimer } from "@nats-io/nats-core/internal";
import { linkErrorClasses } from "./copies";

// @nats-io/transport-node exports the whole of the first.
export * from "@nats-io/nats-core/internal";
export * from "@nats-io/jetstream";

// Errors that nats.js throws, but does not export.
export const ConsumerNotFoundError: typeof jserrors.ConsumerNotFoundError = jserrors.ConsumerNotFoundError;
export type ConsumerNotFoundError = InstanceType<typeof ConsumerNotFoundError>;
export const InvalidNameError: typeof jserrors.InvalidNameError = jserrors.InvalidNameError;
export type InvalidNameError = InstanceType<typeof InvalidNameError>;
export const JetStreamNotEnabled: typeof jserrors.JetStreamNotEnabled = jserrors.JetStreamNotEnabled;
export type JetStreamNotEnabled = InstanceType<typeof JetStreamNotEnabled>;
export const StreamNotFoundError: typeof jserrors.StreamNotFoundError = jserrors.StreamNotFoundError;
export type StreamNotFoundError = InstanceType<typeof StreamNotFoundError>;
export { JetStreamStatusError } from "@nats-io/jetstream/internal";

// What nats.js 3.5 adds.
export { ensureError, errors, reportCallbackError, UnhandledCallbackError } from "../errors/callback";
export {
  debugFrame,
  getTransportFactory,
  quoteServerLine,
  setTransportFactory,
  stripTrailingDot,
  tlsUpgradeError,
} from "./transport-helpers";
export type { DebugFn } from "./transport-helpers";

linkErrorClasses();

/** The two packages share this one name: a class in the first, and a consumer's notification in the second. */
export const Heartbeat = PingTimer;
export type Heartbeat = HeartbeatNotification;
