import type { Batch } from "./batch";
import type { Dispatcher } from "./dispatcher";
import { Kind, RecordFloat, RecordWord } from "./layout";

/**
 * Finds the replies that have arrived but wait behind other records. A reply keeps its place in line, on which
 * programs rely, until its request is about to time out.
 */
export class LookAhead {
  private scanned = 0;
  /** The replies found so far, by subject. Each is a copy of its own, and so keeps no batch alive. */
  private readonly replies = new Map<string, { position: number; record: Batch }[]>();

  constructor(
    private readonly dispatcher: Pick<Dispatcher, "peek" | "position" | "skip">,
    private readonly isInbox: (sid: number) => boolean,
  ) {}

  /** Takes the replies on a subject out of line. Each is at offset zero of its batch. */
  takeReplies(subject: string): Batch[] {
    const { dispatcher } = this;
    this.scan();
    const waiting = (this.replies.get(subject) ?? []).filter(
      ({ position }) => position >= dispatcher.position,
    );
    this.replies.delete(subject);
    for (const { position } of waiting) dispatcher.skip.add(position);
    return waiting.map(({ record }) => record);
  }

  /** Reads each record once, however many requests time out. */
  private scan(): void {
    const { dispatcher, replies } = this;
    for (const [subject, found] of replies) {
      if (found[found.length - 1].position >= dispatcher.position) break;
      replies.delete(subject);
    }
    this.scanned = Math.max(this.scanned, dispatcher.position);
    for (let batch; (batch = dispatcher.peek(this.scanned)); this.scanned += batch.capacity) {
      for (let at = 0; at < batch.capacity; at += batch.word(at, RecordWord.Size)) {
        if (batch.kind(at) > Kind.Delivery || !this.isInbox(batch.float(at, RecordFloat.Id))) continue;
        const subject = batch.text(at);
        const found = replies.get(subject) ?? [];
        found.push({ position: this.scanned + at, record: batch.copy(at) });
        replies.set(subject, found);
      }
    }
  }
}
