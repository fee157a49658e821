// The public surface: everything that the two nats.js packages export, with the names below in their place.
export * from "./client/compat/exports";

export { connect, wsconnect } from "./client/connection/connection";
export type { DrainOptions, NatsConnection } from "./client/connection/connection";
export {
  buildAuthenticator,
  credsAuthenticator,
  jwtAuthenticator,
  nkeyAuthenticator,
} from "./client/connection/credentials";
export type { PublishContext } from "./client/connection/diagnostics";
export type { LogLevel, LogOptions } from "./client/connection/log";
export type {
  ConnectionOptions,
  ConnectionOptions as NodeConnectionOptions,
  ConnectionOptions as WsConnectionOptions,
  Limits,
} from "./client/connection/options";
export type { WebSocketSettings, WsSocketFactory } from "./client/connection/stream/options";
export type { WebSocketLike } from "./client/connection/stream/websocket";
export type { TlsOptions } from "./client/connection/tls";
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
} from "./client/connection/types";

export { JsErrCode, NatsStatus } from "./binding/errors/codes";
export { KeepAliveExpiredError, NatsStatusError, UnsentError } from "./binding/errors/status";
export type { NativeErrorDetails } from "./binding/errors/status";

export { liveObjects } from "./binding/addon";
export type { LiveObjects } from "./binding/addon";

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
export type { DirectStreamAPI } from "./api/direct";
export type { Consumers, Stream, Streams } from "./api/routes";
export type { ProcessContext, SettleEvent } from "./client/jetstream/diagnostics";
export type { ConsumerMessages } from "./client/jetstream/consumer/session";
export type { CallbackOption, KeepAliveOption } from "./client/jetstream/consumer/session-options";
export type { JsMsg, Settlement } from "./client/jetstream/acks/message";
export type { StoredMsg } from "./client/jetstream/stored";
export type { CredentialOptions } from "./client/connection/credentials";

export { DeadLetterHeader } from "./patterns/dead-letter-headers";
export type { DeadLetterReason } from "./patterns/dead-letter-headers";
export * from "./patterns/errors";
export type { Health, HealthState, WorkerHealth } from "./patterns/health";
export type * from "./patterns/dead-letters/public";
export type * from "./patterns/dedupe/public";
export type * from "./patterns/feed/public";
export type * from "./patterns/group/public";
export type * from "./patterns/send/public";
export type * from "./patterns/worker/public";
