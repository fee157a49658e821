import type { ConsumerInfo } from "@nats-io/jetstream";
import type { ConsumerHandle } from "../../client/jetstream/consumer/handle";
import { nanosOf } from "../../client/jetstream/time";
import { healthOf, type HealthState, type WorkerHealth } from "../health";
import { warnAbout } from "../warn";
import {
  type Counted,
  type Outcome,
  outcomeChannel,
  type OutcomeEvent,
  running,
  type WorkerStats,
} from "./diagnostics";
import type { Intake } from "./intake";
import type { Pin } from "./pin";
import type { HeldMessages } from "./transitions";

/** What `Stats` reads of a `Runner`. */
interface Observed {
  readonly consumer: ConsumerHandle;
  readonly held: HeldMessages;
  readonly intake: Intake;
  readonly watch: { readonly pending: number };
  readonly gate: { readonly blocked: boolean; readonly lapse: { readonly isCutOff: boolean } } | undefined;
  readonly pin: Pin | undefined;
  readonly shutdown: object | undefined;
  readonly paused: boolean;
  readonly active: number;
  readonly lacksWork: boolean;
}

/** A worker that has completed a message within this time is not stalled, whatever else fails. */
const STALL_MS = 2000;
/** Setbacks in a row that make a stall, although other messages are being tried. */
const STALL_SETBACKS = 3;

const REMEDIES = {
  max_ack_pending: "the consumer's 'max_ack_pending' allows no more: raise it",
  max_deliver:
    "a crash would cost more messages one of the consumer's 'max_deliver': raise that, or set it to -1",
  memory:
    "a worker holds no more than 10,000 such messages or 64 MiB: spread the keys over a group's partitions",
};

/** The counts and the health of a worker or a receiver. */
export class Stats implements Counted {
  readonly stream: string;
  readonly consumer: string;
  readonly durable: boolean;
  /** Messages that the application has. */
  inFlight = 0;
  /** Attempts that failed or were put off since a message was last completed, and when that was. */
  private setbacks = 0;
  private completedAt = -Infinity;
  private warnedOfLimit = false;
  /** The server's clock less `performance.now()`, in milliseconds. */
  private serverClock = 0;
  private readonly counts = {
    completed: 0,
    failed: 0,
    retried: 0,
    postponed: 0,
    deadLettered: 0,
    terminated: 0,
    handedBack: 0,
  };

  constructor(private readonly runner: Observed) {
    const { consumer } = runner;
    this.stream = consumer.stream;
    this.consumer = consumer.name;
    this.durable = consumer.isDurable;
    this.readClock(consumer.cached);
  }

  add(outcome: Outcome, count = 1): void {
    this.counts[outcome] += count;
    if (outcome === "completed") {
      this.setbacks = 0;
      this.completedAt = performance.now();
    } else if (outcome === "failed" || outcome === "postponed") {
      this.setbacks++;
    } else if (outcome === "deadLettered" || outcome === "terminated") {
      // In an outage a dead letter is no progress, unless it leaves nothing to do.
      if (this.runner.held.size <= 1) this.setbacks = 0;
    }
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
    const { inFlight } = this;
    return { ...this.counts, waiting: Math.max(0, this.runner.held.size - inFlight), inFlight };
  }

  health(): WorkerHealth {
    const { consumer, held, intake, watch } = this.runner;
    const { pending } = watch;
    const now = this.serverClock + performance.now();
    const oldest = held.all().at(0);
    const health = { ready: intake.healthy, state: this.stateAt(pending), inFlight: this.inFlight, pending };
    const age = oldest ? Math.ceil(now - Number(oldest.timestampNanos) / 1e6) : 0;
    return { ...healthOf(consumer.context.core, health), oldest: Math.max(0, age) };
  }

  onInfo(info: ConsumerInfo): void {
    this.readClock(info);
    if (info.num_ack_pending === 0) this.setbacks = 0;
    this.checkLookAhead(info.num_pending);
  }

  open(): void {
    running.add(this);
  }

  close(): void {
    running.delete(this);
  }

  private stateAt(pending: number): HealthState {
    const { consumer, held, intake, gate, pin, shutdown, paused, active } = this.runner;
    if (shutdown) return "closed";
    if (paused || consumer.cached.paused) return "paused";
    if (!intake.healthy || gate?.lapse.isCutOff) return "stalled";
    if (performance.now() - this.completedAt >= STALL_MS) {
      const failing = this.setbacks >= (this.inFlight === 0 && held.size > 0 ? 1 : STALL_SETBACKS);
      if (this.checkLookAhead(pending) || failing) return "stalled";
    }
    const waits = gate?.blocked === true || (pin?.isStandby === true && held.size === 0);
    return waits && active === 0 ? "standby" : "running";
  }

  /** Whether handlers are idle only because the worker may hold no more. Warns the first time. */
  private checkLookAhead(pending: number): boolean {
    const { consumer, held, intake, lacksWork } = this.runner;
    const limit = lacksWork && pending > 0 && intake.limitReached;
    if (limit && !this.warnedOfLimit) {
      this.warnedOfLimit = true;
      const waiting = held.size - held.count("running");
      warnAbout(
        consumer,
        `handlers are idle while ${waiting} messages wait behind their keys or for a retry, and ${REMEDIES[limit]}`,
      );
    }
    return Boolean(limit);
  }

  private readClock({ ts }: ConsumerInfo): void {
    this.serverClock = (ts ? Number(nanosOf(ts)) / 1e6 : Date.now()) - performance.now();
  }
}
