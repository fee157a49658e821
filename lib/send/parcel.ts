import type { PubAck } from "@nats-io/jetstream";
import type { MsgHdrs, Payload } from "@nats-io/nats-core";
import type { PendingReply } from "../connection/request";
import type { Address, Route } from "./routes";

/** What an acknowledged send consists of. */
export interface Letter extends Address {
  readonly payload: Payload;
  headers: MsgHdrs;
  readonly size: number;
  readonly persistent: boolean;
  readonly timeout: number;
}

/**
 * A send on its way. It is `queued` for room, `due` to be written, `sent` and unanswered, `resting` after a
 * failure, or `done`.
 */
export interface Parcel extends Letter {
  stage: "queued" | "due" | "sent" | "resting" | "done";
  /** Whether its stream must be known before it goes on. */
  needsRoute: boolean;
  /** The stream that it was last pinned to. */
  route: Route | undefined;
  /** An acceptance that counts only once the stream is known to be file-backed still. */
  ack: PubAck | undefined;
  /** One for all resends that met with silence, so that a late answer to any of them counts. */
  reply: PendingReply | undefined;
  /** The number of its last write, among all of its sender's. */
  serial: number;
  resent: boolean;
  failures: number;
  lastError: Error | undefined;
  readonly timer: NodeJS.Timeout;
  readonly resolve: (ack: PubAck) => void;
  readonly reject: (error: Error) => void;
}

/** Well within what a stream queues before it drops messages: 10,000, and 128 MiB. */
export const MAX_IN_FLIGHT = { messages: 1024, bytes: 8 * 1024 * 1024 };

/** Lets parcels into flight in order, as there is room. One that is larger than the bound goes alone. */
export class Flight {
  /** In the order of their sends, which is that of resends too. */
  readonly parcels = new Set<Parcel>();
  private queue: Parcel[] = [];
  private front = 0;
  private bytes = 0;

  enqueue(parcel: Parcel): void {
    this.queue.push(parcel);
  }

  /** The next parcel, if it fits. */
  admit(): Parcel | undefined {
    while (this.queue.at(this.front)?.stage === "done") this.advance();
    const next = this.queue.at(this.front);
    const { size } = this.parcels;
    if (!next || size >= MAX_IN_FLIGHT.messages) return undefined;
    if (size > 0 && this.bytes + next.size > MAX_IN_FLIGHT.bytes) return undefined;
    this.advance();
    this.parcels.add(next);
    this.bytes += next.size;
    return next;
  }

  remove(parcel: Parcel): void {
    if (this.parcels.delete(parcel)) this.bytes -= parcel.size;
  }

  /** Empties the queue, and gives all that were in it or are in flight. */
  abandon(): Parcel[] {
    const queued = this.queue.splice(0).slice(this.front);
    this.front = 0;
    return [...this.parcels, ...queued];
  }

  private advance(): void {
    if (++this.front * 2 < this.queue.length) return;
    this.queue = this.queue.slice(this.front);
    this.front = 0;
  }
}
