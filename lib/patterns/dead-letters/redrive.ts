import { setTimeout as sleep } from "node:timers/promises";
import {
  checkCount,
  checkDuration,
  checkFunction,
  checkKnownOptions,
  checkToken,
} from "../../util/arguments";
import { checkFilterSubject, checkFlag, checkName } from "../../util/names";
import { asError } from "../../binding/errors/status";
import { detachedMessage } from "../../client/jetstream/acks/detached";
import type { JsMsg } from "../../client/jetstream/acks/types";
import type { Host } from "../../client/jetstream/api";
import type { ConsumerHandle } from "../../client/jetstream/consumer/handle";
import { type DeadLetter, parseLetter, type StoredLetter } from "./letter";
import { Letters } from "./letters";
import { Republisher } from "./republish";

/** Options of `js.deadLetters`. */
export interface DeadLetterOptions {
  /** Selects letters by their subject in the dead-letter stream. It may have wildcards. All by default. */
  filter?: string;
}

/** Options of `consumer.redrive`. */
export interface ConsumerRedriveOptions extends DeadLetterOptions {
  /** Stops once this many have been redriven. */
  limit?: number;
  /** Letters for which this gives a falsy value stay, and are not counted. What it throws ends the run. */
  select?: (letter: DeadLetter) => unknown;
}

/** Options of `js.redrive`. */
export interface RedriveOptions extends ConsumerRedriveOptions {
  /** Publishes a letter even though other consumers than the one that gave it up will get it too. */
  everyConsumer?: boolean;
}

/** What a redrive did with the messages that it read. */
export interface RedriveResult {
  /** Handled or published again, and removed. */
  redriven: number;
  /** Left in the stream, because the handler failed or the copy was refused. */
  failed: number;
  /** Left in the stream, because they are not dead letters of a version that this release reads. */
  skipped: number;
  /** Why the first of the `failed` did. */
  error?: Error;
}

/** A worker's `HandlerContext`. */
interface Context {
  readonly signal: AbortSignal;
  readonly attempt: number;
  readonly deadLetter: (reason?: string | Error) => Promise<void>;
  readonly retryLater: (ms: number) => Promise<void>;
}

/** Resolves with why the letter must stay, if it must. A rejection ends the run. */
type Redrive = (letter: DeadLetter, stored: StoredLetter) => Promise<Error | undefined>;

const NAMES = ["filter", "limit", "select"] as const;
/** How often a letter is run whose handler keeps calling `retryLater`. */
const MAX_RUNS = 3;

export function deadLetters(
  host: Host,
  stream: string,
  options: DeadLetterOptions | undefined,
): AsyncIterableIterator<DeadLetter> {
  const { filter } = parse(stream, checkKnownOptions(options, ["filter"]));
  return (async function* (): AsyncGenerator<DeadLetter> {
    for await (const stored of (await lettersOf(host, stream)).read(filter, false)) {
      const letter = parseLetter(stored);
      if (letter) yield letter;
    }
  })();
}

export async function republish(
  host: Host,
  stream: string,
  given: RedriveOptions | undefined,
): Promise<RedriveResult> {
  const options = checkKnownOptions(given, [...NAMES, "everyConsumer"]);
  const settings = parse(stream, options);
  const everyConsumer = checkFlag("everyConsumer", options.everyConsumer);
  const letters = await lettersOf(host, stream);
  const republisher = new Republisher(letters, everyConsumer);
  return run(letters, settings, (letter, stored) => republisher.copy(letter, stored));
}

export async function redrive(
  consumer: ConsumerHandle,
  stream: string,
  handler: (message: JsMsg, context: Context) => unknown,
  given: ConsumerRedriveOptions | undefined,
): Promise<RedriveResult> {
  const settings = parse(stream, checkKnownOptions(given, NAMES));
  checkFunction("handler", handler);
  const select = (letter: DeadLetter): unknown =>
    letter.stream === consumer.stream && letter.consumer === consumer.name && settings.select(letter);
  const { core } = consumer.context;
  let running: AbortController | undefined;
  const listener = { onClose: (): void => running?.abort() };

  const handle: Redrive = async (letter, stored) => {
    for (let runs = 1; ; runs++) {
      let delay: number | undefined;
      let failure: Error | undefined;
      const { signal } = (running = new AbortController());
      const attempt = letter.attempts + 1;
      const message = detachedMessage({ ...parseLetter(stored)!, deliveryCount: attempt });
      const context: Context = {
        signal,
        attempt,
        deadLetter: (reason = "rejected by the handler") =>
          Promise.resolve(void (failure ??= asError(reason))),
        retryLater: (ms) => Promise.resolve(void (delay ??= checkDuration("ms", ms))),
      };
      try {
        await handler(message, context);
      } catch (thrown) {
        failure ??= asError(thrown);
      }
      if (message.settlement === "nak") return new Error(`the handler has nak'd message ${letter.seq}`);
      if (delay === undefined) return failure;
      if (runs === MAX_RUNS)
        return failure ?? new Error(`the handler keeps putting off message ${letter.seq}`);
      await sleep(delay, undefined, { signal });
    }
  };
  core.addListener(listener);
  try {
    return await run(new Letters(consumer.context, consumer.api, stream), { ...settings, select }, handle);
  } finally {
    core.removeListener(listener);
  }
}

async function run(
  letters: Letters,
  { filter, limit, select }: Required<ConsumerRedriveOptions>,
  redrive: Redrive,
): Promise<RedriveResult> {
  const result: RedriveResult = { redriven: 0, failed: 0, skipped: 0 };
  if (limit === 0) return result;
  for await (const stored of letters.read(filter, true)) {
    const letter = parseLetter(stored);
    if (!letter) result.skipped++;
    if (!letter || !(await select(letter))) continue;
    const error = await redrive(letter, stored);
    if (error) {
      result.failed++;
      result.error ??= error;
      continue;
    }
    await letters.remove(stored);
    if (++result.redriven === limit) break;
  }
  return result;
}

function parse(stream: string, options: ConsumerRedriveOptions): Required<ConsumerRedriveOptions> {
  const { filter = ">", limit = Infinity, select = (): boolean => true } = options;
  checkName("stream", stream);
  checkToken("filter", filter);
  checkFilterSubject(filter);
  if (limit !== Infinity) checkCount("limit", limit);
  checkFunction("select", select);
  return { filter, limit, select };
}

async function lettersOf(host: Host, stream: string): Promise<Letters> {
  return new Letters(host.context, (await host.jetstreamManager(false)).consumers, stream);
}
