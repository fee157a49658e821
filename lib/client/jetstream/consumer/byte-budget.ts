// Keeps the bytes that pulls bring to one connection below the 64 MiB at which a server cuts it as a slow consumer.
// A pull is sized by its count, and never waits for another consumer's.
import type { ConsumerInfo } from "@nats-io/jetstream";

const KIB = 1024;
/** What the pulls into backlogs may expect together. Their guards allow twice as much. */
const BUDGET_BYTES = 28 * KIB * KIB;
/** What a consumer may always expect, however many others have a backlog. */
const MIN_SHARE_BYTES = 64 * KIB;
/** Guards are multiples of this, so that one pull's JSON mostly serves for the next. */
const GUARD_STEP_BYTES = 256 * KIB;
/** The recent size is a moving average over about this many messages. */
const SIZE_SAMPLE = 16;
/** For how many consumers a connection remembers what their fetches have seen. */
const MAX_REMEMBERED = 1000;

/** What a consumer has delivered of late. */
export class Traffic {
  /** The recent size of a message, or zero while that is unknown. */
  size = 0;
  /** Whether new messages wait on the server. While the size is unknown, whether any may. */
  backlog = false;
  /** Whether the last message was a redelivery. The server does not say how many more of those wait. */
  redelivering = false;

  /** Without `info`, a backlog may have built up since the last message. */
  expect(info: ConsumerInfo | undefined): void {
    this.backlog = !info || info.num_pending > 0 || (this.size === 0 && info.num_ack_pending > 0);
  }
}

/** The budget of one connection. */
export class ByteBudget {
  /** How many consumers have a backlog, and the bytes that their open pulls expect. Idle ones count for nothing. */
  consumers = 0;
  expected = 0;
  /** By stream and name, oldest first. */
  private readonly fetched = new Map<string, Traffic>();

  private static readonly all = new WeakMap<object, ByteBudget>();

  static of(connection: object): ByteBudget {
    let budget = ByteBudget.all.get(connection);
    if (!budget) ByteBudget.all.set(connection, (budget = new ByteBudget()));
    return budget;
  }

  /** Shared by a consumer's fetches, even through new handles, so that only the first has to learn the size. */
  trafficOf({ stream, name }: { stream: string; name: string }): Traffic {
    const { fetched } = this;
    const key = `${stream} ${name}`;
    const traffic = fetched.get(key) ?? new Traffic();
    const [oldest] = fetched.set(key, traffic).keys();
    if (fetched.size > MAX_REMEMBERED) fetched.delete(oldest);
    return traffic;
  }
}

/** One consumer's share of a `ByteBudget`. */
export class BudgetShare {
  /** What the budget counts for this consumer. */
  private consumers = 0;
  private expected = 0;
  /** From a guard's trip to the next pull. What still arrives was sent before the size jumped. */
  private tripped = false;

  constructor(
    private readonly budget: ByteBudget,
    readonly traffic: Traffic,
  ) {}

  /** Whether a pull would be filled at once, as far as is known. */
  get behind(): boolean {
    return this.traffic.backlog || this.traffic.redelivering;
  }

  /** The most messages that may be requested at one time: one, while the size of a backlog's is unknown. */
  maxRequested(): number {
    const { budget, behind } = this;
    const { size } = this.traffic;
    if (size === 0) return behind ? 1 : Infinity;
    const free = behind ? BUDGET_BYTES - budget.expected + this.expected : BUDGET_BYTES;
    return Math.max(1, Math.floor(Math.max(MIN_SHARE_BYTES, free / 2) / size));
  }

  /**
   * The `max_bytes` that guards a pull against a jump in size, or zero if it needs none. Steady traffic does not
   * reach it: it is twice what the pull expects, or the pull's part of an equal share of the budget if that is more.
   *
   * @param requested The messages that all open pulls ask for, this one's `batch` included.
   * @param window The most that they could ask for.
   */
  guard(batch: number, requested: number, window: number, maxPayload: number): number {
    const { size } = this.traffic;
    const equalShare = BUDGET_BYTES / (this.budget.consumers - this.consumers + 1);
    if (size === 0 || requested * maxPayload <= equalShare / 2) return 0;
    const bytes = batch * Math.max(2 * size, equalShare / window);
    return Math.ceil(bytes / GUARD_STEP_BYTES) * GUARD_STEP_BYTES;
  }

  onPull(): void {
    this.tripped = false;
  }

  onArrival(bytes: number, pending: number, redelivered: boolean): void {
    const { traffic } = this;
    if (this.tripped) return;
    traffic.size = traffic.size === 0 ? bytes : traffic.size + (bytes - traffic.size) / SIZE_SAMPLE;
    traffic.backlog = pending > 0;
    traffic.redelivering = redelivered;
  }

  /** A message did not fit a guard, so the size is unknown again. */
  onTripped(): void {
    this.tripped = this.traffic.backlog = true;
    this.traffic.size = 0;
  }

  /** A pull has expired unfilled. A backlog of unknown size may only be held back, as by `max_ack_pending`. */
  onExpired(): void {
    const { traffic } = this;
    if (traffic.size > 0) traffic.backlog = traffic.redelivering = false;
  }

  /** Tells the budget how many messages are requested now. */
  setRequested(requested: number): void {
    const { size } = this.traffic;
    if (this.behind && size > 0) this.set(1, Math.ceil(requested * size));
    else this.leave();
  }

  leave(): void {
    this.set(0, 0);
  }

  private set(consumers: number, expected: number): void {
    this.budget.consumers += consumers - this.consumers;
    this.budget.expected += expected - this.expected;
    this.consumers = consumers;
    this.expected = expected;
  }
}
