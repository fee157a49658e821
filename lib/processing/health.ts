import type { CoreConnection } from "../connection/core";
import type { ConsumerHandle } from "../jetstream/consumer/handle";
import type { Delivery } from "../jetstream/acks/message";

/** A snapshot for probes. Taking it never waits. */
export interface Health {
  /** Connected and taking messages, from a consumer that is not known to be missing. */
  ready: boolean;
  /** Messages that the application is working on. */
  inFlight: number;
  /** Messages that the server has yet to deliver, as it last said. */
  pending: number;
  /** Milliseconds since anything came from the server. `Infinity` once the connection is closed. */
  sinceLastHeard: number;
}

const STALE_AFTER_MS = 1000;

export function healthOf(core: CoreConnection, state: Omit<Health, "sinceLastHeard">): Health {
  const silence = core.isClosed() ? undefined : core.silence();
  return { ...state, sinceLastHeard: silence === undefined ? Infinity : Math.round(silence) };
}

/** Follows how many messages a consumer has yet to deliver. */
export class Backlog {
  private count: number;
  private notes = 0;
  private notesWhenRead = 0;
  private askedAt = performance.now();
  private asking = false;

  constructor(private readonly consumer: ConsumerHandle) {
    this.count = consumer.cached.num_pending;
  }

  /** Each delivery carries the number. */
  note(message: Delivery): void {
    this.count = message.batch.pending(message.at);
    this.notes++;
  }

  /** If no message has come since the last call, this also asks the server, for the next one. */
  read(): number {
    const quiet = this.notes === this.notesWhenRead;
    this.notesWhenRead = this.notes;
    if (quiet && !this.asking && performance.now() - this.askedAt >= STALE_AFTER_MS) void this.ask();
    return this.count;
  }

  private async ask(): Promise<void> {
    const { consumer, notes } = this;
    const { core } = consumer.context;
    if (!core.connected || core.isClosed() || core.isDraining()) return;
    this.asking = true;
    const info = await consumer.info().catch(() => undefined);
    if (info && notes === this.notes) this.count = info.num_pending;
    this.asking = false;
    this.askedAt = performance.now();
  }
}
