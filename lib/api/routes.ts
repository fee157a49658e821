// Every route to a consumer or a stream. The official code looks it up or makes it, and the result is wrapped.
import type * as official from "@nats-io/jetstream";
import type { JetStreamContext } from "../client/jetstream/api";
import { getMessage, type StoredMsg } from "../client/jetstream/stored";
import { partsOf } from "../client/compat/jetstream";
import { type Consumer, PullConsumerImpl, type PushConsumer, PushConsumerImpl } from "./consumer";

/** Finds consumers, as in nats.js. */
export interface Consumers {
  /** A pull consumer by name, or else a new ordered one. */
  get(stream: string, name?: string | Partial<official.OrderedConsumerOptions>): Promise<Consumer>;
  /** A pull consumer from its info, without asking the server. */
  getConsumerFromInfo(info: official.ConsumerInfo): Consumer;
  /** A push consumer by name, or else a new ordered one. */
  getPushConsumer(
    stream: string,
    name?: string | Partial<official.OrderedPushConsumerOptions>,
  ): Promise<PushConsumer>;
  /** A push consumer from its deliver subject, without asking the server. */
  getBoundPushConsumer(options: official.BoundPushConsumerOptions): Promise<PushConsumer>;
}

/** The stream of nats.js. */
export interface Stream extends Omit<
  official.Stream,
  "best" | "getConsumer" | "getPushConsumer" | "getMessage"
> {
  /** The mirror that the server ranks first, or else this stream. */
  best(): Promise<Stream>;
  /** A pull consumer by name, or else a new ordered one. */
  getConsumer(name?: string | Partial<official.OrderedConsumerOptions>): Promise<Consumer>;
  /** A push consumer by name, or else a new ordered one. */
  getPushConsumer(...given: Parameters<official.Stream["getPushConsumer"]>): Promise<PushConsumer>;
  /** A stored message, or null if there is none. */
  getMessage(query: official.MsgRequest): Promise<StoredMsg | null>;
}

/** Finds streams, as in nats.js. */
export interface Streams {
  /** A stream by name. */
  get(stream: string): Promise<Stream>;
}

function pull(context: JetStreamContext, consumer: official.Consumer): Consumer {
  return new PullConsumerImpl(context, partsOf(consumer));
}

function push(context: JetStreamContext, consumer: official.PushConsumer): PushConsumer {
  return new PushConsumerImpl(context, partsOf(consumer));
}

export function wrapConsumers(context: JetStreamContext, consumers: official.Consumers): Consumers {
  return {
    get: async (stream, name) => pull(context, await consumers.get(stream, copied(name))),
    getConsumerFromInfo: (info) => pull(context, consumers.getConsumerFromInfo(info)),
    getPushConsumer: async (stream, name) => push(context, await consumers.getPushConsumer(stream, name)),
    getBoundPushConsumer: async (options) => push(context, await consumers.getBoundPushConsumer(options)),
  };
}

export function wrapStream(context: JetStreamContext, stream: official.Stream): Stream {
  return {
    name: stream.name,
    info: (...given) => stream.info(...given),
    alternates: () => stream.alternates(),
    deleteMessage: (...given) => stream.deleteMessage(...given),
    resetConsumer: (...given) => stream.resetConsumer(...given),
    best: async () => wrapStream(context, await stream.best()),
    getConsumer: async (name) => pull(context, await stream.getConsumer(copied(name))),
    getPushConsumer: async (...given) => push(context, await stream.getPushConsumer(...given)),
    getMessage: (query) => getMessage(context, stream.name, query, () => stream.getMessage(query)),
  };
}

/** The official code writes a name into the options, which a second consumer would then share. */
function copied<T extends object>(name: string | T | undefined): string | T | undefined {
  return typeof name === "object" ? { ...name } : name;
}
