// What this package uses of @nats-io/jetstream beyond its public interface. test/client/compat checks each assumption.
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
export type { ServerFeatures } from "./core";
export { JetStreamStatus, jserrors } from "@nats-io/jetstream/internal";

const Base: new (
  nc: NatsConnection,
  options: JetStreamManagerOptions,
) => JetStreamClient & { parseJsResponse(message: Msg): unknown } = JetStreamClientImpl;

/** The client, kept for publishing, batches and its look-ups. @nats-io/kv and obj read more of it. */
export class OfficialClient extends Base {
  /** The official method makes a TextDecoder for every reply. It is now called only to throw errors. */
  override parseJsResponse(message: Msg): unknown {
    const response = message.json<{ error?: unknown }>();
    return response.error ? super.parseJsResponse(message) : response;
  }
}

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
