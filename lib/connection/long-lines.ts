// A server closes a connection that sends a line above its `max_control_line`, and does not announce that limit. A
// subscription is sent again after each reconnect, so one that is too long would never let the connection stay up.
import { InvalidArgumentError } from "@nats-io/nats-core";

const DEFAULT_LIMIT = 4096;
/** About the length of the CONNECT line, which the server has taken. */
export const SHORT_LINE = 256;

/** Whether the server takes a line of this length, by trying it on a connection of its own. Nothing, if unknown. */
export type LineProbe = (length: number) => Promise<boolean | undefined>;

/** Finds out whether a subscription is too long for the server. */
export class LongLines {
  /** Lines up to this long are sent unasked. */
  accepted = DEFAULT_LIMIT;
  /** Set while a probe is under way. What could depend on its subscription waits for it. */
  pending: Promise<void> | undefined;

  constructor(private readonly probe: LineProbe) {}

  /** Calls back in the order of the calls, with the error if the line is too long. */
  check(length: number, onChecked: (error?: Error) => void): void {
    this.enqueue(async () => {
      const afterRefusal = this.accepted < DEFAULT_LIMIT;
      const fits =
        length <= this.accepted || ((await this.probe(length)) ?? (!afterRefusal || length <= DEFAULT_LIMIT));
      if (fits) this.accepted = Math.max(this.accepted, length);
      const problem = `makes a protocol line of ${length} bytes, above the server's 'max_control_line'`;
      onChecked(fits ? undefined : InvalidArgumentError.format("subject", problem));
    });
  }

  enqueue(action: () => void | Promise<void>): void {
    const pending = (this.pending ?? Promise.resolve()).then(action).finally(() => {
      if (this.pending === pending) this.pending = undefined;
    });
    this.pending = pending;
  }
}
