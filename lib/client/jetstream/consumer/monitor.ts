/** A consumer on a cluster is probed after this long without a message. */
const PROBE_AFTER_MS = 2000;
const MAX_PROBE_AFTER_MS = 30_000;
/** After a probe that found nothing wrong there is no other for this long, however sparse the traffic. */
const PROBE_INTERVAL_MS = 10_000;
/** An ordered consumer that has never delivered gives up after this many failed replacements. */
const MAX_CREATE_FAILURES = 30;

/** Silence is measured in ticks, so it is reported up to one of them early. */
const TICKS_PER_HEARTBEAT = 8;

export type Resource = "stream" | "consumer";

export interface MonitorSettings {
  /** Milliseconds between the server's heartbeats, or zero for none. */
  heartbeat: number;
  /** Whether to ask about the consumer when messages stop: a cluster can lose a pull or a consumer unannounced. */
  probes: boolean;
  ordered: boolean;
  /** What ends the session by being missing. Anything else is waited for, or replaced. */
  required: readonly Resource[];
}

/**
 * Decides when a consumer has been silent for too long, and what a failure to find it means. It does no I/O and
 * reads no clock: time passes by `tick()`. `Recovery` carries out what it decides.
 */
export class ConsumerMonitor {
  /**
   * `probing`: a question about an idle consumer is under way. `recovering`: it is being looked for or replaced, and
   * pulls wait. `checking`: it is being looked for while pulls go on.
   */
  state: "watching" | "probing" | "recovering" | "checking" = "watching";
  /** Milliseconds between ticks, or zero if it needs none. */
  readonly period: number;
  /** Messages so far. The puller or push receiver counts them here. */
  received = 0;
  /** Heartbeats missed, look-ups that found no consumer, and replacements that failed: each in a row. */
  missed = 0;
  notFound = 0;
  createFailures = 0;
  private heard = true;
  private silentFor = 0;
  private receivedAtTick = 0;
  /** Set by activity and cleared by a probe that finds nothing wrong, so an idle consumer asks nothing. */
  private armed = false;
  private idleFor = 0;
  private sinceHealthy = Infinity;
  /** Repairs in a row that brought no message. Each doubles the wait for the next probe. */
  private repairs = 0;

  constructor(private readonly settings: MonitorSettings) {
    const period = Math.ceil(settings.heartbeat / TICKS_PER_HEARTBEAT);
    this.period = settings.probes ? Math.min(period || Infinity, 500) : period;
  }

  /** Something has come from the server, or is only now being asked for. */
  onHeard(): void {
    this.heard = true;
  }

  /** Messages have been asked for, so their absence may be a fault. */
  onActivity(): void {
    // The tick that follows ends only a part of a period.
    if (!this.armed) this.idleFor = -this.period;
    this.armed = true;
  }

  /** Something has happened to the cluster, so earlier probes no longer count. */
  onClusterChange(): void {
    this.sinceHealthy = Infinity;
    this.repairs = 0;
    this.onActivity();
  }

  /**
   * One period has passed. If this returns true, deliver all that has already arrived and then call `decide()`, so
   * that a blocked event loop is never taken for a silent server.
   *
   * @param expecting Whether the server owes a message or a heartbeat.
   */
  tick(expecting: boolean): boolean {
    if (this.heard || !expecting) this.silentFor = this.missed = 0;
    if (expecting) this.silentFor += this.period;
    this.heard = false;
    this.idleFor += this.period;
    this.sinceHealthy += this.period;
    if (this.received !== this.receivedAtTick) {
      this.receivedAtTick = this.received;
      this.idleFor = this.repairs = 0;
      this.armed ||= this.settings.ordered;
    }
    if (!expecting || this.state === "recovering") this.armed = false;
    return this.heartbeatIsDue() || this.probeIsDue();
  }

  decide(): "heartbeats-missed" | "probe" | undefined {
    if (this.heartbeatIsDue()) {
      this.missed = Math.floor(this.silentFor / this.settings.heartbeat);
      return "heartbeats-missed";
    }
    if (!this.probeIsDue()) return undefined;
    this.state = "probing";
    return "probe";
  }

  /** The probe is over. If it still matters, `repair` is called, and returns whether anything was wrong. */
  onProbed(repair: () => boolean): void {
    if (this.state !== "probing") return;
    this.state = "watching";
    if (!this.isIdle()) return;
    this.armed = repair();
    this.idleFor = 0;
    this.repairs = this.armed ? this.repairs + 1 : 0;
    if (!this.armed) this.sinceHealthy = 0;
  }

  /** Whether to start looking for the consumer: not if a search that does as much is under way. */
  beginSearch(state: "recovering" | "checking"): boolean {
    if (this.state === "recovering" || this.state === state) return false;
    this.state = state;
    this.notFound = 0;
    return true;
  }

  /** A look-up or a replacement has failed. `missing` is what the server said is missing, if it did. */
  onFailure(missing: Resource | undefined, replacing: boolean): "stop" | "retry" | "resume" {
    if (replacing) this.createFailures++;
    if (missing === "consumer") this.notFound++;
    if (missing && this.settings.required.includes(missing)) return "stop";
    if (this.createFailures >= MAX_CREATE_FAILURES && this.received === 0) return "stop";
    // With no answer, or no permission to ask, pulls may still work. If they do not, their silence leads back here.
    return missing || this.settings.ordered ? "retry" : "resume";
  }

  /** One silent interval can be a heartbeat that came a moment late, so the first report is of two. */
  private heartbeatIsDue(): boolean {
    const { heartbeat } = this.settings;
    return heartbeat > 0 && !this.heard && this.silentFor >= heartbeat * Math.max(2, this.missed + 1);
  }

  private probeIsDue(): boolean {
    return (
      this.settings.probes &&
      this.state === "watching" &&
      this.isIdle() &&
      this.sinceHealthy >= PROBE_INTERVAL_MS
    );
  }

  private isIdle(): boolean {
    const wait = Math.min(PROBE_AFTER_MS * 2 ** this.repairs, MAX_PROBE_AFTER_MS);
    return this.armed && this.received === this.receivedAtTick && this.idleFor >= wait;
  }
}
