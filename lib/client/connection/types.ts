// The types that nats.js 3.5 adds to or changes in nats-core 3.4, on which this package depends.
import type * as official from "@nats-io/nats-core";

/** A core NATS message. */
export interface Msg extends official.Msg {
  /**
   * Answers with a request, and resolves with the answer to that. Its `timeout` is 2,000 ms by default.
   *
   * @throws InvalidArgumentError if the message has no reply subject; whatever `request` throws.
   */
  respondRequest(
    payload?: official.Payload,
    options?: Partial<Omit<official.RequestOptions, "noMux" | "reply">>,
  ): Promise<Msg>;
}

/** The subscription of nats.js. */
export interface Subscription extends official.Subscription {
  /** For one `for await` loop. A subscription that was given a callback has none. */
  [Symbol.asyncIterator](): AsyncIterator<Msg>;
}

/** Options of a subscription. */
export interface SubscriptionOptions extends Omit<official.SubscriptionOptions, "callback"> {
  /** Takes the messages, in place of the iterator. What it throws or rejects with is printed. */
  callback?: official.MsgCallback<Msg>;
}

/** Is given each reply once it is delivered. `false` ends the request, and an Error fails it. */
export type SentinelFn = (msg: Msg) => boolean | Error;

/** Options of `requestMany`. */
export interface RequestManyOptions extends Omit<official.RequestManyOptions, "strategy"> {
  /** What ends the request before `maxWait`. Of several functions, the first that ends it decides. */
  strategy: official.RequestStrategy | SentinelFn | SentinelFn[];
  /** Milliseconds for the first reply, after which the request fails with a TimeoutError. Less than `maxWait`. */
  timeout?: number;
}

/**
 * Gives the credentials for one attempt to connect, within the server's `auth_timeout`. `signal` aborts if the
 * attempt is given up first. A throw or a rejection closes the connection.
 */
export type Authenticator = (nonce?: string, signal?: AbortSignal) => official.Auth | Promise<official.Auth>;

/** Is told of each failed dial before the first connection, and returns whether to keep trying. */
export type FirstConnectFn = (failure: { server: string; error: Error; attempts: number }) => boolean;

/** The server gave up on a reconnect while the authenticator had been at work for `pending` milliseconds. */
export type AuthenticatorPendingStatus = { type: "authenticatorPending"; server: string; pending: number };

/** A subscription has more pending than its `slow` option allows, or has lost messages to a limit. */
export type SlowConsumerStatus = Omit<official.SlowConsumerStatus, "sub"> & {
  sub: Subscription;
  /** How many messages were dropped since the last such status, if any were. */
  dropped?: number;
};

/** An event of a connection. */
export type Status =
  Exclude<official.Status, official.SlowConsumerStatus> | SlowConsumerStatus | AuthenticatorPendingStatus;
