/**
 * Notices a consumer that has gone silent. Before it counts an interval as missed, it lets through everything that
 * the addon has received, so a blocked event loop is never taken for a silent server.
 */
export class HeartbeatMonitor {
  private heard = true;
  private missed = 0;
  private readonly timer: NodeJS.Timeout;

  constructor(
    interval: number,
    private readonly watch: {
      /** Whether the server owes a message or a heartbeat. */
      expecting(): boolean;
      afterArrivals(callback: () => void): void;
      onMissed(count: number): void;
    },
  ) {
    this.timer = setInterval(() => {
      if (this.silent()) watch.afterArrivals(() => this.judge());
    }, interval);
  }

  /** Something came, or is only now being asked for. */
  beat(): void {
    this.heard = true;
  }

  stop(): void {
    clearInterval(this.timer);
  }

  private silent(): boolean {
    const silent = !this.heard && this.watch.expecting();
    this.heard = false;
    if (!silent) this.missed = 0;
    return silent;
  }

  // One silent interval can be a heartbeat that came a moment late.
  private judge(): void {
    if (this.silent() && ++this.missed >= 2) this.watch.onMissed(this.missed);
  }
}
