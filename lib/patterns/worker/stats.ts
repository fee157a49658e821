import type { ConsumerHandle } from "../../client/jetstream/consumer/handle";
import type { WorkerHealth } from "../health";
import {
  type Counted,
  type Outcome,
  outcomeChannel,
  type OutcomeEvent,
  running,
  type WorkerStats,
} from "./diagnostics";

/** Failures in a row that make a stall, although other messages are being tried. */
const STALL_SETBACKS = 3;

/** The counts of a worker or a receiver. */
export class Stats implements Counted {
  readonly stream: string;
  readonly consumer: string;
  readonly durable: boolean;
  /** Messages that the application has. */
  inFlight = 0;
  /** Attempts that failed or were put off since a message was last completed or dead-lettered. */
  setbacks = 0;
  private readonly counts = {
    completed: 0,
    failed: 0,
    retried: 0,
    postponed: 0,
    deadLettered: 0,
    handedBack: 0,
  };

  constructor(
    consumer: ConsumerHandle,
    private readonly held: { readonly size: number },
    readonly health: () => WorkerHealth,
  ) {
    this.stream = consumer.stream;
    this.consumer = consumer.name;
    this.durable = consumer.isDurable;
  }

  get stalled(): boolean {
    return this.setbacks >= (this.inFlight === 0 && this.held.size > 0 ? 1 : STALL_SETBACKS);
  }

  add(outcome: Outcome, count = 1): void {
    this.counts[outcome] += count;
    if (outcome === "failed" || outcome === "postponed") this.setbacks++;
    else if (outcome === "completed" || outcome === "deadLettered") this.setbacks = 0;
    if (count === 0 || !outcomeChannel.hasSubscribers) return;
    outcomeChannel.publish({
      stream: this.stream,
      consumer: this.consumer,
      durable: this.durable,
      outcome,
      count,
    } satisfies OutcomeEvent);
  }

  stats(): WorkerStats {
    return { ...this.counts, waiting: Math.max(0, this.held.size - this.inFlight), inFlight: this.inFlight };
  }

  open(): void {
    running.add(this);
  }

  close(): void {
    running.delete(this);
  }
}
