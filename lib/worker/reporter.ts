import type { Protocol } from "../connection/protocol";
import { asError } from "../errors/status";
import type { Delivery } from "../jetstream/acks/message";
import { summarize } from "../processing/dead-letter-format";
import { MessageTerminatedError } from "../processing/errors";
import { isolated } from "./invoke";
import type { ProcessOptions } from "./types";

/** Takes a worker's failures to `onError`, or else to the log. Nothing here throws. */
export class Reporter {
  constructor(
    private readonly protocol: Protocol,
    private readonly onError: ProcessOptions["onError"],
  ) {}

  failure(error: Error, message: Delivery): void {
    if (!this.onError) return this.log("failed", error, message);
    isolated(this.onError, error, message).catch((thrown) =>
      this.log("made 'onError' throw", thrown, message),
    );
  }

  /** What came of giving a message up. Without `onError` it is also a status, since the log is off by default. */
  readonly disposal = (error: Error, message: Delivery): void => {
    const routine =
      error instanceof MessageTerminatedError && error.deadLetter && error.reason !== "unsettled";
    if (routine) this.protocol.log.info?.(error.message);
    else if (this.onError) this.failure(error, message);
    else this.protocol.report(error);
  };

  private log(what: string, thrown: unknown, message: Delivery): void {
    // The text of a parser's error quotes the payload.
    const shown = thrown instanceof SyntaxError ? "SyntaxError" : thrown;
    this.protocol.log.error?.(
      `message ${message.seq} of ${message.info.stream} ${what}: ${summarize(shown)}`,
    );
  }
}

/** `asError`, for values whose every use may throw. */
export function errorOf(thrown: unknown): Error {
  try {
    return asError(thrown);
  } catch {
    return new Error("the handler threw a value that cannot be read");
  }
}
