import { AckPolicy, type ConsumerConfig } from "@nats-io/jetstream";
import { InvalidArgumentError } from "@nats-io/nats-core";
import { checkCount, checkFunction, checkKnownOptions, invalid } from "../../util/arguments";
import type { JsMsg } from "../../client/jetstream/acks/message";

/** A duplicate filter that lives in memory, for as long as the consume or worker that it was given to. */
export interface DedupeOptions {
  /** How many ids of acked messages to remember, up to 8 million. */
  window: number;
  /**
   * A message's id: its `Nats-Msg-Id` by default. A message without one, or for which this throws, is known by its
   * stream and sequence.
   */
  id?: (message: JsMsg) => string | number | bigint | null | undefined;
}

/** A receiver's duplicate filter. */
export interface StoredDedupeOptions extends DedupeOptions {
  /**
   * A KV bucket, made if it is missing, that keeps the ids across restarts. Receivers with the same `id` share their
   * ids through it.
   */
  bucket?: string;
}

/** The `dedupe` option. */
export interface DedupeOption {
  /**
   * Acks, and does not hand over, a message whose id is among the last `window` that were acked. A repeat of a
   * message that is still being handled waits, and is handed over if that one is nak'd, terminated or never settled.
   * The consumer must ack explicitly.
   */
  dedupe?: DedupeOptions;
}

/** V8 cannot grow a Set past 2^24 slots, and deleted members hold up to half of them. */
const MAX_WINDOW = 8_000_000;

/** Nothing, if the option is absent. */
export function parseDedupe(option: unknown, allowsBucket: boolean): StoredDedupeOptions | undefined {
  if (option === undefined || option === null) return undefined;
  if (typeof option !== "object") throw invalid("dedupe", "must be an object with a 'window'", option);
  const given = option as Record<string, unknown>;
  const { window, id, bucket } = checkKnownOptions(given, ["window", "id", "bucket"], "dedupe");
  const parsed: StoredDedupeOptions = { window: checkCount("dedupe.window", window, 1, MAX_WINDOW) };
  if (id !== undefined) {
    checkFunction("dedupe.id", id);
    parsed.id = id as NonNullable<DedupeOptions["id"]>;
  }
  if (bucket === undefined) return parsed;
  if (!allowsBucket) {
    throw InvalidArgumentError.format(
      "dedupe.bucket",
      "is for js.receiver() only, which saves ids by the batch",
    );
  }
  if (typeof bucket !== "string" || !/^[-\w]+$/.test(bucket)) {
    throw invalid("dedupe.bucket", "must be a name of letters, digits, '-' and '_'", bucket);
  }
  return { ...parsed, bucket };
}

/** Under `all`, acking a duplicate would settle unfinished messages before it; under `none` nothing is acked. */
export function checkAckPolicy({ ack_policy }: Partial<ConsumerConfig>): void {
  // The policy of a bound push consumer is not known.
  if (ack_policy === undefined || ack_policy === AckPolicy.Explicit) return;
  throw invalid("dedupe", "needs a consumer whose ack_policy is 'explicit'", ack_policy);
}
