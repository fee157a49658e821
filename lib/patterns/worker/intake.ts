import { asError } from "../../binding/errors/status";
import type { PullHandle } from "../../client/jetstream/consumer/consumers";
import type { Reader, ReaderOptions, ReaderOwner } from "../../client/jetstream/consumer/reader";
import type { HeldMessages } from "./transitions";

/** The most that a worker holds in its search for messages that can start. */
const MAX_AHEAD = { messages: 10_000, bytes: 64 * 2 ** 20 };

/**
 * A worker's supply of messages: the reader's window, and what is asked for beyond it. A pull can be withdrawn only by
 * ending its reader, so after a pause the intake opens another.
 */
export class Intake {
  paused = false;
  stopped = false;
  private reader!: Reader;
  /** Set once the reader has been told to stop. Resolves when nothing more can come from it. */
  private withdrawal: Promise<void> | undefined;
  private staysWithdrawn = false;
  private refillTimer: NodeJS.Timeout | undefined;
  /** The places that the reader has yet to be told are free. */
  private freed = 0;
  /** How many more messages should come, whatever the window, and the total that the reader was last given. */
  private wanted = 0;
  private target = 0;

  constructor(
    private readonly consumer: PullHandle,
    private readonly held: HeldMessages,
    private readonly options: ReaderOptions,
    private readonly owner: ReaderOwner & { onFatal(error: Error): void },
  ) {}

  get healthy(): boolean {
    if (this.paused || this.stopped) return false;
    return this.withdrawal ? this.consumer.context.core.connected : this.reader.healthy;
  }

  get pinId(): string {
    return this.reader.pinId;
  }

  /** Whether nothing more can come until a message is done. */
  get isFull(): boolean {
    const { max_ack_pending = -1 } = this.consumer.cached.config;
    const { size } = this.held;
    if (this.paused || this.stopped || (max_ack_pending > 0 && size >= max_ack_pending)) return true;
    return size >= this.reader.limit && this.wanted === 0;
  }

  /** How many more messages fit within `MAX_AHEAD`, at the mean size of those held. */
  get room(): number {
    const { size, bytes } = this.held;
    const byCount = MAX_AHEAD.messages - size + this.held.count("running");
    return size === 0 ? byCount : Math.min(byCount, Math.floor(((MAX_AHEAD.bytes - bytes) * size) / bytes));
  }

  /** The limit that has ended the look-ahead, if one has. */
  get limitReached(): "max_ack_pending" | "max_deliver" | "memory" | undefined {
    const { config, num_ack_pending } = this.consumer.cached;
    const { max_ack_pending = -1, max_deliver = -1 } = config;
    const { size } = this.held;
    if (max_ack_pending > 0 && Math.max(size, num_ack_pending) >= max_ack_pending) return "max_ack_pending";
    if (this.room <= 0) return "memory";
    if (size < this.reader.capacity) return undefined;
    return max_deliver > 0 ? "max_deliver" : "max_ack_pending";
  }

  /** Throws what the first pull does. */
  open(pinId = ""): void {
    this.freed = this.wanted = this.target = 0;
    this.reader = this.consumer.openReader({ ...this.options, held: this.held.size, pinId }, this.owner);
    this.withdrawal = undefined;
    void this.reader.closed().then((error) => error && this.owner.onFatal(error));
  }

  onArrival(): void {
    if (this.wanted > 0) this.wanted--;
  }

  /** Frees a message's place, as of the next `refill`. */
  free(): void {
    this.freed++;
  }

  /** Tells the reader of all freed places at once, so that they take one pull. */
  refill(): void {
    const { freed, wanted } = this;
    if (this.withdrawal || this.refillTimer) return;
    const target = wanted > 0 && !this.paused ? this.held.size + wanted : 0;
    this.freed = 0;
    if (target !== this.target) this.reader.holdAtLeast((this.target = target));
    if (freed > 0) this.reader.release(freed);
  }

  /**
   * Nothing new can start, so asks again for the places of the messages that wait.
   *
   * @param taken How many messages keep their places.
   * @param backlog How many more messages the server has. With a backlog and no `prefetch`, asks for as many again as are held.
   */
  lookAhead(taken: number, backlog: number): void {
    const { limit } = this.reader;
    const { size } = this.held;
    // Below this the reader's own pulls are still open.
    if (size < limit / 2) return;
    const places = limit - taken;
    const reach = this.options.prefetch === undefined ? Math.max(places, Math.min(size, backlog)) : places;
    const count = Math.min(reach, this.reader.capacity - size, this.room);
    if (this.wanted <= count / 4) this.wanted = count;
  }

  /** Asks for this many more messages, beyond the window if need be. Zero ends that. */
  askFor(count: number): void {
    this.wanted = count;
  }

  /** Keeps freed places empty for a while. */
  delayRefills(milliseconds: number): void {
    clearTimeout(this.refillTimer);
    this.refillTimer = setTimeout(() => {
      this.refillTimer = undefined;
      this.refill();
    }, milliseconds).unref();
  }

  /** Withdraws the pulls, runs `action`, and then pulls again. */
  async whileWithdrawn(action: () => Promise<void>): Promise<void> {
    this.staysWithdrawn = true;
    await (this.withdrawal ??= this.reader.stop());
    await action();
    this.staysWithdrawn = false;
    this.reopen();
  }

  /** Without `withdraw`, what has been asked for still comes. */
  pause(withdraw: boolean): void {
    this.paused = true;
    this.refill();
    this.reader.setPaused(true);
    if (withdraw) this.withdrawal ??= this.reader.stop();
  }

  resume(): void {
    this.paused = false;
    if (this.withdrawal) this.reopen();
    else this.reader.setPaused(false);
  }

  checkConsumer(): void {
    this.reader.checkConsumer();
  }

  /** Resolves when nothing more can come, and the server has dropped the pulls. */
  stop(): Promise<void> {
    this.stopped = true;
    return (this.withdrawal ??= this.reader.stop());
  }

  private reopen(): void {
    const { withdrawal } = this;
    const { core } = this.consumer.context;
    withdrawal
      ?.then(() => {
        const idle =
          this.paused || this.staysWithdrawn || this.stopped || core.isClosed() || core.isDraining();
        if (!idle && this.withdrawal === withdrawal) this.open(this.pinId);
      })
      .catch((error: unknown) => this.owner.onFatal(asError(error)));
  }
}
