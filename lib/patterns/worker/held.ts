// A message in a worker's hands, and the places where it can be.
import type { Deferred, ReviverFn } from "@nats-io/nats-core";
import { checkDuration } from "../../util/arguments";
import type { Batch } from "../../client/connection/core";
import { Delivery, type Origin } from "../../client/jetstream/acks/message";
import { MAX_NAK_DELAY } from "../../client/jetstream/acks/types";
import { textOf } from "../../util/text";

/** What a worker knows of a message's failures. It outlasts a nak, for when the message returns to this worker. */
export class History {
  /** Failures of the message alone, and those of them that count towards `maxAttempts`. */
  failures = 0;
  spent = 0;
  /** How many runs had succeeded when it first failed, and when it last failed alone. */
  failedSince = -1;
  failedAt = -1;
  /** Whether its `limit` comes only from what may have been an outage. */
  excused = false;
  /** The size of the largest batch that it may be in. */
  limit = Infinity;
  /** The delivery that a nak from here has asked for. */
  expected = 0;
  /** It was given up without a copy, so its remaining deliveries are returned unseen. */
  exhausted = false;
}

/** The state of a delivery that has left the usual path. Most never need one. */
export class Detour {
  /** The server's count, if a redelivery has raised it while the message was held. */
  deliveries = 0;
  /** Runs in place that followed a failure, and those that followed a nak. */
  retries = 0;
  naks = 0;
  /** The delay of a nak that has not been sent. */
  nakDelay: number | undefined;
  /** It has been taken for a run and put back. */
  requeued = false;
  /** Its next retry lets the messages that are waiting go first. It then has a `rank` in place of its sequence. */
  goesLast = false;
  rank: number | undefined = undefined;
  /** It no longer takes a place in the window. */
  setAside = false;
  /** The server may no longer have it, so it is handed back in place of its next retry. */
  doubted = false;
  /** What `key` threw, which is then the outcome of each attempt. */
  keyError: Error | undefined;
  /** Set while it is being given up. */
  givingUp: AbortController | undefined;
  /** Once looked up: how often it ran alone and left its mark behind, or -1 if it has no mark. See `Trials`. */
  mark: number | undefined;
  history = new History();
}

/** The waiting messages of one key, in order. The lane without a key is never locked. */
export class Lane {
  first: Held | undefined = undefined;
  last: Held | undefined = undefined;
  size = 0;
  /** While any of its messages is taken, or a handler that had one runs on, no other may start. */
  locks = 0;
  /** Whether it is among the lanes that may start, and its place there. */
  listed = false;
  rank = 0;
  /** Whether it waits out a nak, so that its messages should leave their places to other keys. */
  yields = false;

  constructor(readonly key: string | undefined) {}
}

/** One run of the application's code, on one message or a batch. */
export class Task {
  /** Whether it counts towards `concurrency`, and whether the application has it. */
  active = true;
  started = false;
  /** Its outcome has been acted on, or a stop has cut it short. */
  over = false;
  /** The application has succeeded, and only its acks are left. A stop leaves it alone. */
  committed = false;
  /** Set by the driver. Takes the task from the application. */
  abort: ((reason: Error) => void) | undefined = undefined;
  /** Set for a trial, and resolved when it is over. */
  outcome: Deferred<void> | undefined = undefined;

  constructor(readonly messages: Held[]) {}
}

const unparsable = new WeakMap<object, Held>();

/** A message from its arrival at a worker until it is settled or handed back. Handlers get this very object. */
export class Held extends Delivery {
  /** `gated`: it waits at the `OrderGate`. `taken`: it is out of its lane, to be run, retried or given up. */
  declare stage: "gated" | "queued" | "taken" | "done";
  declare lane: Lane | undefined;
  /** The next in its lane. */
  declare behind: Held | undefined;
  declare task: Task | undefined;
  declare ownDetour: Detour | undefined;

  constructor(batch: Batch, at: number, origin: Origin) {
    super(batch, at, origin);
    this.stage = "gated";
    this.lane = this.behind = this.task = this.ownDetour = undefined;
  }

  /** The message whose own `json()` threw this error, or one of its causes. */
  static thatThrew(error: unknown): Held | undefined {
    for (let depth = 0; depth < 4 && error instanceof Error; depth++, error = error.cause) {
      if (unparsable.has(error)) return unparsable.get(error);
    }
    return undefined;
  }

  get detour(): Detour {
    return (this.ownDetour ??= new Detour());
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

  /** As the server counts them. */
  get deliveries(): number {
    return Math.max(this.batch.deliveryCount(this.at), this.ownDetour?.deliveries ?? 0);
  }

  get deliverySequence(): number {
    return this.batch.deliverySequence(this.at);
  }

  get attempt(): number {
    return this.deliveryCount + (this.ownDetour?.retries ?? 0);
  }

  /** Whether no final ack has been sent. */
  get unsettled(): boolean {
    return this.settlement === undefined || this.ownDetour?.nakDelay !== undefined;
  }

  /** Settles the message as a nak does, but sends nothing. */
  withhold(delay: number): void {
    if (this.settlement !== undefined) return;
    this.settlement = "nak";
    this.detour.nakDelay = delay;
  }

  /** Undoes `withhold`, and what the handler has done to `data` and `headers`. */
  restore(): void {
    if (this.unsettled) this.settlement = this.detour.nakDelay = undefined;
    this.payload = this.decodedHeaders = this.decodedInfo = undefined;
  }

  sendNak(delay: number): void {
    if (this.ownDetour?.nakDelay !== undefined) this.settlement = this.ownDetour.nakDelay = undefined;
    super.nak(delay);
  }
}

/** A message that has a place in an order. The server would not keep that, so a nak is carried out in the worker. */
export class OrderedHeld extends Held {
  override nak(millis?: number): void {
    const delay = checkDuration("millis", millis ?? 0, 0, MAX_NAK_DELAY);
    if (!this.ownDetour?.givingUp) this.withhold(delay);
  }

  override get deliveryCount(): number {
    return super.deliveryCount + (this.ownDetour?.naks ?? 0);
  }
}
