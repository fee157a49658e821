import { asError } from "../../binding/errors/status";
import type { PullHandle } from "../../client/jetstream/consumer/consumers";
import type { Reader, ReaderOptions, ReaderOwner } from "../../client/jetstream/consumer/reader";
import type { Held } from "./held";

/** The most that may be held outside the window. */
const MAX_SET_ASIDE = { messages: 10_000, bytes: 64 * 2 ** 20 };

/** A worker's supply of messages. A pull can be withdrawn only by ending its reader, so after a pause it opens another. */
export class Intake {
  /** The places of the window that are taken. */
  places = 0;
  paused = false;
  stopped = false;
  private reader!: Reader;
  /** Set once the reader has been told to stop. Resolves when nothing more can come from it. */
  private withdrawal: Promise<void> | undefined;
  private resting: NodeJS.Timeout | undefined;
  private freed = 0;
  private readonly aside = { messages: 0, bytes: 0 };

  constructor(
    private readonly consumer: PullHandle,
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

  /** Whether nothing more can come until a place is freed. */
  get isFull(): boolean {
    const { max_ack_pending = -1 } = this.consumer.cached.config;
    const limit = this.paused || this.stopped ? 0 : this.reader.limit;
    return (
      this.places >= limit || (max_ack_pending > 0 && this.places + this.aside.messages >= max_ack_pending)
    );
  }

  /** Throws what the first pull does. */
  open(pinId = ""): void {
    this.freed = 0;
    this.reader = this.consumer.openReader({ ...this.options, held: this.places, pinId }, this.owner);
    this.withdrawal = undefined;
    void this.reader.closed().then((error) => error && this.owner.onFatal(error));
  }

  /** Frees a message's place, as of the next `refill`. */
  free(message: Held): void {
    if (message.ownDetour?.setAside) {
      this.aside.messages--;
      this.aside.bytes -= message.size();
    } else {
      this.places--;
      this.freed++;
    }
  }

  /** Frees the place of a message that stays here, unless too many do. */
  setAside(message: Held): void {
    const { aside } = this;
    if (aside.messages >= MAX_SET_ASIDE.messages || aside.bytes >= MAX_SET_ASIDE.bytes) return;
    if (message.detour.setAside || message.stage === "done") return;
    this.free(message);
    message.detour.setAside = true;
    aside.messages++;
    aside.bytes += message.size();
  }

  /** Asks for all the freed places in one pull. */
  refill(): void {
    const { freed } = this;
    this.freed = 0;
    if (freed > 0 && !this.withdrawal) this.reader.release(freed);
  }

  /** Asks for this many more than it holds, beyond its window if need be. Zero ends that. */
  askFor(count: number): void {
    this.reader.holdAtLeast(count > 0 && !this.paused && !this.resting ? this.places + count : 0);
  }

  /** Asks for nothing for a while. */
  rest(milliseconds: number): void {
    clearTimeout(this.resting);
    this.resting = setTimeout(() => {
      this.resting = undefined;
      this.apply();
    }, milliseconds).unref();
    this.apply();
  }

  /** Without `withdraw`, what it has asked for still comes. */
  pause(withdraw: boolean): void {
    this.paused = true;
    this.apply();
    if (withdraw) this.withdrawal ??= this.reader.stop();
  }

  resume(): void {
    const { withdrawal } = this;
    this.paused = false;
    if (!withdrawal) return this.apply();
    const { core } = this.consumer.context;
    withdrawal
      .then(() => {
        const wanted = !this.paused && !this.stopped && !core.isClosed() && !core.isDraining();
        if (wanted && this.withdrawal === withdrawal) this.open(this.pinId);
      })
      .catch((error: unknown) => this.owner.onFatal(asError(error)));
  }

  checkConsumer(): void {
    this.reader.checkConsumer();
  }

  /** Resolves when nothing more can come, and the server has dropped its pulls. */
  stop(): Promise<void> {
    this.stopped = true;
    clearTimeout(this.resting);
    return (this.withdrawal ??= this.reader.stop());
  }

  private apply(): void {
    this.askFor(0);
    this.reader.setPaused(this.paused || this.resting !== undefined);
  }
}
