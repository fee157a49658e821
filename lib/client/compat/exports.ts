import type { Heartbeat as HeartbeatNotification } from "@nats-io/jetstream";
import { jserrors } from "@nats-io/jetstream/internal";
import { Heartbeat as PingTimer } from "@nats-io/nats-core/internal";
import { linkErrorClasses } from "./copies";

// @nats-io/transport-node exports the whole of the first.
export * from "@nats-io/nats-core/internal";
export * from "@nats-io/jetstream";

// Errors that nats.js throws, but does not export.
/** The consumer does not exist. */
export const ConsumerNotFoundError: typeof jserrors.ConsumerNotFoundError = jserrors.ConsumerNotFoundError;
/** The consumer does not exist. */
export type ConsumerNotFoundError = InstanceType<typeof ConsumerNotFoundError>;
/** A stream, consumer or group cannot have that name. */
export const InvalidNameError: typeof jserrors.InvalidNameError = jserrors.InvalidNameError;
/** A stream, consumer or group cannot have that name. */
export type InvalidNameError = InstanceType<typeof InvalidNameError>;
/** No JetStream, or no stream, answered. */
export const JetStreamNotEnabled: typeof jserrors.JetStreamNotEnabled = jserrors.JetStreamNotEnabled;
/** No JetStream, or no stream, answered. */
export type JetStreamNotEnabled = InstanceType<typeof JetStreamNotEnabled>;
/** The stream does not exist. */
export const StreamNotFoundError: typeof jserrors.StreamNotFoundError = jserrors.StreamNotFoundError;
/** The stream does not exist. */
export type StreamNotFoundError = InstanceType<typeof StreamNotFoundError>;
export { JetStreamStatusError } from "@nats-io/jetstream/internal";

// What nats.js 3.5 adds.
export { errors, UnhandledCallbackError } from "../../binding/errors/callback";
export type { DebugFn } from "./transport-helpers";

linkErrorClasses();

/** The two packages share this one name: a class in the first, and a consumer's notification in the second. */
export const Heartbeat = PingTimer;
export type Heartbeat = HeartbeatNotification;
