// What is checked before the first pull, because it would lose messages later.
import { AckPolicy, type ConsumerConfig } from "@nats-io/jetstream";
import { headers } from "@nats-io/nats-core";
import { classify, type JetStreamContext, streamsOf } from "../../client/jetstream/api";
import type { ConsumerHandle } from "../../client/jetstream/consumer/handle";
import { skipsUndelivered } from "../../client/jetstream/consumer/pull-limits";
import { subjectMatches } from "../../util/subjects";
import { DIRECT_MARKER } from "../direct-marker";
import { ConsumerConfigError } from "../errors";
import { persist } from "../persist";
import {
  type FailureOptions,
  type FailurePolicy,
  failurePolicy,
  maxDeliveries,
  TRIAL_DELIVERIES,
} from "./policy";
import { warnAbout } from "../warn";

/** What a worker or receiver asks of its consumer. */
export interface Requirements extends FailureOptions {
  /** How many unsettled messages it may hold, and the options that say so. */
  holds: { count: number; options: string };
  group: string | undefined;
}

const MILLISECOND = 1e6;
/** No stream can have this name. */
const PROBE_STREAM = "dead-letter.check";

/**
 * Checks `consumer.cached`, which the caller has refreshed, and the dead-letter subject.
 *
 * @throws ConsumerConfigError, or whatever a JetStream request does.
 */
export async function checkConsumer(consumer: ConsumerHandle, requirements: Requirements): Promise<void> {
  const { config } = consumer.cached;
  const policy = checkConfig(config, requirements);
  checkGroup(config, requirements.group);
  if (policy.deadLetter) await checkDeadLetter(consumer, policy.deadLetter);

  const { max_ack_pending = -1 } = config;
  const { count, options } = requirements.holds;
  if (max_ack_pending > 0 && max_ack_pending < count) {
    warnAbout(
      consumer,
      `'max_ack_pending' is ${max_ack_pending}, below the ${count} of ${options}: raise it`,
    );
  }
  const wanted = policy.maxAttempts + 1 + TRIAL_DELIVERIES;
  if (policy.suspectAt < Infinity && policy.maxDeliveries < wanted) {
    warnAbout(
      consumer,
      `'max_deliver' is ${policy.maxDeliveries}, which leaves little for crashes and restarts: use ${wanted}`,
    );
  }
}

/** The part that needs no server, so that a config can be refused before a consumer is made from it. */
export function checkConfig(config: Partial<ConsumerConfig>, options: FailureOptions): FailurePolicy {
  const { ack_policy, ack_wait, backoff } = config;
  if (ack_policy !== AckPolicy.Explicit) {
    throw new ConsumerConfigError(
      "ack_policy",
      `is ${String(ack_policy)}, so messages cannot be settled one by one: use a consumer with AckPolicy.Explicit`,
    );
  }
  // `backoff` overwrites `ack_wait`, so it is the one to name.
  const shortest = backoff?.length ? Math.min(...backoff) : ack_wait || Infinity;
  if (shortest < MILLISECOND) {
    throw new ConsumerConfigError(
      backoff?.length ? "backoff" : "ack_wait",
      `makes the server's ack_wait ${shortest} ns, below a millisecond: it is in nanoseconds, so use nanos(milliseconds)`,
    );
  }
  if (skipsUndelivered(config) && String(config.priority_policy) === "pinned_client") {
    throw new ConsumerConfigError(
      "deliver_policy",
      "is last_per_subject, on which renewing a pin makes the server skip messages: use another, or no 'pinned_client'",
    );
  }
  const policy = failurePolicy(options, config);
  const deliveries = maxDeliveries(config);
  if (deliveries !== Infinity && deliveries <= (options.maxAttempts ?? 1)) {
    throw new ConsumerConfigError(
      "max_deliver",
      `is ${deliveries}, so the server could drop a message before it is given up here: ` +
        `set it to -1, or above 'maxAttempts' (${policy.maxAttempts})`,
    );
  }
  return policy;
}

/** The server would refuse each pull. */
function checkGroup({ priority_groups = [] }: ConsumerConfig, group: string | undefined): void {
  if (priority_groups.length === 0 || priority_groups.includes(group!)) return;
  throw new ConsumerConfigError(
    "group",
    `must be one of the consumer's 'priority_groups': ${priority_groups.join(", ")}`,
  );
}

async function checkDeadLetter(consumer: ConsumerHandle, subject: string): Promise<void> {
  const { context } = consumer;
  // A publish stays in this account, whichever the API is of. It may also reach a stream that the API does not know.
  const listed = consumer.isImported
    ? []
    : await persist(context, (timeout) => streamsOf(context, subject, timeout)).catch(noneIfUnknown);
  const streams = listed.length > 0 ? listed : [await streamBehind(context, subject)];
  const { filter_subject, filter_subjects } = consumer.cached.config;
  const filters = filter_subjects?.length ? filter_subjects : [filter_subject || ">"];
  if (streams.includes(consumer.stream) && filters.some((filter) => subjectMatches(filter, subject))) {
    throw new ConsumerConfigError(
      "deadLetter",
      `is ${subject}, which this consumer would receive again: use a subject outside its stream or its filter`,
    );
  }
}

function noneIfUnknown(error: unknown): string[] {
  if (classify(error) === "missing" || classify(error) === "forbidden") return [];
  throw error;
}

/** Publishes an empty message that every stream refuses, and gives the name of the one that does. */
async function streamBehind({ core, timeout }: JetStreamContext, subject: string): Promise<string> {
  const refused = headers();
  refused.set(DIRECT_MARKER.name, PROBE_STREAM);
  let problem = "which no stream covers: add a stream with that subject";
  try {
    const { stream } = (await core.requestBuffered(subject, "", timeout, refused)).json<{
      stream?: string;
    }>();
    if (stream) return stream;
  } catch (error) {
    if (core.isClosed()) throw error;
    if (classify(error) === "forbidden") problem = "to which this user may not publish: grant that";
  }
  throw new ConsumerConfigError("deadLetter", `is ${subject}, ${problem}`);
}
