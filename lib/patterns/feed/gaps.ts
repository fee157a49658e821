import { setTimeout as sleep } from "node:timers/promises";
import type { StreamInfo } from "@nats-io/jetstream";
import type { StoredAt } from "../../client/jetstream/stream-identity";
import { nanosOf } from "../../client/jetstream/time";
import { mayHaveDropped, removesRoutinely } from "./config";
import type { StreamQueries } from "./stream";

const MIN_PAUSE_MS = 20;
const MAX_PAUSE_MS = 500;

/** The feed may have missed a message that was stored after this sequence, and no earlier than this time. */
export interface SuspectedGap extends StoredAt {
  /** The consumer's backlog has shrunk by more than it delivered, so holes in the stream count too. */
  shrunk: boolean;
}

/**
 * Asks the stream whether the sequences that a consumer passed over were removed, or only had other subjects. One
 * request covers all the gaps suspected before it, and messages do not wait for it.
 */
export class GapCheck {
  private waiting: SuspectedGap | undefined;
  private asked: SuspectedGap | undefined;
  private running = false;
  private stopped = false;

  constructor(
    private readonly queries: StreamQueries,
    private readonly stream: string,
    private readonly maxPayload: number,
    private readonly onLoss: () => void,
  ) {}

  /** The sequence after which a loss has yet to be ruled out, or `Infinity`. */
  get unverified(): number {
    return (this.asked ?? this.waiting)?.sequence ?? Infinity;
  }

  add(gap: SuspectedGap): void {
    (this.waiting ??= gap).shrunk ||= gap.shrunk;
    if (!this.running) void this.run();
  }

  stop(): void {
    this.stopped = true;
  }

  private async run(): Promise<void> {
    this.running = true;
    while (!this.stopped && (this.asked ?? this.waiting)) {
      const pause = await this.check().catch(() => MAX_PAUSE_MS);
      await sleep(pause, undefined, { ref: false });
    }
    this.running = false;
  }

  /** Resolves with how long the next check can wait. If it rejects, the gap stays suspected. */
  private async check(): Promise<number> {
    if (!this.asked) [this.asked, this.waiting] = [this.waiting, undefined];
    const gap = this.asked!;
    const info = await this.queries.info(this.stream);
    const lost =
      gap.shrunk && !removesRoutinely(info.config)
        ? !(await this.queries.hasAllAfter(info, gap.sequence))
        : mayHaveDropped(info, gap, this.maxPayload);
    if (this.stopped) return 0;
    if (lost) this.onLoss();
    else this.asked = undefined;
    return pauseFor(info);
  }
}

/** A check must come while the stream still has the gap, or a harmless one would pass for a loss. */
function pauseFor({ config, state }: StreamInfo): number {
  if (!(config.max_msgs > 0 || config.max_bytes > 0 || config.max_age > 0)) return MAX_PAUSE_MS;
  const retainedMs = Number(nanosOf(state.last_ts) - nanosOf(state.first_ts)) / 1e6;
  return Math.min(MAX_PAUSE_MS, Math.max(MIN_PAUSE_MS, retainedMs / 4));
}
