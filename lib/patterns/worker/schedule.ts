import { Heap } from "../../util/heap";
import { Lane, type WorkerMessage } from "./message";

/**
 * Empty lanes are kept for their keys' next messages while there are no more lanes than this, since deleting and adding
 * one costs a twentieth of a message's time. The lane of a large message is not kept, because its key may be a slice that
 * keeps the payload alive.
 */
const KEPT_LANES = { count: 2048, messageBytes: 2048 };

export interface ScheduleOwner {
  /** The size of the largest batch that a message may be in. A batch's messages all have the same. */
  batchLimitOf(message: WorkerMessage): number;
  /** Moves a message out of the state `queued`. True if it is to run now. */
  take(message: WorkerMessage): boolean;
}

/** The order in which queued messages start: first come, first served, but with no key in two tasks at once. */
export class Schedule {
  /** The messages in listed lanes. */
  private available = 0;
  /** The listed lanes that would not start with a retry. */
  private freshLanes = 0;
  /** The lanes in `lanes` that are empty and not locked. */
  private idleLanes = 0;
  /** The last ticket that was given out. */
  tickets = 0;
  private readonly unkeyed = new Lane(undefined);
  private readonly unkeyedRetries = new Lane(undefined);
  private readonly lanes = new Map<string, Lane>();
  /** The listed lanes. One that has since been emptied or locked is unlisted when it comes first. */
  private readonly ready = new Heap<Lane>();
  /** The lanes from which `takeBatch` is making a batch. */
  private readonly merging = new Heap<Lane>();

  constructor(
    private readonly concurrency: number,
    private readonly owner: ScheduleOwner,
  ) {}

  /** The message that would start next. */
  get first(): WorkerMessage | undefined {
    for (let lane; (lane = this.ready.first); this.relist(this.ready.pop()!)) {
      if (lane.first && lane.locks === 0) return lane.first;
    }
    return undefined;
  }

  /** Whether a message could start that is not a retry. */
  get hasFresh(): boolean {
    return this.first !== undefined && this.freshLanes > 0;
  }

  /** Whether a batch could have this many messages, or as many as its first allows. */
  canFill(size: number): boolean {
    const { first } = this;
    return first !== undefined && this.available >= Math.min(size, this.owner.batchLimitOf(first));
  }

  add(message: WorkerMessage, key: string | undefined): void {
    let lane = key === undefined ? this.unkeyed : this.lanes.get(key);
    if (!lane) this.lanes.set(key!, (lane = new Lane(key, message.size() <= KEPT_LANES.messageBytes)));
    if (lane.idle) this.idleLanes--;
    lane.idle = false;
    message.ticket = ++this.tickets;
    this.insert(message, lane, lane.last);
  }

  /** Puts messages back ahead of the later ones of their keys. With `last`, what is queued for other keys goes first. */
  putBack(messages: WorkerMessage[], last: boolean): void {
    if (last) for (const message of messages) message.ticket = ++this.tickets;
    const { unkeyedRetries } = this;
    const end = unkeyedRetries.last;
    // In reverse, so that no insertion walks past the others.
    for (const message of messages.toReversed()) {
      const lane = message.lane === unkeyedRetries ? this.unkeyed : message.lane!;
      if (last && lane.key === undefined) {
        this.insert(message, unkeyedRetries, end);
        continue;
      }
      let ahead = lane.lastPutBack && lane.lastPutBack.seq < message.seq ? lane.lastPutBack : undefined;
      let next = ahead ? ahead.behind : lane.first;
      for (; next?.ownRetry?.requeued && next.seq < message.seq; next = next.behind) ahead = next;
      this.insert(message, lane, ahead);
      lane.lastPutBack = message;
    }
  }

  remove(message: WorkerMessage): void {
    const { ahead, behind } = message;
    const lane = message.lane!;
    if (ahead) ahead.behind = behind;
    else lane.first = behind;
    if (behind) behind.ahead = ahead;
    else lane.last = ahead;
    message.ahead = message.behind = undefined;
    if (lane.lastPutBack === message) lane.lastPutBack = undefined;
    lane.size--;
    if (lane.listed) this.available--;
    else this.list(lane);
  }

  lock(lane: Lane): void {
    if (lane.key !== undefined) lane.locks++;
  }

  unlock(lane: Lane): void {
    if (lane.key !== undefined) lane.locks--;
    this.list(lane);
  }

  /** The messages of the next task. Empty if the owner wanted none of those that came first. Call only if there is a `first`. */
  take(size: number): WorkerMessage[] {
    if (size > 1) return this.takeBatch(size);
    const lane = this.ready.pop()!;
    const message = lane.first!;
    const runs = this.owner.take(message);
    this.relist(lane);
    return runs ? [message] : [];
  }

  private takeBatch(size: number): WorkerMessage[] {
    const { ready, merging, owner } = this;
    const keyless = (this.unkeyed.first ? 1 : 0) + (this.unkeyedRetries.first ? 1 : 0);
    // Some keys are left for the batches that can run beside this one.
    const share = Math.min(size, Math.ceil((this.lanes.size - this.idleLanes + keyless) / this.concurrency));
    for (let count = 0; count < share && this.first; count++) merging.push(ready.pop()!);

    const batch: WorkerMessage[] = [];
    let limit: number | undefined;
    for (let lane; (lane = merging.pop());) {
      const rival = merging.first?.rank ?? Infinity;
      let message: WorkerMessage | undefined;
      while ((message = lane.first) && batch.length < size && message.ticket <= Math.max(rival, lane.rank)) {
        const own = owner.batchLimitOf(message);
        if (batch.length > 0 && own !== limit) {
          size = 0;
        } else if (owner.take(message)) {
          batch.push(message);
          size = Math.min(size, (limit = own));
        } else if (message.state !== "done" && lane.key !== undefined) {
          // The message is unfinished and not in this batch, so the rest of its key must wait.
          message = undefined;
          break;
        }
      }
      if (message && batch.length < size) {
        lane.rank = message.ticket;
        merging.push(lane);
      } else {
        this.relist(lane);
      }
    }
    return batch;
  }

  private insert(message: WorkerMessage, lane: Lane, ahead: WorkerMessage | undefined): void {
    const behind = ahead ? ahead.behind : lane.first;
    message.lane = lane;
    message.ahead = ahead;
    message.behind = behind;
    if (ahead) ahead.behind = message;
    else lane.first = message;
    if (behind) behind.ahead = message;
    else lane.last = message;
    lane.size++;
    if (lane.listed) this.available++;
    else this.list(lane);
  }

  /** For a lane that has been taken from `ready`. */
  private relist(lane: Lane): void {
    lane.listed = false;
    this.available -= lane.size;
    if (!lane.retrying) this.freshLanes--;
    this.list(lane);
  }

  private retire(lane: Lane): void {
    if (lane.key === undefined || lane.idle) return;
    lane.idle = lane.mayBeKept && this.lanes.size <= KEPT_LANES.count;
    if (lane.idle) this.idleLanes++;
    else this.lanes.delete(lane.key);
  }

  /** Lists a lane that may start, and retires one that has nothing left. */
  private list(lane: Lane): void {
    const { first, key } = lane;
    if (lane.listed || lane.locks > 0) return;
    if (!first) return this.retire(lane);
    lane.listed = true;
    lane.rank = first.ticket;
    lane.retrying = key === undefined ? lane === this.unkeyedRetries : first.ownRetry?.requeued === true;
    if (!lane.retrying) this.freshLanes++;
    this.available += lane.size;
    this.ready.push(lane);
  }
}
