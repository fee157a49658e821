// The consumers that users hold: the JetStream layer, joined with the patterns above it.
import type * as official from "@nats-io/jetstream";
import { PullHandle, PushHandle } from "../client/jetstream/consumer/consumers";
import type { ConsumerHandle } from "../client/jetstream/consumer/handle";
import type { ConsumerMessages } from "../client/jetstream/consumer/session";
import type { MessageFilter } from "../client/jetstream/consumer/reader";
import type { CallbackOption, KeepAliveOption } from "../client/jetstream/consumer/session-options";
import type { JsMsg } from "../client/jetstream/acks/message";
import type { ConsumerRedriveOptions, RedriveResult } from "../patterns/dead-letters/public";
import type { DedupeOption } from "../patterns/dedupe/options";
import type { BatchHandler, BatchOptions, Handler, ProcessOptions, Worker } from "../patterns/worker/types";
import * as patterns from "./patterns";

/** Each member of a union of options, with this package's additions. */
export type Extended<Options, Additions> = Options extends unknown
  ? Omit<Options, keyof Additions> & Additions
  : never;

/** What `consume` takes beyond the options of nats.js. */
export interface ConsumeAdditions extends CallbackOption, KeepAliveOption, DedupeOption {}

/** Options of {@link Consumer.consume}. */
export type ConsumeOptions = Extended<official.ConsumeOptions, ConsumeAdditions>;

/** Options of {@link Consumer.fetch}. */
export type FetchOptions = official.FetchOptions & KeepAliveOption;

/** Options of {@link PushConsumer.consume}. */
export type PushConsumerOptions = Extended<official.PushConsumerOptions, ConsumeAdditions>;

/** The pull consumer of nats.js. */
export interface Consumer extends Omit<official.Consumer, "consume" | "fetch" | "next"> {
  /**
   * Pulls without end. With `max_messages` or `max_bytes` it holds no more than that which the user has not finished.
   * Without, its window follows the round trip and the user's pace.
   */
  consume(options?: ConsumeOptions): Promise<ConsumerMessages>;
  /** Pulls once, and ends when it has them all or `expires` has passed. */
  fetch(options?: FetchOptions): Promise<ConsumerMessages>;
  /** One message, or null once `expires` has passed. */
  next(options?: official.NextOptions & KeepAliveOption): Promise<JsMsg | null>;
  /**
   * Starts a worker, which awaits `handler` for each message and sees to acks, retries and dead letters.
   *
   * @throws InvalidArgumentError for a wrong option; ConsumerConfigError for a consumer or a dead-letter subject
   * with which messages could be lost.
   */
  process(handler: Handler, options?: ProcessOptions): Promise<Worker>;
  /**
   * Starts a worker that awaits `handler` for each batch: one at a time and in the stream's order, or with `key` and
   * `concurrency` side by side.
   *
   * @throws what `process` does.
   */
  processBatch(handler: BatchHandler, options?: BatchOptions): Promise<Worker>;
  /**
   * Runs this consumer's own dead letters in `stream` through `handler`, oldest first. A letter is removed once the
   * handler has returned, and stays if it throws. Nothing is published.
   *
   * @throws what `js.redrive` does.
   */
  redrive(stream: string, handler: Handler, options?: ConsumerRedriveOptions): Promise<RedriveResult>;
}

/** The push consumer of nats.js. */
export interface PushConsumer extends Omit<official.PushConsumer, "consume"> {
  /** Takes what the server pushes to the consumer's deliver subject. */
  consume(options?: PushConsumerOptions): Promise<ConsumerMessages>;
}

function filterFor(
  options: ConsumeAdditions | undefined,
  consumer: ConsumerHandle,
): MessageFilter | undefined {
  if (options?.dedupe === undefined) return undefined;
  return patterns.dedupe().consumeFilter(options, consumer);
}

/* eslint-disable @typescript-eslint/require-await -- async, so that a wrong option rejects */

export class PullConsumerImpl extends PullHandle implements Consumer {
  async consume(options?: ConsumeOptions): Promise<ConsumerMessages> {
    return this.startConsume(options, filterFor(options, this));
  }

  async fetch(options?: FetchOptions): Promise<ConsumerMessages> {
    return this.startFetch(options);
  }

  async process(handler: Handler, options?: ProcessOptions): Promise<Worker> {
    return patterns.worker().process(this, handler, options);
  }

  async processBatch(handler: BatchHandler, options?: BatchOptions): Promise<Worker> {
    return patterns.worker().processBatch(this, handler, options);
  }

  redrive(stream: string, handler: Handler, options?: ConsumerRedriveOptions): Promise<RedriveResult> {
    return patterns.deadLetters().redrive(this, stream, handler, options);
  }
}

export class PushConsumerImpl extends PushHandle implements PushConsumer {
  async consume(options?: PushConsumerOptions): Promise<ConsumerMessages> {
    return this.startConsume(options, filterFor(options, this));
  }
}
