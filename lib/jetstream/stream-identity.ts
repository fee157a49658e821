// A stream can be deleted and created again under the same name. Its sequences then name other messages.
import type { StreamInfo } from "@nats-io/jetstream";
import { nanosOf } from "./time";

/** What the server says of a stream now. Times are nanoseconds since 1970. */
export interface StreamIdentity {
  /** A publish's ack does not tell this. */
  created?: bigint;
  lastSequence: number;
}

export function identityOf({ created, state }: Pick<StreamInfo, "created" | "state">): StreamIdentity {
  // Some servers move `created` at a restart, but no stream is younger than its messages.
  const stated = nanosOf(created);
  const oldest = state.messages > 0 ? nanosOf(state.first_ts) : stated;
  return { created: oldest < stated ? oldest : stated, lastSequence: state.last_seq };
}

/** Whether this is not the stream that existed at `time`, or had reached `sequence`. */
export function wasRecreated(now: StreamIdentity, seen: { time?: bigint; sequence?: number }): boolean {
  const younger = now.created !== undefined && seen.time !== undefined && now.created > seen.time;
  return younger || now.lastSequence < (seen.sequence ?? 0);
}
