import * as official from "@nats-io/jetstream";
import {
  InvalidArgumentError,
  type NatsConnection as OfficialNatsConnection,
  type Payload,
} from "@nats-io/nats-core";
import { Connection } from "../client/connection/connection";
import { declareApiPrefix, isTraced, publishChannel, publishContext } from "../client/connection/diagnostics";
import { copyHeaders } from "../client/connection/headers";
import { checkOptions, checkToken, timeoutOr, withoutUndefined } from "../util/arguments";
import type { JetStreamContext } from "../client/jetstream/api";
import { readInJs, type StoredMsg } from "../client/jetstream/stored";
import { OfficialClient } from "../client/compat/jetstream";
import type { Feed, FeedOptions } from "../patterns/feed/types";
import type { Group, GroupOptions } from "../patterns/group/types";
import type { Worker } from "../patterns/worker/types";
import type { Receiver, ReceiverOptions } from "../patterns/worker/receiver/types";
import type {
  DeadLetter,
  DeadLetterOptions,
  RedriveOptions,
  RedriveResult,
} from "../patterns/dead-letters/public";
import type { SendOptions } from "../patterns/send/options";
import { type DirectStreamAPI, wrapDirect } from "./direct";
import type { Consumer } from "./consumer";
import * as patterns from "./patterns";
import { type Consumers, type Stream, type Streams, wrapConsumers, wrapStream } from "./routes";

/** The JetStream client of nats.js. */
export interface JetStreamClient extends Omit<
  official.JetStreamClient,
  "consumers" | "streams" | "jetstreamManager"
> {
  consumers: Consumers;
  streams: Streams;
  /** A manager with the same options. */
  jetstreamManager(checkAPI?: boolean): Promise<JetStreamManager>;
  /**
   * Publishes at a quality of service. `"persistent"`, the default, resolves when a file-backed stream has accepted
   * the message, and `"non-persistent"` when any stream has. Both resend until `timeout`, under one message id.
   *
   * @throws a {@link SendError}, whose `stored` is `"no"` or `"perhaps"`: StreamConfigError if the stream is not of
   * the kind needed; JetStreamApiError if it refuses the message, or there is none; NatsStatusError past
   * `limits.outboundBytes`; TimeoutError; ClosedConnectionError; AbortError; InvalidArgumentError.
   */
  send(
    subject: string,
    payload?: Payload,
    options?: SendOptions & { qos?: "persistent" | "non-persistent" },
  ): Promise<official.PubAck>;
  /** With `"direct"` it resolves at once with nothing: the message is sent at most once, and never stored. */
  send(subject: string, payload?: Payload, options?: SendOptions): Promise<official.PubAck | undefined>;
  /**
   * Follows a subject in the stream that covers it: first what is stored, if asked, then live messages, with
   * recovery after an outage.
   *
   * @throws JetStreamApiError if no stream covers the subject; StreamConfigError for a work queue;
   * InvalidArgumentError.
   */
  feed(subject: string, options?: FeedOptions): Promise<Feed>;
  /**
   * Shares a stream's partitions with the other replicas that join the same group. With a `name`, the partitions come
   * from the stream's `partition(n, …)` transform, and missing consumers are created. A list names consumers that
   * exist. `start` is called for each consumer that falls to this member, and its worker is stopped when the consumer
   * moves to another. Resolves when the workers of its first share have started: after about a second, or four if it
   * takes them from other members.
   *
   * @throws StreamConfigError if the stream has no partitions; ConsumerConfigError if a consumer's filter is not its
   * partition; InvalidArgumentError, also if a running member's consumers overlap these but differ; JetStreamApiError
   * if the stream or a listed consumer is missing; RequestError for a missing permission; TimeoutError; what `start`
   * throws.
   */
  joinGroup(
    stream: string,
    consumers: GroupOptions | readonly string[],
    start: (consumer: Consumer) => Worker | Promise<Worker>,
  ): Promise<Group>;
  /**
   * Receives in batches that the application acknowledges once it has stored them. A name opens a consumer that
   * exists. A config creates the durable consumer, or attaches to an equal one.
   *
   * @throws JetStreamApiError if the stream or the named consumer is missing, or the config conflicts with the
   * consumer's; ConsumerConfigError; InvalidArgumentError.
   */
  receiver(
    stream: string,
    consumer: string | Partial<official.ConsumerConfig>,
    options?: ReceiverOptions,
  ): Promise<Receiver>;
  /**
   * The dead letters that `stream` holds now, oldest first. It removes none, and passes over other messages.
   *
   * @throws InvalidArgumentError. The loop throws JetStreamApiError if the stream is missing, or TimeoutError.
   */
  deadLetters(stream: string, options?: DeadLetterOptions): AsyncIterableIterator<DeadLetter>;
  /**
   * Publishes the dead letters that `stream` holds now back to their subjects, oldest first, and removes each once a
   * stream has confirmed its copy. A letter that another consumer would get too counts as `failed`, unless
   * `everyConsumer` is given: see {@link Consumer.redrive}. After a rejection, call it again: no letter is lost.
   *
   * @throws JetStreamApiError if the stream is missing; StreamConfigError if it denies deletes; RequestError for a
   * missing permission; TimeoutError; ClosedConnectionError; InvalidArgumentError.
   */
  redrive(stream: string, options?: RedriveOptions): Promise<RedriveResult>;
}

