import { InvalidArgumentError } from "@nats-io/nats-core";
import type { CoreConnection } from "../../client/connection/core";
import { encodeHeaders } from "../../client/connection/headers";
import type { PendingSend } from "./pending";

/** No server refuses a line of this length, since a client's CONNECT is longer. */
const SHORT_LINE = 128;
/** The most that three spaces and two sizes add to a line. */
const MAX_FRAMING = 23;
/** A refusal is forgotten after this long, since the limit may have been raised. */
const REMEMBER_MS = 60_000;

/**
 * Finds the send whose subject is above the server's `max_control_line`, so that it is not resent. The server
 * announces no limit, and closes the connection without naming the line. So each line that is the longest so far
 * goes between two pings: a refusal between their answers can only be for that line.
 */
export class LineLimit {
  /** While a line is on trial nothing else is written, since the server would not read what follows a refusal. */
  busy = false;
  private longestAccepted = SHORT_LINE;
  private refused = { length: Infinity, until: 0 };

  constructor(
    private readonly core: CoreConnection,
    private readonly events: { onRefused(send: PendingSend, error: Error): void; onIdle(): void },
  ) {}

  /** The next server may have another limit. */
  onDisconnect(): void {
    this.longestAccepted = SHORT_LINE;
  }

  /**
   * Writes a send. False if it must wait for `onIdle` instead.
   *
   * @throws InvalidArgumentError if the server has refused a line this long, or what a publish throws.
   */
  write(send: PendingSend): boolean {
    const { core } = this;
    const { subject, payload, headers } = send.request;
    const isShort = Buffer.byteLength(subject) + send.inbox.length + MAX_FRAMING <= this.longestAccepted;
    const length = isShort ? 0 : lineLength(send);
    if (length <= this.longestAccepted) {
      core.publishUnbuffered(subject, payload, send.inbox, headers);
      return true;
    }
    if (length >= this.refused.length && performance.now() < this.refused.until) throw tooLong(length);
    // A flush would wait for held acks, and its ping would then follow the line.
    const acks = core.ackKeeper?.released();
    this.holdUntil(acks ?? this.tryLine(send, length));
    return !acks;
  }

  private tryLine(send: PendingSend, length: number): Promise<void> {
    const { core } = this;
    const { subject, payload, headers } = send.request;
    const earlier = core.serverError;
    const ping = (): Promise<boolean> =>
      core.flush().then(
        () => true,
        () => false,
      );
    const before = ping();
    core.publishUnbuffered(subject, payload, send.inbox, headers);
    return Promise.all([before, ping()]).then(([reached, passed]) => {
      if (passed && core.connected) this.longestAccepted = length;
      const error = core.serverError === earlier ? undefined : core.serverError;
      if (passed || !reached || !/maximum control line/i.test(error?.message ?? "")) return;
      this.refused = { length, until: performance.now() + REMEMBER_MS };
      this.events.onRefused(send, tooLong(length));
    });
  }

  private holdUntil(done: Promise<unknown>): void {
    const release = (): void => {
      this.busy = false;
      this.events.onIdle();
    };
    this.busy = true;
    done.then(release, release);
  }
}

/** What the server compares with its limit: the line without its verb. */
function lineLength({ request: { subject, headers, size }, inbox }: PendingSend): number {
  const headerSize = Buffer.byteLength(encodeHeaders(headers));
  return Buffer.byteLength(`${subject} ${inbox} ${headerSize} ${headerSize + size}`);
}

function tooLong(length: number): Error {
  const problem = `makes a protocol line of ${length} bytes, above the server's 'max_control_line': use a shorter one`;
  return InvalidArgumentError.format("subject", problem);
}
