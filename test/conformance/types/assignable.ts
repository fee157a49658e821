// Compiles only if this package's types can stand in for those of nats.js.
import type * as js from "@nats-io/jetstream";
import type * as core from "@nats-io/transport-node";
import type * as ours from "nats-native";
import type * as otel from "nats-native/otel";

type Fits<Given extends Wanted, Wanted> = [Given, Wanted];

export type Values = [Fits<typeof ours, typeof core>, Fits<typeof ours, typeof js>];

export type Results = [
  Fits<ours.NatsConnection, core.NatsConnection>,
  Fits<Exclude<ours.Status, ours.AuthenticatorPendingStatus>, core.Status>,
  Fits<ours.JetStreamClient, js.JetStreamClient>,
  Fits<ours.JetStreamManager, js.JetStreamManager>,
  Fits<ours.Consumers, js.Consumers>,
  Fits<ours.Consumer, js.Consumer>,
  Fits<ours.PushConsumer, js.PushConsumer>,
  Fits<ours.ConsumerMessages, js.ConsumerMessages>,
  Fits<ours.JsMsg, js.JsMsg>,
  Fits<ours.Streams, js.Streams>,
  Fits<ours.Stream, js.Stream>,
  Fits<ours.StreamAPI, js.StreamAPI>,
  Fits<ours.StoredMsg, js.StoredMsg>,
];

// What a service passes in goes the other way.
export type Arguments = [
  Fits<core.ConnectionOptions, ours.ConnectionOptions>,
  Fits<core.NodeConnectionOptions, ours.NodeConnectionOptions>,
  Fits<core.TlsOptions, ours.TlsOptions>,
  Fits<js.ConsumeOptions, ours.ConsumeOptions>,
  Fits<js.FetchOptions, ours.FetchOptions>,
  Fits<js.PushConsumerOptions, ours.PushConsumerOptions>,
];

// @ts-expect-error -- the check can fail
export type Misfit = Fits<ours.JsMsg, core.NatsConnection>;

// Code that is typed with nats.js's message fits wherever this package takes a function of one, or one itself.
type Takes<Result = void> = (message: js.JsMsg) => Result;
export type Handlers = [
  Fits<Takes, ours.Handler>,
  Fits<(batch: js.JsMsg[]) => void, ours.BatchHandler>,
  Fits<{ key: Takes<string>; onError: (error: Error, message: js.JsMsg) => void }, ours.ProcessOptions>,
  Fits<{ window: number; id: Takes<string> }, ours.DedupeOptions>,
  Fits<js.JsMsg, Parameters<typeof otel.contextOf>[0]>,
];
