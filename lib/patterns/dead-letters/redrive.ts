import { ClosedConnectionError, DrainingConnectionError, InvalidSubjectError } from "@nats-io/nats-core";
import { untraced } from "../../client/connection/diagnostics";
import { checkCount, checkKnownOptions, checkToken } from "../../binding/errors/arguments";
import { checkFilterSubject, checkName } from "../../binding/errors/names";
import { asError } from "../../binding/errors/status";
import { classify, type FoundMessage, type JetStreamContext } from "../../client/jetstream/api";
import { Letters } from "./letters";
import { type Original, originalOf } from "./original";

/** Options of `js.redrive`. */
export interface RedriveOptions {
  /** Selects letters by their subject in the dead-letter stream. It may have wildcards. All by default. */
  filter?: string;
  /** Stops once this many have been redriven. */
  limit?: number;
}

/** What a redrive did with the messages that it read. */
export interface RedriveResult {
  /** Published again, and removed. */
  redriven: number;
  /** Left in the stream, because the copy was refused or no stream covers its subject. */
  failed: number;
  /** Left in the stream, because they are not dead letters of a version that this release reads. */
  skipped: number;
  /** Why the first of the `failed` was refused. */
  error?: Error;
}

/** Resolves when a stream has confirmed the message, which it resends until `timeout`. */
type Send = (message: Original, timeout: number) => Promise<unknown>;

export async function redrive(
  context: JetStreamContext,
  send: Send,
  stream: string,
  options: RedriveOptions | undefined,
): Promise<RedriveResult> {
  checkName("stream", stream);
  const { filter = ">", limit = Infinity } = checkKnownOptions(options, ["filter", "limit"]);
  checkToken("filter", filter);
  checkFilterSubject(filter);
  if (limit !== Infinity) checkCount("limit", limit);

  const letters = new Letters(context, stream);
  // Letters that come later are left, or a message that fails again would go round for ever.
  const last = await letters.lastSequence();
  const result: RedriveResult = { redriven: 0, failed: 0, skipped: 0 };

  /** Whether the copy was confirmed. */
  const copy = async (letter: FoundMessage): Promise<boolean> => {
    const original = originalOf(stream, letter);
    if (!original) {
      result.skipped++;
      return false;
    }
    try {
      checkNotRequest(context, original.subject);
      // The copy stays in its publisher's trace.
      untraced(original.headers);
      await send(original, letters.stepTimeout);
      result.redriven++;
      return true;
    } catch (error) {
      const ended = error instanceof ClosedConnectionError || error instanceof DrainingConnectionError;
      if (ended || classify(error) === "transient") throw error;
      result.failed++;
      result.error ??= asError(error);
      return false;
    }
  };

  // Copies go one at a time, which keeps their order. The next read and the last removal go beside each.
  let letter = await letters.next(1, filter);
  let copied: FoundMessage | undefined;
  while (letter && letter.seq <= last && result.redriven < limit) {
    const [confirmed, next] = await Promise.all([
      copy(letter),
      letters.next(letter.seq + 1, filter),
      copied && letters.remove(copied),
    ]);
    copied = confirmed ? letter : undefined;
    letter = next;
  }
  if (copied) await letters.remove(copied);
  return result;
}

/** Whoever may write a letter must not get the API called with the rights of whoever redrives it. */
function checkNotRequest({ prefix }: JetStreamContext, subject: string): void {
  if (!/^\$(JS\.(?!EVENT\.)|SYS\.REQ\.)/.test(subject) && !subject.startsWith(`${prefix}.`)) return;
  const error = new InvalidSubjectError(subject);
  error.message += " (a dead letter is not redriven to the server's own API)";
  throw error;
}
