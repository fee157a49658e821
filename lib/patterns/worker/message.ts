// A message that a worker holds, what the worker knows about it, and the `Lane` and `Task` that it can be in.
import type { Deferred, ReviverFn } from "@nats-io/nats-core";
import { checkDuration } from "../../util/arguments";
import type { Batch } from "../../client/connection/core";
import { Delivery, type Origin } from "../../client/jetstream/acks/message";
import { MAX_NAK_DELAY } from "../../client/jetstream/acks/types";
import { textOf } from "../../util/text";

/** Where a message is. transitions.ts explains the states, and makes every change between them. */
export type MessageState = "gated" | "queued" | "running" | "retry-wait" | "giving-up" | "done";

/** The record of a message's failures. It outlasts a nak, in case the message returns to this worker. */
export class History {
  /** Failures of the message alone, and those of them that count towards `maxAttempts`. */
  failures = 0;
  spent = 0;
  /** How many runs had succeeded when the message first failed, and when it last failed alone. */
  firstFailedAt = -1;
  lastFailedAt = -1;
  /** The size of the largest batch that the message may be in. */
  batchLimit = Infinity;
  /** Whether `batchLimit` comes only from what may have been an outage, and so ends at the next success. */
  limitedByOutage = false;
  /** The delivery count that this worker's nak has asked for, which is therefore no sign of a crash. */
  expectedDelivery = 0;
  /** The message was given up without a copy, so its remaining deliveries are nak'd unseen. */
  exhausted = false;
  /** The message's dead letter was refused for its size. */
  tooLarge = false;
}

/** A nak or term that the worker has accepted and has not sent. */
export type Withheld = { nakDelay: number } | { termReason: string };

/** What only a message needs that is not simply run and acked. Most never have one. */
export class RetryState {
  history = new History();
  /** Runs in this worker that followed a failure, and those that followed a nak. */
  retries = 0;
  naks = 0;
  /** Whether the message has been taken for a run and put back. */
  requeued = false;
  withheld: Withheld | undefined = undefined;
  /** What `key` threw, which is then the outcome of each attempt. */
  keyError: Error | undefined = undefined;
  /** Once looked up: how often it ran alone and left its mark behind, or -1 if it has no mark. See `TrialMarks`. */
  mark: number | undefined = undefined;
}

/** The queued messages of one key, in order. A lane without a key is never locked. */
export class Lane {
  first: WorkerMessage | undefined = undefined;
  last: WorkerMessage | undefined = undefined;
  /** Timers put messages back one by one in rising order, so the search for the next one's place starts here. */
  lastPutBack: WorkerMessage | undefined = undefined;
  size = 0;
  /** Counts the key's started messages, and its timed-out handlers that run on. The rest wait until this is zero. */
  locks = 0;
  /** Whether the lane is among those that may start, its place there, and whether it would start with a retry. */
  listed = false;
  rank = 0;
  retrying = false;
  /** Whether the lane has nothing left, and is only kept for the next message of its key. */
  idle = false;

  constructor(
    readonly key: string | undefined,
    readonly mayBeKept = true,
  ) {}
}

/** One run of the application's code, on one message or a batch. */
export class Task {
  /** Whether the task counts towards `concurrency`, and whether the application has it. */
  active = true;
  started = false;
  /** The task's outcome has been acted on, or a stop has cut the task short. */
  over = false;
  /** The application has succeeded, and only its acks are left. A stop leaves the task alone. */
  committed = false;
  /** A receiver's batch has been open for `keepAlive.max`, and is no longer kept from redelivery. */
  expired = false;
  /** Set by the driver. Takes the task from the application. */
  call: { abort(reason: Error): void } | undefined = undefined;
  /** Set for a trial, and resolved when the task is over. */
  outcome: Deferred<void> | undefined = undefined;

  constructor(readonly messages: WorkerMessage[]) {}
}

/** The settlements that a worker carries out itself when the application makes them. */
export interface MessageOwner {
  /** True where the server would lose the message's order after a nak, or drop it without a dead letter. */
  withholdsNak(message: WorkerMessage): boolean;
  /** Set where a copy must be stored before a term is sent. */
  readonly onTerm: ((message: WorkerMessage) => void) | undefined;
}

const unparsable = new WeakMap<object, WorkerMessage>();

