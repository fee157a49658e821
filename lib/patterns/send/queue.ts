import type { CoreConnection } from "../../client/connection/core";
import { LinkedQueue } from "../../util/linked-queue";
import type { PendingSend } from "./pending";
import type { SubjectIndex } from "./subject-index";

/** For each stream. Well within what a stream queues before it drops messages: 10,000, and 128 MiB. */
export const MAX_IN_FLIGHT = { messages: 1024, bytes: 8 * 1024 * 1024 };
/** What a send counts towards `limits.outboundBytes` beyond its payload. */
const OVERHEAD_BYTES = 256;

/** The sends to one stream. */
interface Window {
  /** Undefined for the window that is shared by all sends whose stream is not in the index. */
  readonly stream: string | undefined;
  readonly waiting: LinkedQueue<PendingSend>;
  /** In flight. The writes of sends that have ended unanswered count until the server has read them. */
  messages: number;
  bytes: number;
}

/**
 * Admits the sends to each stream in order, as that stream's window has room, so that no stream waits for another.
 * A send that is larger than a window goes alone.
 */
export class SendQueue {
  /** The window in which each admitted send has its place. The sends to one subject are in the order of the calls. */
  readonly admitted = new Map<PendingSend, Window>();
  private readonly windows = new Map<string | undefined, Window>();
  /** The windows that have gained a send or room since `admit` last looked. */
  private readonly changed = new Set<Window>();
  /** The version of the index by which the waiting sends were put into windows. */
  private version = 0;
  private readonly unread: { window: Window; size: number }[] = [];

  constructor(
    private readonly core: CoreConnection,
    private readonly index: SubjectIndex,
    private readonly onRoom: () => void,
  ) {}

  /** @throws NatsStatusError past `limits.outboundBytes`. */
  add(send: PendingSend): void {
    this.core.reserveOutbound(send.request.size + OVERHEAD_BYTES);
    this.followIndex();
    this.enqueue(send);
  }

  /** The next send that fits. */
  admit(): PendingSend | undefined {
    this.followIndex();
    for (const window of this.changed) {
      const { waiting, messages, bytes } = window;
      while (waiting.first?.stage === "done") waiting.shift();
      const next = waiting.first;
      const hasRoom =
        messages < MAX_IN_FLIGHT.messages && bytes + (next?.request.size ?? 0) <= MAX_IN_FLIGHT.bytes;
      if (next && (messages === 0 || hasRoom)) {
        waiting.shift();
        this.admitted.set(next, window);
        window.messages++;
        window.bytes += next.request.size;
        return next;
      }
      this.changed.delete(window);
      if (messages === 0) this.windows.delete(window.stream);
    }
    return undefined;
  }

  /** `answered`: whether the server has read all of the send's writes. */
  remove(send: PendingSend, answered: boolean): void {
    const { size } = send.request;
    this.core.reserveOutbound(-size - OVERHEAD_BYTES);
    const window = this.admitted.get(send);
    if (!window) return;
    this.admitted.delete(send);
    if (answered || !this.core.connected || this.core.isClosed()) return this.free(window, size);
    // Otherwise each timeout would let another message pile up behind a frozen server.
    if (this.unread.push({ window, size }) === 1) queueMicrotask(() => void this.freeOnceRead());
  }

  /** Empties the queue, and gives every send that has not ended. */
  clear(): PendingSend[] {
    return [...this.admitted.keys(), ...this.takeWaiting()];
  }

  private enqueue(send: PendingSend): void {
    const stream = this.index.streamOf(send.requestSubject);
    let window = this.windows.get(stream);
    if (!window)
      this.windows.set(stream, (window = { stream, waiting: new LinkedQueue(), messages: 0, bytes: 0 }));
    window.waiting.push(send);
    this.changed.add(window);
  }

  /** Keeps the waiting sends to one subject in one window, and so in order, when the index changes. */
  private followIndex(): void {
    if (this.version === this.index.version) return;
    this.version = this.index.version;
    for (const send of this.takeWaiting().sort((a, b) => a.serial - b.serial)) this.enqueue(send);
  }

  private takeWaiting(): PendingSend[] {
    const sends: PendingSend[] = [];
    for (const { waiting } of this.windows.values())
      for (let send; (send = waiting.shift());) if (send.stage !== "done") sends.push(send);
    return sends;
  }

  private async freeOnceRead(): Promise<void> {
    const unread = this.unread.splice(0);
    if (this.core.connected && !this.core.isClosed()) await this.core.flush().catch(() => undefined);
    for (const { window, size } of unread) this.free(window, size);
    this.onRoom();
  }

  private free(window: Window, size: number): void {
    window.messages--;
    window.bytes -= size;
    this.changed.add(window);
  }
}
