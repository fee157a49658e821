import type { CoreConnection } from "../client/connection/core";

/**
 * `standby`: another client holds the consumer's pin, or earlier messages. `stalled`: it has work and
 * completes none, or its consumer is missing. `paused`: by `pause()`, or on the server. `closed`: from the start of a stop.
 */
export type HealthState = "running" | "paused" | "standby" | "stalled" | "disconnected" | "closed";

/** A snapshot for probes. Taking it never waits. */
export interface Health {
  /** Connected and taking messages, from a consumer that is not known to be missing. */
  ready: boolean;
  state: HealthState;
  /** Messages that the application is working on. */
  inFlight: number;
  /** Messages that the server has yet to deliver, as of two seconds ago at most. */
  pending: number;
  /** Milliseconds since anything came from the server. `Infinity` once the connection is closed. */
  sinceLastHeard: number;
}

/** The {@link Health} of a worker, a receiver or a group. */
export interface WorkerHealth extends Health {
  /** Milliseconds since the oldest message that it holds was stored, by the server's clock. Zero if it holds none. */
  oldest: number;
}

export function healthOf(core: CoreConnection, health: Omit<Health, "sinceLastHeard">): Health {
  const silence = core.isClosed() ? undefined : core.silence();
  const state = health.state === "closed" || core.connected ? health.state : "disconnected";
  return { ...health, state, sinceLastHeard: silence === undefined ? Infinity : Math.round(silence) };
}
