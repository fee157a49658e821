import type { Log } from "../../../client/connection/log";
import { Broadcast } from "../../../util/broadcast";
import type { ReceiverStatus } from "./types";

/** A receiver's status, for its listeners and the log. */
export class StatusBroadcast extends Broadcast<ReceiverStatus> {
  current: ReceiverStatus = { type: "ok" };

  constructor(
    private readonly id: string,
    private readonly log: Log,
  ) {
    super();
  }

  set(status: ReceiverStatus): void {
    if (status.type === this.current.type) return;
    const detail = "error" in status ? `: ${status.error.message}` : "";
    this.log[status.type === "fatal-error" ? "error" : "info"]?.(
      `receiver ${this.id}: ${status.type}${detail}`,
    );
    this.post((this.current = status));
  }

  /** A failure that leaves the receiver as it was. */
  report(error: Error): void {
    this.log.error?.(`receiver ${this.id}: ${error.message}`);
    this.post({ type: "error", error });
    this.post(this.current);
  }
}
