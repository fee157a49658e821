// What this package uses of @nats-io/jetstream beyond its public interface. The dependency is pinned to one
// version; when it moves, read these classes again.
import type {
  Consumer,
  ConsumerAPI,
  ConsumerInfo,
  JetStreamClient,
  JetStreamManagerOptions,
  PushConsumer,
  StoredMsg,
} from "@nats-io/jetstream";
import { JetStreamClientImpl } from "@nats-io/jetstream/internal";
import type { Msg, NatsConnection } from "@nats-io/nats-core";

export { Feature } from "@nats-io/nats-core/internal";
export type { Features as ServerFeatures } from "@nats-io/nats-core/internal";
export { JetStreamStatus, JetStreamStatusError, jserrors } from "@nats-io/jetstream/internal";

interface ClientInternals extends JetStreamClient {
  readonly prefix: string;
  readonly timeout: number;
  parseJsResponse(message: Msg): unknown;
}

/** The client, kept for publishing, batches and its look-ups. @nats-io/kv and obj read more of it. */
export const OfficialClient: new (nc: NatsConnection, options: JetStreamManagerOptions) => ClientInternals =
  JetStreamClientImpl;

/** What the official code has found out or made by the time it returns a consumer. */
export interface ConsumerParts {
  api: ConsumerAPI;
  info: ConsumerInfo;
  /** Only a deliver subject is known of a bound push consumer. */
  bound: boolean;
  ordered: { namePrefix: string; deliverPrefix: string | undefined } | undefined;
}

interface OfficialConsumer {
  api: ConsumerAPI;
  _info: ConsumerInfo;
  ordered: boolean;
  bound?: boolean;
  opts: { name_prefix: string; deliver_prefix?: string };
}

export function partsOf(consumer: Consumer | PushConsumer): ConsumerParts {
  const { api, _info: info, ordered, bound = false, opts } = consumer as unknown as OfficialConsumer;
  const prefixes = { namePrefix: opts.name_prefix, deliverPrefix: opts.deliver_prefix };
  return { api, info, bound, ordered: ordered ? prefixes : undefined };
}

/** The headers of a stored message as the server sent them. */
export function rawHeadersOf(message: StoredMsg): Buffer | undefined {
  const { hdrs } = (message as unknown as { smr: { message: { hdrs?: string } } }).smr.message;
  return hdrs ? Buffer.from(hdrs, "base64") : undefined;
}
