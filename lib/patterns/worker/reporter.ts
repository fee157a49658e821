import type { CoreConnection } from "../../client/connection/core";
import type { Delivery } from "../../client/jetstream/acks/message";
import { summarize } from "../dead-letters/format";
import { MessageTerminatedError } from "../errors";
import { isolated } from "./invoke";
import type { ProcessOptions } from "./types";

const PRINT_INTERVAL_MS = 5000;

/** Takes a worker's failures to `onError`, or else to the log, or else to standard error. */
export class Reporter {
  private printedAt = -Infinity;
  private unprinted = 0;

  constructor(
    private readonly core: CoreConnection,
    private readonly onError: ProcessOptions["onError"],
  ) {}

  failure(error: Error, message: Delivery): void {
    if (!this.onError) return this.write("failed", error, message);
    isolated(this.onError, error, message).catch((thrown) =>
      this.write("made 'onError' throw", thrown, message),
    );
  }

  /** Without `onError`, a message that is lost or stuck is also a status. */
  givingUp(error: Error, message: Delivery): void {
    const routine =
      error instanceof MessageTerminatedError && error.deadLetter && error.reason !== "unsettled";
    if (routine) return this.core.log.info?.(error.message);
    if (this.onError) return this.failure(error, message);
    this.core.report(error);
    if (!this.core.log.error) this.print(error.message);
  }

  private write(what: string, thrown: unknown, { seq, info }: Delivery): void {
    const { error: log } = this.core.log;
    const text = `message ${seq} of ${info.stream} ${what}:`;
    // The text of a parser's error quotes the payload.
    const quotes = [thrown, thrown instanceof Error && thrown.cause].some(
      (error) => error instanceof SyntaxError && error.message.includes("JSON"),
    );
    const shown = quotes ? "SyntaxError" : thrown;
    if (log) log(`${text} ${summarize(shown)}`);
    else this.print(text, shown);
  }

  private print(text: string, ...details: unknown[]): void {
    const now = performance.now();
    if (now < this.printedAt + PRINT_INTERVAL_MS) return void this.unprinted++;
    const skipped = this.unprinted > 0 ? `(after ${this.unprinted} failures that were not shown) ` : "";
    console.error("%s", `nats-native: ${skipped}${text}`, ...details);
    [this.printedAt, this.unprinted] = [now, 0];
  }
}
