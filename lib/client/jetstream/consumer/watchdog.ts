import type { ConsumerInfo } from "@nats-io/jetstream";
import type { ConsumerHandle } from "./handle";
import { ConsumerMonitor, type MonitorSettings } from "./monitor";
import { Recovery, type RecoveryTarget } from "./recovery";

/** The puller or push receiver that a watchdog works for. */
export interface Watched extends RecoveryTarget {
  /** Whether the server owes it a message or a heartbeat. */
  readonly listening: boolean;
  onTick?(): void;
  onHeartbeatsMissed(): void;
  /** An ordered consumer's messages have been lost on the way. */
  onGap(): void;
  /** Repeats its pulls if the info of an idle consumer, or the lack of any, shows them lost. True if it did. */
  repeatLostPulls?(info: ConsumerInfo | undefined, askedAt: number): boolean;
}

/** Runs a `ConsumerMonitor` on a timer, and does the I/O that it calls for. */
export class Watchdog {
  readonly monitor: ConsumerMonitor;
  readonly recovery: Recovery;
  private readonly timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly consumer: ConsumerHandle,
    private readonly target: Watched,
    { heartbeat, probes, required }: Omit<MonitorSettings, "ordered">,
  ) {
    this.monitor = new ConsumerMonitor({
      heartbeat: Math.ceil(heartbeat),
      probes: probes && Boolean(consumer.cached.cluster),
      ordered: consumer.cursor !== undefined,
      required,
    });
    this.recovery = new Recovery(consumer, this.monitor, target);
    if (this.monitor.period > 0) this.timer = setInterval(() => this.tick(), this.monitor.period);
  }

  stop(): void {
    clearInterval(this.timer);
    this.recovery.cancel();
  }

  /**
   * Calls back once what has arrived is delivered, so that a blocked event loop is not taken for a silent server.
   * While data keeps coming it also waits for what is on its way, so that a saturated link is not either.
   */
  private afterBacklog(callback: () => void): void {
    const { core } = this.consumer.context;
    const flowing = core.connected && (core.silence() ?? Infinity) < this.monitor.period;
    if (!flowing) return core.afterArrivals(callback);
    const done = (): void => core.afterArrivals(callback);
    core.flush().then(done, done);
  }

  private tick(): void {
    const { monitor, target } = this;
    target.onTick?.();
    if (!monitor.tick(target.listening)) return;
    this.afterBacklog(() => {
      const decision = target.listening && monitor.decide();
      if (decision === "probe") void this.probe();
      if (decision !== "heartbeats-missed") return;
      target.notify({ type: "heartbeats_missed", count: monitor.missed });
      target.onHeartbeatsMissed();
    });
  }

  private async probe(): Promise<void> {
    const { consumer, target } = this;
    const { cursor } = consumer;
    const askedAt = performance.now();
    const info = await consumer.probe().catch(() => undefined);
    this.monitor.onProbed(() => {
      if (!target.listening) return false;
      if (!cursor || (info && cursor.covers(info.delivered.consumer_seq)))
        return target.repeatLostPulls?.(info, askedAt) ?? false;
      cursor.broken = true;
      target.onGap();
      return true;
    });
  }
}
