import type { PubAck } from "@nats-io/jetstream";
import type { MsgHdrs, Payload } from "@nats-io/nats-core";
import type { ExpectedReply } from "../../client/connection/core";
import { LinkedQueue } from "../../util/linked-queue";
import type { Address, Route } from "./routes";

/** What an acknowledged send consists of. */
export interface SendRequest extends Address {
  readonly payload: Payload;
  readonly headers: MsgHdrs;
  readonly size: number;
  readonly persistent: boolean;
  readonly timeout: number;
}

/**
 * A send on its way. It is `queued` for room, `due` to be written, `sent` and unanswered, `failed` and
 * waiting for a retry, or `done`.
 */
export interface PendingSend extends SendRequest {
  stage: "queued" | "due" | "sent" | "failed" | "done";
  /** Whether its stream must be known before it goes on. */
  needsRoute: boolean;
  /** The stream that it is expected to reach. */
  route: Route | undefined;
  /** An acceptance that counts only once the stream is known to be file-backed still. */
  ack: PubAck | undefined;
  /** One for all resends that got no answer, so that a late answer to any of them counts. */
  reply: ExpectedReply | undefined;
  /** The number of its last write, among all of its sender's. */
  serial: number;
  resent: boolean;
  /** How many of its writes no stream has refused, and when the first of those was. Any may have been stored. */
  unanswered: number;
  firstWrittenAt: number;
  /** The number of its sender's disconnects, at its last write. */
  connection: number;
  failures: number;
  lastError: Error | undefined;
  /** In the window's queue. */
  next: PendingSend | undefined;
  readonly timer: NodeJS.Timeout;
  readonly resolve: (ack: PubAck) => void;
  readonly reject: (error: Error) => void;
}

/** Well within what a stream queues before it drops messages: 10,000, and 128 MiB. */
export const MAX_IN_FLIGHT = { messages: 1024, bytes: 8 * 1024 * 1024 };

/** Admits sends in order, as there is room. One that is larger than the bound goes alone. */
export class SendWindow {
  /** In the order of the calls, which resends keep too. */
  readonly inFlight = new Set<PendingSend>();
  private readonly queue = new LinkedQueue<PendingSend>();
  private bytes = 0;

  enqueue(send: PendingSend): void {
    this.queue.push(send);
  }

  /** The next send, if it fits. */
  admit(): PendingSend | undefined {
    while (this.queue.first?.stage === "done") this.queue.shift();
    const next = this.queue.first;
    const { size } = this.inFlight;
    if (!next || size >= MAX_IN_FLIGHT.messages) return undefined;
    if (size > 0 && this.bytes + next.size > MAX_IN_FLIGHT.bytes) return undefined;
    this.queue.shift();
    this.inFlight.add(next);
    this.bytes += next.size;
    return next;
  }

  remove(send: PendingSend): void {
    if (this.inFlight.delete(send)) this.bytes -= send.size;
  }

  /** Empties the queue, and gives all that were in it or are in flight. */
  clear(): PendingSend[] {
    const sends = [...this.inFlight];
    for (let send; (send = this.queue.shift());) sends.push(send);
    return sends;
  }
}
