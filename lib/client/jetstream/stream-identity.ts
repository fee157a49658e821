// A stream can be deleted and created again under the same name. Its sequences then name other messages.
import type { StreamInfo } from "@nats-io/jetstream";
import { nanosOf } from "./time";

/** What the server says of a stream now. Times are nanoseconds since 1970. */
export interface StreamIdentity {
  /** A publish's ack does not tell this. */
  created?: bigint;
  lastSequence: number;
  /** Its oldest message, if it has any. */
  first?: StoredAt;
  /** Set if it has several replicas: when its last message was stored. During an election one that lags may answer. */
  replicaTime?: bigint;
}

export type StreamFacts = Pick<StreamInfo, "created" | "state" | "config" | "cluster">;

export interface StoredAt {
  sequence: number;
  time: bigint;
}

/** What was seen of a stream before: a time at which it existed, a sequence that it had reached, or a message. */
export interface Seen {
  time?: bigint;
  sequence?: number;
  message?: StoredAt | undefined;
}

export function identityOf({ created, state, config, cluster }: StreamFacts): StreamIdentity {
  const replica = config.num_replicas > 1 &&
    (state.last_seq > 0 || !cluster?.leader) && { replicaTime: nanosOf(state.last_ts) };
  const identity = { created: nanosOf(created), lastSequence: state.last_seq, ...replica };
  if (!(state.messages > 0)) return identity;
  const first = { sequence: state.first_seq, time: nanosOf(state.first_ts) };
  // Some servers move `created` at a restart, but no stream is younger than its messages.
  return { ...identity, first, created: first.time < identity.created ? first.time : identity.created };
}

/** Whether this is not the stream that was seen. */
export function wasRecreated(now: StreamIdentity, { time, sequence = 0, message }: Seen): boolean {
  const { created, first, lastSequence, replicaTime } = now;
  const shorter = lastSequence < Math.max(sequence, message?.sequence ?? 0);
  // A replica that merely lags has no message that is newer than a later one.
  const newer = !!message && lastSequence < message.sequence && (replicaTime ?? 0n) > message.time;
  if (replicaTime === undefined ? shorter : newer) return true;
  const existed = time ?? message?.time;
  if (created !== undefined && existed !== undefined && created > existed) return true;
  // A clustered memory stream of one replica comes back from a restart empty, but with the same `created`.
  return !!first && !!message && first.sequence <= message.sequence && first.time > message.time;
}
