// A server closes a connection that sends a line above its `max_control_line`, and does not announce that limit. A
// subscription is sent again after each reconnect, so one that is too long would never let the connection stay up.
import { deadline, InvalidArgumentError, type Server } from "@nats-io/nats-core";
import type { Command } from "../../binding/command";
import { subscribe } from "../../binding/commands";
import type { CoreConnection } from "./core";
import { createLog } from "./log";
import type { Settings } from "./options";
import { isLineRefusal, type Transport } from "./transport";

const DEFAULT_LIMIT = 4096;
const PROBE_TIMEOUT_MS = 20_000;
/** About the length of the CONNECT line, which the server has taken. */
export const SHORT_LINE = 256;

/** A connection of its own, on which a line is tried. */
interface Probe extends CoreConnection {
  readonly transport: Transport;
  close(cause?: Error, timeout?: number): Promise<void>;
  write(command: Command): void;
}

/** For one attempt, at one server, that no one hears of. */
export function probeSettings(settings: Settings, { src }: Server): Settings {
  const once = { servers: [src], reconnect: false, waitOnFirstConnect: false, reconnectToServer: undefined };
  return { ...settings, options: { ...settings.options, ...once }, log: createLog(undefined) };
}

/** Finds out whether a subscription is too long for the server. */
export class LongLines {
  /** Lines up to this long are sent unasked. */
  accepted = DEFAULT_LIMIT;
  /** Set while a probe is under way. What could depend on its subscription waits for it. */
  pending: Promise<void> | undefined;

  private open: Probe | undefined;

  constructor(
    private readonly core: CoreConnection,
    private readonly newProbe: () => Probe,
  ) {}

  /** The connection is closing. Resolves when all that waited has run. */
  async cancel(): Promise<void> {
    await Promise.all([this.open?.close(undefined, 0), this.pending]);
  }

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

  /** Whether the server takes a line of this length, if that can be found out. */
  private async probe(length: number): Promise<boolean | undefined> {
    if (this.core.isClosed()) return undefined;
    try {
      const probe = (this.open = this.newProbe());
      await probe.transport.loop.run();
      probe.write(subscribe(`${probe.newInbox()}.`.padEnd(length - "  1".length, "x"), 1));
      await deadline(probe.flush(), PROBE_TIMEOUT_MS);
      return true;
    } catch {
      return isLineRefusal(this.open?.transport.serverError) ? false : undefined;
    } finally {
      await this.open?.close(undefined, 0);
      this.open = undefined;
    }
  }
}
