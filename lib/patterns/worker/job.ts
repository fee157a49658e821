import type { Delivery } from "../../client/jetstream/acks/message";

/** One delivery, from its arrival until it is settled or handed back. */
export class Job {
  /** Failed attempts that were followed by another in place. */
  retries = 0;
  /** The failures that were the message's own, as far as they were seen here. */
  failures = 0;
  /** Whether this very delivery was asked for here, by a nak. */
  expected = false;
  /** The size of the largest batch that it may be in. */
  limit = Infinity;
  /** How many batches had succeeded when it first and last failed in one. */
  failedAt: { first: number; last: number } | undefined = undefined;
  /** Whether the application has it, in a handler's attempt or a receiver's batch. */
  running = false;
  /** Whether it was put off, to be run again in place. */
  postponed = false;
  /** Whether it only waits to be handed back by a stop. */
  parked = false;
  /** Set while it is being given up. */
  givingUp: AbortController | undefined = undefined;
  /** Whether it no longer counts towards the intake's limit. */
  released = false;
  done = false;
  /** The next in a batcher's queue, and its neighbours in `HeldJobs`. */
  next: Job | undefined = undefined;
  older: this | undefined = undefined;
  newer: this | undefined = undefined;

  /** The server's count, which a redelivery raises while the message is held. */
  deliveries: number;

  constructor(readonly message: Delivery) {
    this.deliveries = message.deliveryCount;
  }

  get attempt(): number {
    return this.message.deliveryCount + this.retries;
  }

  get waiting(): boolean {
    return !this.running && !this.givingUp;
  }
}

export function bySequence(a: Job, b: Job): number {
  return a.message.seq - b.message.seq;
}

/** The jobs that are not done. Linked, because a Set would cost as much as all the rest of a message's way. */
export class HeldJobs<J extends Job> {
  /** With the messages that are held without a job. */
  size = 0;
  private newest: J | undefined;
  /** Kept only from the first look-up until no job is left. */
  private index: Map<number, J> | undefined;

  add(job: J): void {
    if (this.newest) this.newest.newer = job;
    job.older = this.newest;
    this.newest = job;
    this.size++;
    this.index?.set(job.message.seq, job);
  }

  delete(job: J): void {
    const { older, newer, message } = job;
    if (older) older.newer = newer;
    if (newer) newer.older = older;
    else this.newest = older;
    job.older = job.newer = undefined;
    if (--this.size === 0) this.index = undefined;
    if (this.index?.get(message.seq) === job) this.index.delete(message.seq);
  }

  /** The job of an earlier delivery of this message, unless that was nak'd. Its ack may still be on its way. */
  find({ seq, timestampNanos }: Delivery): J | undefined {
    if (this.size === 0) return undefined;
    this.index ??= new Map(this.all().map((job) => [job.message.seq, job]));
    const job = this.index.get(seq);
    return job?.message.timestampNanos === timestampNanos && job.message.settlement !== "nak"
      ? job
      : undefined;
  }

  /** In the order of their arrival. */
  all(): J[] {
    const jobs: J[] = [];
    for (let job = this.newest; job; job = job.older) jobs.push(job);
    return jobs.reverse();
  }
}
