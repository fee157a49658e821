// Every change of a message's state is made here.
//
//   gated ─▶ queued ─▶ running ─▶ done
//               ▲        │  └───▶ giving-up ─▶ done
//               │        ▼
//               └─── retry-wait
//
// gated       It has arrived. In an ordered worker it stays so until the `OrderGate` admits it.
// queued      It is in the `Schedule`, and waits for a handler or behind its key.
// running     It belongs to a task. A failed batch is queued again at once, in halves.
// retry-wait  It waits for a delay to pass or, if it is a repeat, for the outcome of its first copy.
// giving-up   Its dead letter is being stored. If its handler has yet to return, it is then `running` again.
// done        The worker has let go of it. A stop, or a copy's going stale, leads here from any state.
//
// From `running` until it is queued again or done, a message locks its key.
import type { MessageState, WorkerMessage } from "./message";
import type { Schedule } from "./schedule";

type HeldState = Exclude<MessageState, "done">;

/** A worker's messages, by state. */
export class HeldMessages {
  size = 0;
  bytes = 0;
  /** The places of `concurrency` that waiting retries keep. */
  reserved = 0;
  // Arrays in which a message knows its index, because Sets would double the cost of a message.
  private readonly gated: WorkerMessage[] = [];
  private readonly queued: WorkerMessage[] = [];
  private readonly running: WorkerMessage[] = [];
  private readonly retrying: WorkerMessage[] = [];
  private readonly givingUp: WorkerMessage[] = [];
  private highest = 0;
  /** By sequence. Kept only from the first redelivery until nothing is held. */
  private index: Map<number, WorkerMessage> | undefined;

  constructor(
    private readonly schedule: Schedule,
    private readonly events: { onRetryDue(): void; onDone(message: WorkerMessage): void },
  ) {}

  /** → gated */
  arrive(message: WorkerMessage): void {
    this.size++;
    this.bytes += message.size();
    this.highest = Math.max(this.highest, message.seq);
    this.index?.set(message.seq, message);
    this.move(message, "gated");
  }

  /** gated → queued */
  enqueue(message: WorkerMessage, key: string | undefined): void {
    this.move(message, "queued");
    this.schedule.add(message, key);
  }

  /** queued → running */
  start(message: WorkerMessage): void {
    this.move(message, "running");
  }

  /** running or retry-wait → queued, ahead of the later messages of its key. With `last`, behind other keys. */
  requeue(messages: WorkerMessage[], last = false): void {
    const valid = this.dropStale(messages);
    for (const message of valid) message.retry.requeued = true;
    this.schedule.putBack(valid, last);
    for (const message of valid) this.move(message, "queued");
  }

  /** running → retry-wait, and after `delay` → queued. With `keepsPlace`, no other task takes their handler meanwhile. */
  waitForRetry(messages: WorkerMessage[], delay: number, keepsPlace = false): void {
    const waiting = this.dropStale(messages);
    let left = waiting.length;
    if (left === 0) return;
    const onLeave = (): void => {
      if (--left > 0) return;
      clearTimeout(timer);
      if (keepsPlace) this.reserved--;
    };
    const timer = setTimeout(() => {
      // A retry goes last, or messages that keep failing would take every turn.
      const due = waiting.filter((message) => message.onLeave === onLeave);
      this.requeue(due, !keepsPlace);
      this.events.onRetryDue();
    }, delay);
    if (keepsPlace) this.reserved++;
    for (const message of waiting) this.move(message, "retry-wait", onLeave);
  }

  /** queued → retry-wait, until the caller requeues or finishes it. */
  waitForFirstCopy(message: WorkerMessage): void {
    this.move(message, "retry-wait");
  }

  /** → giving-up. The signal aborts when the message leaves that state. */
  beginGivingUp(message: WorkerMessage): AbortSignal {
    const controller = new AbortController();
    this.move(message, "giving-up", () => controller.abort());
    return controller.signal;
  }

  /** giving-up → running */
  endGivingUp(message: WorkerMessage): void {
    this.move(message, "running");
  }

  /** → done. The caller has settled the message if it can be. */
  finish(message: WorkerMessage): void {
    if (message.state === "done") return;
    this.move(message, "done");
    this.bytes -= message.size();
    if (--this.size === 0) this.index = undefined;
    if (this.index?.get(message.seq) === message) this.index.delete(message.seq);
    this.events.onDone(message);
  }

  /** Marks a copy as stale, and ends its keep-alive. One that waits is done at once, and any other is never retried. */
  invalidate(message: WorkerMessage, why: NonNullable<WorkerMessage["stale"]>): void {
    if (message.state === "done" || message.stale === "reset") return;
    message.stale = why;
    message.release();
    if (message.state !== "running" && message.state !== "giving-up") this.finish(message);
  }

  /** No change of state: a held message takes over a later delivery of itself, whose reply subject may be longer. */
  adopt(message: WorkerMessage, redelivery: WorkerMessage): void {
    this.bytes += redelivery.size() - message.size();
    message.adopt(redelivery);
  }

  count(state: HeldState): number {
    return this.listOf(state).length;
  }

  /** The messages in these states, in the stream's order. */
  in(...states: HeldState[]): WorkerMessage[] {
    return states.flatMap((state) => this.listOf(state)).sort((a, b) => a.seq - b.seq);
  }

  /** The messages that the application does not have, and that are not being given up. */
  waiting(): WorkerMessage[] {
    return this.in("gated", "queued", "retry-wait");
  }

  all(): WorkerMessage[] {
    return this.in("gated", "queued", "running", "retry-wait", "giving-up");
  }

  /** An earlier delivery of this message, unless that was nak'd. Its ack may still be on its way. */
  earlierCopy(message: WorkerMessage): WorkerMessage | undefined {
    if (this.size === 0 || message.seq > this.highest) return undefined;
    this.index ??= new Map(this.all().flatMap((each) => (each.stale === "reset" ? [] : [[each.seq, each]])));
    const held = this.index.get(message.seq);
    const same = held?.timestampNanos === message.timestampNanos && held.stale !== "reset";
    return same && (held.unsettled || held.settlement !== "nak") ? held : undefined;
  }

  private dropStale(messages: WorkerMessage[]): WorkerMessage[] {
    for (const message of messages) if (message.stale) this.finish(message);
    return messages.filter(({ state }) => state !== "done");
  }

  private move(message: WorkerMessage, to: MessageState, onLeave?: () => void): void {
    const { state: from, lane } = message;
    if (from !== "done") {
      const list = this.listOf(from);
      const last = list.pop()!;
      if (last !== message) list[(last.slot = message.slot)] = last;
    }
    if (to !== "done") message.slot = this.listOf(to).push(message) - 1;
    message.state = to;
    const undo = message.onLeave;
    message.onLeave = onLeave;
    undo?.();
    if (!lane) return;
    const wasLocking = from !== "queued";
    const isLocking = to !== "queued" && to !== "done";
    if (isLocking && !wasLocking) this.schedule.lock(lane);
    if (from === "queued") this.schedule.remove(message);
    if (wasLocking && !isLocking) this.schedule.unlock(lane);
  }

  private listOf(state: HeldState): WorkerMessage[] {
    if (state === "gated") return this.gated;
    if (state === "queued") return this.queued;
    if (state === "running") return this.running;
    return state === "retry-wait" ? this.retrying : this.givingUp;
  }
}
