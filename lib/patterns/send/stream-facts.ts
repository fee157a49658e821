import { StorageType, type StreamInfo } from "@nats-io/jetstream";
import { millis } from "@nats-io/nats-core";
import type { JetStreamContext } from "../../client/jetstream/api";
import { identityOf } from "../../client/jetstream/stream-identity";
import { nanosOf } from "../../client/jetstream/time";
import { StreamConfigError } from "../errors";

export interface FirstWrite {
  /** On the clock of `performance.now()`. */
  at: number;
  serverId: string | undefined;
  /** The highest sequence that the stream was known to have given out. */
  after: number;
}

/** How long a resend is allowed to be on its way. */
const TRANSIT_MS = 5000;

/** What a look-up has found out about one stream. */
export class StreamFacts {
  readonly name: string;
  /** The highest sequence that the stream is known to have given out. A lower one means that it was recreated. */
  lastSequence: number;
  /** Whether a message may remove an earlier one of its subject. */
  readonly replacesValues: boolean;
  /** The id of the connection's server, if that server stores the stream itself. */
  readonly serverId: string | undefined;

  constructor(
    readonly info: StreamInfo,
    readonly asked: { clock: number; at: number },
    { core, prefix }: JetStreamContext,
  ) {
    const { config, state, cluster } = info;
    this.name = config.name;
    this.lastSequence = state.last_seq;
    this.replacesValues = config.max_msgs_per_subject > 0 || config.allow_rollup_hdrs;
    const isHere = cluster?.leader
      ? cluster.leader === core.info?.server_name
      : prefix === "$JS.API" && core.info?.jetstream && !core.info.cluster;
    this.serverId = isHere ? core.info?.server_id : undefined;
  }

  /** The error for a send of this level, if the stream does not suit it. */
  refusal(persistent: boolean): Error | undefined {
    const { storage, no_ack } = this.info.config;
    if (no_ack)
      return new StreamConfigError(
        this.name,
        "no_ack",
        "has 'no_ack', so it confirms nothing: turn that off",
      );
    if (!persistent || storage === StorageType.File) return undefined;
    return new StreamConfigError(
      this.name,
      "storage",
      "has memory storage, and qos 'persistent' needs file storage: use a file stream, or qos 'non-persistent'",
    );
  }

  /** Why the stream might not know the id of a message that it has stored, and so would store a resend again. */
  resendRisk({ at, serverId, after }: FirstWrite): Error | undefined {
    const { config, state, ts } = this.info;
    const age = performance.now() - at;
    const window = millis(config.duplicate_window ?? 0);
    if (age + Math.min(window / 2, TRANSIT_MS) >= window) {
      const text = `has a 'duplicate_window' of ${window} ms, too short for a resend: raise it above the send's 'timeout'`;
      return new StreamConfigError(this.name, "duplicate_window", text);
    }
    const { created = 0n, first } = identityOf(this.info);
    const ageOf = (time: bigint): number => Number(nanosOf(ts ?? state.last_ts) - time) / 1e6;
    const recreated = state.last_seq < after || ageOf(created) < this.asked.at - at;
    // After a restart a server knows only the ids of the messages that it still stores.
    const keptAll =
      state.last_seq === after ||
      (!state.num_deleted && first !== undefined && (first.sequence <= after + 1 || ageOf(first.time) > age));
    if (!recreated && (keptAll || (serverId !== undefined && serverId === this.serverId))) return undefined;
    return new Error(`stream ${this.name} may have stored, removed and forgotten it`);
  }
}