/** A message from its arrival at a worker until it is settled or handed back. Handlers get this very object. */
export class WorkerMessage extends Delivery {
  /** These three belong to `HeldMessages`: the state, the index among the messages in it, and what leaving it undoes. */
  declare state: MessageState;
  declare slot: number;
  declare onLeave: (() => void) | undefined;
  /** These four belong to `Schedule`. Among the lanes that may start, the lowest first `ticket` goes first. */
  declare lane: Lane | undefined;
  declare ahead: WorkerMessage | undefined;
  declare behind: WorkerMessage | undefined;
  declare ticket: number;
  /**
   * Set if the server may no longer count this copy as the worker's: its keep-alive has `lapsed`, the stream or
   * another client has `removed` the message, or the consumer was `reset`. A stale copy never starts.
   */
  declare stale: "lapsed" | "removed" | "reset" | undefined;
  declare task: Task | undefined;
  declare owner: MessageOwner;
  declare ownRetry: RetryState | undefined;

  constructor(batch: Batch, at: number, origin: Origin) {
    super(batch, at, origin);
    this.state = "done";
    this.slot = this.ticket = 0;
    this.onLeave = this.lane = this.ahead = this.behind = this.stale = this.task = this.ownRetry = undefined;
    this.owner = undefined!;
  }

  /** The message whose own `json()` threw this error, or one of its causes. */
  static thatThrew(error: unknown): WorkerMessage | undefined {
    for (let depth = 0; depth < 4 && error instanceof Error; depth++, error = error.cause) {
      if (unparsable.has(error)) return unparsable.get(error);
    }
    return undefined;
  }

  /** Creates the state on first use. Paths that every message takes read `ownRetry` instead. */
  get retry(): RetryState {
    return (this.ownRetry ??= new RetryState());
  }

  /** A copy, so that a retry and a dead letter get what was published. */
  override get data(): Buffer {
    return (this.payload ??= this.batch.copyOfData(this.at));
  }

  override string(): string {
    return this.payload ? textOf(this.payload) : super.string();
  }

  override json<T>(reviver?: ReviverFn): T {
    try {
      return super.json(reviver);
    } catch (error) {
      if (error instanceof SyntaxError) unparsable.set(error, this);
      throw error;
    }
  }

  /** As the application sees it, for which a withheld nak has led to a redelivery. */
  override get deliveryCount(): number {
    return super.deliveryCount + (this.ownRetry?.naks ?? 0);
  }

  /** The delivery count as the server has it, without withheld naks. */
  get deliveries(): number {
    return this.batch.deliveryCount(this.at);
  }

  get deliverySequence(): number {
    return this.batch.deliverySequence(this.at);
  }

  get attempt(): number {
    return this.deliveryCount + (this.ownRetry?.retries ?? 0);
  }

  /** Whether no final ack has been sent. */
  get unsettled(): boolean {
    return this.settlement === undefined || this.ownRetry?.withheld !== undefined;
  }

  override nak(millis?: number): void {
    if (!this.owner.withholdsNak(this)) return super.nak(millis);
    const nakDelay = checkDuration("millis", millis ?? 0, 0, MAX_NAK_DELAY);
    if (this.settlement === undefined && this.state !== "giving-up") this.withhold({ nakDelay });
  }

  override term(reason?: string): void {
    const { onTerm } = this.owner;
    const termReason: unknown = reason ?? "";
    if (!onTerm || typeof termReason !== "string" || this.state === "done") return super.term(reason);
    if (this.settlement !== undefined) return;
    this.withhold({ termReason });
    onTerm(this);
  }

  /** Settles the message as far as the application can tell, and sends nothing. */
  withhold(withheld: Withheld): void {
    this.settlement = "nakDelay" in withheld ? "nak" : "term";
    this.retry.withheld = withheld;
  }

  /** Undoes a withheld nak, and what the handler has done to `data` and `headers`. */
  restore(): void {
    if (this.settlement === "nak") this.reopen();
    this.payload = this.decodedHeaders = this.decodedInfo = undefined;
  }

  sendNak(delay: number): void {
    this.reopen();
    super.nak(delay);
  }

  sendTerm(reason: string): void {
    this.reopen();
    super.term(reason);
  }

  /** Takes over the keep-alive and the counts of a later delivery of the same message. */
  adopt(later: WorkerMessage): void {
    this.release();
    this.batch = later.batch;
    this.at = later.at;
    this.stale = undefined;
  }

  private reopen(): void {
    if (this.ownRetry?.withheld) this.settlement = this.ownRetry.withheld = undefined;
  }
}
