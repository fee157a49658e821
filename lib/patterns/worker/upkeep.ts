import type { ConsumerHandle } from "../../client/jetstream/consumer/handle";
import { keepAliveTerms, shortestAckWait } from "../../client/jetstream/consumer/session-options";
import type { HeldJobs, Job } from "./job";
import type { Pin } from "./pin";

/** As native/outbound/leases.cc allows for. */
const MAX_PERIOD_MS = 1000;

let owners = 0;

/**
 * Keeps held messages and the pin from timing out, by the consumer's current settings. The addon's keep-alive goes on
 * for `keepAliveMax` without this, so a thread that is blocked for good does not hold its messages for ever.
 */
export class Upkeep {
  readonly owner = (owners = (owners % 0x3fffffff) + 1);
  private timer: NodeJS.Timeout | undefined;
  private interval: number | undefined;

  constructor(
    private readonly consumer: ConsumerHandle,
    private readonly jobs: HeldJobs<Job>,
    private readonly keepAliveMax: number | undefined,
    private readonly pin: Pin | undefined,
  ) {}

  /** Runs now, and then periodically. */
  readonly run = (): void => {
    const { consumer, jobs, keepAliveMax, pin, owner } = this;
    const { config } = consumer.cached;
    const { core } = consumer.context;
    this.stop();
    if (!core.writable) return;
    let period = Math.min(MAX_PERIOD_MS, pin?.period ?? Infinity);
    if (keepAliveMax === undefined) {
      period = Math.min(period, shortestAckWait(config) / 3);
      for (const job of jobs.all()) if (job.postponed && core.connected) job.message.working();
    } else {
      const terms = keepAliveTerms(keepAliveMax, config);
      if (jobs.size > 0 || terms.interval !== this.interval) core.acks.extendKeepAlive({ ...terms, owner });
      this.interval = terms.interval;
    }
    pin?.renewIfDue(performance.now());
    this.timer = setTimeout(this.run, period).unref();
  };

  stop(): void {
    clearTimeout(this.timer);
  }
}
