import { attemptTimeout, classify, type JetStreamContext } from "../../client/jetstream/api";
import type { PendingSend } from "./pending";
import type { Streams } from "./streams";

/**
 * Looks up the streams of the sends that wait in the shared window. The sends to each stream that answers then move
 * to a window of its own, and no longer wait behind those to a stream that is down.
 */
export class StreamFinder {
  private readonly sends = new Set<PendingSend>();
  /** Streams that have accepted a send without a look-up. They answer by name even while there is no meta leader. */
  private readonly accepting = new Set<string>();

  constructor(
    private readonly context: JetStreamContext,
    private readonly streams: Streams,
  ) {}

  noteAck(stream: string): void {
    this.accepting.add(stream);
  }

  /** `send` has found no room. */
  add(send: PendingSend): void {
    if (this.streams.forbidden || this.streams.index.streamOf(send.requestSubject) !== undefined) return;
    this.sends.add(send);
    if (this.context.core.connected) this.ask(send);
  }

  delete(send: PendingSend): void {
    this.sends.delete(send);
  }

  askAll(): void {
    if (this.streams.forbidden) this.sends.clear();
    if (!this.context.core.connected) return;
    for (const send of this.sends) {
      this.ask(send);
      if (this.streams.saturated) return;
    }
  }

  private ask(send: PendingSend): void {
    const { streams, accepting } = this;
    const subject = send.requestSubject;
    const timeout = attemptTimeout(this.context, 0);
    for (const stream of accepting) streams.find({ subject, stream }, 0, timeout);
    if (accepting.size > 0) accepting.clear();
    const found = streams.find({ subject, stream: undefined }, 0, timeout);
    const isFinal = found instanceof Error && classify(found) !== "transient";
    if (isFinal || streams.nameOf(subject) !== undefined) this.sends.delete(send);
  }
}
