import { Heap } from "../../util/heap";
import { type Held, Lane } from "./held";

export interface ScheduleOwner {
  /** The size of the largest batch that a message may be in. A batch's messages all have the same. */
  limitOf(message: Held): number;
  /**
   * Sees a message just before it is taken. `skip`: the owner has taken it for itself. `wait`: it stays first in its
   * lane, of which nothing more is taken now.
   */
  screen(message: Held, lane: Lane): "take" | "skip" | "wait";
}

/** The order in which messages start: oldest first, but with no key in two batches at once. */
export class Schedule {
  size = 0;
  /** The messages in lanes that are not locked. */
  private available = 0;
  private newest = 0;
  private readonly unkeyed = new Lane(undefined);
  private readonly lanes = new Map<string, Lane>();
  private readonly ready = new Heap<Lane>();
  /** The lanes from which `take` is making a batch. */
  private readonly merging = new Heap<Lane>();

  constructor(
    private readonly concurrency: number,
    private readonly owner: ScheduleOwner,
  ) {}

  /** The message that would start next. */
  get first(): Held | undefined {
    return this.ready.first?.first;
  }

  /** Whether a batch could have this many, or as many as its first message allows. */
  canFill(size: number): boolean {
    const { first } = this;
    return first !== undefined && this.available >= Math.min(size, this.owner.limitOf(first));
  }

  add(message: Held, key: string | undefined): Lane {
    let lane = key === undefined ? this.unkeyed : this.lanes.get(key);
    if (!lane) this.lanes.set(key!, (lane = new Lane(key)));
    message.lane = lane;
    this.newest = Math.max(this.newest, message.seq);
    this.insert(message, lane, lane.last);
    return lane;
  }

  /** Puts messages that were taken back in front, but for one that `goesLast`, which only stays first of its key. */
  requeue(messages: Held[]): void {
    for (const message of messages.toReversed()) {
      const lane = message.lane!;
      const { detour } = message;
      let before = detour.goesLast && lane.key === undefined ? lane.last : undefined;
      detour.rank = detour.goesLast ? this.newest + 0.5 : undefined;
      detour.goesLast = false;
      // Those of one key can come back in any order.
      let next = lane.key === undefined ? undefined : lane.first;
      for (; next?.ownDetour?.requeued && next.seq < message.seq; next = next.behind) before = next;
      detour.requeued = true;
      this.insert(message, lane, before);
      this.unlock(lane);
    }
  }

  lock(lane: Lane): void {
    if (lane.key !== undefined) lane.locks++;
  }

  unlock(lane: Lane): void {
    if (lane.key !== undefined) lane.locks--;
    this.list(lane);
  }

  /** The next batch, which is empty if all that came first was screened out. Its lanes are locked. */
  take(size: number): Held[] {
    const { ready, merging, owner } = this;
    // It leaves keys for the batches that can run beside it.
    const share = Math.min(
      size,
      Math.ceil((this.lanes.size + (this.unkeyed.first ? 1 : 0)) / this.concurrency),
    );
    for (let count = 0, lane; count < share && (lane = ready.pop()); count++) merging.push(lane);

    const batch: Held[] = [];
    let limit: number | undefined;
    for (let lane; (lane = merging.pop());) {
      const rival = merging.first?.rank ?? Infinity;
      let message: Held | undefined;
      while ((message = lane.first) && batch.length < size && (rival === Infinity || message.seq <= rival)) {
        const own = owner.limitOf(message);
        if (batch.length > 0 && own !== limit) size = 0;
        const verdict = size > 0 ? owner.screen(message, lane) : "wait";
        if (verdict === "wait") break;
        this.removeFirst(lane, message);
        if (verdict === "skip") continue;
        message.stage = "taken";
        this.lock(lane);
        batch.push(message);
        size = Math.min(size, (limit = own));
      }
      if (message && batch.length < size && message.seq > rival) {
        lane.rank = message.seq;
        merging.push(lane);
      } else {
        lane.listed = false;
        this.available -= lane.size;
        this.list(lane);
      }
    }
    return batch;
  }

  /** Forgets every waiting message. Locks stay. */
  clear(): void {
    while (this.ready.pop());
    this.size = this.available = 0;
    for (const lane of [this.unkeyed, ...this.lanes.values()]) {
      Object.assign(lane, { first: undefined, last: undefined, size: 0, listed: false, yields: false });
      this.list(lane);
    }
  }

  private insert(message: Held, lane: Lane, before: Held | undefined): void {
    message.stage = "queued";
    message.behind = before ? before.behind : lane.first;
    if (before) before.behind = message;
    else lane.first = message;
    if (!message.behind) lane.last = message;
    lane.size++;
    this.size++;
    if (lane.listed) this.available++;
    else this.list(lane);
  }

  private removeFirst(lane: Lane, message: Held): void {
    lane.first = message.behind;
    message.behind = undefined;
    if (!lane.first) lane.last = undefined;
    lane.size--;
    this.size--;
    this.available--;
  }

  /** Lists a lane that may start, and forgets one that has nothing left. */
  private list(lane: Lane): void {
    if (lane.listed || lane.locks > 0) return;
    if (!lane.first) return void (lane.key !== undefined && this.lanes.delete(lane.key));
    lane.listed = true;
    lane.rank = lane.first.ownDetour?.rank ?? lane.first.seq;
    this.available += lane.size;
    this.ready.push(lane);
  }
}
