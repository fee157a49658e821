import type { Msg, Payload, Publisher, PublishOptions, RequestOptions } from "@nats-io/nats-core";

/** The request that an official JetStream message makes for `ackAck()`. */
interface OfficialRequest {
  readonly token: string;
  readonly requestSubject: string;
  resolver(error: Error | null, message?: Msg): void;
}

interface SharedInbox {
  readonly prefix: string;
  add(request: { token: string; requestSubject: string; onReply(outcome: Msg | Error): void }): unknown;
  cancel(request: { token: string }): void;
}

/** A message's `publisher`, which @nats-io/jetstream takes for nats.js's protocol handler when it acks. */
export class OfficialPublisher implements Publisher {
  /** The connection's `request`, which it sets before any message can arrive. */
  pubRequest!: (subject: string, payload: Payload | undefined, options: RequestOptions) => Promise<Msg>;

  constructor(
    private readonly connection: Publisher,
    private readonly inbox: SharedInbox,
    readonly options: { noAsyncTraces?: boolean },
  ) {}

  publish(subject: string, payload: Payload, options?: PublishOptions): void {
    this.connection.publish(subject, payload, options);
  }

  request(request: OfficialRequest): void {
    const onReply = (outcome: Msg | Error): void =>
      outcome instanceof Error ? request.resolver(outcome) : request.resolver(null, outcome);
    this.inbox.add({ token: request.token, requestSubject: request.requestSubject, onReply });
  }

  get muxSubscriptions(): { baseInbox: string; cancel(request: OfficialRequest): void } {
    return { baseInbox: this.inbox.prefix, cancel: (request) => this.inbox.cancel(request) };
  }
}
