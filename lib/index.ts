// The public surface: everything that the two nats.js packages export, with the names below in their place.
export * from "./official/exports";

export { connect } from "./core/connection";
export type { DrainOptions, NatsConnection, SlowConsumerStatus, Status } from "./core/connection";
export { credsAuthenticator } from "./core/credentials";
export type { PublishContext } from "./core/diagnostics";
export type { LogLevel, LogOptions } from "./core/log";
export type { ConnectionOptions, ConnectionOptions as NodeConnectionOptions, Limits } from "./core/options";
export type { TlsOptions } from "./core/tls";

export { JsErrCode, NatsStatus } from "./errors/codes";
export { KeepAliveExpiredError, NatsStatusError, UnsentError } from "./errors/status";
export type { NativeErrorDetails } from "./errors/status";

export { liveObjects } from "./native/addon";
export type { LiveObjects } from "./native/addon";

export { jetstream, jetstreamManager } from "./api/client";
export type { JetStreamClient, JetStreamManager, StreamAPI } from "./api/client";
export type {
  ConsumeAdditions,
  ConsumeOptions,
  Consumer,
  Extended,
  FetchOptions,
  PushConsumer,
  PushConsumerOptions,
} from "./api/consumer";
export type { Consumers, Stream, Streams } from "./api/routes";
export type { ProcessContext, SettleEvent } from "./jetstream/diagnostics";
export type { ConsumerMessages } from "./jetstream/loop";
export type { CallbackOption, KeepAliveOption } from "./jetstream/loop-options";
export type { JsMsg, Settlement } from "./jetstream/message";
export type { StoredMsg } from "./jetstream/stored";
export type { DedupeOption, DedupeOptions, StoredDedupeOptions } from "./patterns/dedupe/options";

export type { FailureOptions } from "./patterns/shared/attempts";
export { DeadLetterHeader } from "./patterns/shared/dead-letter-format";
export type { DeadLetterReason } from "./patterns/shared/dead-letter-format";
export { ConsumerConfigError, DeadLetterError, MessageTerminatedError } from "./patterns/shared/errors";
export type { Health } from "./patterns/shared/health";
export type { Handler, HandlerContext, ProcessOptions, StopResult, Worker } from "./patterns/worker/types";
export { StreamConfigError } from "./patterns/client/errors";
export type { Feed, FeedMessage, FeedMessageType, FeedOptions, FeedStatus } from "./patterns/feed/types";
export type { Qos, SendOptions } from "./patterns/send/options";
export type { Receiver, ReceiverOptions, ReceiverStatus } from "./patterns/receiver/types";