/** The stream API of nats.js. */
export interface StreamAPI extends Omit<official.StreamAPI, "get" | "getMessage"> {
  /** A stored message, or null if there is none. */
  getMessage(stream: string, query: official.MsgRequest): Promise<StoredMsg | null>;
  /** A stream by name. */
  get(name: string): Promise<Stream>;
}

/** The manager of nats.js. The consumers that it leads to are on the native path. */
export interface JetStreamManager extends Omit<
  official.JetStreamManager,
  "streams" | "direct" | "jetstream"
> {
  streams: StreamAPI;
  direct: DirectStreamAPI;
  /** A client with the same options. */
  jetstream(): JetStreamClient;
}

class Client extends OfficialClient implements JetStreamClient {
  declare consumers: Consumers;
  declare streams: Streams;
  readonly context: JetStreamContext;

  constructor(
    private readonly connection: Connection,
    options: official.JetStreamManagerOptions & { timeout: number },
  ) {
    super(connection, options);
    checkToken("apiPrefix", this.apiPrefix);
    declareApiPrefix(connection.protocol, this.apiPrefix);
    const context = (this.context = {
      core: connection.protocol,
      prefix: this.apiPrefix,
      timeout: options.timeout,
    });
    const { consumers, streams } = this as official.JetStreamClient;
    this.consumers = wrapConsumers(context, consumers);
    this.streams = { get: async (name) => wrapStream(context, await streams.get(name)) };
  }

  override jetstreamManager(checkAPI?: boolean): Promise<JetStreamManager> {
    const options: official.JetStreamManagerOptions = this.getOptions();
    return jetstreamManager(this.connection, { ...options, checkAPI: checkAPI ?? options.checkAPI });
  }

  override async publish(
    subject: string,
    payload?: Payload,
    given?: Partial<official.JetStreamPublishOptions>,
  ): Promise<official.PubAck> {
    const options = checkOptions("options", given);
    if (!isTraced(options.headers)) {
      // The official code would write the id and the expectations into the caller's headers.
      return super.publish(
        subject,
        payload,
        options.headers ? { ...options, headers: copyHeaders(options.headers) } : options,
      );
    }
    const context = publishContext(
      this.context.core,
      { kind: "jetstream", subject, payload },
      options.headers,
    );
    const publish = (): Promise<official.PubAck> =>
      super.publish(subject, payload, { ...options, headers: context.headers });
    return publishChannel.tracePromise(publish, context);
  }

  send(subject: string, payload?: Payload, options?: SendOptions): Promise<official.PubAck>;
  send(subject: string, payload?: Payload, options?: SendOptions): Promise<official.PubAck | undefined> {
    return patterns.send().send(this.context, subject, payload, options);
  }

  feed(subject: string, options?: FeedOptions): Promise<Feed> {
    return patterns.feed().openFeed(this, subject, options);
  }

  joinGroup(
    stream: string,
    consumers: GroupOptions | readonly string[],
    start: (consumer: Consumer) => Worker | Promise<Worker>,
  ): Promise<Group> {
    const getConsumer = (name: string): Promise<Consumer> => this.consumers.get(stream, name);
    return patterns.group().joinGroup(this, getConsumer, stream, consumers, start);
  }

  receiver(
    stream: string,
    consumer: string | Partial<official.ConsumerConfig>,
    options?: ReceiverOptions,
  ): Promise<Receiver> {
    return patterns.receiver().openReceiver(this, stream, consumer, options);
  }

  deadLetters(stream: string, options?: DeadLetterOptions): AsyncIterableIterator<DeadLetter> {
    return patterns.deadLetters().deadLetters(this, stream, options);
  }

  redrive(stream: string, options?: RedriveOptions): Promise<RedriveResult> {
    return patterns.deadLetters().republish(this, stream, options);
  }
}

function clientFor(connection: unknown, given: official.JetStreamManagerOptions | undefined): Client {
  if (!(connection instanceof Connection)) {
    throw InvalidArgumentError.format(
      "nc",
      "must come from connect() of nats-native; for a nats.js connection use @nats-io/jetstream",
    );
  }
  const options = withoutUndefined(checkOptions("options", given));
  return new Client(connection, { ...options, timeout: timeoutOr(5000, options.timeout) });
}

/**
 * A JetStream client whose consumers are on the native path.
 *
 * @throws InvalidArgumentError if the connection is not from this package.
 */
export function jetstream(
  nc: OfficialNatsConnection,
  options?: official.JetStreamManagerOptions,
): JetStreamClient {
  return clientFor(nc, options);
}

/**
 * The official JetStream manager.
 *
 * @throws InvalidArgumentError if the connection is not from this package.
 */
export async function jetstreamManager(
  nc: OfficialNatsConnection,
  options?: official.JetStreamManagerOptions,
): Promise<JetStreamManager> {
  const client = clientFor(nc, options);
  const manager = await official.jetstreamManager(nc, client.getOptions());
  const read = manager.streams.getMessage.bind(manager.streams);
  const streams = Object.assign(manager.streams, {
    get: (name: string) => client.streams.get(name),
    getMessage: (stream: string, query: official.MsgRequest) => readInJs(() => read(stream, query)),
  });
  return Object.assign(manager, { streams, direct: wrapDirect(manager.direct), jetstream: () => client });
}
