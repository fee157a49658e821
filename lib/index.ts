// The public surface: everything that the two nats.js packages export, with the names below in their place.
export * from "./compat/exports";

export { connect, wsconnect } from "./connection/connection";
export type { DrainOptions, NatsConnection } from "./connection/connection";
export { buildAuthenticator, credsAuthenticator } from "./connection/credentials";
export type { PublishContext } from "./connection/diagnostics";
export type { LogLevel, LogOptions } from "./connection/log";
export type {
  ConnectionOptions,
  ConnectionOptions as NodeConnectionOptions,
  ConnectionOptions as WsConnectionOptions,
  Limits,
} from "./connection/options";
export type { WebSocketSettings, WsSocketFactory } from "./connection/stream/options";
export type { WebSocketLike } from "./connection/stream/websocket";
export type { TlsOptions } from "./connection/tls";
export type {
  Authenticator,
  AuthenticatorPendingStatus,
  FirstConnectFn,
  Msg,
  RequestManyOptions,
  SentinelFn,
  SlowConsumerStatus,
  Status,
  Subscription,
  SubscriptionOptions,
} from "./connection/types";

export { JsErrCode, NatsStatus } from "./errors/codes";
export { KeepAliveExpiredError, NatsStatusError, UnsentError } from "./errors/status";
export type { NativeErrorDetails } from "./errors/status";

export { liveObjects } from "./bridge/addon";
export type { LiveObjects } from "./bridge/addon";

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
export type { ConsumerMessages } from "./jetstream/consumer/session";
export type { CallbackOption, KeepAliveOption } from "./jetstream/consumer/session-options";
export type { JsMsg, Settlement } from "./jetstream/acks/message";
export type { StoredMsg } from "./jetstream/stored";
export type { DedupeOption, DedupeOptions, StoredDedupeOptions } from "./dedupe/options";

export type { FailureOptions } from "./processing/attempts";
export { DeadLetterHeader } from "./processing/dead-letter-format";
export type { DeadLetterReason } from "./processing/dead-letter-format";
export { ConsumerConfigError, DeadLetterError, MessageTerminatedError } from "./processing/errors";
export type {
  BatchTraceContext,
  DeadLetterContext,
  Outcome,
  OutcomeEvent,
  WorkerStats,
} from "./processing/diagnostics";
export type { Health, HealthState } from "./processing/health";
export type {
  BatchContext,
  BatchHandler,
  BatchOptions,
  Handler,
  HandlerContext,
  ProcessOptions,
  StopResult,
  Worker,
} from "./worker/types";
export { StreamConfigError } from "./errors/stream-config";
export type { Feed, FeedMessage, FeedMessageType, FeedOptions, FeedStatus } from "./feed/types";
export type { Qos, SendOptions } from "./send/options";
export type { Receiver, ReceiverOptions, ReceiverStatus } from "./receiver/types";
export type { RedriveOptions, RedriveResult } from "./redrive/redrive";
export type { CredentialOptions } from "./connection/credentials";
