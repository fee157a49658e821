import type { Log } from "../../client/connection/log";
import { invalid } from "../../binding/errors/arguments";
import { asError } from "../../binding/errors/status";
import type { ConsumerHandle } from "../../client/jetstream/consumer/handle";
import type { Delivery, Settlement } from "../../client/jetstream/acks/message";
import { checkAckPolicy, type DedupeOptions, parseDedupe } from "./options";
import { IdWindow } from "./window";

/** Keeps messages that were acked before from the user. Its two hooks fit `SessionHooks`. */
export class DuplicateFilter {
  readonly window: IdWindow;
  /** Hears of each id that enters the window by an ack. */
  onAdded: ((id: string) => void) | undefined;
  /** Taken before the user has the message, who may change its headers or data. */
  private readonly ids = new WeakMap<Delivery, string>();
  private readonly identify: NonNullable<DedupeOptions["id"]>;

  constructor(
    options: DedupeOptions,
    private readonly log: Log,
  ) {
    this.window = new IdWindow(options.window);
    this.identify = options.id ?? ((message) => message.headers?.get("Nats-Msg-Id"));
  }

  /** False for a duplicate, which it has then acked. Ask as late as possible: the first copy may still be running. */
  readonly screen = (message: Delivery): boolean => {
    if (!message.hasMetadata || !this.window.has(this.idOf(message))) return true;
    this.log.trace?.(`acking message ${message.seq} of ${message.info.stream} as a duplicate`);
    this.ids.delete(message);
    message.ack();
    return false;
  };

  readonly onSettled = (message: Delivery, settlement: Settlement): void => {
    const id = settlement === "ack" ? this.ids.get(message) : undefined;
    if (id !== undefined && this.window.add(id)) this.onAdded?.(id);
  };

  /**
   * The two forms are stored in buckets, so they cannot change. The time tells a message from the one that had its
   * sequence in an earlier stream of the same name.
   */
  idOf(message: Delivery): string {
    let id = this.ids.get(message);
    if (id !== undefined) return id;
    const given = this.givenId(message);
    id = given ? `i:${given}` : `s:${message.info.stream}:${message.seq}:${message.timestampNanos}`;
    this.ids.set(message, id);
    return id;
  }

  private givenId(message: Delivery): string {
    try {
      const id: unknown = this.identify(message) ?? "";
      if (typeof id === "string") return id;
      if (typeof id === "bigint" || (typeof id === "number" && Number.isFinite(id))) return String(id);
      // An async function's rejection must not go unhandled.
      if (id instanceof Promise) id.catch(() => undefined);
      // As text, all objects would be one id, and every message after the first a duplicate.
      const error = invalid("dedupe.id", "must return a string or a finite number", typeof id);
      this.logFallback(message, error.message);
    } catch (thrown) {
      // Only its name: the text of a parser's error quotes the payload.
      this.logFallback(message, `'dedupe.id' threw ${asError(thrown).name}`);
    }
    return "";
  }

  private logFallback({ seq, info }: Delivery, problem: string): void {
    this.log.error?.(`message ${seq} of ${info.stream} is filtered by its sequence: ${problem}`);
  }
}

/**
 * The filter that the `dedupe` option of a consume or a worker asks for, if any.
 *
 * @throws InvalidArgumentError
 */
export function duplicateFilter(option: unknown, consumer: ConsumerHandle): DuplicateFilter | undefined {
  const options = parseDedupe(option, false);
  if (!options) return undefined;
  checkAckPolicy(consumer.cached.config);
  return new DuplicateFilter(options, consumer.context.core.log);
}
