import type { CoreConnection } from "../../client/connection/core";
import { LinkedQueue } from "../../util/linked-queue";
import type { PendingSend } from "./pending";

/** Well within what a stream queues before it drops messages: 10,000, and 128 MiB. */
export const MAX_IN_FLIGHT = { messages: 1024, bytes: 8 * 1024 * 1024 };
/** What a send counts towards `limits.outboundBytes` beyond its payload. */
const OVERHEAD_BYTES = 256;

/** Admits sends in order, as there is room. One that is larger than the bound goes alone. */
export class SendQueue {
  /** In the order of the calls, which resends keep too. */
  readonly admitted = new Set<PendingSend>();
  private readonly waiting = new LinkedQueue<PendingSend>();
  /** With the writes of sends that have ended unanswered, until the server has read them. */
  private readonly inFlight = { messages: 0, bytes: 0 };
  private unread: { messages: number; bytes: number } | undefined;

  constructor(
    private readonly core: CoreConnection,
    private readonly onRoom: () => void,
  ) {}

  /** @throws NatsStatusError past `limits.outboundBytes`. */
  add(send: PendingSend): void {
    this.core.reserveOutbound(send.request.size + OVERHEAD_BYTES);
    this.waiting.push(send);
  }

  /** The next send, if it fits. */
  admit(): PendingSend | undefined {
    const { waiting, inFlight } = this;
    while (waiting.first?.stage === "done") waiting.shift();
    const next = waiting.first;
    if (!next || inFlight.messages >= MAX_IN_FLIGHT.messages) return undefined;
    if (inFlight.messages > 0 && inFlight.bytes + next.request.size > MAX_IN_FLIGHT.bytes) return undefined;
    waiting.shift();
    this.admitted.add(next);
    inFlight.messages++;
    inFlight.bytes += next.request.size;
    return next;
  }

  /** `answered`: whether the server has read all of its writes. */
  remove(send: PendingSend, answered: boolean): void {
    const { size } = send.request;
    this.core.reserveOutbound(-size - OVERHEAD_BYTES);
    if (!this.admitted.delete(send)) return;
    if (answered || !this.core.connected || this.core.isClosed()) return this.free(1, size);
    // Otherwise each timeout would let another message pile up behind a frozen server.
    if (!this.unread) queueMicrotask(() => void this.freeOnceRead());
    this.unread ??= { messages: 0, bytes: 0 };
    this.unread.messages++;
    this.unread.bytes += size;
  }

  /** Empties the queue, and gives every send that has not ended. */
  clear(): PendingSend[] {
    const sends = [...this.admitted];
    for (let send; (send = this.waiting.shift());) sends.push(send);
    return sends;
  }

  private async freeOnceRead(): Promise<void> {
    const { messages, bytes } = this.unread!;
    this.unread = undefined;
    if (this.core.connected && !this.core.isClosed()) await this.core.flush().catch(() => undefined);
    this.free(messages, bytes);
    this.onRoom();
  }

  private free(messages: number, bytes: number): void {
    this.inFlight.messages -= messages;
    this.inFlight.bytes -= bytes;
  }
}
